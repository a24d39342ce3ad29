"""The kernels that lose NaN or infinity, and for each the ops that bring it back.

Every other float kernel keeps both on both of LiteRT's CPU paths; tests/test_nonfinite.py runs
them all. A guard that needs no comparison has none, since XNNPACK takes no comparison.
"""

import math
from collections.abc import Callable
from types import UnionType
from typing import Any, NamedTuple

import numpy as np

from tflconv.formulas import special
from tflconv.formulas.special import is_nan
from tflconv.ir.analysis.floats import LARGEST, Bounds, Given, bounds
from tflconv.ir.build import cast, equal, relu, where
from tflconv.ir.constants import const, scalar
from tflconv.ir.node import SMALL, Value
from tflconv.ir.ops import elementwise as ops
from tflconv.ir.ops.elementwise import Abs, StrictMaximum, StrictMinimum
from tflconv.ir.ops.linear import Linear
from tflconv.ir.ops.reduction import ReduceMax, ReduceMin, Sum
from tflconv.ir.ops.windows import Pool
from tflconv.ir.types import f32, f64
from tflconv.legalize.select.elementwise import CLAMP_CODES

#: From this length on, a row costs a kernel no more than a scalar does.
_LONG_ROW = 32

# ---- NaN -----------------------------------------------------------------------------------


def _passed_on(op: ops.Unary) -> Value:
    return where(is_nan(op.x), op.x, op)


def _at_least(x: Value, y: Value) -> Value:
    """Their maximum, which is NaN where `x` is. `x` has the result's shape."""
    y = _in_step(y, x)
    return ops.Maximum(x, StrictMaximum(x, y)) if _may_be_single(x) else StrictMaximum(x, y)


def _at_most(x: Value, y: Value) -> Value:
    y = _in_step(y, x)
    return ops.Minimum(x, StrictMinimum(x, y)) if _may_be_single(x) else StrictMinimum(x, y)


def _in_step(bound: Value, x: Value) -> Value:
    """Up to LiteRT 1.4, XNNPACK prefers a scalar to a NaN in either order. A row is no scalar."""
    if (number := scalar(bound)) is None:
        return bound
    row: list[int] = []
    for size in reversed(x.shape):
        if not isinstance(size, int) or not 0 < size <= SMALL or math.prod(row) >= _LONG_ROW:
            break
        row.insert(0, size)
    return const(np.full(row, number), x.dtype) if 1 < math.prod(row) <= SMALL else bound


def _may_be_single(x: Value) -> bool:
    """For one element, XNNPACK keeps the NaN of the other operand than it does for more."""
    return all(size == 1 for size in x.shape if isinstance(size, int))


def _exp(op: ops.Exp) -> Value:
    """The exponential is above its argument."""
    return _passed_on(op) if op.dtype is f64 else _at_least(op.x, op)


def _log(op: ops.Log) -> Value:
    """The logarithm is below the root, which is NaN for the same arguments."""
    return _passed_on(op) if op.dtype is f64 else _at_most(ops.Sqrt(op.x), op)


def _extreme(op: ops.Maximum | ops.Minimum) -> Value:
    holders = [x for x in op.operands if bounds(x, Given.NOTHING).nan]
    if len(holders) == 1 and not (x := holders[0]).is_constant and x.shape == op.shape:
        other = op.b if x is op.a else op.a
        # XNNPACK swaps the operands if one of them repeats along the last axis.
        in_step = other.shape == x.shape or (other.rank and other.shape[-1] == x.shape[-1] != 1)
        if in_step or (other.is_constant and other.type.size == 1):
            return _at_least(x, other) if isinstance(op, ops.Maximum) else _at_most(x, other)
    return _tested_extreme(op)


def _tested_extreme(op: ops.Maximum | ops.Minimum) -> Value:
    y: Value = op
    for x in op.operands:
        if bounds(x, Given.NOTHING).nan:
            y = where(is_nan(x), x, y)
    return y


def _limits(op: ops.Clamp) -> Value:
    """The kernels that it would have had anyway."""
    if (op.low, op.high) in CLAMP_CODES:
        return op
    y = relu(op.x) if op.low == 0 else op.x
    y = y if op.low in (0, -math.inf) else _at_least(y, const(op.low, op.dtype))
    return y if op.high == math.inf else _at_most(y, const(op.high, op.dtype))


def _extreme_along(op: ReduceMax | ReduceMin) -> Value:
    """The sum of squares, which XNNPACK makes in one pass, is NaN only if an element is."""
    if op.dtype is f64:
        return where(ReduceMax(is_nan(op.x), op.axes), math.nan, op)
    return _at_most(_at_least(Sum(op.x * op.x, op.axes), op), op)


