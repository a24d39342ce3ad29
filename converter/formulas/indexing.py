"""Builders that gather, scatter, sort and search, exactly and in every dtype.

Coordinates become positions in a flattened tensor, so one gather and one scatter, both on rows,
serve every form. Indices are in range and never negative.
"""

from collections.abc import Callable, Sequence
from math import isqrt

import numpy as np

from tflconv.formulas.loops import is_unrolling
from tflconv.ir.build import (
    along,
    broadcast_to,
    cast,
    concat,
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
    reshape,
    size_of,
    where,
    zeros,
)
from tflconv.ir.constants import const, constant, size_value
from tflconv.ir.dims import (
    Dim,
    at_most,
    ceil_div,
    dim_clip,
    evaluate_dim,
    fresh,
    is_static,
    product,
)
from tflconv.ir.node import Value
from tflconv.ir.ops.control import branch, loop
from tflconv.ir.ops.elementwise import Bitcast
from tflconv.ir.ops.indexing import Gather, NonZero, RunTimeIota, SegmentReduce, TopK
from tflconv.ir.ops.movement import Broadcast, Reshape, Transpose, UpdateSlice, require_same_dtype
from tflconv.ir.ops.reduction import CumSum, ReduceMax
from tflconv.ir.types import boolean, f32, f64, i32, i64, u32, u64
from tflconv.support.diagnostics import Invalid

SCATTER_MODES = ("set", "add", "mul", "min", "max")
#: A scatter is sparse if it has at least so many elements, and so many rows for each update.
_LARGE, _ROWS_PER_UPDATE = 1 << 14, 32
#: Copying a row of so many elements outweighs working out where it goes.
_WIDE = 32

# ---- Gathering and scattering --------------------------------------------------------------


def flat_positions(shape: Sequence[Dim], coordinates: Sequence[Value]) -> Value:
    """Where `coordinates`, which broadcast together, point among the merged leading axes."""
    shape = shape[: len(coordinates)]
    terms = []
    for axis, coordinate in enumerate(coordinates):
        stride = product(shape[axis + 1 :])
        terms.append(cast(coordinate, i32) if stride == 1 else cast(coordinate, i32) * stride)
    # Constants go first, so that they fold into one.
    first, *others = sorted(terms, key=lambda term: not term.is_constant)
    return sum(others, first)


def _rows(x: Value, count: int) -> Value:
    return reshape(x, (product(x.shape[:count]), *x.shape[count:]))


def grid(shape: Sequence[Dim]) -> list[Value]:
    """The coordinates of every element of `shape`, one broadcasting tensor for each axis."""
    return [along(iota(size), axis, len(shape)) for axis, size in enumerate(shape)]


def coordinates_along(indices: Value, axis: int) -> list[Value]:
    """The coordinates that are `indices` on `axis`, and each index's own place on the others."""
    coordinates = grid(indices.shape)
    coordinates[axis] = indices
    return coordinates


def gather_at(x: Value, coordinates: Sequence[Value]) -> Value:
    """`x[*coordinates]`, as NumPy has it."""
    return Gather(_rows(x, len(coordinates)), flat_positions(x.shape, coordinates), 0)


def take_along(x: Value, indices: Value, axis: int) -> Value:
    """`np.take_along_axis`, except that `indices` may be shorter than `x` on the other axes."""
    return gather_at(x, coordinates_along(indices, axis))


