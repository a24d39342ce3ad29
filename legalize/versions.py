"""The lowest version of a builtin that covers one use of it, and the runtime that brought it."""

from functools import cache
from typing import NamedTuple

from tflconv.ir.dims import differ
from tflconv.ir.types import f32
from tflconv.legalize.builtin import Builtin
from tflconv.legalize.kernels import KERNELS


class Version(NamedTuple):
    op: int
    runtime: tuple[int, ...]


@cache
def _entries(code: str) -> list[tuple[frozenset[str], Version]]:
    entries = []
    for word in KERNELS[code].versions.split():
        features, _, numbers = word.rpartition("=")
        op, runtime = numbers.split(":")
        release = (*map(int, runtime.split(".")), 0)[:3]
        entries.append((frozenset(features.split("+")) - {""}, Version(int(op), release)))
    return entries


def first_version(code: str) -> Version:
    return _entries(code)[0][1]


def version_of(op: Builtin) -> Version:
    features = _features(op)
    versions = [version for needs, version in _entries(op.code) if needs <= features]
    return Version(max(v.op for v in versions), max(v.runtime for v in versions))


def _features(op: Builtin) -> set[str]:
    operands, options = op.operands, op.options
    features = {name for name, value in options.items() if value and value != "NONE"}
    features.update(f"{index}.{x.dtype}" for index, x in enumerate(op.inputs) if x)
    features.update(f"out.{result.dtype}" for result in op.types)
    if not operands:
        return features
    data = operands[KERNELS[op.code].data]
    features.add(data.dtype.name)
    features.update(f"rank{rank}" for rank in range(5, max(x.rank for x in operands) + 1))
    scales = [
        t.quantization.scales for t in (*(x.type for x in operands), *op.types) if t.quantization
    ]
    other = operands[min(1, len(operands) - 1)]
    properties = {
        "broadcast": data.shape != other.shape,
        "four_operands": len(operands) == 4,
        "hybrid": data.dtype is f32 and other.type.quantization is not None,
        "per_channel": any(len(each) > 1 for each in scales),
        "amplifies": len(scales) == 3 and scales[0][0] * scales[1][0] >= scales[2][0],
        "grouped": op.code == "CONV_2D" and differ(data.shape[-1], other.shape[-1]),
        "dilated": options.get("dilation_h_factor", 1) * options.get("dilation_w_factor", 1) > 1,
    }
    return features | {name for name, holds in properties.items() if holds}
