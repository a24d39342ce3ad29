"""Kernels for ops that move or index elements."""

from tflconv.ir.build import reshape, unsqueeze
from tflconv.ir.constants import const, scalar, size_value
from tflconv.ir.dims import Dim
from tflconv.ir.node import Value
from tflconv.ir.ops import movement as ops
from tflconv.ir.ops.axiswise import resized
from tflconv.ir.ops.control import Renamed
from tflconv.ir.ops.indexing import Gather, Iota, NonMaxSuppression, NonZero, SegmentReduce, TopK
from tflconv.ir.ops.random import Random
from tflconv.ir.types import Attributes, f32, i32
from tflconv.legalize.builtins.op import Distinct, builtin
from tflconv.legalize.select.registry import emit, selects, vector
from tflconv.legalize.select.sizes import sizes_for


@selects("RESHAPE")
def reshape_kernel(op: ops.Reshape) -> Value:
    """One open size can be -1, which keeps the shape constant and the op inside XNNPACK."""
    can_infer = sum(not isinstance(size, int) for size in op.to) == 1 and 0 not in op.to
    to = (size if isinstance(size, int) or not can_infer else -1 for size in op.to)
    return emit(op, op.x, sizes_for(op.x, to))


@selects("RESHAPE")
def renamed(op: Renamed) -> Value:
    return emit(op, op.x, vector(op.x.shape))


@selects("TRANSPOSE")
def transpose(op: ops.Transpose) -> Value:
    return emit(op, op.x, vector(op.perm))


@selects("CONCATENATION")
def concat(op: ops.Concat) -> Value:
    return emit(op, *op.parts, axis=op.axis)


def _is_plain(op: ops.Slice) -> bool:
    """Whether SLICE will do. It has no strides, and no constant way to say "to the end"."""
    if 0 in op.sizes:  # XNNPACK takes an end of 0 in STRIDED_SLICE for the end of the axis
        return True
    return set(op.steps) == {1} and (op.type.is_static or _constant_bounds(op) is None)


def _constant_bounds(op: ops.Slice) -> list[tuple[int, int | None]] | None:
    """Each axis's begin and end as Python would write them, if all are numbers."""

    def number(position: Dim, size: Dim) -> int | None:
        back = position - size
        return position if isinstance(position, int) else back if isinstance(back, int) else None

    bounds: list[tuple[int, int | None]] = [(0, None)] * op.rank
    for axis, start, count, step in zip(op.axes, op.starts, op.sizes, op.steps, strict=True):
        size, stop = op.x.shape[axis], start + (count - 1) * step + 1
        begin, end = number(start, size), number(stop, size)
        if begin is None or end is None or start == size:
            return None
        bounds[axis] = begin, None if stop == size else end
    return bounds


@selects(lambda op: "SLICE" if _is_plain(op) else "STRIDED_SLICE")
def slice_kernel(op: ops.Slice) -> Value:
    starts = resized((0,) * op.rank, op.axes, op.starts)
    if _is_plain(op):
        sizes = (n if a in op.axes or isinstance(n, int) else -1 for a, n in enumerate(op.shape))
        return emit(op, op.x, vector(starts), vector(sizes))
    steps = resized((1,) * op.rank, op.axes, op.steps)
    if (bounds := _constant_bounds(op)) is None:
        ends = (
            start + size * step for start, size, step in zip(starts, op.shape, steps, strict=True)
        )
        return emit(op, op.x, vector(starts), vector(ends), vector(steps))
    begins, stops = vector(begin for begin, _ in bounds), vector(end or 0 for _, end in bounds)
    to_the_end = sum(1 << axis for axis, (_, end) in enumerate(bounds) if end is None)
    return emit(op, op.x, begins, stops, vector(steps), end_mask=to_the_end)


@selects("DYNAMIC_UPDATE_SLICE")
def update_slice(op: ops.UpdateSlice) -> Value:
    return emit(op, op.x, op.update, vector(op.offsets))


def _amounts(op: ops.Padding) -> Value:
    return reshape(vector(amount for pair in op.amounts for amount in pair), (op.rank, 2))


@selects("PADV2")
def pad(op: ops.Pad) -> Value:
    if scalar(op.fill) == 0:
        return builtin("PAD", [op.x, _amounts(op)], op.type)
    return emit(op, op.x, _amounts(op), op.fill)


@selects("MIRROR_PAD")
def mirror_pad(op: ops.MirrorPad) -> Value:
    return emit(op, op.x, _amounts(op), mode="REFLECT")


@selects("BROADCAST_TO")
def broadcast(op: ops.Broadcast) -> Value:
    return emit(op, op.x, vector(op.shape))


@selects("TILE")
def tile(op: ops.Tile) -> Value:
    return emit(op, op.x, vector(resized((1,) * op.rank, op.axes, op.counts)))


@selects("REVERSE_V2")
def reverse(op: ops.Reverse) -> Value:
    return emit(op, op.x, vector([op.axis]))


@selects("RANGE")
def iota(op: Iota) -> Value:
    return emit(op, const(0, i32), size_value(op.count), const(1, i32))


@selects("GATHER")
def gather(op: Gather) -> Value:
    return emit(op, op.x, op.indices, axis=op.axis)


_SEGMENT_KERNELS = {
    "add": "SCATTER_ND",
    "mul": "UNSORTED_SEGMENT_PROD",
    "min": "UNSORTED_SEGMENT_MIN",
    "max": "UNSORTED_SEGMENT_MAX",
}


@selects(lambda op: _SEGMENT_KERNELS[op.mode])
def segments(op: SegmentReduce) -> Value:
    if op.mode == "add":
        return emit(op, unsqueeze(op.indices, 1), op.x, vector(op.shape))
    return emit(op, op.x, op.indices, size_value(op.count))


@selects("TOPK_V2")
def top_k(op: TopK) -> Value:
    return emit(op, op.x, size_value(op.k))


@selects("WHERE")
def non_zero(op: NonZero) -> Value:
    return emit(op, op.x)


@selects("NON_MAX_SUPPRESSION_V4")
def suppress_overlaps(op: NonMaxSuppression) -> Value:
    return emit(op, op.boxes, op.scores, size_value(op.limit), op.threshold, const(0, f32))


_RANDOM_KERNELS = {"uniform": "RANDOM_UNIFORM", "normal": "RANDOM_STANDARD_NORMAL"}


@selects(lambda op: _RANDOM_KERNELS[op.distribution])
def random(op: Random) -> Value:
    # The kernel takes two zeros for no seed.
    options = Attributes() if op.seed is None else Attributes(seed=op.seed, seed2=1)
    return Distinct(_RANDOM_KERNELS[op.distribution], (vector(op.shape),), op.types, options)
