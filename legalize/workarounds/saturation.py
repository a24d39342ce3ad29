"""Make QUANTIZE saturate. The built-in kernel rounds to an int32 first, which wraps.

It takes a value some 2^31 steps off the grid, such as a mask's. No layer is taken to give one.
"""

from tflconv.ir.constants import const
from tflconv.ir.function import Function
from tflconv.ir.node import SMALL, Value
from tflconv.ir.types import f32
from tflconv.legalize.builtins.op import Builtin, builtin
from tflconv.legalize.builtins.registry import spec_of

#: A constant of this size stands for infinity.
_MASK = 1e9
_BOUNDED = ("SOFTMAX", "LOGISTIC", "TANH", "RELU6", "DEQUANTIZE")


def saturate_quantization(function: Function) -> Function:
    if not any(map(_rounds_floats, function.walk())):
        return function
    given, masked = set[Value](function.params), set[Value]()
    for op in function.nodes:
        if op.dtype is not f32 or (isinstance(op, Builtin) and op.code in _BOUNDED):
            continue
        if _is_mask(op) or not masked.isdisjoint(op.operands):
            masked.add(op)
        if _passes_on(op, given):
            given.add(op)
    extreme = given | masked

    def guarded(old: Value, op: Value) -> Value:
        return _clamped(op) if _rounds_floats(old) and old.operands[0] in extreme else op

    return function.map(guarded, saturate_quantization)


def _rounds_floats(op: Value) -> bool:
    return isinstance(op, Builtin) and op.code == "QUANTIZE" and op.operands[0].dtype is f32


def _passes_on(op: Value, given: set[Value]) -> bool:
    """Whether `op` can be as large as the app's own numbers."""
    if not isinstance(op, Builtin) or spec_of(op.code).is_product:
        return False
    if op.code == "CAST":
        return op.operands[0].dtype.bits >= 16
    return any(x in given and x.dtype is f32 for x in op.operands)


def _is_mask(x: Value) -> bool:
    return x.known is not None and x.known.size <= SMALL and bool((abs(x.known) >= _MASK).any())


def _clamped(op: Value) -> Value:
    [x], grid = op.operands, op.type.quantization
    assert grid
    for code, end in zip(("MAXIMUM", "MINIMUM"), op.dtype.limits, strict=True):
        bound = const((end - grid.zero_points[0]) * grid.scales[0], f32)
        x = builtin(code, [x, bound], x.type)
    return op.with_operands([x])
