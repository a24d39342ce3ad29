"""Kernels that must stay apart from their twins."""

from tflconv.ir.node import Value
from tflconv.ir.rewrite import Rules
from tflconv.legalize.builtin import Builtin

SEPARATE_VIEWS = Rules()


class Distinct(Builtin):
    """A kernel that no other can stand for, however alike they look."""

    @property
    def key(self) -> tuple[object, ...]:
        return (self,)


def _is_view(x: Value) -> bool:
    """Whether LiteRT gives `x` the memory of its first operand."""
    return isinstance(x, Builtin) and x.code in ("RESHAPE", "BITCAST")


def _private(x: Value) -> Value:
    if not (isinstance(x, Builtin) and _is_view(x)):
        return x
    return Distinct(x.code, (_private(x.operands[0]), *x.inputs[1:]), x.declared, x.options)


@SEPARATE_VIEWS.rule
def view_of_view(op: Builtin) -> Value | None:
    """LiteRT computes in place if both ends of a chain of views have one reader.

    It overlooks readers of the views between, so each chain gets links of its own.
    """
    if not _is_view(op) or not _is_view(source := op.operands[0]) or isinstance(source, Distinct):
        return None
    return op.with_operands([_private(source), *op.operands[1:]])
