"""The axes on which a size of 0 makes a kernel fail, crash or give a wrong result."""

from collections.abc import Iterator
from typing import NamedTuple

from tflconv.ir.dims import Dim
from tflconv.legalize.builtins.op import Builtin, listed_axes
from tflconv.legalize.builtins.registry import spec_of


class FragileAxis(NamedTuple):
    """An axis that must not be empty."""

    size: Dim
    #: Which axis it is, by the number of each operand that has it.
    of_operands: dict[int, int]
    #: None for an axis that is summed over.
    of_result: int | None
    #: Whether only releases before LiteRT 1.3 mind.
    is_old: bool = False


def fragile_axes(op: Builtin) -> Iterator[FragileAxis]:
    if op.code == "BATCH_MATMUL":
        yield from _of_product(op)
        return
    spec = spec_of(op.code)
    alike = range(len(op.operands) if spec.needs_equal_shapes else 1)
    for axis in spec.fragile_axes(op) if spec.fragile_axes else [0] if spec.needs_batch else []:
        place = None if spec.options == "ReducerOptions" else axis
        yield FragileAxis(op.operands[0].shape[axis], dict.fromkeys(alike, axis), place)
    for axis in spec.once_fragile_axes(op):
        place = listed_axes(op).index(axis) if op.code == "TRANSPOSE" else axis
        yield FragileAxis(op.operands[0].shape[axis], {0: axis}, place, is_old=True)


def _of_product(op: Builtin) -> Iterator[FragileAxis]:
    """XNNPACK takes no empty matrix, and broadcasts batches of 0 and 1 to 1."""
    a, b = op.operands
    inner, columns = (b.rank - 1, b.rank - 2) if op.options["adj_y"] else (b.rank - 2, b.rank - 1)
    yield FragileAxis(a.shape[-2], {0: a.rank - 2}, op.rank - 2)
    yield FragileAxis(b.shape[columns], {1: columns}, op.rank - 1)
    yield FragileAxis(a.shape[-1], {0: a.rank - 1, 1: inner}, None)
    for back in range(3, op.rank + 1):
        axes = {i: x.rank - back for i, x in enumerate((a, b)) if x.rank >= back}
        axes = {i: axis for i, axis in axes.items() if op.operands[i].shape[axis] != 1}
        if axes:  # LiteRT 1.0 divides by any batch
            yield FragileAxis(op.shape[-back], axes, op.rank - back, is_old=len(axes) > 1)


def reduced_sizes(op: Builtin) -> list[Dim]:
    return [op.operands[0].shape[axis] for axis in listed_axes(op)]