def scatter_at(
    x: Value,
    coordinates: Sequence[Value],
    updates: Value,
    mode: str = "set",
    mask: Value | None = None,
) -> Value:
    """`x` with `updates` combined into `x[*coordinates]`, in order, by one of `SCATTER_MODES`.

    Those where `mask`, which broadcasts like a coordinate, is false are left out.
    """
    require_same_dtype(x, updates)
    rows, positions = _rows(x, len(coordinates)), flat_positions(x.shape, coordinates)
    mask, positions = mask and flatten(broadcast_to(mask, positions.shape)), flatten(positions)
    updates = reshape(updates, (*positions.shape, *rows.shape[1:]))
    if 0 in updates.shape:
        return x
    if mask and mode != "set":
        low, high = x.dtype.limits
        neutral = {"add": 0, "mul": 1, "min": high, "max": low}[mode]
        updates, mask = where(along(mask, 0, updates.rank), updates, neutral), None
    known = None if mask or mode != "set" else constant(positions)
    if known is not None:
        if known.min() < 0 or at_most(rows.shape[0], int(known.max())):
            raise Invalid("an index is out of range")
        if (np.diff(known) == 1).all():
            return reshape(UpdateSlice(rows, updates, (0,), (int(known[0]),)), x.shape)

    def write(rows: Value, positions: Value) -> Value:
        if mode == "set":
            return _replace_rows(rows, positions, updates, mask)
        return _combine_rows(rows, positions, updates, mode)

    page = _page_size(rows, positions.shape[0], mode)
    return reshape(
        _by_pages(rows, positions, page, write) if page else write(rows, positions), x.shape
    )


def spread(values: Value, positions: Value, size: Dim) -> Value:
    """Zeros, with `values` at their int32 `positions`. Of several at one place, the last stays."""
    if values.dtype is not f32 or is_unrolling() or at_most(size, _LARGE) or positions.is_constant:
        return scatter_at(zeros([size], values.dtype), [positions], values)

    def without_overwritten() -> list[Value]:
        turns = RunTimeIota(positions.shape[0])
        last = Gather(SegmentReduce(turns, positions, size, "max"), positions, 0)
        return [where(equal(last, turns), values, 0)]

    # The kernel that adds is much the fastest, and positions seldom repeat.
    visits = SegmentReduce(full(positions.shape, 1, i32), positions, size, "add")
    [alone] = branch(ReduceMax(visits, (0,)) > 1, without_overwritten, lambda: [values])
    return SegmentReduce(alone, positions, size, "add")


