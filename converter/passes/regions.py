"""Rules for ops that hold functions."""

from tflconv.ir.function import Function, regions_of
from tflconv.ir.node import Value
from tflconv.ir.ops.control import Composite, Region
from tflconv.ir.rewrite import Rules

INLINE = Rules()
PRUNE_REGIONS = Rules()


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
