"""Kernels for elementwise ops."""

import math

from tflconv.ir.build import broadcast_to, equal, maximum, minimum, relu, where
from tflconv.ir.narrow import no_such_tensor
from tflconv.ir.node import SMALL, Value
from tflconv.ir.ops import elementwise as ops
from tflconv.ir.ops.control import Renamed
from tflconv.ir.ops.elementwise import Clamp, Elementwise, Gelu, LeakyRelu
from tflconv.ir.ops.regroup import Regroup
from tflconv.ir.types import boolean
from tflconv.legalize.bitwise import ClampedShift
from tflconv.legalize.builtins.op import Builtin, builtin
from tflconv.legalize.builtins.registry import spec_of
from tflconv.legalize.select.registry import emit, selects

_CODES: dict[type, str] = {
    ops.Add: "ADD",
    ops.Sub: "SUB",
    ops.Mul: "MUL",
    ops.Div: "DIV",
    ops.FloorDiv: "FLOOR_DIV",
    ops.FloorMod: "FLOOR_MOD",
    ops.Pow: "POW",
    ops.Maximum: "MAXIMUM",
    ops.Minimum: "MINIMUM",
    ops.Atan2: "ATAN2",
    ops.Neg: "NEG",
    ops.Abs: "ABS",
    ops.Sign: "SIGN",
    ops.Floor: "FLOOR",
    ops.Ceil: "CEIL",
    ops.Round: "ROUND",
    ops.Exp: "EXP",
    ops.Log: "LOG",
    ops.Sqrt: "SQRT",
    ops.Rsqrt: "RSQRT",
    ops.Sin: "SIN",
    ops.Cos: "COS",
    ops.Tanh: "TANH",
    ops.Sigmoid: "LOGISTIC",
    ops.HardSwish: "HARD_SWISH",
    ops.Elu: "ELU",
    ops.PRelu: "PRELU",
    ops.Equal: "EQUAL",
    ops.NotEqual: "NOT_EQUAL",
    ops.Less: "LESS",
    ops.LessEqual: "LESS_EQUAL",
    ops.Not: "LOGICAL_NOT",
    ops.And: "LOGICAL_AND",
    ops.Or: "LOGICAL_OR",
    ClampedShift: "RIGHT_SHIFT",
    ops.Select: "SELECT_V2",
    ops.Cast: "CAST",
    ops.Bitcast: "BITCAST",
}
BROADCASTING = {code for kind, code in _CODES.items() if not issubclass(kind, ops.Unary)}
#: RELU_0_TO_1 is missing because neither XNNPACK nor the GPU takes it.
CLAMP_CODES: dict[tuple[float, float], str] = {
    (0, math.inf): "RELU",
    (0, 6): "RELU6",
    (-1, 1): "RELU_N1_TO_1",
}


@selects(lambda op: "RELU" if (op.low, op.high) in CLAMP_CODES else "MINIMUM")
def clamp(op: Clamp) -> Value:
    if code := CLAMP_CODES.get((op.low, op.high)):
        return builtin(code, [op.x], op.type)
    x = op.x if op.low == -math.inf else relu(op.x) if op.low == 0 else maximum(op.x, op.low)
    return x if op.high == math.inf else minimum(x, op.high)


@selects("LEAKY_RELU")
def leaky_relu(op: LeakyRelu) -> Value:
    return emit(op, op.x, alpha=op.slope)


@selects("GELU")
def gelu(op: Gelu) -> Value:
    return emit(op, op.x, approximate=op.approximate)


@selects("FLOOR_MOD")
def remainder(op: ops.FloorMod) -> Value | None:
    """The least integer modulo -1 would kill the process. Modulo 1 gives the same zero."""
    if op.dtype.is_float or (op.b.known is not None and -1 not in op.b.known):
        return None
    return emit(op, op.a, where(equal(op.b, -1), 1, op.b))


@selects("BITCAST")
def regroup(op: Regroup) -> Value:
    return emit(op, op.x)


def _plain_code(op: Value) -> str | None:
    if isinstance(op, ops.Xor):
        return "NOT_EQUAL" if op.dtype is boolean else "BITWISE_XOR"
    if isinstance(op, ops.And) and op.dtype is not boolean:
        return "STABLEHLO_AND"
    return next((_CODES[base] for base in type(op).__mro__ if base in _CODES), None)


@selects(_plain_code)
def plain(op: Elementwise) -> Value:
    if op.dtype.is_narrow:
        raise no_such_tensor(op.dtype)
    if spec_of(_plain_code(op)).needs_equal_shapes:
        return emit(op, *(_stretched(x, op) for x in op.operands))
    operands = list(op.operands)
    if isinstance(op, ops.PRelu):  # the kernel repeats only the slopes
        operands[0] = _stretched(op.a, op)
    for index, x in enumerate(operands):
        # These kernels add leading axes themselves, as long as one operand has them all.
        others = operands[:index] + operands[index + 1 :]
        if any(other.rank == op.rank for other in others) and not isinstance(op, ops.PRelu):
            operands[index] = _without_leading_ones(x)
    if isinstance(op, ops.StrictMaximum | ops.StrictMinimum) and op.dtype.is_float:
        operands.reverse()  # the kernels keep a NaN of their last operand
    return emit(op, *operands)


def _stretched(x: Value, op: Value) -> Value:
    """A constant that would grow large does so at run time, not in the file."""
    is_large = isinstance(op.type.size, int) and op.type.size > SMALL
    grows = x.is_constant and x.shape != op.shape and is_large
    return broadcast_to(Renamed(x, x.type) if grows else x, op.shape)


def _without_leading_ones(x: Value) -> Value:
    if isinstance(x, Builtin) and x.code == "RESHAPE":
        source = x.operands[0]
        if (1,) * (x.rank - source.rank) + source.shape == x.shape:
            return source
    return x
