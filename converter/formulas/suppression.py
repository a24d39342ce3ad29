"""Non-maximum suppression for each batch and class.

The kernel takes one class, and breaks ties at will. So the candidates of all classes are found and
ranked at once, and the loop that calls the kernel does nothing else, on tensors of one size.
"""

from collections.abc import Sequence

from tflconv.formulas.indexing import gather_at, top_k, true_positions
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
from tflconv.ir.dims import Dim, at_most, dim_max, dim_min
from tflconv.ir.node import Value
from tflconv.ir.ops.control import branch
from tflconv.ir.ops.elementwise import Abs, Bitcast
from tflconv.ir.ops.indexing import Gather, NonMaxSuppression, RunTimeIota, SegmentReduce
from tflconv.ir.ops.reduction import CumSum, ReduceMax
from tflconv.ir.types import f32, i32

#: One class is first tried with this many candidates for each box that it may keep.
_REACH = 4


def suppress(boxes: Value, scores: Value, limit: Dim, overlap: Value, least: Value | None) -> Value:
    """The int32 batch, class and box of each survivor, of which a class has at most `limit`.

    Boxes need a score above `least`, and less than `overlap` with each better survivor.
    """
    batches, classes, count = scores.shape
    pairs, places, values = _candidates(scores, least)

    def survivors(best: Dim) -> Value:
        """Among so many of the best candidates."""
        _, order = top_k(values, best, 0)
        rows, numbers = _row_and_column(Gather(places, order, 0), count)
        batch, label = _row_and_column(Gather(pairs, rows, 0), classes)
        ranked = concat([gather_at(boxes, [batch, numbers]), zeros((1, 4), f32)], 0)  # and rank 0
        ranked, bound = _self_suppressing(ranked, pad(numbers, [0], [0], [1]), overlap)
        if batches * classes == 1:
            ranks = _as_scores(size_value(best) - iota(best + 1))
            kept, found = NonMaxSuppression(ranked, ranks, bound, dim_min(limit, best)).results
            kept = narrow(kept, 0, 0, size_of(found))
        else:
            table = _ranks_by_row(places // dim_max(count, 1), order, pairs.shape[0])
            kept = _row_by_row(ranked, table, bound, limit)
        return stack([Gather(column, kept, 0) for column in (batch, label, numbers)], 1)

    [total] = values.shape
    if batches * classes != 1 or not isinstance(limit, int) or at_most(count, _REACH**2 * limit):
        return survivors(total)
    # Sorting costs the most, and the first few often reach the limit.
    first = survivors(dim_min(total, _REACH * limit))
    is_short = (size_value(first.shape[0]) < limit) & (size_value(total) > _REACH * limit)
    return branch(is_short, lambda: [survivors(total)], lambda: [first])[0]


def _row_and_column(places: Value, width: Dim) -> tuple[Value, Value]:
    rows = places // dim_max(width, 1)
    return rows, places - rows * width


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
