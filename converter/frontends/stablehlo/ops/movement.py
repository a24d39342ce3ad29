"""Ops that make tensors or move their elements, with fixed sizes or with sizes as operands."""

from collections.abc import Callable, Sequence
from typing import Any

from tflconv.frontends.inputs import fixed
from tflconv.frontends.stablehlo.registry import lowers
from tflconv.frontends.stablehlo.sliding import Ints
from tflconv.frontends.stablehlo.syntax import TensorType
from tflconv.frontends.stablehlo.tensors import element_type, is_complex, sizes_of
from tflconv.frontends.stablehlo.values import Complex, Item, leaves, map_leaves, shaped_like
from tflconv.ir.build import (
    along,
    broadcast_to,
    cast,
    clip,
    concat,
    dims_of,
    interleave,
    iota,
    narrow,
    pad,
    reshape,
    size_of,
    transpose,
    where,
)
from tflconv.ir.constants import size_value
from tflconv.ir.dims import Dim, Dims, at_most, ceil_div, dim_clip
from tflconv.ir.node import Value, normal_axes, normal_axis
from tflconv.ir.ops.movement import Reverse, UpdateSlice
from tflconv.ir.types import i32, i64
from tflconv.support.diagnostics import Invalid


def _together(function: Callable[..., Value], *items: Item) -> Any:
    """`function` on the matching parts of `items`: both halves of complex ones, say."""
    if len({type(x) if not isinstance(x, Value) else Value for x in items}) > 1:
        raise Invalid("its operands are of different kinds")
    return shaped_like(items[0], map(function, *map(leaves, items)))


def _per_axis(x: Value, *lists: Sequence[Any]) -> None:
    if any(len(entries) != x.rank for entries in lists):
        raise Invalid(f"it does not have one entry for each axis of {x.type}")


@lowers("constant", "chlo.constant", "arith.constant", on=object)
def constant(*, value: Any) -> Any:
    if not isinstance(value, Item):
        raise Invalid("its value is not a dense tensor")
    return value


def _ramp(shape: Dims, axis: int, result: TensorType) -> Item:
    size = shape[normal_axis(axis, len(shape))]
    ramp = broadcast_to(along(iota(size, element_type(result.element)), axis, len(shape)), shape)
    return Complex(ramp, ramp * 0) if is_complex(result.element) else ramp


@lowers("iota", on=object)
def fixed_iota(*, iota_dimension: int, result: TensorType) -> Item:
    return _ramp(sizes_of(result), iota_dimension, result)


@lowers("dynamic_iota", on=object)
def dynamic_iota(shape: Value, *, iota_dimension: int, result: TensorType) -> Item:
    return _ramp(dims_of(shape), iota_dimension, result)


@lowers("get_dimension_size", on=object)
def get_dimension_size(x: Item, *, dimension: int) -> Value:
    [first, *_] = leaves(x)
    return size_value(first.shape[normal_axis(dimension, first.rank)])


@lowers("set_dimension_size", on=object)
def set_dimension_size(x: Item, size: Value, *, dimension: int) -> Any:
    length = size_of(size)
    return map_leaves(lambda part: narrow(part, dimension, 0, length), x)


def spread(x: Value, axes: Sequence[int], shape: Dims) -> Value:
    """`x` broadcast to `shape`, in which its axes become `axes`."""
    _per_axis(x, axes := normal_axes(axes, len(shape)))
    sizes = dict(zip(axes, x.shape, strict=True))
    x = transpose(x, sorted(range(x.rank), key=axes.__getitem__))
    return broadcast_to(reshape(x, (sizes.get(axis, 1) for axis in range(len(shape)))), shape)


@lowers("broadcast_in_dim", on=object)
def broadcast_in_dim(x: Item, *, broadcast_dimensions: Ints, result: TensorType) -> Any:
    return map_leaves(lambda part: spread(part, broadcast_dimensions, sizes_of(result)), x)


@lowers("dynamic_broadcast_in_dim", on=object)
def dynamic_broadcast_in_dim(x: Item, shape: Value, *, broadcast_dimensions: Ints) -> Any:
    sizes = dims_of(shape)
    return map_leaves(lambda part: spread(part, broadcast_dimensions, sizes), x)


@lowers("broadcast", on=object)
def add_leading_axes(x: Item, *, sizes: Ints = (), broadcast_sizes: Ints = ()) -> Any:
    return map_leaves(lambda part: broadcast_to(part, (*sizes, *broadcast_sizes, *part.shape)), x)


@lowers("reshape", on=object)
def fixed_reshape(x: Item, *, result: TensorType) -> Any:
    return map_leaves(lambda part: reshape(part, sizes_of(result)), x)


