"""Determinants, linear systems and factorizations, on the last two axes of float tensors."""

import math
from collections.abc import Callable, Sequence

from tflconv.formulas.indexing import gather_at
from tflconv.formulas.loops import Step, repeat, require_unrollable
from tflconv.ir.build import (
    broadcast_to,
    cast,
    concat,
    equal,
    full,
    iota,
    maximum,
    move_axis,
    reduce,
    reshape,
    total,
    where,
)
from tflconv.ir.dims import Dim, differ, dim_min, product
from tflconv.ir.node import Value
from tflconv.ir.ops.elementwise import Abs, Sqrt
from tflconv.ir.ops.indexing import Gather
from tflconv.ir.ops.reduction import ArgMax, ReduceMax
from tflconv.ir.types import i32
from tflconv.support.diagnostics import Invalid


def _order(x: Value) -> Dim:
    if x.rank < 2 or differ(*x.shape[-2:]):
        raise Invalid(f"{x.type} is not a square matrix")
    return x.shape[-2]


def determinant(x: Value) -> Value:
    n = _order(x)
    if not isinstance(n, int) or not 1 <= n <= 3:
        return eliminate(x)[1]

    def minor(columns: tuple[int, ...]) -> Value:
        """Of the last rows, by expansion along the first of them."""
        first, *others = (x[..., -len(columns), column] for column in columns)
        y = first * minor(columns[1:]) if others else first
        for at, entry in enumerate(others, start=1):
            term = entry * minor(columns[:at] + columns[at + 1 :])
            y = y - term if at % 2 else y + term
        return y

    return minor(tuple(range(n)))


def solve(a: Value, b: Value) -> Value:
    """The `y` for which `a @ y` is `b`, where `b` broadcasts to the batch of `a`."""
    n = _order(a)
    both = concat([a, broadcast_to(b, (*a.shape[:-1], b.shape[-1]))], -1)
    return eliminate(both)[0][..., n:]


def invert(x: Value) -> Value:
    n = _order(x)
    return solve(x, cast(equal(iota(n)[:, None], iota(n)), x.dtype))


def _pivoted(a: Value, k: Value) -> tuple[Value, Value]:
    """A stack of matrices with the best pivot of column `k` swapped into row `k`, and its row."""
    count, rows = a.shape[0], iota(a.shape[1])
    sizes: Value = Abs(Gather(a, k, 2))
    sizes = where(sizes >= 0, sizes, 0)  # among NaNs, older runtimes find no index at all
    best = ArgMax(where(rows < k, -1, sizes), 1)
    swap = where(equal(rows, k), best, where(equal(rows, best), k, rows))
    return gather_at(a, [iota(count)[:, None], swap]), best


def eliminate(x: Value) -> tuple[Value, Value]:
    """Gauss-Jordan with row pivoting: the reduced `x`, and its leading square's determinant."""
    *batch, n, width = x.shape
    count, rows = product(batch), iota(n)
    require_unrollable(n)

    def step(k: Value, carried: Sequence[Value]) -> Step:
        a, scale = carried
        a, best = _pivoted(a, k)
        row: Value = Gather(a, k, 1)
        pivot = Gather(row, k, 1)[:, None]
        row = (row / pivot)[:, None]
        a = where(equal(rows, k)[:, None], row, a - Gather(a, k, 2)[..., None] * row)
        # After a pivot of zero, the later ones are not numbers.
        scale = where(equal(scale, 0), 0, scale * where(equal(best, k), pivot, -pivot))
        return Step([a, scale])

    initial = [reshape(x, (count, n, width)), full((count, 1), 1, x.dtype)]
    (reduced, scale), _ = repeat(n, initial, step)
    return reshape(reduced, x.shape), reshape(scale, batch)


# ---- Factorizations ------------------------------------------------------------------------


def swapped(x: Value) -> Value:
    """Each matrix transposed."""
    return move_axis(x, -1, -2)


def _shape(x: Value) -> tuple[Dim, Dim]:
    if x.rank < 2:
        raise Invalid(f"{x.type} is not a matrix")
    return x.shape[-2], x.shape[-1]


def _column(x: Value, k: Value) -> Value:
    return Gather(x, k, -1)[..., None]


def _row(x: Value, k: Value) -> Value:
    return Gather(x, k, -2)[..., None, :]


def _sweep(count: Dim, step: Callable[..., list[Value]], *initial: Value) -> list[Value]:
    """The carried values after `step(k, *carried)` for each `k` below `count`."""
    require_unrollable(count)
    return repeat(count, initial, lambda k, carried: Step(step(k, *carried)))[0]


