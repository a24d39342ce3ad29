"""Keep LiteRT's in-place kernels from overwriting a tensor that is still needed.

Its memory planner lets a RESHAPE share the memory of its operand, and lets some kernels write over
theirs. Before they do, it counts the readers of that operand and of the first tensor to have the
memory, but not of those in between. Where one of those has another reader, a copy breaks the chain.
"""

from collections.abc import Mapping, Sized

from tflconv.ir.constants import const
from tflconv.ir.dims import at_most, differ
from tflconv.ir.function import Function, rebuild
from tflconv.ir.node import Const, Param, Value
from tflconv.ir.types import i32, i64, u64
from tflconv.legalize.builtins.op import Builtin, bitcast, builtin
from tflconv.legalize.builtins.registry import spec_of

_NEVER_SHARED_BITS = 32


def protect_shared_tensors(function: Function) -> Function:
    users = function.users()
    exposed = {_exposing_view(x, users) for op in function.nodes for x in _overwritten(op)}
    return function.map(
        lambda old, op: _unshared(op) if old in exposed else op, protect_shared_tensors
    )


def _unshared(view: Value) -> Value:
    x, *rest = view.operands
    # In XNNPACK, the view of a shared tensor is a copy anyway, and that of a copy is free.
    return rebuild(view, [_copy(x), *rest]) if _can_slice(x) else _copy(view)


def _is_view(x: Value) -> bool:
    return isinstance(x, Builtin) and spec_of(x.code).is_view


def _overwritten(op: Value) -> list[Value]:
    count = spec_of(op.code).in_place if isinstance(op, Builtin) else 0
    return [
        x
        for x in op.operands[:count]
        if not isinstance(x, Const | Param)
        and not differ(x.type.size, op.type.size)
        and not at_most(x.type.size * x.dtype.bits, _NEVER_SHARED_BITS)
    ]


def _exposing_view(x: Value, users: Mapping[Value, Sized]) -> Value | None:
    """The view through which writing over `x` would reach a tensor that the planner overlooks."""
    while _is_view(x) and len(users[x]) == 1:
        source = x.operands[0]
        if len(users[source]) > 1:
            return x if _is_view(source) or _overwritten(source) else None
        x = source
    return None


def _can_slice(x: Value) -> bool:
    spec = spec_of("STRIDED_SLICE")
    return 0 < x.rank <= (spec.max_rank or 0) and x.dtype in spec.dtypes


def _copy(x: Value) -> Value:
    if x.dtype is u64:  # which no kernel copies
        return bitcast(_copy(bitcast(x, i64)), u64)
    if not _can_slice(x):
        return builtin("CAST", [x], x.type)
    zeros, ones = const([0] * x.rank, i32), const([1] * x.rank, i32)
    return builtin("STRIDED_SLICE", [x, zeros, zeros, ones], x.type, end_mask=2**x.rank - 1)
