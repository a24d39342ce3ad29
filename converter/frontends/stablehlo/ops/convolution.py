"""Convolutions."""

from functools import reduce
from operator import add
from typing import Any

from tflconv.formulas.contraction import contract
from tflconv.formulas.layers import conv_transpose
from tflconv.formulas.open_filters import convolve_open
from tflconv.frontends.inputs import fixed
from tflconv.frontends.stablehlo.ops.products import bilinear
from tflconv.frontends.stablehlo.registry import Lowering, lowers
from tflconv.frontends.stablehlo.sliding import (
    Ints,
    Slide,
    counts_of,
    geometry,
    only_pads,
    pairs_of,
    slides_of,
    spread_out,
    tap,
)
from tflconv.frontends.stablehlo.syntax import TensorType
from tflconv.frontends.stablehlo.values import Complex, Item
from tflconv.ir.build import cast, move_axis, reshape, transpose, unsqueeze, zeros
from tflconv.ir.dims import differ, is_static, product, static
from tflconv.ir.limits import written_out
from tflconv.ir.node import Value, normal_axes
from tflconv.ir.ops.axiswise import inverse
from tflconv.ir.ops.elementwise import Cast
from tflconv.ir.ops.linear import Conv
from tflconv.ir.ops.movement import Reverse
from tflconv.ir.types import f32
from tflconv.support.diagnostics import Invalid


def _order(numbers: dict[str, Any], tensor: str, first: str, last: str, rank: int) -> Ints:
    ends = [numbers.get(f"{tensor}_{role}_dimension", 0) for role in (first, last)]
    order = (ends[0], *numbers.get(f"{tensor}_spatial_dimensions", ()), ends[1])
    if len(order) != rank:
        raise Invalid(f"its dimension numbers do not name each axis of the {tensor}")
    return normal_axes(order, rank)


def _in_floats(x: Value, weights: Value, slides: list[Slide], groups: int) -> Value:
    if only_pads(slides):
        return Conv(x, weights, None, *geometry(slides), groups)
    if any(s.spacing > 1 for s in slides) and all(s.stride == 1 for s in slides):
        weights = reduce(Reverse, range(1, x.rank - 1), weights)
        before = tuple(s.extent - 1 - s.before for s in slides)
        after = tuple(s.extent - 1 - s.after for s in slides)
        spacings, dilations = [s.spacing for s in slides], [s.dilation for s in slides]
        return conv_transpose(x, weights, spacings, dilations, before, after, groups)
    x, plain = spread_out(x, [Slide(), *slides, Slide()], 0)
    return Conv(x, weights, None, *geometry(plain[1:-1]), groups)


def _in_integers(x: Value, weights: Value, slides: list[Slide], groups: int) -> Value:
    """No kernel convolves integers: this is a product for each element of the window."""
    x, slides = spread_out(x, [Slide(), *slides, Slide()], 0)
    [count] = static([product(weights.shape[1:-1])])
    outputs, inputs = weights.shape[0], weights.shape[-1]
    weights = reshape(weights, (groups, outputs // groups, count, inputs))

    def term(index: int) -> Value:
        seen = tap(x, slides, index)
        rows = reshape(seen, (product(seen.shape[:-1]), groups, inputs))
        y = contract([(rows, "ngi"), (weights[:, :, index], "goi")], "ngo")
        return reshape(y, (*seen.shape[:-1], outputs))

    return reduce(add, map(term, written_out(count)))


def _largest(x: Value) -> float:
    narrow = x.x.dtype if isinstance(x, Cast) and x.x.dtype.kind in (x.dtype.kind, "b") else x.dtype
    return max(map(abs, narrow.limits))


@lowers("convolution", on=Complex)
@lowers("convolution")
def convolution(
    image: Item,
    kernel: Item,
    *,
    dimension_numbers: dict[str, Any],
    result: TensorType,
    window_strides: Ints = (),
    padding: Any = (),
    lhs_dilation: Ints = (),
    rhs_dilation: Ints = (),
    window_reversal: Ints = (),
    feature_group_count: int = 1,
    batch_group_count: int = 1,
) -> Any:
    groups = feature_group_count * batch_group_count
    if min(feature_group_count, batch_group_count) != 1:
        raise Invalid("one of its group counts must be 1, and the other positive")

    def convolve(x: Value, weights: Value) -> Value:
        bound = _largest(x) * _largest(weights)
        x = transpose(x, _order(dimension_numbers, "input", "batch", "feature", x.rank))
        roles = "output_feature", "input_feature"
        weights = transpose(weights, _order(dimension_numbers, "kernel", *roles, weights.rank))
        weights = reduce(
            Reverse, (a + 1 for a, is_on in enumerate(window_reversal) if is_on), weights
        )
        if batch_group_count > 1:
            parts = reshape(x, (groups, x.shape[0] // groups, *x.shape[1:]))
            x = reshape(move_axis(parts, 0, -2), (*parts.shape[1:-1], groups * x.shape[-1]))
        if differ(x.shape[-1], weights.shape[-1] * groups) or differ(weights.shape[0] % groups, 0):
            raise Invalid(f"its kernel does not fit {x.shape[-1]} channels in {groups} groups")
        widths = weights.shape[1:-1]
        if not x.dtype.is_float:
            widths = fixed(widths, "window's sizes")
        slides = slides_of(widths, window_strides, lhs_dilation, rhs_dilation, padding)
        shape = (x.shape[0], *counts_of(x.shape[1:-1], slides), weights.shape[0])
        order = inverse(_order(dimension_numbers, "output", "batch", "feature", x.rank))
        if not slides:
            x, weights, slides = unsqueeze(x, 1), unsqueeze(weights, 1), [Slide()]
        terms = product(weights.shape[1:])
        if 0 in (*shape, *x.shape, terms):
            y = zeros(shape, x.dtype)
        elif not is_static(widths):
            x, slides = spread_out(x, [Slide(), *slides, Slide()], 0)
            y = convolve_open(x, weights, *geometry(slides[1:-1]), groups)
        elif x.dtype.is_float:
            y = _in_floats(x, weights, slides, groups)
        elif x.dtype.bits >= 32 and isinstance(terms, int) and terms * bound <= 2**24:  # exact
            y = cast(_in_floats(cast(x, f32), cast(weights, f32), slides, groups), x.dtype)
        else:
            y = _in_integers(x, weights, slides, groups)
        return transpose(reshape(y, shape), order)

    return bilinear(convolve, image, kernel, result)


@lowers("dynamic_conv", on=Complex)
@lowers("dynamic_conv")
def dynamic_convolution(
    image: Item, kernel: Item, amounts: Value, *, result: TensorType, **attributes: Any
) -> Any:
    attributes["padding"] = pairs_of(amounts)
    return Lowering(convolution)([image, kernel], attributes, {"result": result})
