"""Constants that are far larger than what the source makes them of, made again on the device."""

from functools import cache

import numpy as np

from tflconv.formulas.blocks import packed
from tflconv.formulas.quantization import stored_weights
from tflconv.ir.build import along
from tflconv.ir.constants import const, evaluate
from tflconv.ir.dims import static
from tflconv.ir.function import Function, rebuild
from tflconv.ir.node import Const, Value
from tflconv.ir.ops.control import Renamed
from tflconv.ir.ops.elementwise import Add, Cast, Div, Elementwise, Mul, Select, Sub
from tflconv.ir.ops.indexing import Gather, Iota, RunTimeIota
from tflconv.ir.ops.linear import Linear, MatMul
from tflconv.ir.ops.movement import Reshape, Slice, Transpose
from tflconv.ir.ops.quantized import DequantizedWeights
from tflconv.ir.rewrite import Rules
from tflconv.ir.types import boolean, f32, i8, i16, i32, i64, u8
from tflconv.passes.tidy import holds, move_stored_weights

NARROW_WEIGHTS = Rules()

#: A constant is swollen from this many bytes, if it is so many times as large as its sources.
_LARGE, _SWELLING = 1 << 14, 3
#: The share of a file that swollen constants may take, since computing them costs time.
_TOLERATED = 0.2
#: How many ops may lie between a constant and its sources.
_MAX_DEPTH = 12
_DTYPES = (f32, i32, i64, i16, i8, u8, boolean)


def _bytes(x: Value) -> int:
    return static([x.type.size * x.dtype.bits // 8])[0]


def _behind(x: Value) -> Value:
    """The op that a constant stands for, or else itself."""
    while isinstance(x, Const) and isinstance(x.data, Value):
        x = x.data
    return x


# ---- Weights that the source widens itself ---------------------------------------------------


def _narrow(x: Value, depth: int = _MAX_DEPTH) -> Value | None:
    """The float32 constant `x` from the integers of 8 bits or fewer that it was cast from."""
    op = _behind(x)
    if isinstance(op, Cast) and op.x.dtype.is_integer and op.x.dtype.bits <= 8:
        if holds(i8, op.x.dtype):
            return packed(op.x, 8)
        return stored_weights(op.x, const(1, f32), const(0, f32))
    if not (depth and isinstance(op, Reshape | Transpose | Add | Sub | Mul | Div)):
        return None
    first, *others = op.operands
    if isinstance(op, Add | Mul):
        first, *others = sorted(op.operands, key=_bytes, reverse=True)
    if any(_bytes(y) * _SWELLING > _bytes(op) for y in others):
        return None
    if (inner := _narrow(first, depth - 1)) is None:
        return None
    op = rebuild(op, [inner, *others])
    if isinstance(op, Reshape | Transpose):
        return move_stored_weights(op) or op
    return _regridded(op) or op


def _regridded(op: Value) -> Value | None:
    """Arithmetic on quantized weights as other scales or zero points, if those can say it."""
    weights, other = op.operands
    if not isinstance(weights, DequantizedWeights) or weights.shape != op.shape:
        return None
    grid = weights.quantization
    scale: Value = along(const(grid.scales, f32), grid.axis, op.rank)
    zero: Value = along(const(grid.zero_points, f32), grid.axis, op.rank)
    if isinstance(op, Mul | Div):
        return stored_weights(weights.stored, type(op)(scale, other), zero)
    zero = zero + other if isinstance(op, Sub) else zero - other
    is_on_grid = set(grid.scales) == {1} and np.isin(evaluate(zero), range(-128, 128)).all()
    return stored_weights(weights.stored, scale, zero) if is_on_grid else None


@NARROW_WEIGHTS.rule
def keep_weights_narrow(op: MatMul | Linear | Gather) -> Value | None:
    place = 0 if isinstance(op, Gather) else 1
    wide = op.operands[place]
    if not (wide.is_constant and wide.dtype is f32 and wide.rank > 1 and _bytes(wide) >= _LARGE):
        return None
    weights = _narrow(wide)
    match op, weights:
        case MatMul(a, _, False), Mul(DequantizedWeights() as codes, factors):
            # Scales of either sign, one for each column, do as well on the result.
            if codes.shape == wide.shape and factors.shape[:-1] == (1,) * (factors.rank - 1):
                return (a @ codes) * factors
    # Only a product can afford weights that are computed in each run.
    if weights is None or not (isinstance(op, MatMul) or isinstance(weights, DequantizedWeights)):
        return None
    return op.with_operands(weights if x is wide else x for x in op.operands)


# ---- Planes, masks and tables of a few numbers -----------------------------------------------


def _formula(x: Value) -> Value | None:
    """The op that the constant `x` stands for, if the device gets the same from it."""
    op = _behind(x)
    tensors = op, *op.operands
    if any(y.dtype not in _DTYPES for y in tensors):
        return None
    return op if op.moves_only or isinstance(op, Elementwise | Iota) else None


def _may_lose_specials(op: Value) -> bool:
    if op.moves_only or isinstance(op, Select):
        return False
    return not all(np.isfinite(evaluate(x)).all() for x in (op, *op.operands) if x.dtype.is_float)


def _needs_constant(op: Value, x: Value) -> bool:
    """A layer packs its weights once, and a look-up would pay for all of its table in each run."""
    return isinstance(op, Linear) or (isinstance(op, Gather | Slice) and x is op.x)


def unfold_swollen_constants(function: Function) -> Function:
    """Earlier passes have seen them as constants. Those inside a loop or a branch stay so."""

    @cache
    def least_bytes(x: Value, depth: int = _MAX_DEPTH) -> int:
        op = _formula(x) if depth and _bytes(x) >= _LARGE else None
        if op is None:
            return _bytes(x)
        return min(_bytes(x), sum(least_bytes(y, depth - 1) for y in {*op.operands}))

    def is_swollen(x: Value) -> bool:
        return _bytes(x) >= _LARGE and _bytes(x) > _SWELLING * least_bytes(x)

    @cache
    def computed(x: Value, depth: int = _MAX_DEPTH) -> Value:
        op = _formula(x)
        if not (op and depth and is_swollen(x)) or _may_lose_specials(op):
            return x
        if isinstance(op, Iota):
            return RunTimeIota(op.count)
        operands = [computed(y, depth - 1) for y in op.operands]
        if all(y.is_constant for y in operands):
            operands[0] = Renamed(operands[0], operands[0].type)  # which nothing folds
        return rebuild(op, operands)

    constants = [x for x in function.nodes if isinstance(x, Const)]
    if not (swollen := [x for x in constants if is_swollen(x)]):
        return function
    users = function.users()
    free = {x for x in swollen if not any(op and _needs_constant(op, x) for op in users[x])}
    everything = sum(_bytes(x) for x in function.walk() if isinstance(x, Const))
    if sum(map(_bytes, free)) <= _TOLERATED * everything:
        return function
    return function.map(lambda old, new: computed(old) if old in free else new)
