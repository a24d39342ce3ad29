"""Undo the shortcuts of selection and fusion where a target does not follow them."""

from tflconv.ir.function import Function
from tflconv.ir.node import Value
from tflconv.ir.rewrite import Rules, rewrite
from tflconv.ir.types import Attributes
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


def _with_rank(x: Value, rank: int) -> Value:
    if x.rank == rank or x.is_constant or not x.type.is_static:
        return x
    shape = (1,) * (rank - x.rank) + x.shape
    return builtin("RESHAPE", [x, vector(shape)], x.type._replace(shape=shape))
