"""The options that say which part of a source is imported, and at which sizes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from tflconv.support.diagnostics import bad_option
from tflconv.support.option import NAMES, SWITCH, WHOLE, OptionGroup, by_name, option, pairs
from tflconv.support.texts import python_literal

#: By signature, a size for each of some dimensions, and a shape for each of some inputs.
SignatureSizes = Mapping[str, Mapping[str, int | Sequence[int | None]]]


def _size(text: str) -> int:
    if not text.strip().isdecimal():
        raise bad_option(f"'{text}' is not a size", "sizes are whole numbers, separated by commas")
    return int(text)


def _sizes(text: str) -> list[int | None]:
    words = [word.strip() for word in text.strip("[]() ").replace("x", ",").split(",")]
    return [None if word in ("?", "-1") else _size(word) for word in words if word]


def _shape(sizes: Any) -> tuple[Any, ...]:
    if isinstance(sizes, str):
        raise TypeError
    return tuple(sizes)


def _signatures(usage: str, words: Iterable[str]) -> dict[str, dict[str, Any]]:
    """`NAME:seq=64,image=1x3x64x64`. A shape of one axis ends in an x."""
    found: dict[str, dict[str, Any]] = {}
    for word in words:
        name, _, listed = word.partition(":")
        if name in found:
            raise bad_option(f"--signature: '{name}' is given twice", "give each its own name")
        given = pairs("--signature NAME:seq=64,image=1x3x8x8", filter(None, listed.split(",")))
        found[name] = {key: _sizes(text) if "x" in text else _size(text) for key, text in given}
    return found


def _constant(text: str) -> Any:
    """A number or a truth value, or lists of them with or without the outer brackets."""
    spelled = re.sub(r"\binf(inity)?\b", "1e999", text.strip().lower())
    value = python_literal(spelled.replace("true", "True").replace("false", "False"))
    if value is None:
        hint = "write a number, true or false, or a list such as 1,2,3 or [[1,2],[3,4]]"
        raise bad_option(f"--constant: '{text:.80}' is not a value", hint)
    return value


_CONSTANTS = by_name('{"use_cache_branch": True}', deepcopy, _constant)
_SHAPES = by_name('{"image": (1, 3, None, None)}', _shape, _sizes)
_DIMS = by_name('{"batch": 1}', lambda size: size, _size)
_SIGNATURES = by_name('{"decode": {"seq": 1}}', _DIMS.accept)._replace(parse=_signatures)


class SourceOptions(OptionGroup):
    shape: Mapping[str, Sequence[int | None]] = option(
        "--shape NAME=1,3,224,224", _SHAPES, "Fix an input's sizes; ? leaves one open."
    )
    dim: Mapping[str, int] = option(
        "--dim NAME=SIZE", _DIMS, "Fix a named dimension in every input."
    )
    default_dim: Mapping[str, int] = option(
        "--default-dim NAME=SIZE", _DIMS, "As --dim, but only if the model has that name."
    )
    constants: Mapping[str, Any] = option(
        "--constant NAME=VALUE", _CONSTANTS, "Fix an input's value, and take it out of the file."
    )
    from_tensors: Sequence[str] = option(
        "--from TENSOR", NAMES, "Start the model at this tensor, which becomes an input."
    )
    to_tensors: Sequence[str] = option(
        "--to TENSOR", NAMES, "End the model at this tensor, which becomes an output."
    )
    max_detections: int | None = option(
        "--max-detections N", WHOLE, "Give NonMaxSuppression N rows; -1 pads."
    )
    unroll: bool = option("--unroll", SWITCH, "Write out the steps of RNNs and loops.")
    signatures: SignatureSizes = option(
        "--signature NAME:DIM=SIZE,...", _SIGNATURES, "Add an entry point at these sizes."
    )

    @property
    def edits_source(self) -> bool:
        return bool(self.from_tensors or self.to_tensors) or self.max_detections is not None