def _erf(op: ops.Erf) -> Value:
    """Its formula clamps. The function is nearer to zero than twice its argument is."""
    return _passed_on(op) if op.dtype is f64 else _at_most(Abs(op.x) * 2, op)


def _pool(op: Pool) -> Value:
    return where(op.with_operands([cast(is_nan(op.x), f32)]) > 0, math.nan, op)


class NanLoss(NamedTuple):
    kernels: type | UnionType
    #: For a NaN that only travels on to the outputs. None if the kernel is to stay as it is.
    cheap: Callable[[Any], Value] | None
    #: For a NaN that the model tests for.
    sure: Callable[[Any], Value]


_LOSE_NAN = (
    NanLoss(ops.Exp, _exp, _exp),  # XNNPACK gives 0
    NanLoss(ops.Log, _log, _log),  # some versions of XNNPACK give 88, as they do for infinity
    NanLoss(ops.Maximum | ops.Minimum, _extreme, _tested_extreme),  # keeps the last operand's
    NanLoss(ReduceMax | ReduceMin, _extreme_along, _extreme_along),  # only the last element's
    NanLoss(ops.Clamp, _limits, _passed_on),  # gives a bound
    NanLoss(ops.Erf, _erf, _erf),  # gives -1
    NanLoss(ops.Sign, _passed_on, _passed_on),  # up to LiteRT 2.1, gives 0
    NanLoss(ops.Erfc, None, _passed_on),
    NanLoss(Pool, None, _pool),  # skips it, or with XNNPACK gives -inf
)


def nan_loss(op: Value) -> NanLoss | None:
    return next((row for row in _LOSE_NAN if isinstance(op, row.kernels)), None)


# ---- Infinity ------------------------------------------------------------------------------

#: The built-in kernels of these clamp their result to the finite floats.
CLAMPING = ops.Add | ops.Sub | ops.Mul | ops.Div | Linear | Pool
LOSE_INFINITY = CLAMPING | ops.Log | ops.Rsqrt | ReduceMax | ReduceMin


def with_infinity(op: Value, y: Value, span: Bounds) -> Value:
    """`y`, which stands for `op`, with the infinities that `span` admits."""
    if isinstance(op, ops.Log):
        return special.log(op.x) if bounds(op.x, Given.NOTHING).high == math.inf else y
    if isinstance(op, ReduceMax | ReduceMin):  # they start from the finite extreme
        if op.identity not in span[:2]:
            return y
        return where(ReduceMin(equal(op.x, op.identity), op.axes), op.identity, y)
    if not isinstance(op, ops.Binary) or op.dtype is not f32:
        return unclamped(y, span)
    # The largest float is a value too: masks are made of it. A fraction of the result tells.
    part: Value
    if isinstance(op, ops.Add | ops.Sub):
        part, limit = op.with_operands(x * 0.25 for x in op.operands), LARGEST / 4
    elif isinstance(op, ops.Mul) and op.b.is_constant:
        part, limit = op.a * _half(op.b), LARGEST / 2
    else:
        part, limit = op.with_operands([_half(op.a), op.b]), LARGEST / 2
    y = where(part > limit, math.inf, y) if span.high == math.inf else y
    return where(part < -limit, -math.inf, y) if span.low == -math.inf else y


def root_of_infinity(op: ops.Sqrt | ops.Rsqrt, y: Value) -> Value:
    """Up to LiteRT 2.1, XNNPACK gives NaN for it."""
    return where(equal(op.x, math.inf), math.inf if isinstance(op, ops.Sqrt) else 0, y)


def inverse_root(op: ops.Rsqrt) -> Value:
    """XNNPACK's RSQRT gives NaN for zero."""
    return 1 / ops.Sqrt(op.x)


def unclamped(y: Value, span: Bounds) -> Value:
    """`y`, with the largest float read as infinity."""
    result = y
    for end in filter(math.isinf, span[:2]):
        if y.dtype is f64:
            is_clamped = equal(y, math.copysign(LARGEST, end))
        else:
            is_clamped = cast(y, f32) >= LARGEST if end > 0 else cast(y, f32) <= -LARGEST
        result = where(is_clamped, end, result)
    return result


def _half(x: Value) -> Value:
    if x.is_constant or not bounds(x, Given.NOTHING).may_be_infinite:
        return x * 0.5
    return where(Abs(x) < math.inf, x * 0.5, x)
