"""Every core op, in every dtype and at high ranks, against its NumPy meaning."""

import numpy as np
import pytest

from tests.support import compile_and_compare, normal
from tflconv.ir import build as b
from tflconv.ir.constants import const
from tflconv.ir.ops import elementwise as e
from tflconv.ir.ops import reduction as r
from tflconv.ir.ops.indexing import Gather
from tflconv.ir.ops.movement import MirrorPad, Reverse, Tile, UpdateSlice
from tflconv.ir.types import NUMPY_DTYPES, boolean, c64, f32, f64, i32, u8

DTYPES = [dtype for dtype in NUMPY_DTYPES if dtype is not c64]
NUMBERS = [dtype for dtype in DTYPES if dtype is not boolean]
INTEGERS = [dtype for dtype in DTYPES if dtype.is_integer]
FLOATS = [dtype for dtype in DTYPES if dtype.is_float]


def draw(dtype, *shape, seed=0):
    """Integers cover their whole range, at every magnitude, and are never zero."""
    if not dtype.is_integer:
        x = normal(*shape, seed=seed)
        return x > 0 if dtype is boolean else x.astype(dtype.numpy)
    random = np.random.default_rng(seed)
    x = random.integers(*dtype.limits, shape, dtype.numpy, endpoint=True)
    return x >> random.integers(dtype.bits - 2, size=shape).astype(dtype.numpy) | 1


def movements(x, y):
    return [
        b.transpose(x, (2, 0, 1)),
        b.concat([x, y], 1),
        x[1:, :2],
        x[:, ::2],
        b.pad(x, [1, 2], [1, 0], [2, 1]),
        b.pad(x, [0], [1], [0], 1),
        MirrorPad(x, (2,), (2,), (1,)),
        b.broadcast_to(x[:, :1], (2, 3, 4, 5)),
        Tile(x, (1,), (2,)),
        Reverse(x, 1),
        UpdateSlice(x, y[:, :2], (1,), (1,)),
        Gather(x, const([[2, 0], [3, 3]], u8), 1),
        b.where(const(normal(3, 4, 5) > 0), x, y),
    ]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_movement(dtype):
    compile_and_compare(movements, [draw(dtype, 3, 4, 5), draw(dtype, 3, 4, 5, seed=1)])


def test_float64_moves_without_losing_digits():
    def formula(x, y):
        pairs = zip(movements(x, y), movements(const(a), const(c)), strict=True)
        return [e.Equal(*(e.Bitcast(z, NUMPY_DTYPES[4]) for z in pair)) for pair in pairs]

    a, c = draw(f64, 3, 4, 5) / 3, draw(f64, 3, 4, 5, seed=1) / 7
    compile_and_compare(formula, [a, c])


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_arithmetic(dtype):
    def formula(x, y):
        ops = [e.Add, e.Sub, e.Mul, e.Div, e.FloorDiv, e.FloorMod, e.Maximum, e.Minimum]
        ops += [e.Equal, e.NotEqual, e.Less, e.LessEqual]
        return [*(op(x, y) for op in ops), e.Neg(x), e.Abs(x), e.Sign(x)]

    compile_and_compare(formula, [draw(dtype, 3, 40, 5), draw(dtype, 40, 1, seed=1)])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_powers_wrap(dtype):
    exponents = np.arange(0, 60, 3).astype(dtype.numpy)
    compile_and_compare(lambda x, y: [x**y, x**5, ~x], [draw(dtype, 7, 1), exponents])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_functions(dtype):
    def formula(x):
        ops = [e.Floor, e.Ceil, e.Round, e.Exp, e.Sin, e.Cos, e.Tanh, e.Erf, e.Sigmoid, e.Elu]
        ops += [e.HardSwish, e.Gelu, r.Softmax]
        positive = e.Abs(x) + 1
        return [
            *(op(x) for op in ops),
            *(op(positive) for op in (e.Log, e.Sqrt, e.Rsqrt)),
            *(b.clip(x, *bounds) for bounds in ((0, None), (0, 6), (-1, 1), (0, 1), (None, 2))),
            positive**x,
            e.Atan2(x, x[:1]),
            e.Gelu(x, approximate=True),
            e.LeakyRelu(x, 0.25),
            e.PRelu(x, const(normal(50), dtype)),
        ]

    compile_and_compare(formula, [draw(dtype, 3, 50) * 2])


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_reductions(dtype):
    def formula(x):
        reducers = (r.Sum, r.Prod, r.ReduceMax, r.ReduceMin)
        product = b.matmul(x, b.transpose(x[0], (1, 0)))
        return [
            *(op(x, (0, 2)) for op in reducers),
            r.ArgMax(x, 1),
            r.ArgMin(x, 2),
            r.CumSum(x, 1),
            product,
        ]

    compile_and_compare(formula, [draw(dtype, 2, 4, 3)])