@lowers("dynamic_reshape", on=object)
def dynamic_reshape(x: Item, shape: Value) -> Any:
    sizes = dims_of(shape)
    return map_leaves(lambda part: reshape(part, sizes), x)


@lowers("transpose", on=object)
def permute(x: Item, *, permutation: Ints) -> Any:
    return map_leaves(lambda part: transpose(part, permutation), x)


@lowers("reverse", on=object)
def reverse(x: Item, *, dimensions: Ints) -> Item:
    for axis in dimensions:
        x = shaped_like(x, iter([Reverse(part, axis) for part in leaves(x)]))
    return x


@lowers("concatenate", on=object)
def concatenate(first: Item, *rest: Item, dimension: int) -> Any:
    return _together(lambda *parts: concat(parts, dimension), first, *rest)


@lowers("select", on=object)
def select(condition: Value, a: Item, b: Item) -> Any:
    return _together(lambda x, y: where(condition, x, y), a, b)


def _window(x: Value, starts: Dims, sizes: Sequence[Dim], steps: Ints) -> Value:
    _per_axis(x, starts, sizes, steps)
    for axis, (start, size, step) in enumerate(zip(starts, sizes, steps, strict=True)):
        is_outside = at_most(start, -1) or at_most(x.shape[axis], start + (size - 1) * step)
        if is_outside and size != 0:
            raise Invalid(f"its slice leaves axis {axis} of {x.type}")
        x = narrow(x, axis, start, size, step)
    return x


def _strided(x: Item, starts: Dims, limits: Dims, steps: Ints) -> Any:
    if min(steps, default=1) < 1:
        raise Invalid("its strides must be positive")
    sizes = [ceil_div(b - a, step) for a, b, step in zip(starts, limits, steps, strict=False)]
    return map_leaves(lambda part: _window(part, starts, sizes, steps), x)


@lowers("slice", on=object)
def fixed_slice(x: Item, *, start_indices: Ints, limit_indices: Ints, strides: Ints) -> Any:
    return _strided(x, start_indices, limit_indices, strides)


@lowers("real_dynamic_slice", on=object)
def real_dynamic_slice(x: Item, starts: Value, limits: Value, strides: Value) -> Any:
    return _strided(x, dims_of(starts), dims_of(limits), fixed(dims_of(strides), "strides"))


def _clamped(x: Value, starts: Sequence[Value], sizes: Dims) -> Dims:
    """Starts from which a window of `sizes` stays inside `x`."""
    _per_axis(x, starts, sizes)

    def clamped(start: Value, room: Dim) -> Dim:
        if room == 0 or start.known is not None:
            return room if room == 0 else dim_clip(dims_of(start)[0], 0, room)
        is_wide = start.dtype.bits > 32 or start.dtype.kind == "u"
        return size_of(clip(cast(start, i64 if is_wide else i32), 0, room))

    return tuple(clamped(a, n - size) for a, n, size in zip(starts, x.shape, sizes, strict=True))


@lowers("dynamic_slice", on=object)
def dynamic_slice(x: Item, *starts: Value, slice_sizes: Ints) -> Any:
    first = _clamped(leaves(x)[0], starts, slice_sizes)
    return map_leaves(lambda part: _window(part, first, slice_sizes, (1,) * len(first)), x)


@lowers("dynamic_update_slice", on=object)
def dynamic_update_slice(x: Item, update: Item, *starts: Value) -> Any:
    whole, part = leaves(x)[0], leaves(update)[0]
    first = _clamped(whole, starts, part.shape)
    axes = tuple(axis for axis in range(whole.rank) if whole.shape[axis] != part.shape[axis])
    if not axes or 0 in part.shape:
        return x if axes else update
    return _together(lambda a, b: UpdateSlice(a, b, axes, tuple(first[i] for i in axes)), x, update)


def padded(x: Value, fill: Value | float, low: Dims, high: Dims, interior: Ints) -> Value:
    _per_axis(x, low, high, interior)
    if min(interior, default=0) < 0:
        raise Invalid("its interior padding is negative")
    for axis, gap in enumerate(interior):
        x = interleave(x, axis, gap, fill)
    return pad(x, range(x.rank), low, high, fill)


@lowers("pad", on=object)
def fixed_pad(
    x: Item, fill: Item, *, edge_padding_low: Ints, edge_padding_high: Ints, interior_padding: Ints
) -> Any:
    amounts = edge_padding_low, edge_padding_high, interior_padding
    return _together(lambda part, filler: padded(part, filler, *amounts), x, fill)


@lowers("dynamic_pad", on=object)
def dynamic_pad(x: Item, fill: Item, low: Value, high: Value, interior: Value) -> Any:
    amounts = dims_of(low), dims_of(high), fixed(dims_of(interior), "interior amounts")
    return _together(lambda part, filler: padded(part, filler, *amounts), x, fill)