def diagonal(x: Value) -> Value:
    m, n = _shape(x)
    return Gather(reshape(x, (*x.shape[:-2], m * n)), iota(dim_min(m, n)) * (n + 1), -1)


def cholesky(x: Value) -> Value:
    """The lower factor, from the lower triangle. It is NaN from a pivot that is not positive."""
    columns = iota(_order(x))
    rows = columns[:, None]

    def step(k: Value, a: Value) -> list[Value]:
        column = _column(a, k)
        pivot = _row(column, k)
        column = column / where(pivot > 0, Sqrt(pivot), math.nan)
        rest = where(columns > k, a - column * swapped(column), a)
        return [where(equal(columns, k), column, rest)]

    return where(rows < columns, 0, _sweep(_order(x), step, x)[0])


def solve_triangular(a: Value, b: Value, *, is_lower: bool, has_unit_diagonal: bool) -> Value:
    """The `y` for which `a @ y` is `b`, by substitution. The other triangle is never read."""
    n = _order(a)
    if a.rank != b.rank or any(map(differ, a.shape[:-1], b.shape[:-1])):
        raise Invalid(f"{a.type} and {b.type} are not a linear system")
    rows = iota(n)[:, None]

    def step(index: Value, y: Value) -> list[Value]:
        k = index if is_lower else (n - 1) - index
        column, solved = _column(a, k), _row(y, k)
        solved = solved if has_unit_diagonal else solved / _row(column, k)
        rest = where(rows > k if is_lower else rows < k, y - column * solved, y)
        return [where(equal(rows, k), solved, rest)]

    return _sweep(n, step, b)[0]


def lu(x: Value) -> tuple[Value, Value]:
    """Both factors in one matrix, and the row that each step exchanged with its own."""
    (m, n), batch = _shape(x), x.shape[:-2]
    count, steps, rows, columns = product(batch), dim_min(m, n), iota(m), iota(n)

    def step(k: Value, a: Value, exchanges: Value) -> list[Value]:
        a, best = _pivoted(a, k)
        column = _column(a, k)
        pivot = _row(column, k)
        column = column / where(equal(pivot, 0), 1, pivot)
        rest = where(equal(columns, k), column, where(columns > k, a - column * _row(a, k), a))
        return [where(rows[:, None] > k, rest, a), where(equal(iota(steps), k), best, exchanges)]

    a, exchanges = _sweep(steps, step, reshape(x, (count, m, n)), full((count, steps), 0, i32))
    return reshape(a, x.shape), reshape(exchanges, (*batch, steps))


def _reflected(x: Value, stored: Value, k: Value, scale: Value) -> Value:
    """`x` under the reflection whose vector is 1 in row `k`, and `stored` below it."""
    rows = iota(x.shape[-2])[:, None]
    v = where(rows > k, stored, cast(equal(rows, k), x.dtype))
    return x - v * (scale * total(v * x, [-2]))


def householder(x: Value) -> tuple[Value, Value]:
    """The R of a QR factorization with Q's reflections below its diagonal, and their scales."""
    m, n = _shape(x)
    steps, rows, columns = dim_min(m, n), iota(m)[:, None], iota(n)

    def step(k: Value, a: Value, scales: Value) -> list[Value]:
        column = _column(a, k)
        head, tail = _row(column, k), where(rows > k, column, 0)
        size = reduce(ReduceMax, Abs(tail), [-2])  # dividing by it keeps the squares in range
        is_done, size = equal(size, 0), maximum(size, Abs(head))
        ratios = where(rows < k, 0, column) / size
        norm = Sqrt(total(ratios * ratios, [-2])) * size
        top = where(is_done, head, where(head < 0, norm, -norm))
        scale, tail = where(is_done, 0, 1 - head / top), tail / where(is_done, 1, head - top)
        column = where(rows > k, tail, where(equal(rows, k), top, column))
        a = where(columns > k, _reflected(a, tail, k, scale), where(equal(columns, k), column, a))
        return [a, where(equal(iota(steps), k), scale[..., 0], scales)]

    a, scales = _sweep(steps, step, x, full((*x.shape[:-2], steps), 0, x.dtype))
    return a, scales


def householder_product(x: Value, scales: Value) -> Value:
    """The leading columns of the Q whose reflections `householder` gave."""
    (m, n), steps = _shape(x), scales.shape[-1]

    def step(index: Value, q: Value) -> list[Value]:
        k = (steps - 1) - index
        return [_reflected(q, _column(x, k), k, _column(scales, k)[..., None])]

    identity = cast(equal(iota(m)[:, None], iota(n)), x.dtype)
    return _sweep(steps, step, broadcast_to(identity, x.shape))[0]
