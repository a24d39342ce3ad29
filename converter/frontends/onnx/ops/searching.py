"""Ops that pick elements by their values. For most, the data decides how many."""

from collections.abc import Sequence

import numpy as np

from tflconv.formulas.indexing import argsort, argwhere, lexical_order, top_k, true_positions
from tflconv.formulas.loops import Step, repeat
from tflconv.formulas.suppression import suppress
from tflconv.frontends.onnx.registry import choice, lowers
from tflconv.ir.build import (
    as_matrix,
    broadcast_together,
    cast,
    concat,
    dims_of,
    equal,
    flatten,
    full,
    iota,
    maximum,
    minimum,
    move_axis,
    narrow,
    not_equal,
    pad,
    reduce,
    reshape,
    size_of,
    split,
    stack,
    total,
    transpose,
    unsqueeze,
    where,
    with_rank,
    zeros,
)
from tflconv.ir.constants import const, size_value
from tflconv.ir.dims import MAX_SIZE, dim_clip, dim_max, dim_min
from tflconv.ir.node import Value, normal_axis
from tflconv.ir.ops.indexing import Gather, SegmentReduce
from tflconv.ir.ops.reduction import ArgMax, CumSum, ReduceMax
from tflconv.ir.types import f32, i32, i64
from tflconv.support.diagnostics import Invalid

#: The domain of the functions that `editing` adds to a model.
OWN_DOMAIN = "tflconv"
_LARGEST = float(np.finfo(np.float32).max)


