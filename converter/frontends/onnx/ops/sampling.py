"""Reading images at computed coordinates."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product as combinations
from operator import add, and_, mul

from tflconv.formulas.indexing import gather_at
from tflconv.formulas.loops import Step, repeat
from tflconv.frontends.onnx.ops.windows import Ints, geometry
from tflconv.frontends.onnx.registry import MICROSOFT, choice, lowers
from tflconv.ir.build import (
    along,
    broadcast_together,
    cast,
    channels_first,
    channels_last,
    clip,
    dims_of,
    flatten,
    full,
    iota,
    matmul,
    maximum,
    minimum,
    move_axis,
    pad,
    reshape,
    size_of,
    squeeze,
    stack,
    total,
    unsqueeze,
    where,
)
from tflconv.ir.dims import Dim, dim_max, product, static
from tflconv.ir.node import Operand, Value
from tflconv.ir.ops.elementwise import Abs, Ceil, Floor, Round, Sign, as_value
from tflconv.ir.ops.indexing import Gather
from tflconv.ir.ops.reduction import ReduceMax
from tflconv.ir.precision import as_float32
from tflconv.ir.types import f32, i32
from tflconv.support.diagnostics import Invalid

#: Whole coordinates along one axis, each with its weight.
Taps = list[tuple[Value, Value]]


def _real(size: Dim) -> Value:
    return cast(as_value(size, i32), f32)


def _taps(at: Value, mode: str) -> Taps:
    if mode == "nearest":
        return [(Round(at), full((), 1, f32))]
    low = Floor(at)
    t = at - low
    if mode == "linear":
        return [(low, 1 - t), (low + 1, t)]
    near = [(d * 1.25 - 2.25) * d * d + 1 for d in (t, 1 - t)]
    far = [((d * -0.75 + 3.75) * d - 6) * d + 3 for d in (t + 1, 2 - t)]
    return [(low - 1, far[0]), (low, near[0]), (low + 1, near[1]), (low + 2, far[1])]


def _sample(
    x: Value,
    images: Value,
    axes: Sequence[Taps],
    zeros_outside: bool,
    combine: Callable[[Value, Value], Value] = add,
) -> Value:
    """Weighted sums of the pixels of channels-last `x`. `images` says which image each reads."""
    pixels = reshape(x, (product(x.shape[:-1]), x.shape[-1]))
    offsets = []
    for axis, taps in enumerate(axes, start=1):
        last, step = _real(x.shape[axis] - 1), product(x.shape[axis + 1 : -1])
        entries = []
        for at, weight in taps:
            held = clip(at, 0, last)
            index = cast(where(held <= last, held, 0), i32)  # also if `at` is not a number
            kept = where(Abs(at - held) < 0.5, weight, 0) if zeros_outside else weight
            entries.append((index * step, kept))
        offsets.append(entries)
    terms = []
    for corner in combinations(*offsets):
        steps, weights = zip(*corner, strict=True)
        values = Gather(pixels, reduce(add, steps, images * product(x.shape[1:-1])), 0)
        terms.append(values * unsqueeze(reduce(mul, weights), -1))
    return reduce(combine, terms)


def _reflected(at: Value, size: Dim, align_corners: int) -> Value:
    low, span = (0.0, _real(size - 1)) if align_corners else (-0.5, _real(size))
    period = maximum(span * 2, 1e-6)
    distance = Abs(at - low)
    rest = distance - Floor(distance / period) * period
    return minimum(rest, period - rest) + low


@lowers("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    mode = mode.removeprefix("bi")
    choice(mode, ("linear", "nearest", "cubic"), "mode")
    choice(padding_mode, ("zeros", "border", "reflection"), "padding_mode")
    if grid.rank != x.rank:
        raise Invalid(f"its grid {grid.type} does not fit its input {x.type}")
    axes = []
    for axis, size in enumerate(x.shape[2:]):
        unit = as_float32(grid[..., x.rank - 3 - axis]) + 1
        at = unit / 2 * _real(size - 1) if align_corners else (unit * _real(size) - 1) / 2
        taps = _taps(at, mode)
        if padding_mode == "reflection":
            taps = [(Round(_reflected(i, size, align_corners)), weight) for i, weight in taps]
        axes.append(taps)
    images = along(iota(x.shape[0]), 0, x.rank - 1)
    y = _sample(channels_last(as_float32(x)), images, axes, padding_mode == "zeros")
    return cast(channels_first(y), x.dtype)


@lowers("AffineGrid")
def affine_grid(theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    sizes = [dim_max(each, 0) for each in dims_of(size)[2:]]
    lines = []
    for axis, count in enumerate(sizes):
        twice = iota(count, f32) * 2
        line = twice / _real(dim_max(count - 1, 1)) if align_corners else (twice + 1) / _real(count)
        lines.append(along(line - 1, axis, len(sizes)))
    points = stack(broadcast_together(*reversed(lines), full((), 1, f32)), len(sizes))
    points = cast(reshape(points, (product(sizes), len(sizes) + 1)), theta.dtype)
    return reshape(matmul(points, move_axis(theta, 1, 2)), (theta.shape[0], *sizes, len(sizes)))


@lowers("RoiAlign")
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Value:
    choice(mode, ("avg", "max"), "mode")
    is_centred = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    boxes = as_float32(rois) * spatial_scale - (0.5 if is_centred else 0)
    axes, shape = [], [rois.shape[0]]
    for axis, bins in enumerate((output_height, output_width)):
        start = boxes[:, 1 - axis, None, None]
        length = boxes[:, 3 - axis, None, None] - start
        width = (length if is_centred else maximum(length, 1)) / bins
        count = full((), sampling_ratio, f32) if sampling_ratio > 0 else Ceil(width)
        divisor = maximum(count, 1)
        # Every box gets as many samples as the largest needs; the spare ones repeat its last.
        most = sampling_ratio if sampling_ratio > 0 else _largest(divisor)
        steps = iota(most, f32)
        at = start + iota(bins, f32)[:, None] * width
        at = at + (minimum(steps, divisor - 1) + 0.5) * width / divisor
        size = _real(x.shape[2 + axis])
        share = cast(steps < count, f32) / divisor if mode == "avg" else cast(count > 0, f32)
        share = cast((at >= -1) & (at <= size), f32) * share
        line = (rois.shape[0], 1, bins * most) if axis else (rois.shape[0], bins * most, 1)
        taps = _taps(clip(at, 0, size - 1), "linear")
        axes.append([(reshape(i, line), reshape(weight * share, line)) for i, weight in taps])
        shape += [bins, most]
    images = along(cast(batch_indices, i32), 0, 3)
    y = _sample(
        channels_last(as_float32(x)), images, axes, False, add if mode == "avg" else maximum
    )
    y = reshape(y, (*shape, x.shape[1]))
    y = total(y, (2, 4)) if mode == "avg" else ReduceMax(y, (2, 4))
    return cast(channels_first(squeeze(y, 2, 4)), x.dtype)


@lowers("MaxRoiPool")
def max_roi_pool(x: Value, rois: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Value:
    if x.rank != 4 or rois.rank != 2 or len(pooled_shape) != 2 or min(pooled_shape) < 1:
        raise Invalid("it needs an image of rank 4, a matrix of boxes, and two positive sizes")
    scaled = as_float32(rois[:, 1:]) * spatial_scale
    corners = Sign(scaled) * Floor(Abs(scaled) + 0.5)
    starts, ends = [], []
    for axis, bins in enumerate(pooled_shape):
        first, size = corners[:, 1 - axis, None], _real(x.shape[2 + axis])
        length = maximum(corners[:, 3 - axis, None] - first + 1, 1)
        edges = iota(bins + 1, f32) * (length / bins)
        start, end = Floor(edges[:, :-1]) + first, Ceil(edges[:, 1:]) + first
        starts.append(unsqueeze(cast(clip(start, 0, size), i32), 2 - axis))
        ends.append(unsqueeze(cast(clip(end, 0, size), i32), 2 - axis))
    height, width = (_largest(end - start) for start, end in zip(starts, ends, strict=True))
    images, pixels = along(cast(rois[:, 0], i32), 0, 3), channels_last(x)

    def seen(*offsets: Operand) -> Value:
        """One pixel of every bin. A bin that is too small for the offsets repeats its last."""
        axes = zip(starts, offsets, ends, strict=True)
        return gather_at(
            pixels, [images, *(clip(a + n, None, maximum(b - 1, 0)) for a, n, b in axes)]
        )

    def step(at: Value, best: Sequence[Value]) -> Step:
        return Step([maximum(best[0], seen(at // width, at % width))])

    [y], _ = repeat(height * width, [seen(0, 0)], step)
    is_filled = (starts[0] < ends[0]) & (starts[1] < ends[1])
    return channels_first(where(is_filled[..., None], y, 0))


def _largest(counts: Value) -> Dim:
    """The largest of `counts`, and at least 1."""
    return size_of(ReduceMax(pad(flatten(counts), [0], [0], [1], 1), (0,)))


@lowers("CropAndResize", domain=MICROSOFT)
def crop_and_resize(
    x: Value,
    rois: Value,
    batch_indices: Value,
    crop_size: Value,
    *,
    extrapolation_value: float = 0.0,
    mode: str = "bilinear",
) -> Value:
    choice(mode, ("bilinear", "nearest"), "mode")
    axes, inside = [], []
    for axis, count in enumerate(dim_max(n, 0) for n in dims_of(crop_size)):
        start, end, last = (
            rois[:, axis, None],
            rois[:, axis + 2, None],
            _real(x.shape[2 + axis] - 1),
        )
        spread = start * last + iota(count, f32) * (
            (end - start) * last / _real(dim_max(count - 1, 1))
        )
        # The last sample is on the box's edge, where rounding must not push it out of the image.
        spread = where(iota(count) < count - 1, spread, end * last)
        at = unsqueeze(where(_real(count) > 1, spread, (start + end) * last / 2), 2 - axis)
        axes.append(_taps(at, "linear") if mode == "bilinear" else _taps(Floor(at + 0.5), mode))
        inside.append((at >= 0) & (at <= last))
    y = _sample(channels_last(x), along(batch_indices, 0, 3), axes, False)
    return channels_first(where(reduce(and_, inside)[..., None], y, extrapolation_value))


@lowers("DeformConv")
def deform_conv(
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window, sizes = kernel_shape or static(w.shape[2:]), offset.shape[2:]
    slide = geometry(x, window, strides, dilations, pads, "NOTSET")
    count, taps, places = x.shape[0] * offset_group, product(window), product(sizes)
    shifts = reshape(as_float32(offset), (count, taps, len(window), places))
    axes = []
    for axis, (stride, dilation, before, _) in enumerate(zip(*slide, strict=True)):
        tap = iota(taps) // product(window[axis + 1 :]) % window[axis]
        place = iota(places) // product(sizes[axis + 1 :]) % sizes[axis]
        at = cast(tap[:, None] * dilation + (place * stride - before), f32)
        axes.append(_taps(at + shifts[:, :, axis], "linear"))
    images = reshape(as_float32(x), (count, x.shape[1] // offset_group, *x.shape[2:]))
    seen = cast(_sample(channels_last(images), along(iota(count), 0, 3), axes, True), x.dtype)
    seen = seen * reshape(mask, (count, taps, places, 1)) if mask else seen
    columns = reshape(channels_first(seen), (x.shape[0], group, w.shape[1] * taps, places))
    y = matmul(reshape(w, (group, w.shape[0] // group, w.shape[1] * taps)), columns)
    y = reshape(y, (x.shape[0], w.shape[0], *sizes))
    return y + along(bias, 1, y.rank) if bias else y
