"""Ops that reshape, cut, join and gather."""

from tflconv.ir.build import (
    as_matrix,
    broadcast_to,
    concat,
    dims_of,
    integers,
    iota,
    narrow,
    reshape,
    split,
    take,
    transpose,
    unsqueeze,
)
from tflconv.ir.diagnostics import Invalid
from tflconv.ir.dims import (
    MAX_SIZE,
    Dim,
    at_most,
    ceil_div,
    differ,
    dim_clip,
    dim_max,
    is_equal,
    is_less,
    product,
    symbols_in,
)
from tflconv.ir.node import Value, normal_axes, normal_axis
from tflconv.ir.ops.elementwise import broadcast_shapes
from tflconv.ir.ops.indexing import Gather
from tflconv.ir.ops.movement import Reverse
from tflconv.onnx.registry import lowers


def _is_code(size: Dim) -> bool:
    """Whether `size` comes from data, and so may turn out to be one of Reshape's codes."""
    return any(symbol.low < 0 for symbol in symbols_in([size]))


@lowers("Reshape")
def reshape_to(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    to = list(dims_of(shape))
    if to.count(-1) > 1:
        raise Invalid("more than one size of its shape is -1")
    for axis, size in enumerate(to[: 0 if allowzero else x.rank]):
        if size == 0 or _is_code(size):
            to[axis] += is_equal(size, 0) * x.shape[axis]
    if -1 not in to and any(map(_is_code, to)):
        given = product(dim_max(size, -size) for size in to)
        rest = x.type.size // dim_max(given, 1)
        to = [dim_max(n, 0) + is_less(n, 0) * rest if _is_code(n) else n for n in to]
    return reshape(x, to)


@lowers("Flatten")
def flatten_to_matrix(x: Value, *, axis: int = 1) -> Value:
    return as_matrix(x, axis if axis == x.rank else normal_axis(axis, x.rank))


@lowers("Unsqueeze")
def add_axes(x: Value, axes: Value) -> Value:
    return unsqueeze(x, *integers(axes, "axes"))


@lowers("Transpose")
def permute(x: Value, *, perm: tuple[int, ...] = ()) -> Value:
    return transpose(x, perm or reversed(range(x.rank)))


@lowers("Expand")
def expand(x: Value, shape: Value) -> Value:
    return broadcast_to(x, broadcast_shapes(x.shape, dims_of(shape)))


@lowers("Concat")
def join(*parts: Value, axis: int = 1) -> Value:
    # Exporters start a growing tensor as an empty vector, whatever rank it will have.
    return concat([part for part in parts if part.shape != (0,)] or parts, axis)


@lowers("Split")
def cut(
    x: Value, split: Value | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> list[Value]:
    return _parts(x, split, normal_axis(axis, x.rank), num_outputs or outputs)


def _parts(x: Value, lengths: Value | None, axis: int, count: int) -> list[Value]:
    size = x.shape[axis]
    if lengths is None:
        each = ceil_div(size, count)
        return split(x, [each] * (count - 1) + [size - each * (count - 1)], axis)
    sizes = dims_of(lengths)
    if differ(sum(sizes), size):
        raise Invalid(f"the parts {list(sizes)} do not add up to {size}")
    return split(x, sizes, axis)


@lowers("Slice")
def slice_of(
    x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    firsts, lasts = dims_of(starts), dims_of(ends)
    strides = dims_of(steps) if steps else (1,) * len(firsts)
    named = normal_axes(integers(axes, "axes") if axes else range(len(firsts)), x.rank)
    if len({len(firsts), len(lasts), len(strides), len(named)}) > 1:
        raise Invalid("its starts, ends, axes and steps differ in length")
    for axis, start, end, step in zip(named, firsts, lasts, strides, strict=True):
        x = slice_axis(x, axis, start, end, step)
    return x


def slice_axis(x: Value, axis: int, start: Dim, end: Dim, step: Dim) -> Value:
    size = x.shape[axis]
    if step == 0:
        raise Invalid("a step is zero")
    if isinstance(step, int):
        step = max(min(step, MAX_SIZE // 2), -MAX_SIZE // 2)
    backward = is_less(step, 0)
    start = dim_clip(_position(start, size), 0, size - backward)
    end = dim_clip(_position(end, size), -backward, size - backward)
    direction = 1 - 2 * backward
    count = dim_max(ceil_div((end - start) * direction, step * direction), 0)
    if not isinstance(step, int):
        return Gather(x, iota(count) * step + start, axis)
    if step > 0:
        return narrow(x, axis, start, count, step)
    return narrow(Reverse(x, axis), axis, dim_max(size - 1 - start, 0), count, -step)


def _position(index: Dim, size: Dim) -> Dim:
    """`index` counted from the start. Huge numbers mean an end, whatever the size."""
    if isinstance(index, int) and abs(index) >= MAX_SIZE:
        return size if index > 0 else -1
    return index if at_most(0, index) else index + is_less(index, 0) * size


@lowers("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return take(x, indices, axis)
