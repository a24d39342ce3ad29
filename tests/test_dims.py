import operator
import random

from tflconv.ir import dims
from tflconv.ir.dims import at_most, dim_max, dim_min, evaluate_dim, fresh, symbol_of


def test_equal_expressions_have_one_form():
    n, h = fresh("n"), fresh("h")
    assert (n + 1) * (n - 1) == n * n - 1
    assert n * h * 12 // (n * 4) == 3 * h
    assert (n * h + h) // (n + 1) == h
    assert ((h - 1) // 2 + 1 - 1) // 2 + 1 == (h + 3) // 4
    assert dims.broadcast(dims.broadcast(n, h), n, 1) == dims.broadcast(h, n)
    assert dim_min(n, dims.MAX_SIZE) == dim_max(n, 0) == n


def test_comparisons_prove_only_what_holds():
    n, m = fresh(), fresh()
    assert at_most(dim_min(n, 8), n)
    assert at_most(n // 2 * 2, n)
    assert not at_most(1, n)
    assert not at_most(n, m)
    assert not dims.differ(n, m)
    assert dims.differ(n, n + 1)


def test_random_expressions_agree_with_integers_and_respect_their_bounds():
    rng = random.Random(0)
    operations = [
        (operator.add, operator.add),
        (operator.sub, operator.sub),
        (operator.mul, operator.mul),
        (dim_min, min),
        (dim_max, max),
        (operator.floordiv, operator.floordiv),
        (operator.mod, operator.mod),
        (dims.is_less, lambda a, b: int(a < b)),
    ]
    for _ in range(400):
        pool = [(fresh(), rng.randrange(9)) for _ in range(2)]
        values = {symbol_of(dim): number for dim, number in pool}
        pool += [(n, n) for n in (rng.randrange(-4, 9) for _ in range(3))]
        for _ in range(8):
            symbolic, numeric = rng.choice(operations)
            (a, x), (b, y) = rng.choice(pool), rng.choice(pool)
            if y == 0 and numeric in (operator.floordiv, operator.mod):
                continue
            dim, number = symbolic(a, b), numeric(x, y)
            assert evaluate_dim(dim, dict(values)) == number
            assert dims.lower_bound(dim) <= number <= dims.upper_bound(dim)
            pool.append((dim, number))
