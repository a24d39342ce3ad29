"""Conditions on TFL ops that a target's limits cannot spell. Its rows list them by name.

A check gives None, or the end of the sentence "The target takes no ADD ...".
"""

from collections.abc import Callable

from tflconv.ir.node import Const, Value
from tflconv.legalize.builtin import Builtin

Check = Callable[[Builtin], str | None]

CHECKS: dict[str, Check] = {}


def check(function: Check) -> Check:
    CHECKS[function.__name__.replace("_", "-")] = function
    return function


def is_stored(x: Value) -> bool:
    """Whether `x` is a constant of the file, perhaps behind the DEQUANTIZE that delegates fold."""
    if isinstance(x, Builtin) and x.code == "DEQUANTIZE":
        x = x.operands[0]
    return isinstance(x, Const)


@check
def same_shapes(op: Builtin) -> str | None:
    return "that broadcasts" if any(x and x.shape != op.shape for x in op.inputs) else None


@check
def one_scale(op: Builtin) -> str | None:
    grids = (t.quantization for t in (*(x.type for x in op.inputs if x), *op.types))
    is_several = any(grid and (len(grid.scales) > 1 or grid.blocks) for grid in grids)
    return "with more than one scale for a tensor" if is_several else None


@check
def same_grid(op: Builtin) -> str | None:
    grids = {x.type.quantization for x in op.inputs if x and x.dtype is op.dtype}
    return None if grids <= {op.type.quantization} else "that changes the scale"