@lowers("TopK")
def extremes(
    x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    values, indices = top_k(x, size_of(k), normal_axis(axis, x.rank), bool(largest))
    return [values, cast(indices, i64)]


@lowers("NonZero")
def non_zero(x: Value) -> Value:
    return transpose(argwhere(with_rank(x, max(x.rank, 1))), (1, 0))


@lowers("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x, axis = (flatten(x), 0) if axis is None else (x, normal_axis(axis, x.rank))
    condition = narrow(flatten(condition), 0, 0, dim_min(condition.type.size, x.shape[axis]))
    return Gather(x, true_positions(condition), axis)


@lowers("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    x, axis = (flatten(x), 0) if axis is None else (x, normal_axis(axis, x.rank))
    rows, count = as_matrix(move_axis(x, axis, 0), 1), x.shape[axis]
    order = lexical_order(rows)
    previous = Gather(order, maximum(iota(count) - 1, 0), 0)
    differs = not_equal(Gather(rows, order, 0), Gather(rows, previous, 0))
    is_first = reduce(ReduceMax, differs, [1], keepdims=False) | equal(iota(count), 0)
    firsts = Gather(order, true_positions(is_first), 0)
    groups = CumSum(cast(is_first, i32), 0) - 1
    if not sorted:
        by_appearance = argsort(firsts, 0)
        firsts = Gather(firsts, by_appearance, 0)
        groups = Gather(argsort(by_appearance, 0), groups, 0)
    inverse = SegmentReduce(groups, order, count, "add")
    counts = SegmentReduce(full([count], 1, i32), groups, firsts.shape[0], "add")
    return [Gather(x, firsts, axis), *(cast(y, i64) for y in (firsts, inverse, counts))]


@lowers("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    boxes = _corners(boxes, scores, center_point_box)
    limit = dim_clip(dims_of(most_per_class)[0], 0, MAX_SIZE) if most_per_class else 0
    if 0 in (limit, *scores.shape):
        return const(np.zeros((0, 3)), i64)
    overlap = _next_float(reshape(iou_threshold, ()) if iou_threshold else const(0, f32))
    least = score_threshold and reshape(score_threshold, ())
    return cast(suppress(boxes, scores, limit, overlap, least), i64)


def _corners(boxes: Value, scores: Value, center_point_box: int) -> Value:
    choice(center_point_box, (0, 1), "center_point_box")
    if boxes.rank != 3 or scores.rank != 3:
        raise Invalid(f"its boxes {boxes.type} and scores {scores.type} must have rank 3")
    if not center_point_box:
        return boxes
    centers, halves = boxes[..., :2], boxes[..., 2:] / 2
    return concat([centers - halves, centers + halves], -1)


def _next_float(x: Value) -> Value:
    """The float32 after `x`, which is not negative: to reach it is to exceed `x`."""
    return x + maximum(x * (0.6 * 2**-23), 2.0**-126)


@lowers("FixedSuppression", domain=OWN_DOMAIN)
def fixed_suppression(
    boxes: Value,
    scores: Value,
    most_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int,
    rows: int,
) -> Value:
    """The `rows` best of NonMaxSuppression's rows, in its order, and then rows of -1.

    Each step takes the best score left, and strikes out the boxes of its class that overlap.
    Counts are floats and masks are bounds, which small runtimes and XNNPACK have kernels for.
    """
    boxes = _corners(boxes, scores, center_point_box)
    batches, classes, count = scores.shape
    if most_per_class is None or 0 in scores.shape:
        return full((rows, 3), -1, i64)
    if score_threshold is None:  # every box counts, and the lowest float marks those struck out
        scores = maximum(scores, float(np.nextafter(np.float32(-_LARGEST), 0)))
    if not scores.type.is_static:
        # A maximum needs an element, so an empty axis gets one that is never taken.
        spare = [dim_max(1 - size, 0) for size in scores.shape]
        scores = pad(scores, [0, 1, 2], [0, 0, 0], spare, -_LARGEST)
        batches, classes, count = scores.shape
        boxes = reshape(pad(boxes, [0, 1], [0, 0], [spare[0], spare[2]]), (batches, count, 4))
    limit = cast(reshape(most_per_class, (1,)), f32)
    overlap = reshape(iou_threshold, (1,)) if iou_threshold else const(0, f32)
    floor = maximum(reshape(score_threshold, (1,)), -_LARGEST) if score_threshold else -_LARGEST
    first, second = (transpose(part, (0, 2, 1)) for part in split(boxes, [2, 2], 2))
    corners = concat([minimum(first, second), maximum(first, second)], 1)
    pairs, positions = iota(batches * classes, f32), iota(count, f32)
    grid = broadcast_together(unsqueeze(iota(batches, f32), 1), unsqueeze(iota(classes, f32), 0))
    owners = reshape(stack(grid, 2), (batches * classes, 2))

    def area(low: Value, high: Value) -> Value:
        sides = maximum(high - low, 0)
        return sides[0] * sides[1]

    def bounds(is_struck: Value) -> Value:
        return where(is_struck, const(-_LARGEST, f32), _LARGEST)

    def step(_: Value, carried: Sequence[Value]) -> Step:
        left, taken = carried
        tops = reduce(ReduceMax, left, [1], keepdims=False)
        tops = minimum(tops, bounds(taken >= limit))
        pair = ArgMax(tops, 0)
        box = ArgMax(flatten(Gather(left, pair, 0)), 0)
        owner = flatten(Gather(owners, pair, 0))
        own = corners if batches == 1 else Gather(corners, cast(owner[:1], i32), 0)
        every = reshape(own, (4, count))
        one = Gather(every, box, 1)
        shared = area(maximum(every[:2], one[:2]), minimum(every[2:], one[2:]))
        union = area(every[:2], every[2:]) + area(one[:2], one[2:]) - shared
        overlaps = shared / maximum(union, 2.0**-126) > overlap
        is_pair = equal(pairs, cast(pair, f32))
        by_box = bounds(overlaps | equal(positions, cast(box, f32)))
        left = minimum(left, maximum(unsqueeze(bounds(is_pair), 1), unsqueeze(by_box, 0)))
        is_found = reduce(ReduceMax, tops, [0]) > floor
        row = where(is_found, concat([owner, cast(box, f32)], 0), -1)
        return Step([left, where(is_pair, taken + 1, taken)], [row])

    initial = [reshape(scores, (batches * classes, count)), zeros((batches * classes,), f32)]
    _, [found] = repeat(rows, initial, step)
    # The steps went by score. A stable sort by batch and class counts the rows before each.
    key = found[:, 0] * cast(size_value(classes), f32) + found[:, 1]
    key, order = where(key < 0, _LARGEST, key), iota(rows, f32)
    is_earlier = unsqueeze(order, 0) < unsqueeze(order, 1)
    others, own = unsqueeze(key, 0), unsqueeze(key, 1)
    is_before = (others < own) | (equal(others, own) & is_earlier)
    places = total(cast(is_before, f32), [1], keepdims=False)
    sources = ArgMax(cast(equal(unsqueeze(order, 1), unsqueeze(places, 0)), f32), 1)
    return cast(cast(Gather(found, flatten(sources), 0), i32), i64)
