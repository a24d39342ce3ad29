"""Rules for ops that hold functions."""

from tflconv.ir.dims import symbols_in
from tflconv.ir.function import Function, rebuild, regions_of
from tflconv.ir.node import Param, Value
from tflconv.ir.ops.control import Composite, Region, While
from tflconv.ir.ops.elementwise import Div, Elementwise, FloorDiv, FloorMod, Pow
from tflconv.ir.ops.linear import Linear, MatMul
from tflconv.ir.ops.movement import Concat, Pad, Reshape, Transpose
from tflconv.ir.ops.reduction import Reduce, Softmax
from tflconv.ir.rewrite import Rules

INLINE = Rules()
PRUNE_REGIONS = Rules()
HOIST = Rules()

#: Ops that have no effect and cannot fail, so that they may run even if a loop has no step.
_HARMLESS = Elementwise | Reduce | Softmax | Linear | MatMul | Transpose | Reshape | Concat | Pad


@INLINE.rule
def inline_composite(op: Composite) -> Value:
    return op.inlined()


@PRUNE_REGIONS.rule
def drop_unused_captures(op: Region) -> Value | None:
    regions, count = regions_of(op), len(op.captures)
    needed: set[int] = set()
    for region in regions.values():
        used = {x for node in region.nodes for x in node.operands}.union(region.results)
        used.update(region.sources.get(s) for node in region.nodes for s in node.symbols)  # type: ignore[misc]
        needed.update(i for i in range(count) if region.params[i - count] in used)
    if len(needed) == count:
        return None

    def pruned(region: Function) -> Function:
        own = region.params[: len(region.params) - count]
        params = [*own, *(region.params[i - count] for i in sorted(needed))]
        return Function(params, region.results, region.sources, region.free_symbols)

    captures = tuple(op.captures[i] for i in sorted(needed))
    return op.replace(captures=captures, **{name: pruned(f) for name, f in regions.items()})


@HOIST.rule
def hoist_invariants(op: While) -> Value | None:
    """What every step computes alike is computed once, and passed in."""
    body = op.body
    outside: dict[Value, Value] = dict(
        zip(body.params[len(op.initial) :], op.captures, strict=True)
    )
    for node in body.nodes:
        if node.is_constant:
            outside[node] = node
        elif _may_move(node, body) and all(x in outside for x in node.operands):
            outside[node] = rebuild(node, [outside[x] for x in node.operands])
    needed = [x for node in body.nodes if node not in outside for x in node.operands]
    moved = [x for x in dict.fromkeys((*needed, *body.results)) if x in outside]
    # A reshape costs less than passing another value around.
    moved = [x for x in moved if x.operands and not x.is_constant and not _only_reshapes(x)]
    if not moved:
        return None
    params = [Param(x.type) for x in moved]
    new = body.copy(dict(zip(moved, params, strict=True)))
    return op.replace(
        captures=(*op.captures, *(outside[x] for x in moved)),
        test=op.test.derive(lambda x: x, [*op.test.params, *(Param(x.type) for x in moved)]),
        body=body.derive(new.__getitem__, [*body.params, *params]),
    )


def _may_move(op: Value, body: Function) -> bool:
    can_fail = op.dtype.is_integer and isinstance(op, Div | FloorDiv | FloorMod | Pow)
    is_sized_outside = body.free_symbols >= symbols_in(op.shape).union(op.symbols)
    return isinstance(op, _HARMLESS) and not can_fail and is_sized_outside


def _only_reshapes(x: Value) -> bool:
    return isinstance(x, Reshape) and isinstance(x.x, Param)
