"""TFLite metadata, which tells an app what a model is, how to feed it, and what its classes are."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tflconv.export.label_files import Readings
from tflconv.export.labels import (
    LABEL_KINDS,
    given_labels,
    labelled_outputs,
    labels_file,
    source_labels,
)
from tflconv.export.options import MetadataOptions
from tflconv.export.outputs import MARK
from tflconv.ir.function import Module
from tflconv.ir.node import Value
from tflconv.ir.normalization import Normalization
from tflconv.ir.types import i8, u8
from tflconv.schema.fields import Table
from tflconv.schema.metadata_facts import ENTRY, IDENTIFIER
from tflconv.schema.reader import FormatError, read_root
from tflconv.schema.writer import write_root
from tflconv.support.diagnostics import Unsupported, bad_option, warn

LABELS_FILE = "labels.txt"
#: The fields that a source's properties of the same names fill.
TEXT_FIELDS = ("name", "description", "version", "author", "license")

#: By the number of channels, the likeliest first.
_COLORS = {3: "RGB", 1: "GRAYSCALE", 4: "RGB"}
#: How many levels a quantized input's bytes may be from the pixels that they stand for.
_PIXEL_SLACK = 4


class Description(NamedTuple):
    """All that an app reads about the only subgraph."""

    graph: Table
    files: dict[str, bytes]
    parser_version: str


class MetadataWriter:
    """Checks the options at once, so that a mistake does not wait for the conversion."""

    def __init__(self, options: MetadataOptions, scaling: Normalization | None) -> None:
        self._labels = None if options.labels is None else given_labels(options.labels)
        self._description = (options.description or "").encode(errors="replace").decode()
        self._scaling = scaling

    def apply(self, module: Module) -> Module:
        """Metadata is about the first subgraph. That of a `.tflite` source is amended."""
        key, signature = next(iter(module.signatures.items()))
        folded = [name for name in signature.inputs if module.port(key, "inputs", name).scaling]
        properties = {} if module.original else module.metadata
        texts = self._texts(properties)
        labels = self._labels or source_labels(properties)
        notes = {
            name: properties[note].decode()
            for name in (*signature.inputs, *signature.outputs)
            if (note := f"{name}.description") in properties
        }
        is_stale = folded and ENTRY in module.metadata
        if not (texts or labels or notes or self._scaling or is_stale):
            return module

        model: Table = _existing(module) | texts
        model.setdefault("min_parser_version", "1.0.0")
        model["subgraph_metadata"] = model.get("subgraph_metadata") or [{}]
        graph = model["subgraph_metadata"][0]
        inputs = _slots(graph, "input", signature.inputs, notes)
        results = {name: y for name, y in signature.outputs.items() if name}
        outputs = _slots(graph, "output", results, notes)
        for name in folded:
            self._take_pixels(inputs[name], signature.inputs[name])
        if self._scaling and not any(port.scaling for port in module.ports.values()):
            for name in _pixel_inputs(signature.inputs):
                _normalize(inputs[name], signature.inputs[name], self._scaling)
                _check_grid(name, signature.inputs[name], self._scaling)
        files = dict(module.associated_files)
        if labels:
            self._label(model, outputs, results, labels, files)
        return self._written(module, model, files)

    def describe(self, module: Module, description: Description) -> Module:
        graph, files, version = description
        model = {"subgraph_metadata": [graph], "min_parser_version": version}
        return self._written(module, self._texts(module.metadata) | model, files)

    def _texts(self, properties: Mapping[str, bytes]) -> Table:
        texts = {k: v.decode() for k, v in properties.items() if k in TEXT_FIELDS}
        return texts | ({"description": self._description} if self._description else {})

    def _written(self, module: Module, model: Table, files: dict[str, bytes]) -> Module:
        mark = {MARK: b"1"} if self._description else {}
        entry = {ENTRY: write_root("ModelMetadata", model, IDENTIFIER)}
        return module._replace(
            description=self._description or module.description,
            metadata={**module.metadata, **mark, **entry},
            associated_files=files,
        )

    def _take_pixels(self, slot: Table, x: Value) -> None:
        """The model normalizes this input itself, so an app must not."""
        if (old := stated_normalization(slot)) and not self._scaling:
            mean, std = (",".join(f"{number:g}" for number in old[k]) for k in ("mean", "std"))
            cause = f"the source's metadata says how to normalize '{slot.get('name')}'"
            hint = f"add --mean {mean} --std {std} for the model to do it"
            raise bad_option(f"--input-type: {cause}, which an app cannot do to bytes", hint)
        _normalize(slot, x, Normalization(np.array([128.0 * (x.dtype is i8)]), np.ones(1)))

    def _label(
        self,
        model: Table,
        slots: Mapping[str, Table],
        outputs: Mapping[str, Value],
        readings: Readings,
        files: dict[str, bytes],
    ) -> None:
        labels, names, kind = labelled_outputs(outputs, readings, bool(self._labels))
        owners = [slots[name] for name in names] or [model]
        old: set[str] = set()
        for owner in owners:
            entries = owner.get("associated_files") or []
            old |= {entry.get("name", "") for entry in entries if entry["type"] in LABEL_KINDS}
            owner["associated_files"] = [e for e in entries if e["type"] not in LABEL_KINDS]
        for unused in old - set(_files_named(model)):
            files.pop(unused, None)
        name = LABELS_FILE
        while name in files:
            name = f"new_{name}"
        files[name] = labels_file(labels)
        for owner in owners:
            owner["associated_files"].insert(0, {"name": name, "type": kind})


def read_metadata(data: bytes | memoryview) -> Table:
    if bytes(data[4:8]) != IDENTIFIER:
        raise FormatError("it does not have the identifier of metadata")
    return read_root(data, "ModelMetadata")


def stated_normalization(slot: Table) -> dict[str, list[float]] | None:
    for unit in slot.get("process_units") or ():
        kind, options = unit.get("options") or ("", Table())
        if kind == "NormalizationOptions":
            vectors = {key: options.get(key) for key in ("mean", "std")}
            return {k: [] if v is None else [*map(float, v)] for k, v in vectors.items()}
    return None


def _existing(module: Module) -> Table:
    if ENTRY not in module.metadata:
        return {}
    from tflconv.frontends.tflite.tensors import plain

    try:
        return dict(plain("ModelMetadata", read_metadata(module.metadata[ENTRY])))
    except (FormatError, Unsupported) as error:
        hint = "leave out --labels, --description, --mean, --std and --input-type to keep it"
        raise bad_option(f"the source's metadata cannot be amended: {error}", hint) from None


def _slots(
    graph: Table, side: str, tensors: Mapping[str, Value], notes: Mapping[str, str]
) -> dict[str, Table]:
    """The tables of the inputs or of the outputs, which readers match to them by position."""
    key = f"{side}_tensor_metadata"
    fresh = [{"name": name, "description": notes.get(name)} for name in tensors]
    graph[key] = graph.get(key) or fresh
    if len(graph[key]) != len(tensors):
        cause = f"the source's metadata is about {len(graph[key])} {side}s, of {len(tensors)}"
        raise bad_option(cause, "convert the model that this file was made from")
    return dict(zip(tensors, graph[key], strict=True))


def _files_named(value: Any) -> list[str]:
    """The names in all tables below `value`."""
    if isinstance(value, dict):
        return [value.get("name", ""), *_files_named([*value.values()])]
    items = value if isinstance(value, list | tuple) else ()
    return [name for item in items for name in _files_named(item)]


def _channels(x: Value) -> int | None:
    """How many channels `x` has, if it is shaped like an image."""
    sizes = (x.shape[-1], x.shape[-3]) if x.rank in (3, 4) else ()
    return next((count for count in _COLORS if count in sizes), None)


def _pixel_inputs(inputs: Mapping[str, Value]) -> list[str]:
    """The inputs that --mean and --std are about: those most like a photo, or the only one."""
    real = {k: x for k, x in inputs.items() if x.dtype.is_float or x.type.quantization}
    ranks = {name: (_channels(x) == 3, x.rank) for name, x in real.items() if _channels(x)}
    names = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if not names and len(real) != 1:
        hint = "name the input with --input-type NAME=uint8, or leave them out"
        raise bad_option("--mean and --std are about an image, and the model takes none", hint)
    return names or list(real)


def _normalize(slot: Table, x: Value, scaling: Normalization) -> None:
    mean, std = scaling
    if (channels := _channels(x)) or mean.size not in x.shape:
        scaling.check_channels(slot.get("name", ""), channels or 1)
    if (mean == mean[0]).all() and (std == std[0]).all():
        mean, std = mean[:1], std[:1]
    units = [u for u in slot.get("process_units") or () if _kind(u) != "NormalizationOptions"]
    options = "NormalizationOptions", {"mean": mean, "std": std}
    slot["process_units"] = [{"options": options}, *units]
    if channels:
        image = "ImageProperties", {"color_space": _COLORS[channels]}
        slot["content"] = slot.get("content") or {"content_properties": image}
        slot["stats"] = {"min": (0 - mean) / std, "max": (255 - mean) / std}


def _kind(unit: Table) -> str:
    return str(unit.get("options", [""])[0])


def _check_grid(name: str, x: Value, scaling: Normalization) -> None:
    """Readers take it for granted that the levels of a uint8 image are its pixels."""
    if x.dtype is u8 and (grid := x.type.quantization) and grid.scales and _channels(x):
        pixels = np.array([[0], [255]])
        levels = (pixels - scaling.mean) / scaling.std / grid.scales[0] + grid.zero_points[0]
        if abs(levels - pixels).max() > _PIXEL_SLACK:
            warn(
                f"MediaPipe would feed '{name}' plain pixels, which is not how it is quantized;"
                f" with --input-type {name}=uint8 it takes them"
            )
