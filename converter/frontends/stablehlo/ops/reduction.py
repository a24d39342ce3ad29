"""Reductions and batch normalization."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tflconv.formulas.layers import inverse_deviation, moments
from tflconv.frontends.stablehlo.bodies import arg_extreme, combiner, monoid, prefers_nan, promoted
from tflconv.frontends.stablehlo.registry import Body, lowers
from tflconv.frontends.stablehlo.values import Complex, Item, leaves, map_leaves, shaped_like
from tflconv.ir.build import (
    along,
    broadcast_to,
    cast,
    flatten,
    mean,
    narrow,
    reduce,
    reshape,
    size_of,
    squeeze,
    total,
    transpose,
    where,
)
from tflconv.ir.constants import const, constant, scalar
from tflconv.ir.dims import Dim, Dims, product
from tflconv.ir.node import Axes, Value, normal_axes, normal_axis
from tflconv.ir.ops.control import loop
from tflconv.ir.ops.elementwise import Cast, Unordered
from tflconv.ir.ops.indexing import Iota
from tflconv.ir.ops.movement import Broadcast, Reshape
from tflconv.ir.ops.reduction import ArgMax, Prod, Reduce, ReduceMax, ReduceMin, Sum
from tflconv.ir.types import boolean, f32, i32
from tflconv.support.diagnostics import Invalid

REDUCERS: dict[str, type[Reduce]] = {
    "add": Sum,
    "mul": Prod,
    "max": ReduceMax,
    "min": ReduceMin,
}
#: A body is repeated up to this many times. More make a loop.
_UNROLLED = 32


def halves(operands: Sequence[Item], regions: Sequence[Body]) -> tuple[list[Any], list[Any]]:
    """The inputs and their initial values."""
    count = len(operands) // 2
    if not operands or len(operands) % 2 or len(regions) != 1:
        raise Invalid("it does not have a body, and an initial value for each input")
    sides = list(operands[:count]), list(operands[count:])
    if any(x.rank for x in leaves(sides[1])) or len({x.rank for x in leaves(sides[0])}) > 1:
        raise Invalid("its inputs must have one shape, and its initial values be scalars")
    if len(values := [x for x in operands if isinstance(x, Value)]) == len(operands):
        return promoted(regions[0], values[:count]), promoted(regions[0], values[count:])
    return sides


def with_initial(x: Value, name: str, initial: Value) -> Value:
    combine, identity = monoid(name, x.dtype)
    return x if scalar(initial) == identity else combine(x, initial)


def in_sequence(
    step: Callable[[list[Any], Dim], list[Any]], initial: list[Any], shape: Dims, count: Dim
) -> list[Any]:
    """The state, all of `shape`, after `step(state, i)` for each `i` up to `count`.

    This is XLA's order on a CPU, so a body that is not associative agrees with it too.
    """

    def filled(state: list[Any]) -> Any:
        return map_leaves(lambda x: broadcast_to(x, shape), state)

    state = filled(initial)
    if isinstance(count, int) and count <= _UNROLLED:
        for index in range(count):
            state = filled(step(state, index))
        return list(state)

    def advance(index: Value, *values: Value) -> list[Value]:
        return [index + 1, *leaves(filled(step(shaped_like(state, iter(values)), size_of(index))))]

    _, *results = loop([const(0, i32), *leaves(state)], lambda index, *_: index < count, advance)
    return list(shaped_like(state, iter(results)))


def counts_along(x: Value, axis: int) -> bool:
    """Whether each element of `x` is its own index on `axis`."""
    size = x.shape[axis]
    while isinstance(x, Broadcast) and axis not in x.axes:
        x = x.x
    if (array := constant(x)) is not None:
        return bool((np.moveaxis(array, axis, -1) == np.arange(array.shape[axis])).all())
    if x.type.size != size or x.dtype.bits < 32:
        return False
    while isinstance(x, Reshape) or (isinstance(x, Cast) and x.x.dtype is i32):
        x = x.x
    return isinstance(x, Iota)


def _best_and_index(
    inputs: list[Value], initial: list[Value], axis: int, body: Body
) -> list[Value] | None:
    x, indices = inputs
    op = arg_extreme(body, x.dtype, indices.dtype)
    if op is None or x.shape[axis] == 0:
        return None
    if not counts_along(indices, axis):
        return None
    best = (ReduceMax if op is ArgMax else ReduceMin)(x, (axis,))
    is_neutral = [scalar(first) for first in initial] == [best.identity, 0]
    found: list[Value] = [best, op(x, axis)]
    if x.dtype.is_float and prefers_nan(body, x.dtype, indices.dtype):
        is_nan = cast(Unordered(x, x), f32)
        has_nan = ReduceMax(is_nan, (axis,)) > 0
        found = [where(has_nan, np.nan, best), where(has_nan, ArgMax(is_nan, axis), found[1])]
    found = [squeeze(found[0], axis), squeeze(cast(found[1], indices.dtype), axis)]
    return found if is_neutral else body(*initial, *found)


@lowers("reduce", on=Complex)
@lowers("reduce")
def reduction(*operands: Item, dimensions: Axes, regions: list[Body]) -> list[Any]:
    inputs, initial = halves(operands, regions)
    body, first = regions[0], leaves(inputs)[0]
    axes = tuple(sorted(normal_axes(dimensions, first.rank)))
    name = combiner(body, first.dtype) if inputs == [first] else None
    match inputs:
        case [Value() as x] if name in REDUCERS:
            return [with_initial(reduce(REDUCERS[name], x, axes, False), name, initial[0])]
        case [Value() as x] if name == "xor" and x.dtype is boolean:
            return [cast(total(cast(x, i32), axes, False) % 2, boolean) ^ initial[0]]
        case [Complex()] if [op.name for op in body.block.ops[:-1]] == ["stablehlo.add"]:
            if set(body.block.ops[0].operands) == {a.name for a in body.block.arguments}:
                return body(initial[0], map_leaves(lambda x: total(x, axes, False), inputs[0]))
        case [Value(), Value()] if len(axes) == 1:
            if found := _best_and_index(inputs, initial, axes[0], body):
                return found
    kept = [axis for axis in range(first.rank) if axis not in axes]
    shape, count = tuple(first.shape[a] for a in kept), product(first.shape[a] for a in axes)
    rows = map_leaves(lambda x: reshape(transpose(x, [*axes, *kept]), (count, *shape)), inputs)

    def step(state: list[Any], index: Dim) -> list[Any]:
        return body(*state, *map_leaves(lambda x: reshape(narrow(x, 0, index, 1), shape), rows))

    return in_sequence(step, initial, shape, count)


# ---- Batch normalization -------------------------------------------------------------------


def _other_axes(x: Value, feature: int) -> list[int]:
    return [axis for axis in range(x.rank) if axis != normal_axis(feature, x.rank)]


@lowers("batch_norm_inference")
def batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    centre: Value,
    variance: Value,
    *,
    epsilon: float,
    feature_index: int,
) -> Value:
    factor = scale * inverse_deviation(variance, epsilon)
    centre, factor, offset = (along(v, feature_index, x.rank) for v in (centre, factor, offset))
    return (x - centre) * factor + offset


@lowers("batch_norm_training")
def batch_norm_training(
    x: Value, scale: Value, offset: Value, *, epsilon: float, feature_index: int
) -> list[Value]:
    centre, variance = map(flatten, moments(x, _other_axes(x, feature_index)))
    y = batch_norm(x, scale, offset, centre, variance, epsilon=epsilon, feature_index=feature_index)
    return [y, centre, variance]


@lowers("batch_norm_grad")
def batch_norm_gradient(
    x: Value,
    scale: Value,
    centre: Value,
    variance: Value,
    gradient: Value,
    *,
    epsilon: float,
    feature_index: int,
) -> list[Value]:
    axes = _other_axes(x, feature_index)
    scale, centre, variance = (along(v, feature_index, x.rank) for v in (scale, centre, variance))
    inverse = inverse_deviation(variance, epsilon)
    normal = (x - centre) * inverse
    weighted = gradient * normal
    of_x = (gradient - mean(gradient, axes) - normal * mean(weighted, axes)) * (scale * inverse)
    return [of_x, total(weighted, axes, False), total(gradient, axes, False)]
