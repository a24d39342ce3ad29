"""Undo the shortcuts of selection, fusion and stored weights where a target does not follow them."""

from tflconv.ir.build import along, cast
from tflconv.ir.constants import const
from tflconv.ir.function import Function
from tflconv.ir.node import Value
from tflconv.ir.rewrite import Rules, rewrite
from tflconv.ir.types import Attributes, f32
from tflconv.legalize.aim import Aim
from tflconv.legalize.builtin import Builtin, builtin
from tflconv.legalize.select import vector
from tflconv.legalize.select_elementwise import BROADCASTING

_ACTIVATION = "fused_activation_function"


def repair(function: Function, aim: Aim) -> Function:
    def runs(op: Value) -> bool:
        return aim.runs(aim.target, op)

    def mend(op: Builtin) -> Value | None:
        if runs(op):
            return None
        if op.code == "DEQUANTIZE" and op.operands[0].is_constant:
            return _real_values(op.operands[0])
        if op.code == "RESHAPE" and not op.rank and len(op.inputs) > 1:
            return op.replace(inputs=op.inputs[:1])
        if op.code in BROADCASTING:
            whole = op.with_operands(_with_rank(x, op.rank) for x in op.operands)
            if whole.operands != op.operands and (runs(whole) or aim.target.trap(op)):
                return whole
        if _ACTIVATION in op.options:
            bare = op.replace(
                options=Attributes({k: v for k, v in op.options.items() if k != _ACTIVATION})
            )
            if runs(bare):
                return builtin(op.options[_ACTIVATION], [bare], op.type)
        return None

    return rewrite(function, Rules(mend), once=True)


def _real_values(stored: Value) -> Value | None:
    if (grid := stored.type.quantization) is None or grid.blocks:
        return None

    def spread(numbers: tuple[float, ...]) -> Value:
        return (
            along(const(numbers, f32), grid.axis, stored.rank)
            if numbers[1:]
            else const(*numbers, f32)
        )

    return (cast(stored, f32) - spread(grid.zero_points)) * spread(grid.scales)


def _with_rank(x: Value, rank: int) -> Value:
    if x.rank == rank or x.is_constant or not x.type.is_static:
        return x
    shape = (1,) * (rank - x.rank) + x.shape
    return builtin("RESHAPE", [x, vector(shape)], x.type._replace(shape=shape))
