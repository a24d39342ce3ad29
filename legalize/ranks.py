"""Bring each op within its kernel's rank, by merging axes or by splitting the op."""

from itertools import groupby
from operator import itemgetter

from tflconv.ir.build import (
    broadcast_to,
    broadcast_together,
    move_axis,
    reshape,
    transpose,
    with_rank,
)
from tflconv.ir.dims import product, static
from tflconv.ir.node import Value
from tflconv.ir.ops.axiswise import AxisWise, resized
from tflconv.ir.ops.elementwise import Binary, Elementwise
from tflconv.ir.ops.linear import MatMul
from tflconv.ir.ops.movement import Transpose
from tflconv.ir.rewrite import Rules
from tflconv.legalize.builtins.op import builtin
from tflconv.legalize.builtins.versions import faults_of
from tflconv.legalize.select.registry import code_of, kernel_of
from tflconv.legalize.workarounds.fillers import MAX_FILLED_RANK

RANKS = Rules()


def is_faulty(op: Value) -> bool:
    """Whether some runtime goes wrong on the way that a binary op broadcasts."""
    code = code_of(op) if isinstance(op, Binary) else None
    return bool(code and faults_of(builtin(code, op.operands, op.types)))


def _limit(op: Value) -> int | None:
    """The rank that `op` must come down to, if it is above it."""
    if op.rank <= 4 or (kernel := kernel_of(op)) is None:
        return None
    limit = kernel.max_rank or op.rank
    if is_faulty(op):
        limit = min(limit, op.rank - 1)
    if kernel.fragile_axes and not op.operands[0].type.is_static:
        limit = min(limit, MAX_FILLED_RANK)
    return limit if op.rank > limit else None


def _merged(x: Value, groups: list[list[int]]) -> Value:
    return reshape(x, (product(x.shape[axis] for axis in group) for group in groups))


def alike_axes(op: AxisWise) -> list[list[int]]:
    """Runs of axes that `op` treats alike; axes of size 1 throughout join whichever is next."""
    named = op.named_axes

    def treatment(axis: int) -> object:
        sizes = [x.shape[axis] for x in op.aligned]
        may_stretch = isinstance(op, Elementwise) and len(set(sizes) - {1}) > 1
        return axis if axis in named or may_stretch else tuple(size == 1 for size in sizes)

    axes = [a for a in range(op.rank) if a in named or op.shape[a] != 1]
    return [list(group) for _, group in groupby(axes, treatment)] or [[0]]


@RANKS.rule
def merge_axes(op: AxisWise) -> Value | None:
    if (limit := _limit(op)) is None:
        return None
    if len(groups := alike_axes(op)) <= limit:
        return regrouped(op, groups)
    if isinstance(op, Elementwise):
        return _stretched(op, groups)
    return axis_by_axis(op)


def _stretched(op: Elementwise, groups: list[list[int]]) -> Value:
    """With the operand that then is smallest repeated along one more group of axes."""
    if not op.type.is_static:
        return op.with_operands(broadcast_together(*op.operands))
    choices = []
    for x in op.operands:
        for group in groups:
            shape = resized(with_rank(x, op.rank).shape, group, [op.shape[axis] for axis in group])
            if product(shape) != x.type.size:
                choices.append((static([product(shape)]), x, shape))
    if not choices:
        return op.with_operands(broadcast_together(*op.operands))
    _, small, shape = min(choices, key=itemgetter(0))
    return op.with_operands(broadcast_to(x, shape) if x is small else x for x in op.operands)


def regrouped(op: AxisWise, groups: list[list[int]]) -> Value:
    """`op` with one axis for each group of its own. An empty group is a new axis of size 1."""
    new_axis = {axis: index for index, group in enumerate(groups) for axis in group}
    return reshape(op.renumbered([_merged(x, groups) for x in op.aligned], new_axis), op.shape)


def axis_by_axis(op: AxisWise) -> Value:
    """One axis at a time leaves three runs: before it, itself, and after it."""
    per_axis = {name: field for name, field in vars(op).items() if isinstance(field, tuple)}
    result = op.operands[0]
    for index in range(len(op.named_axes)):
        parts = {name: per_axis[name][index : index + 1] for name in op.roles if name in per_axis}
        result = op.replace(x=result, **parts)
    return result


@RANKS.rule
def merge_transposed_axes(op: Transpose) -> Value | None:
    return None if (limit := _limit(op)) is None else transposed_within(op, limit)


def transposed_within(op: Transpose, limit: int) -> Value:
    kept = [axis for axis in range(op.rank) if op.x.shape[axis] != 1]
    order = [kept.index(axis) for axis in op.perm if axis in kept]
    runs = [
        [kept[a] for _, a in run] for _, run in groupby(enumerate(order), lambda p: p[1] - p[0])
    ]
    if len(runs) <= limit:
        groups = sorted(runs)
        return reshape(transpose(_merged(op.x, groups), map(groups.index, runs)), op.shape)
    # Moving one axis is a transpose of four runs at most.
    result, axes = op.x, list(range(op.rank))
    for place, axis in enumerate(op.perm):
        result = move_axis(result, axes.index(axis), place)
        axes.remove(axis)
        axes.insert(place, axis)
    return result


@RANKS.rule
def merge_batch_axes(op: MatMul) -> Value | None:
    return None if _limit(op) is None else with_one_batch_axis(op)


def with_one_batch_axis(op: MatMul) -> Value:
    batch = op.shape[:-2]

    def stacked(x: Value) -> Value:
        if product(x.shape[:-2]) == 1:
            return reshape(x, x.shape[-2:])
        full = broadcast_to(with_rank(x, op.rank), (*batch, *x.shape[-2:]))
        return reshape(full, (product(batch), *x.shape[-2:]))

    return reshape(op.replace(a=stacked(op.a), b=stacked(op.b)), op.shape)