def test_logic():
    def formula(x, y):
        return [x & y, x | y, x ^ y, ~x, b.equal(x, y), r.ReduceMax(x, (1,)), r.ReduceMin(x, (0,))]

    compile_and_compare(formula, [draw(boolean, 3, 4), draw(boolean, 4)])


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts(source):
    x = abs(draw(source, 40)) * 20 if source.is_float else draw(source, 40)
    targets = [to for to in DTYPES if source.is_float or to.bits > 16 or not to.is_float]
    compile_and_compare(lambda x: [e.Cast(x, to) for to in targets], [x])


@pytest.mark.parametrize("rank", [5, 6, 7, 9])
def test_ranks_beyond_the_kernels(rank):
    odd, even = tuple(range(1, rank, 2)), tuple(range(0, rank, 2))
    shape = [2] * (rank - 1) + [3]

    def formula(x, y):
        return [
            *(op(x, y) for op in (e.Add, e.Div, e.Maximum, e.Less, e.FloorMod, e.PRelu)),
            b.where(x < 0, x, y),
            b.transpose(x, reversed(range(rank))),
            b.pad(x, even, [1] * len(even), [0] * len(even), 3),
            x[(slice(1, None), slice(None)) * (rank // 2)],
            b.concat([x, x], 2),
            b.total(x, odd),
            b.broadcast_to(y, shape),
            r.Softmax(x),
            b.matmul(x, b.move_axis(x[:1], -1, -2)),
        ]

    stretchy = [1 if axis in odd else size for axis, size in enumerate(shape)]
    compile_and_compare(formula, [draw(f32, *shape), draw(f32, *stretchy, seed=1)])


def test_empty_tensors():
    def formula(x, y):
        inner = b.matmul(b.transpose(x, (1, 0)), x)
        return [
            x + 1,
            b.total(x, [0]),
            b.concat([x, y], 0),
            inner,
            y[2:2],
            b.pad(x, [0], [1], [0], 2),
        ]

    compile_and_compare(formula, [normal(0, 3), normal(4, 3)])


def test_slices_of_open_axes():
    def formula(x):
        return [
            x[1:],
            x[:-1],
            x[-1],
            x[1:-1:2],
            x[:, -2:],
            x[: x.shape[0] // 2],
            x[:, ::3],
            x[0, 1],
        ]

    compile_and_compare(formula, [normal(5, 4)], [normal(8, 7)])


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
@pytest.mark.parametrize("sizes", [[4], [4, 6]])
def test_a_kernel_in_place_spares_the_other_readers_of_a_view(dtype, sizes):
    def formula(x):
        shared = -x * x
        return -(b.reshape(shared, (2, -1)) * 3), Tile(shared, (0,), (2,))

    compile_and_compare(formula, *([np.arange(2 * n, dtype=dtype)] for n in sizes))


def test_a_kernel_in_place_spares_the_other_readers_of_a_bitcast():
    def formula(x):
        bits = e.Bitcast(-x, i32)
        return -(b.reshape(bits, (2, 3)) + 1), Tile(bits, (0,), (2,))

    compile_and_compare(formula, [normal(6)])