def _page_size(rows: Value, updates: Dim, mode: str) -> int | None:
    """The rows to a page, if it pays to work only on the pages that are written to."""
    size, width = rows.shape[0], evaluate_dim(product(rows.shape[1:]), {})
    if at_most(rows.type.size, _LARGE) or at_most(size, _ROWS_PER_UPDATE * updates):
        return None
    if (mode == "set" and width >= _WIDE) or (mode == "add" and _is_zero(rows)):
        return None
    # Both the table of pages and the pages themselves are worked through, so they are kept alike.
    best = isqrt(evaluate_dim(size // updates, {})) if is_static([size, updates]) else _WIDE
    best = max(best // isqrt(max(width, 1)), 1)
    exact = (n for n in range(2 * best, best // 2, -1) if size % n == 0)
    return min(exact, key=lambda n: abs(n - best), default=best)


def _by_pages(x: Value, indices: Value, page: int, write: Callable[[Value, Value], Value]) -> Value:
    """`write` applied to a copy of the pages that `indices` point into. The rest is only moved."""
    size, *row = x.shape
    count, own = ceil_div(size, page), indices // page
    pages = reshape(pad(x, [0], [0], [count * page - size]), (count, page, *row))
    is_touched = minimum(SegmentReduce(full(own.shape, 1, i32), own, count, "add"), 1)
    slots, taken = CumSum(is_touched, 0) - 1, dim_clip(own.shape[0], 1, count)
    own_slots = Gather(slots, own, 0)
    copy = Gather(pages, maximum(SegmentReduce(own, own_slots, taken, "max"), 0), 0)
    written = write(_rows(copy, 2), indices + (own_slots - own) * page)
    sources = maximum((slots + count) * is_touched, iota(count))
    whole = Gather(concat([pages, reshape(written, copy.shape)], 0), sources, 0)
    return narrow(_rows(whole, 2), 0, 0, size)


def _replace_rows(x: Value, indices: Value, updates: Value, mask: Value | None = None) -> Value:
    """Each row is gathered from its last writer, so no arithmetic touches the data."""
    size = x.shape[0]
    sources = iota(indices.shape[0]) + size
    writers = SegmentReduce(where(mask, sources, 0) if mask else sources, indices, size, "max")
    return Gather(concat([x, updates], 0), maximum(writers, iota(size)), 0)


def _is_zero(x: Value) -> bool:
    while isinstance(x, Reshape | Transpose | Broadcast):
        x = x.x
    return (array := constant(x)) is not None and not array.any()


def _combine_rows(x: Value, indices: Value, updates: Value, mode: str) -> Value:
    size, is_wide = x.shape[0], x.dtype.bits > 32 or x.dtype is u32
    if mode == "mul" and is_wide and x.dtype.is_integer:
        return _multiply_in_turn(x, indices, updates)
    values, targets = concat([x, updates], 0), concat([iota(size), indices], 0)
    if mode == "add" and _is_zero(x):
        values, targets = updates, indices
    if mode == "add" and x.dtype is u64:
        return Bitcast(SegmentReduce(Bitcast(values, i64), targets, size, mode), u64)
    if mode in ("add", "mul"):
        return SegmentReduce(values, targets, size, mode)
    if is_wide:  # no kernel compares these, but in sorted order the extreme is written last
        width = product(x.shape[1:])
        elements = flatten(reshape(targets, (-1, 1)) * width + iota(width))
        values, order = sort(flatten(values), 0, descending=mode == "min")
        return reshape(_replace_rows(flatten(x), Gather(elements, order, 0), values), x.shape)
    extremes = SegmentReduce(values, targets, size, mode)
    # The kernel starts from a finite number, which would hide an infinity or a NaN.
    return where(equal(extremes, extremes.initial), x, extremes) if x.dtype.is_float else extremes


def _multiply_in_turn(x: Value, indices: Value, updates: Value) -> Value:
    def step(i: Value, x: Value) -> list[Value]:
        row = size_of(Gather(indices, i, 0))
        update = narrow(x, 0, row, 1) * Gather(updates, reshape(i, (1,)), 0)
        return [i + 1, UpdateSlice(x, update, (0,), (row,))]

    return loop([const(0, i32), x], lambda i, _: i < size_value(indices.shape[0]), step)[1]


# ---- Sorting and searching -----------------------------------------------------------------


def _sort_key(x: Value) -> Value:
    """Numbers in the same order as `x`, in a dtype that kernels sort exactly."""
    lowest = i64.limits[0]
    if x.dtype is u64:
        return Bitcast(x, i64) + lowest
    if x.dtype is f64:
        bits = Bitcast(x, i64)
        return where(bits < 0, lowest - bits, bits)
    return cast(x, i32) if x.dtype is boolean else x


def _flipped(x: Value) -> Value:
    return -x if x.dtype.is_float else ~x


def top_k(x: Value, k: Dim, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """The `k` extreme elements in order, and their int32 indices. Ties go to the lower index."""
    x = move_axis(x, axis, -1)
    key = _sort_key(x)
    values, indices = TopK(key if largest else _flipped(key), k).results
    if key is not x:
        values = take_along(x, indices, -1)
    elif not largest:
        values = _flipped(values)
    return move_axis(values, -1, axis), move_axis(indices, -1, axis)


def sort(x: Value, axis: int, descending: bool = False) -> tuple[Value, Value]:
    """`x` in stable order along `axis`, and where each element came from."""
    return top_k(x, x.shape[axis], axis, descending)


def argsort(x: Value, axis: int, descending: bool = False) -> Value:
    return sort(x, axis, descending)[1]


def lexical_order(rows: Value) -> Value:
    """The stable order of a matrix's rows, in which the first column matters most."""
    count, width = rows.shape
    if width == 1:
        return argsort(flatten(rows), 0)

    def step(column: Value, order: Value) -> list[Value]:
        keys = Gather(Gather(rows, column, 1), order, 0)
        return [column - 1, Gather(order, argsort(keys, 0), 0)]

    return loop([size_value(width - 1), iota(count)], lambda column, _: column >= 0, step)[1]


def argwhere(x: Value) -> Value:
    """The int64 coordinates of each element that is not zero, one row for each."""
    mask = x if x.dtype is boolean else not_equal(x, 0)
    if (known := constant(mask)) is not None:
        return const(np.argwhere(known), i64)
    return NonZero(mask, fresh())


def true_positions(mask: Value) -> Value:
    """The int32 positions at which a vector is true."""
    return cast(flatten(argwhere(mask)), i32)
