"""The names of a model's classes, and the outputs that they are about."""

import os
from collections.abc import Mapping
from pathlib import Path

from tflconv.export.label_files import KEYS, Readings, one_line, read_names, unreadable
from tflconv.export.options import Labels
from tflconv.ir.dims import Dim
from tflconv.ir.node import Value
from tflconv.legalize.builtins.op import Builtin
from tflconv.support.diagnostics import OptionError, bad_option, warn
from tflconv.support.texts import folded, read_text

LABEL_KINDS = ("TENSOR_AXIS_LABELS", "TENSOR_VALUE_LABELS")
#: What a detector has beside its scores: a box, and perhaps an objectness.
_BESIDE_SCORES = (0, 4, 5)


def given_labels(labels: Labels) -> Readings:
    if isinstance(labels, str | os.PathLike):
        text = read_text(labels, "labels file", is_verbatim=True)
        readings = read_names(text, Path(labels).suffix.lower())
    else:
        readings = Readings([[one_line(name) for name in labels]])
    if not any(readings.lists[0]):
        raise unreadable("there is no list of names")
    return readings


def source_labels(properties: Mapping[str, bytes]) -> Readings | None:
    for key in (key for key in properties if folded(key) in KEYS):
        try:
            readings = read_names(properties[key].decode(errors="replace"))
        except OptionError:
            continue
        if len(readings.lists[0]) > 1 and not readings.doubt:
            return readings
    return None


def labels_file(labels: list[str]) -> bytes:
    return "".join(f"{label}\n" for label in labels).encode(errors="replace")


def labelled_outputs(
    outputs: Mapping[str, Value], readings: Readings, is_given: bool
) -> tuple[list[str], list[str], str]:
    """The labels to write, the outputs that they are about, and what kind of labels they are."""
    scores = {k: _classes(y) for k, y in outputs.items() if y.dtype.is_float or y.type.quantization}
    if labels := readings.of_length([sizes[-1] for sizes in scores.values() if sizes]):
        return labels, [k for k in scores if scores[k][-1:] == [len(labels)]], LABEL_KINDS[0]
    ids = {k: _choices(y) for k, y in outputs.items() if y.dtype.is_integer and k not in scores}
    if is_given and len(outputs) == 1:
        for name, sizes in (scores | ids).items():
            _check_count(name, sizes, readings)
    counts = [size for sizes in ids.values() for size in sizes]
    counts += [
        size - more for sizes in scores.values() for size in sizes for more in _BESIDE_SCORES
    ]
    labels = readings.of_length(counts) or readings.certain()
    if is_given and not ids:
        warn(f"no output ends in {len(labels)} classes, so the labels go with the whole model")
    return labels, list(ids) if len(ids) == 1 else [], LABEL_KINDS[1]


def _classes(y: Value) -> list[Dim]:
    """The sizes that follow the batch, without those of 1."""
    return [size for size in y.shape[y.rank > 1 :] if size != 1]


def _choices(y: Value) -> list[Dim]:
    """How many values `y` can have, if it is an argmax."""
    while isinstance(y, Builtin) and y.code in ("CAST", "RESHAPE"):
        y = y.operands[0]
    if isinstance(y, Builtin) and y.code == "ARG_MAX" and (axis := y.operands[1].known) is not None:
        return [y.operands[0].shape[axis.item()]]
    return []


def _check_count(name: str, sizes: list[Dim], readings: Readings) -> None:
    if len(sizes) == 1 and isinstance(sizes[0], int) and not readings.of_length(sizes):
        count = sum(map(bool, readings.lists[0]))
        cause = f"--labels has {count} names, and the output '{name}' has {sizes[0]} classes"
        raise bad_option(cause, "give one name for each class, a background class included")
