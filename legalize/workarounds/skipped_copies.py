"""Keep XNNPACK from leaving out a copy in the call after the one in which it was empty.

It skips a copy whose two ends have one address, as all empty tensors outside a partition do. Up to
LiteRT 2.3, when a later partition needs more memory, it decides that again by the old addresses.
"""

from collections.abc import Callable, Collection

from tflconv.ir.constants import const
from tflconv.ir.function import Function
from tflconv.ir.node import Const, Param, Value
from tflconv.ir.ops.axiswise import resized
from tflconv.ir.types import f32, i32
from tflconv.legalize.builtins.movement import MAX_XNNPACK_PARTS
from tflconv.legalize.builtins.op import Builtin, builtin
from tflconv.legalize.builtins.registry import spec_of
from tflconv.legalize.partition import clusters


def copy_outside_xnnpack(
    function: Function, may_be_empty: Callable[[Value], bool], is_region: bool = False
) -> Function:
    copies = {op for op in function.nodes if _is_xnnpack_copy(op) and may_be_empty(op)}
    moved: set[Value] = set()
    # Moving one copy out can put the next at the edge of a partition.
    while copies and (exposed := _exposed(function, copies, moved, is_region)):
        copies -= exposed
        moved |= exposed
    return (
        function.map(lambda old, op: _declined(op) if old in moved else op) if moved else function
    )


def _is_xnnpack_copy(op: Value) -> bool:
    if not (isinstance(op, Builtin) and _has_xnnpack_dtype(op)):
        return False
    if op.code == "CONCATENATION":
        return len(op.operands) <= MAX_XNNPACK_PARTS
    return op.code == "RESHAPE" and all(isinstance(x, Const) for x in op.operands[1:])


def _has_xnnpack_dtype(op: Value) -> bool:
    return any(t.dtype is f32 or (t.dtype.bits == 8 and t.quantization) for t in op.types)


def _is_surely_taken(op: Value) -> bool:
    if not (isinstance(op, Builtin) and _has_xnnpack_dtype(op)):
        return False
    spec = spec_of(op.code)
    if not spec.in_xnnpack:
        return _is_xnnpack_copy(op)
    has_kernel = op.dtype is f32 or bool(spec.quantized and not spec.quantized.is_slow)
    fixed = op.operands[1:] if spec.weight_rank else [op.operands[i] for i in spec.sizing]
    return has_kernel and all(map(_is_weight, fixed))


def _is_weight(x: Value) -> bool:
    is_unpacked = isinstance(x, Builtin) and spec_of(x.code).unpacks
    return isinstance(x.operands[0] if is_unpacked else x, Const)


def _exposed(
    function: Function, copies: Collection[Value], moved: Collection[Value], is_region: bool
) -> set[Value]:
    """The copies with both ends outside their partition, if another partition may follow it."""
    ops = dict.fromkeys(
        op for op in function.nodes if not (isinstance(op, Param) or _is_weight(op))
    )
    needs = {op: [x for x in op.operands if x in ops] for op in ops}
    taken = {op for op in ops if op not in moved and _is_surely_taken(op)}
    runs = clusters(needs, taken, next(iter(ops)) in taken)
    turn: dict[Value | None, int] = {op: number for number, run in enumerate(runs) for op in run}
    last = max(turn[op] for op in ops if op.has_regions or _has_xnnpack_dtype(op))
    users = function.users()

    def is_outside(x: Value, number: int) -> bool:
        return not isinstance(x, Const) and any(turn.get(op) != number for op in (x, *users[x]))

    return {
        op
        for op in copies
        if (is_region or turn[op] < last)
        and is_outside(op, turn[op])
        and any(is_outside(x, turn[op]) for x in op.operands)
    }


def _declined(op: Value) -> Value:
    """The same, in a form that XNNPACK leaves: with a computed shape, or too many parts."""
    assert isinstance(op, Builtin)
    x = op.operands[0]
    if op.code == "RESHAPE":
        shape = op.operands[1]
        return op.with_operands([x, builtin("MUL", [shape, const(1, i32)], shape.type)])
    axis = op.options["axis"]
    empty = x.type._replace(shape=resized(x.shape, [axis], [0]))
    nothing = builtin("GATHER", [x, const([], i32)], empty, axis=axis)
    spare = [nothing] * (MAX_XNNPACK_PARTS + 1 - len(op.operands))
    return op.replace(inputs=(*op.operands, *spare))
