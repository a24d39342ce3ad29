"""Resize. Each axis is resampled by a gather and a weighted sum, unless a kernel does the same."""

from fractions import Fraction
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from tflconv.frontends.onnx.registry import choice, lowers
from tflconv.ir.build import (
    along,
    cast,
    clip,
    dims_of,
    in_order,
    iota,
    maximum,
    minimum,
    move_axis,
    reshape,
    size_of,
    squeeze,
    total,
    unsqueeze,
    where,
)
from tflconv.ir.constants import constant, fold, scalar
from tflconv.ir.dims import Dim, at_most, exact_quotient, is_equal, product
from tflconv.ir.node import Value, normal_axes
from tflconv.ir.ops.elementwise import Abs, Ceil, Floor, as_value
from tflconv.ir.ops.indexing import Gather
from tflconv.ir.ops.windows import ResizeBilinear, Upsample
from tflconv.ir.types import f32, i32
from tflconv.support.diagnostics import Invalid, Unsupported

_SAMPLINGS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_FEW_LINES = 64


class _Method(NamedTuple):
    mode: str
    sampling: str
    rounding: str
    antialias: bool = False
    cubic_a: float = -0.75
    exclude_outside: bool = False
    extrapolation: float = 0.0


class _Stretch(NamedTuple):
    """One axis of the resize. `is_exact` says that `scale` is `new / old`, with nothing cut off."""

    old: Dim
    new: Dim
    scale: Value
    is_exact: bool
    region: tuple[Value, Value] | None = None


def _real(size: Dim) -> Value:
    return as_value(size, f32)


