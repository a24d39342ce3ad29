"""Keep XNNPACK from writing a result over an operand that it repeats.

It plans that while an open axis is 1, so that both are as large. Up to LiteRT 2.1 it keeps the plan
if that axis then grows while another shrinks. An operand that SHAPE reads is not its to reuse.
"""

from __future__ import annotations

from tflconv.ir.dims import is_static
from tflconv.ir.function import Function
from tflconv.ir.node import Param, Value, Values
from tflconv.legalize.builtins.op import Builtin, shape_of
from tflconv.legalize.builtins.registry import spec_of


class _Watched(Builtin):
    #: Ops that are in the file only to read its operands.
    readers: Values


def keep_repeated_operands(function: Function) -> Function:
    if not any(map(_exposed_operands, function.walk())):
        return function

    def watched(old: Value, op: Value) -> Value:
        if not (isinstance(op, Builtin) and (exposed := _exposed_operands(op))):
            return op
        return _Watched(op.code, op.inputs, op.declared, op.options, tuple(map(shape_of, exposed)))

    return function.map(watched, keep_repeated_operands)


def _exposed_operands(op: Value) -> list[Value]:
    if type(op) is not Builtin or len(op.operands) != 2 or op.type.is_static:
        return []
    spec = spec_of(op.code)
    is_elementwise = spec.in_xnnpack and (spec.in_place == 2 or spec.is_commutative)
    if not (is_elementwise and (op.dtype.is_float or op.type.quantization)):
        return []
    if sum(not isinstance(size, int) for size in op.shape) < 2:
        return []
    computed = (x for x in op.operands if not (isinstance(x, Param) or x.type.is_static))
    return [x for x in computed if _repeats_only_along_open_axes(x, op)]


def _repeats_only_along_open_axes(x: Value, op: Value) -> bool:
    own = (1,) * (op.rank - x.rank) + x.shape
    repeats = [size for mine, size in zip(own, op.shape, strict=True) if mine == 1 != size]
    return bool(repeats) and not any(is_static([size]) for size in repeats)
