"""Ops that read or write at indices."""

from tflconv.formulas.boxes import box_corner
from tflconv.formulas.indexing import coordinates_along, gather_at, grid, scatter_at, spread
from tflconv.frontends.onnx.ops.windows import Ints, per_axis
from tflconv.frontends.onnx.registry import choice, lowers
from tflconv.ir.build import (
    cast,
    dims_of,
    flatten,
    from_start,
    full,
    iota,
    move_axis,
    pad,
    reshape,
    size_of,
    take,
    transpose,
    unsqueeze,
    where,
)
from tflconv.ir.constants import const
from tflconv.ir.dims import Dim, product
from tflconv.ir.node import Value, normal_axis
from tflconv.ir.ops.indexing import SegmentReduce
from tflconv.ir.ops.movement import UpdateSlice
from tflconv.ir.types import f32, i32, i64
from tflconv.support.diagnostics import Invalid, Unsupported

_TUPLES = "the length of an index tuple must be fixed"


@lowers("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return take(x, indices, axis)


def _element_coordinates(x: Value, indices: Value, axis: int) -> list[Value]:
    if indices.rank != x.rank:
        raise Invalid(f"its indices {indices.type} do not have the rank of {x.type}")
    axis = normal_axis(axis, x.rank)
    return coordinates_along(from_start(cast(indices, i32), x.shape[axis]), axis)


def _tuple_coordinates(x: Value, indices: Value, batch_dims: int = 0) -> list[Value]:
    """The coordinates in `x` of the tuples on the last axis of `indices`."""
    if not 0 <= batch_dims < indices.rank:
        raise Invalid(f"its indices {indices.type} have too few axes")
    if not isinstance(depth := indices.shape[-1], int):
        raise Unsupported(
            f"the last size of its indices {indices.type} decides a rank, but is open",
            "fix it with --shape or --dim",
        )
    if batch_dims + depth > x.rank:
        raise Invalid(f"its indices {indices.type} name more axes than {x.type} has")
    indices = cast(indices, i32)
    given = [from_start(indices[..., i], x.shape[batch_dims + i]) for i in range(depth)]
    if not given:
        raise Invalid("its index tuples are empty")
    return [*grid(indices.shape[:-1])[:batch_dims], *given]


@lowers("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return gather_at(x, _element_coordinates(x, indices, axis))


@lowers("GatherND", limits=_TUPLES)
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return gather_at(x, _tuple_coordinates(x, indices, batch_dims))


def _scatter(x: Value, coordinates: list[Value], updates: Value, reduction: str) -> Value:
    choice(reduction, ("none", "add", "mul", "min", "max", "mean"), "reduction")
    if reduction != "mean":
        return scatter_at(x, coordinates, updates, "set" if reduction == "none" else reduction)
    work = i64 if x.dtype.is_integer else f32 if x.dtype.bits < 32 else x.dtype
    sums = scatter_at(cast(x, work), coordinates, cast(updates, work), "add")
    counts = scatter_at(full(x.shape, 1, work), coordinates, full(updates.shape, 1, work), "add")
    means = sums / counts if work.is_float else sums // counts
    return where(counts > 1, cast(means, x.dtype), x)


@lowers("Scatter", "ScatterElements")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return _scatter(x, _element_coordinates(x, indices, axis), updates, reduction)


@lowers("ScatterND", limits=_TUPLES)
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    is_plain = reduction == "none" and not indices.is_constant and updates.rank == x.rank
    if is_plain and (corner := box_corner(indices)):
        return UpdateSlice(x, updates, tuple(range(len(corner))), corner)
    return _scatter(x, _tuple_coordinates(x, indices), updates, reduction)


@lowers("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    write_indices: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    choice(mode, ("linear", "circular"), "mode")
    if (axis := normal_axis(axis, cache.rank)) == 0:
        raise Invalid("its axis is the batch axis")
    if write_indices is None:
        return UpdateSlice(cache, update, (axis,), (0,))
    if mode == "linear" and cache.shape[0] == 1:
        return UpdateSlice(cache, update, (axis,), (size_of(write_indices),))
    cache, update = move_axis(cache, axis, 1), move_axis(update, axis, 1)
    batch, step = grid(update.shape[:2])
    step += unsqueeze(cast(write_indices, i32), 1)
    coordinates = [batch, step % cache.shape[1] if mode == "circular" else step]
    return move_axis(scatter_at(cache, coordinates, update), 1, axis)


@lowers("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    if x.rank < 2 or {batch_axis, time_axis} != {0, 1}:
        raise Invalid("its batch and time axes are not the first two")
    coordinates = grid(x.shape[:2])
    time, lengths = coordinates[time_axis], unsqueeze(cast(lengths, i32), time_axis)
    coordinates[time_axis] = where(time < lengths, lengths - 1 - time, time)
    return gather_at(x, coordinates)


@lowers("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    pads: Ints = (),
) -> Value:
    """The indices count through the whole result, as MaxPool's count through its input."""
    count = x.rank - 2
    window = per_axis(kernel_shape, count, 1, "kernel_shape")
    strides, pads = per_axis(strides, count, 1, "strides"), per_axis(pads, 2 * count, 0, "pads")
    image = (
        (size - 1) * strides[i] + window[i] - pads[i] - pads[count + i]
        for i, size in enumerate(x.shape[2:])
    )
    shape = dims_of(output_shape) if output_shape else (*x.shape[:2], *image)
    return reshape(spread(flatten(x), flatten(cast(indices, i32)), product(shape)), shape)


@lowers("Col2Im")
def columns_to_image(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    image, block = dims_of(image_shape), dims_of(block_shape)
    if x.rank != 3 or len(block) != (count := len(image)):
        raise Invalid(f"{x.type} does not hold blocks {list(block)} of an image {list(image)}")
    dilations = per_axis(dilations, count, 1, "dilations")
    strides, pads = per_axis(strides, count, 1, "strides"), per_axis(pads, 2 * count, 0, "pads")
    padded = [size + pads[i] + pads[count + i] for i, size in enumerate(image)]
    pixels: Value = const([[0]], i32)  # for each element of a block, and each block
    for size, width, dilation, stride in zip(padded, block, dilations, strides, strict=True):
        blocks: Dim = (size - dilation * (width - 1) - 1) // stride + 1
        offsets = unsqueeze(iota(width) * dilation, 1, 2) + iota(blocks) * stride
        shape = (pixels.shape[0] * width, pixels.shape[1] * blocks)
        pixels = reshape(unsqueeze(pixels * size, 1, 3) + offsets, shape)
    batch, channels = x.shape[0], x.shape[1] // product(block)
    columns = transpose(reshape(x, (batch * channels, pixels.type.size)), (1, 0))
    sums = transpose(SegmentReduce(columns, flatten(pixels), product(padded), "add"), (1, 0))
    cuts = [-amount for amount in pads]
    return pad(
        reshape(sums, (batch, channels, *padded)), range(2, 2 + count), cuts[:count], cuts[count:]
    )