@lowers("Resize", until=10)
@lowers("Upsample", since=7)
def resize_asymmetric(x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    mode = "linear" if mode == "bilinear" else mode
    choice(mode, ("nearest", "linear"), "mode")
    stretches = _by_scales(x.shape, scales)
    return _resize(x, dict(enumerate(stretches)), _Method(mode, "asymmetric", "toward_center"))


@lowers("Resize", since=11, limits="an axis that a constant `roi` crops must change its size")
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: tuple[int, ...] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    sampling = coordinate_transformation_mode
    choice(mode, ("nearest", "linear", "cubic"), "mode")
    choice(sampling, _SAMPLINGS, "coordinate transformation")
    choice(nearest_mode, _ROUNDINGS, "nearest_mode")
    axes = normal_axes(axes or range(x.rank), x.rank)
    old = tuple(x.shape[axis] for axis in axes)
    if sizes and sizes.shape != (0,):
        stretches = _by_sizes(old, dims_of(sizes), keep_aspect_ratio_policy)
    elif scales:
        stretches = _by_scales(old, scales)
    else:
        raise Invalid("it has neither scales nor sizes")
    if sampling == "tf_crop_and_resize":
        if roi is None or roi.shape != (2 * len(axes),):
            raise Invalid("its region does not have a start and an end for each axis")
        ends = [fold(cast(roi, f32)[index]) for index in range(2 * len(axes))]
        stretches = [
            s._replace(region=(ends[i], ends[i + len(axes)])) for i, s in enumerate(stretches)
        ]
        if any(map(_only_zooms, stretches)):
            raise Unsupported(
                "it crops an axis but keeps its size, which ONNX Runtime takes for no crop at all",
                "express the crop as a Slice followed by a Resize, or as a GridSample",
            )
    options = bool(antialias), cubic_coeff_a, bool(exclude_outside), extrapolation_value
    method = _Method(mode, sampling, nearest_mode, *options)
    return _resize(x, dict(zip(axes, stretches, strict=True)), method)


def _by_scales(old: tuple[Dim, ...], scales: Value) -> list[_Stretch]:
    if scales.shape != (len(old),):
        raise Invalid(f"its scales are {scales.type}, for {len(old)} axes")
    stretches = []
    for index, size in enumerate(old):
        scale = fold(cast(scales, f32)[index])
        if (number := scalar(scale)) is not None and not 0 < number < 2**31:
            raise Invalid(f"a scale is {number}")
        if number is not None and (ratio := Fraction(number)).denominator <= 256:
            new = size * ratio.numerator // ratio.denominator
            is_exact = new * ratio.denominator == size * ratio.numerator
        else:
            new, is_exact = size_of(cast(_real(size) * scale, i32)), False
        stretches.append(_Stretch(size, new, scale, is_exact))
    return stretches


def _by_sizes(old: tuple[Dim, ...], new: tuple[Dim, ...], policy: str) -> list[_Stretch]:
    choice(policy, ("stretch", "not_larger", "not_smaller"), "aspect ratio policy")
    if len(new) != len(old):
        raise Invalid(f"it has {len(new)} sizes for {len(old)} axes")
    scales = [_real(b) / _real(a) for a, b in zip(old, new, strict=True)]
    if policy == "stretch":
        return [_Stretch(*each, is_exact=True) for each in zip(old, new, scales, strict=True)]
    scale = scales[0]
    for other in scales[1:]:
        scale = minimum(scale, other) if policy == "not_larger" else maximum(scale, other)
    return [_Stretch(n, size_of(cast(_real(n) * scale + 0.5, i32)), scale, False) for n in old]


def _resize(x: Value, stretches: dict[int, _Stretch], method: _Method) -> Value:
    stretches = {axis: s for axis, s in stretches.items() if not _is_identity(s)}
    if stretches and (by_kernel := _by_kernel(x, stretches, method)):
        return by_kernel
    keeps = {axis: 0 if s.region else is_equal(s.old, s.new) for axis, s in stretches.items()}
    outside, dtype = None, x.dtype
    # Shrinking axes first leaves less work for the others.
    for axis in sorted(stretches, key=lambda axis: scalar(stretches[axis].scale) or 1):
        stretch = stretches[axis]
        # ONNX Runtime ignores scales that leave the shape as it is, or with a filter, the axis.
        is_copy = keeps[axis] if method.antialias else product(keeps.values())
        if is_copy != 0 and not stretch.is_exact:
            stretch = stretch._replace(scale=where(_real(is_copy) > 0, 1, stretch.scale))
        places = _coordinates(stretch, method.sampling)
        x = _resample(x, axis, places, stretch, method)
        if stretch.region:
            beyond = along((places < 0) | (places > stretch.old - 1), axis, x.rank)
            outside = outside | beyond if outside else beyond
    if x.dtype is not dtype:
        # ONNX Runtime truncates integers, unless it has to filter them.
        is_rounded = method.antialias or method.mode == "cubic"
        x = cast(clip(Floor(x + 0.5) if is_rounded else x, *dtype.limits), dtype)
    return where(outside, method.extrapolation, x) if outside else x


def _only_zooms(s: _Stretch) -> bool:
    ends = tuple(map(scalar, s.region or ()))
    return scalar(s.scale) == 1 and None not in ends and ends != (0, 1)


def _is_identity(s: _Stretch) -> bool:
    is_whole = s.region is None or tuple(map(scalar, s.region)) == (0, 1)
    return is_whole and s.old == s.new and (s.is_exact or scalar(s.scale) == 1)


def _by_kernel(x: Value, stretches: dict[int, _Stretch], method: _Method) -> Value | None:
    """The same resize by an op that has a kernel, if it is of at most two of four axes."""
    if x.rank in (2, 3):
        lifted = {axis + (axis == x.rank - 1): s for axis, s in stretches.items()}
        y = _by_kernel(unsqueeze(x, -2), lifted, method)
        return y and squeeze(y, -2)
    if x.rank != 4 or len(stretches) > 2 or not x.dtype.is_float:
        return None
    if not all(s.is_exact and not s.region for s in stretches.values()):
        return None
    moving = sorted([*stretches, *(axis for axis in (2, 3, 1) if axis not in stretches)][:2])
    batch, channels = (axis for axis in range(4) if axis not in moving)
    perm = (batch, *moving, channels)
    if method.mode == "nearest":
        factors = {axis: _repeat_count(s, method) for axis, s in stretches.items()}
        counts = tuple(factors.get(axis, 1) for axis in moving)
        return in_order(x, perm, lambda image: Upsample(image, counts)) if all(counts) else None
    sampling = method.sampling.removesuffix("_symmetric")
    is_growing = all(at_most(s.old, s.new) for s in stretches.values())
    if sampling == "pytorch_half_pixel" and all(
        at_most(2, s.new) or at_most(s.old, s.new) for s in stretches.values()
    ):
        sampling = "half_pixel"
    if method.mode != "linear" or (method.antialias and not is_growing):
        return None
    if sampling not in ("half_pixel", "align_corners", "asymmetric"):
        return None
    sizes = tuple(stretches[axis].new if axis in stretches else x.shape[axis] for axis in moving)
    return in_order(x, perm, lambda image: ResizeBilinear(image, sizes, sampling))


def _repeat_count(s: _Stretch, method: _Method) -> int:
    """How often a nearest resize repeats each element, or 0 if that is not what it does."""
    factor = exact_quotient(s.new, s.old)
    if not isinstance(factor, int) or not 0 < factor <= 4096:
        return 0
    if method.sampling == "align_corners" and not isinstance(s.old, int):
        return 0
    old = s.old if isinstance(s.old, int) else 4
    sample = _Stretch(old, old * factor, _real(factor), True)
    indices = constant(_nearest(_coordinates(sample, method.sampling), sample, method.rounding))
    repeats = indices is not None and np.array_equal(indices, np.arange(old * factor) // factor)
    return factor if repeats else 0


def _coordinates(s: _Stretch, sampling: str) -> Value:
    """Where each element of the result lies in the input."""
    index, old, new = iota(s.new, f32), _real(s.old), _real(s.new)
    if sampling == "asymmetric":
        return index / s.scale
    if sampling == "tf_half_pixel_for_nn":
        return (index + 0.5) / s.scale
    if sampling == "align_corners":
        return index * (old - 1) / maximum(new - 1, 1)
    if s.region:
        start, end = s.region
        spread = start * (old - 1) + index * (end - start) * (old - 1) / maximum(new - 1, 1)
        return where(new > 1, spread, (start + end) * (old - 1) / 2)
    if sampling == "half_pixel_symmetric":
        return (old - 1) / 2 + (index + 0.5 - new / 2) / s.scale
    centred = (index + 0.5) / s.scale - 0.5
    return where(new > 1, centred, 0) if sampling == "pytorch_half_pixel" else centred


def _nearest(places: Value, s: _Stretch, rounding: str) -> Value:
    places = places + {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    if rounding == "toward_center":  # before opset 11
        rounded = where(s.scale < 1, Ceil(places), Floor(places))
    else:
        rounded = Ceil(places) if rounding in ("ceil", "round_prefer_floor") else Floor(places)
    return clip(cast(rounded, i32), 0, s.old - 1)


def _resample(x: Value, axis: int, places: Value, s: _Stretch, method: _Method) -> Value:
    if method.mode == "nearest":
        return Gather(x, _nearest(places, s, method.rounding), axis)
    if axis > 0 and axis == x.rank - 1 and not at_most(product(x.shape[:-1]), _FEW_LINES):
        # Kernels copy and add whole rows far faster than single elements.
        return move_axis(_resample(move_axis(x, -1, 0), 0, places, s, method), 0, -1)
    radius = 1 if method.mode == "linear" else 2
    narrowing = minimum(s.scale, 1) if method.antialias else _real(1)
    reach = size_of(cast(Ceil(radius / narrowing), i32))
    taps = unsqueeze(Floor(places), 1) + (iota(2 * reach, f32) - (reach - 1))
    weights = _filter(Abs(taps - unsqueeze(places, 1)) * narrowing, method)
    if method.exclude_outside:
        weights = where((taps < 0) | (taps > s.old - 1), 0, weights)
    if method.exclude_outside or method.antialias:
        weights = weights / total(weights, [1])
    work = x.dtype if x.dtype.is_float else f32
    x, sources = cast(x, work), clip(cast(taps, i32), 0, s.old - 1)

    def terms(sources: Value, weights: Value) -> Value:
        trailing = [1] * (x.rank - axis - 1)
        return Gather(x, sources, axis) * reshape(cast(weights, work), (*weights.shape, *trailing))

    if isinstance(reach, int) and reach <= 2:  # SUM is slow on so short an axis
        return reduce(add, (terms(sources[:, i], weights[:, i]) for i in range(2 * reach)))
    return total(terms(sources, weights), [axis + 1], keepdims=False)


def _filter(distance: Value, method: _Method) -> Value:
    if method.mode == "linear":
        return maximum(1 - distance, 0)
    a, d = method.cubic_a, distance
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a
    return where(d <= 1, near, where(d < 2, far, 0))
