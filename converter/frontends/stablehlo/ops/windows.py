"""Reductions over windows, which pools and running totals are written as, and their gradient."""

from collections.abc import Callable, Sequence
from math import isclose
from typing import Any

from tflconv.formulas.scans import scan
from tflconv.frontends.inputs import fixed
from tflconv.frontends.stablehlo.bodies import combiner, monoid, promoted
from tflconv.frontends.stablehlo.ops.reduction import REDUCERS, halves, in_sequence, with_initial
from tflconv.frontends.stablehlo.registry import Body, lowers
from tflconv.frontends.stablehlo.sliding import (
    Ints,
    Slide,
    counts_of,
    geometry,
    offsets,
    only_pads,
    pairs_of,
    slides_of,
    spread_out,
    tap,
)
from tflconv.frontends.stablehlo.values import Complex, Item, leaves, map_leaves, shaped_like
from tflconv.ir.build import (
    along,
    broadcast_to,
    dims_of,
    equal,
    full,
    interleave,
    iota,
    move_axis,
    pad,
    reshape,
    where,
)
from tflconv.ir.constants import const, scalar
from tflconv.ir.dims import Dim, Dims, at_most, is_static, product, static
from tflconv.ir.node import Operand, Value
from tflconv.ir.ops.linear import Conv
from tflconv.ir.ops.movement import Reverse
from tflconv.ir.ops.reduction import CumSum
from tflconv.ir.ops.windows import MaxPool
from tflconv.ir.types import i32
from tflconv.support.diagnostics import Invalid


def _moving_axes(slides: Sequence[Slide]) -> list[int]:
    return [axis for axis, slide in enumerate(slides) if slide != Slide()]


def _running(x: Value, slides: Sequence[Slide], op: Callable[[Value, int], Value]) -> Value | None:
    """`op` along the axis on which each window reaches from one end to its own element."""
    match _moving_axes(slides):
        case [axis] if slides[axis] == Slide(size := x.shape[axis], before=size - 1):
            return op(x, axis)
        case [axis] if slides[axis] == Slide(size := x.shape[axis], after=size - 1):
            return Reverse(op(Reverse(x, axis), axis), axis)
    return None


def _as_image(x: Value, slides: list[Slide], op: Callable[[Value, list[Slide]], Value]) -> Value:
    """`op` on `x` as a channels-last image, with the slides of its spatial axes."""
    first, *_ = moving = _moving_axes(slides)
    end, shape = moving[-1] + 1, counts_of(x.shape, slides)
    if end == x.rank and first > 1:
        turned = [*slides[: first - 1], *slides[first:], Slide()]
        return move_axis(_as_image(move_axis(x, first - 1, -1), turned, op), -1, first - 1)
    image = reshape(x, (product(x.shape[:first]), *x.shape[first:end], product(x.shape[end:])))
    return reshape(op(image, slides[first:end]), shape)


def _max_pool(x: Value, slides: list[Slide]) -> Value:
    return MaxPool(x, *geometry(slides), static(slide.width for slide in slides))


def _min_pool(x: Value, slides: list[Slide]) -> Value:
    return -_max_pool(-x, slides) if x.dtype.is_float else ~_max_pool(~x, slides)


def _sum_pool(x: Value, slides: list[Slide]) -> Value:
    """An average times the count would round sums that are exact. An average is raised later."""
    [channels] = static(x.shape[-1:])
    ones = full((channels, *(slide.width for slide in slides), 1), 1, x.dtype)
    return Conv(x, ones, None, *geometry(slides), channels)


def _by_axis(x: Value, slides: list[Slide], name: str) -> Value:
    combine, identity = monoid(name, x.dtype)

    def along_one(x: Value, alone: list[Slide]) -> Value:
        x, alone = spread_out(x, alone, identity)
        first = tap(x, alone, 0)

        def step(state: list[Value], index: Dim) -> list[Value]:
            return [combine(state[0], tap(x, alone, index + 1))]

        count = product(slide.width for slide in alone) - 1
        return leaves(in_sequence(step, [first], first.shape, count))[0]

    for axis in _moving_axes(slides):
        x = along_one(x, [s if a == axis else Slide() for a, s in enumerate(slides)])
    return x


def _combined(x: Value, slides: list[Slide], name: str) -> Value:
    """Each window under an associative op. Padding takes no part."""
    combine, identity = monoid(name, x.dtype)
    if running := _running(
        x, slides, CumSum if name == "add" else lambda x, axis: scan(x, axis, combine, identity)
    ):
        return running
    whole = [a for a in _moving_axes(slides) if slides[a]._replace(stride=1) == Slide(x.shape[a])]
    if whole and name in REDUCERS:
        x = REDUCERS[name](x, tuple(whole))
        slides = [Slide() if axis in whole else slide for axis, slide in enumerate(slides)]
    pools = {"max": _max_pool, "min": _min_pool}
    still = [size for size, slide in zip(x.shape[1:], slides[1:], strict=True) if slide == Slide()]
    if x.dtype.is_float and is_static(still):
        pools["add"] = _sum_pool
    widths = [slide.width for slide in slides]
    if name not in pools or x.is_constant or not is_static(widths) or product(widths) == 1:
        return _by_axis(x, slides, name)
    if not only_pads(slides):
        x, slides = spread_out(x, slides, identity)
    return _as_image(x, slides, pools[name])


