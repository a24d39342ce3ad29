"""Non-maximum suppression for each batch and class.

The kernel takes one class, and breaks ties at will. So the candidates of all classes are found and
ranked at once, and the loop that calls the kernel does nothing else, on tensors of one size.
"""

from collections.abc import Sequence

from tflconv.formulas.indexing import argsort, gather_at, true_positions
from tflconv.formulas.loops import Step, repeat, unrolling
from tflconv.ir.build import (
    cast,
    concat,
    flatten,
    full,
    iota,
    minimum,
    narrow,
    pad,
    reshape,
    size_of,
    split,
    stack,
    where,
    zeros,
)
from tflconv.ir.constants import const, size_value
from tflconv.ir.dims import Dim, dim_max, dim_min
from tflconv.ir.node import Value
from tflconv.ir.ops.elementwise import Abs, Bitcast
from tflconv.ir.ops.indexing import Gather, NonMaxSuppression, RunTimeIota, SegmentReduce
from tflconv.ir.ops.reduction import CumSum, ReduceMax
from tflconv.ir.types import f32, i32


def suppress(boxes: Value, scores: Value, limit: Dim, overlap: Value, least: Value | None) -> Value:
    """The int32 batch, class and box of each survivor, of which a class has at most `limit`.

    Boxes need a score above `least`, and less than `overlap` with each better survivor.
    """
    batches, classes, count = scores.shape
    pairs, places, values = _candidates(scores, least)
    rows, order = places // dim_max(count, 1), argsort(values, 0, descending=True)
    owners, numbers = Gather(pairs, rows, 0), places - rows * count
    owners, numbers = Gather(owners, order, 0), Gather(numbers, order, 0)
    batch = owners // dim_max(classes, 1)
    boxes = concat([gather_at(boxes, [batch, numbers]), zeros((1, 4), f32)], 0)  # that of rank 0
    boxes, overlap = _self_suppressing(boxes, pad(numbers, [0], [0], [1]), overlap)
    if batches * classes == 1:
        [size] = order.shape
        ranks = _as_scores(size_value(size) - iota(size + 1))
        kept, found = NonMaxSuppression(boxes, ranks, overlap, dim_min(limit, size)).results
        kept = narrow(kept, 0, 0, size_of(found))
    else:
        kept = _row_by_row(boxes, _ranks_by_row(rows, order, pairs.shape[0]), overlap, limit)
    columns = batch, owners - batch * classes, numbers
    return stack([Gather(column, kept, 0) for column in columns], 1)


def _candidates(scores: Value, least: Value | None) -> tuple[Value, Value, Value]:
    """The pairs of a batch and a class that have any, their places in those rows, their scores."""
    batches, classes, count = scores.shape
    pairs, scores = iota(batches * classes), reshape(scores, (1, batches * classes, count))
    if not least:
        return pairs, RunTimeIota(scores.type.size), flatten(scores)
    if batches * classes != 1:  # WHERE is slow, so it gets only the rows that it must
        pairs = true_positions(flatten(ReduceMax(scores > least, (2,))))
        scores = Gather(scores, pairs, 1)
    places = true_positions(flatten(scores) > least)
    return pairs, places, Gather(flatten(scores), places, 0)


def _as_scores(ranks: Value) -> Value:
    """Floats in the order of these counts, and 0 for 0. A cast would round large ones alike."""
    return Bitcast(ranks + minimum(ranks, 1) * 2**23, f32)


def _ranks_by_row(rows: Value, order: Value, height: Dim) -> Value:
    """In each row a 0, the ranks of its candidates, and more zeros. The worst has rank 1.

    `rows` has each candidate's row, in rising order, and `order` lists the candidates best first.
    """
    [count] = rows.shape
    lengths = SegmentReduce(full([count], 1, i32), rows, height, "add")
    width = size_of(ReduceMax(pad(lengths, [0], [0], [1]), (0,)) + 1)
    shifts = iota(height) * width + 1 - (CumSum(lengths, 0) - lengths)
    cells = Gather(iota(count) + Gather(shifts, rows, 0), order, 0)
    ranks = SegmentReduce(size_value(count) - iota(count), cells, height * width, "add")
    return reshape(ranks, (height, width))


def _row_by_row(boxes: Value, ranks: Value, overlap: Value, limit: Dim) -> Value:
    """The positions in `boxes`, which come best first, of those that each row of `ranks` keeps."""
    height, width = ranks.shape
    members = size_value(boxes.shape[0] - 1) - ranks
    table, scores, limit = Gather(boxes, members, 0), _as_scores(ranks), dim_min(limit, width)

    def step(row: Value, _: Sequence[Value]) -> Step:
        own = Gather(table, row, 0), Gather(scores, row, 0)
        return Step([], NonMaxSuppression(*own, overlap, limit).results[:1])

    with unrolling(False):
        _, [columns] = repeat(height, [], step)
    found = true_positions(flatten(columns) > 0)
    cells = found // dim_max(limit, 1) * width + Gather(flatten(columns), found, 0)
    return Gather(flatten(members), cells, 0)


def _self_suppressing(boxes: Value, numbers: Value, overlap: Value) -> tuple[Value, Value]:
    """The kernel picks a box again and again unless its overlap with itself suppresses it.

    So one that can suppress nothing gives way to a box of its own, far from all others, and the
    threshold is at most 1.
    """
    top, left, bottom, right = split(boxes, 4, 1)
    area = Abs((bottom - top) * (right - left))
    can_suppress = (area > 0) & (area < 2.0**127) & (overlap <= 1)
    step = const([-(2.0**60), 0, -(2.0**60), 0], f32)
    first = const([-(2.0**61), 0, -(2.0**60), 2.0**-30], f32)
    apart = first + cast(numbers, f32)[:, None] * step
    return where(can_suppress, boxes, apart), minimum(overlap, 1)
