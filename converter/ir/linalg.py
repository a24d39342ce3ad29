"""Determinants and linear systems, on the last two axes of float tensors."""

from collections.abc import Sequence

from tflconv.ir.build import broadcast_to, cast, concat, equal, full, iota, reshape, where
from tflconv.ir.diagnostics import Invalid
from tflconv.ir.dims import Dim, differ, product
from tflconv.ir.indexing import gather_at
from tflconv.ir.loops import Step, repeat, require_unrollable
from tflconv.ir.node import Value
from tflconv.ir.ops.elementwise import Abs
from tflconv.ir.ops.indexing import Gather
from tflconv.ir.ops.reduction import ArgMax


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


def eliminate(x: Value) -> tuple[Value, Value]:
    """Gauss-Jordan with row pivoting: the reduced `x`, and its leading square's determinant."""
    *batch, n, width = x.shape
    count, rows = product(batch), iota(n)
    require_unrollable(n)

    def step(k: Value, carried: Sequence[Value]) -> Step:
        a, scale = carried
        best = ArgMax(where(rows < k, -1, Abs(Gather(a, k, 2))), 1)
        swap = where(equal(rows, k), best, where(equal(rows, best), k, rows))
        a = gather_at(a, [iota(count)[:, None], swap])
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