def _windows(operands: Sequence[Item], slides: list[Slide], regions: list[Body]) -> list[Any]:
    inputs, initial = halves(operands, regions)
    body, shape = regions[0], counts_of(leaves(inputs)[0].shape, slides)
    if any(at_most(slide.width, 0) for slide in slides):
        raise Invalid("its window must be positive")
    if 0 in (*shape, *leaves(inputs)[0].shape):
        return list(map_leaves(lambda x: broadcast_to(x, shape), initial))
    match inputs:
        case [Value() as x] if (name := combiner(body, x.dtype)) not in (None, "keep", "replace"):
            assert name
            return [with_initial(_combined(x, slides, name), name, initial[0])]
        case [Value() as x] if (identity := scalar(initial[0])) is not None:
            combine = _commuting_with_identity(body, initial[0])
            if combine and (y := _running(x, slides, lambda x, a: scan(x, a, combine, identity))):
                return [y]
    pairs = zip(leaves(inputs), leaves(initial), strict=True)
    spread = [spread_out(x, slides, fill) for x, fill in pairs]

    def step(state: list[Any], index: Dim) -> list[Any]:
        return body(*state, *shaped_like(inputs, (tap(*each, index) for each in spread)))

    return in_sequence(step, initial, shape, product(slide.width for slide in slides))


def _commuting_with_identity(body: Body, initial: Value) -> Callable[[Value, Value], Value] | None:
    """The body, if on trial it is a commutative monoid, as log-sum-exp is."""

    def combine(a: Value, b: Value) -> Value:
        return leaves(body(a, b))[0]

    a, b, c = (const(number, initial.dtype) for number in (1, 3, 4))
    laws = [
        (combine(initial, b), b),
        (combine(a, b), combine(b, a)),
        (combine(combine(a, b), c), combine(a, combine(b, c))),
    ]
    found = [(scalar(left), scalar(right)) for left, right in laws]
    holds = all(p is not None and q is not None and isclose(p, q, rel_tol=0.01) for p, q in found)
    return combine if holds else None


@lowers("reduce_window", on=Complex)
@lowers("reduce_window")
def reduce_window(
    *operands: Item,
    regions: list[Body],
    window_dimensions: Ints,
    window_strides: Ints = (),
    base_dilations: Ints = (),
    window_dilations: Ints = (),
    padding: Any = (),
) -> list[Any]:
    slides = slides_of(window_dimensions, window_strides, base_dilations, window_dilations, padding)
    return _windows(operands, slides, regions)


@lowers("custom_call.stablehlo.dynamic_reduce_window", on=object)
def dynamic_reduce_window(
    *operands: Item,
    function: Callable[[str], Body],
    called_computations: Sequence[str] = (),
    **attributes: Any,
) -> list[Any]:
    if len(operands) < 7:
        raise Invalid(f"it has {len(operands)} operands")
    widths, *steps, padding = leaves(operands[-5:])
    strides, spacings, dilations = (fixed(dims_of(x), "strides and dilations") for x in steps)
    slides = slides_of(dims_of(widths), strides, spacings, dilations, pairs_of(padding))
    return _windows(operands[:-5], slides, list(map(function, called_computations)))


def _placed(x: Value, slides: list[Slide], index: Dim, shape: Dims, fill: Operand) -> Value:
    """The inverse of `tap`: a value for each window, put at its element number `index`."""
    for axis, slide in enumerate(slides):
        x = interleave(x, axis, slide.stride - 1, fill)
    before = [at - slide.before for at, slide in zip(offsets(slides, index), slides, strict=True)]
    after = [size - have - at for size, have, at in zip(shape, x.shape, before, strict=True)]
    return reshape(pad(x, range(x.rank), before, after, fill), shape)


@lowers("select_and_scatter")
def select_and_scatter(
    x: Value,
    source: Value,
    initial: Value,
    *,
    regions: list[Body],
    window_dimensions: Ints = (),
    window_strides: Ints = (),
    padding: Any = (),
) -> list[Any]:
    if len(regions) != 2:
        raise Invalid("it does not have a body to select and one to scatter")
    keeps, scatter = regions
    source, initial = promoted(scatter, [source, initial])
    slides = slides_of(window_dimensions or (1,) * x.rank, window_strides, (), (), padding)
    shape, count = counts_of(x.shape, slides), product(slide.width for slide in slides)
    if 0 in (*shape, *x.shape):
        return [broadcast_to(initial, x.shape)]
    padded, plain = spread_out(x, slides, 0)

    def select(state: list[Value], index: Dim) -> list[Value]:
        (best, chosen), candidate = state, tap(padded, plain, index)
        takes = (chosen < 0) | ~leaves(keeps(best, candidate))[0]
        for axis, (slide, start) in enumerate(zip(slides, offsets(slides, index), strict=True)):
            if (slide.before, slide.after) != (0, 0):
                at = along(iota(shape[axis]) * slide.stride + (start - slide.before), axis, x.rank)
                takes &= (at >= 0) & (at < x.shape[axis])
        return [where(takes, candidate, best), where(takes, index, chosen)]

    _, chosen = in_sequence(select, [const(0, x.dtype), const(-1, i32)], shape, count)
    name = combiner(scatter, source.dtype)

    def deposit(state: list[Value], step: Dim) -> list[Value]:
        index = count - 1 - step  # so that each element meets the windows in their order
        is_chosen = equal(chosen, index)
        if name == "add":
            return [state[0] + _placed(where(is_chosen, source, 0), slides, index, x.shape, 0)]
        is_hit, values = (_placed(y, slides, index, x.shape, 0) for y in (is_chosen, source))
        return [where(is_hit, leaves(scatter(state[0], values))[0], state[0])]

    return in_sequence(deposit, [initial], x.shape, count)
