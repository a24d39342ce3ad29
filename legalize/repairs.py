"""Undo the shortcuts of selection and fusion, and of stored weights, that a target lacks."""

from tflconv.ir.build import along, cast
from tflconv.ir.constants import const, fold
from tflconv.ir.diagnostics import warn
from tflconv.ir.function import Function
from tflconv.ir.node import Value
from tflconv.ir.rewrite import Rules, rewrite
from tflconv.ir.types import Attributes, bf16, f16, f32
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


def widen_weights(function: Function, aim: Aim) -> Function:
    """Store as float32 the 16-bit weights that the target cannot widen itself."""

    def widened(op: Builtin) -> Value | None:
        if op.code not in ("CAST", "DEQUANTIZE") or op.dtype is not f32 or aim.runs(aim.target, op):
            return None
        x = op.operands[0]
        is_lookup = isinstance(x, Builtin) and x.code == "GATHER"
        if (
            x.dtype not in (f16, bf16)
            or not (stored := x.operands[0] if is_lookup else x).is_constant
        ):
            return None
        warn(f"{aim.target.name} cannot read some {x.dtype} weights, so they are stored as float32")
        wide = fold(cast(stored, f32))
        return x.replace(inputs=(wide, x.operands[1]), declared=op.types) if is_lookup else wide

    return rewrite(function, Rules(widened), once=True)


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
