"""Fourier transforms, and the windows that taper their signals."""

import math
from collections.abc import Sequence

from tflconv.formulas.fourier import Complex, fourier
from tflconv.frontends.onnx.registry import lowers
from tflconv.frontends.onnx.tensors import element_type
from tflconv.ir.build import (
    cast,
    equal,
    integers,
    iota,
    maximum,
    minimum,
    move_axis,
    pad,
    relu,
    reshape,
    size_of,
    stack,
    where,
    zeros,
)
from tflconv.ir.node import Value, normal_axis
from tflconv.ir.ops.control import branch
from tflconv.ir.ops.elementwise import Cos, Floor, as_value
from tflconv.ir.ops.indexing import Gather
from tflconv.ir.precision import as_float32
from tflconv.ir.types import f32, f64, i32


def _cosine_window(size: Value, periodic: int, datatype: int, level: float, *waves: float) -> Value:
    period = cast(reshape(size, ()), f32) - (0 if periodic else 1)
    angle = iota(size_of(size), f32) * (2 * math.pi) / period
    y = as_value(level, f32)
    for multiple, weight in enumerate(waves, start=1):
        y = y + Cos(angle * multiple) * weight
    return cast(y, element_type(datatype))


@lowers("HannWindow")
def hann_window(size: Value, *, output_datatype: int = 1, periodic: int = 1) -> Value:
    return _cosine_window(size, periodic, output_datatype, 0.5, -0.5)


@lowers("BlackmanWindow")
def blackman_window(size: Value, *, output_datatype: int = 1, periodic: int = 1) -> Value:
    return _cosine_window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@lowers("HammingWindow")
def hamming_window(
    size: Value,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
    opset: int,
) -> Value:
    if opset < 29:
        alpha, beta = 25 / 46, 21 / 46
    return _cosine_window(size, periodic, output_datatype, alpha, -beta)


def _parts(x: Value) -> Complex:
    x = as_float32(x)
    if not isinstance(x.shape[-1], int):
        x = pad(x, [-1], [0], [2 - x.shape[-1]])
    return x[..., 0], zeros(x.shape[:-1], f32) if x.shape[-1] == 1 else x[..., 1]


@lowers("DFT")
def dft(
    x: Value,
    dft_length: Value | None = None,
    axis_input: Value | None = None,
    *,
    axis: int | None = None,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Value:
    if axis_input and not axis_input.is_constant:
        chosen = reshape(cast(axis_input, i32), ()) % x.rank

        def among(first: int, *others: int) -> Sequence[Value]:
            def here() -> list[Value]:
                return [_dft(x, dft_length, first, inverse, onesided)]

            return branch(equal(chosen, first), here, lambda: among(*others)) if others else here()

        # Half a spectrum with one bin stands for no signal at all.
        needs_bins = inverse and onesided and not dft_length
        axes = [a for a in range(x.rank - 1) if not (needs_bins and x.shape[a] == 1)]
        return among(*axes or [0])[0]
    if axis_input:
        axis = integers(axis_input, "axes")[0]
    axis = normal_axis((1 if opset < 20 else -2) if axis is None else axis, x.rank)
    return _dft(x, dft_length, axis, inverse, onesided)


def _dft(x: Value, dft_length: Value | None, axis: int, inverse: int, onesided: int) -> Value:
    have, to_real = x.shape[axis], inverse and onesided
    n = size_of(dft_length) if dft_length else 2 * (have - 1) if to_real else have
    kept = n // 2 + 1 if to_real else n
    lines = pad(move_axis(x, axis, -2), [-2], [0], [kept - have])
    re, im = _parts(pad(lines, [-2], [0], [n - kept]))
    if not inverse:
        y = stack(fourier((re, im)), -1)
        y = y[..., : n // 2 + 1, :] if onesided else y
        return cast(move_axis(y, -2, axis), x.dtype)
    if to_real:  # each bin stands for its mirror image too, unless it is its own
        counts = where(equal(iota(n) * 2 % n, 0), as_value(1, f32), 2)
        re, im = re * counts, im * counts
    im, re = fourier((im, re))
    y = stack([re] if to_real else [re, im], -1) / cast(as_value(n, i32), f32)
    return cast(move_axis(y, -2, axis), x.dtype)


@lowers("STFT")
def stft(
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    signal = signal[..., None] if signal.rank == 2 else signal
    n = window.shape[0] if window else size_of(frame_length) if frame_length else signal.shape[1]
    step = size_of(frame_step)
    starts = iota((signal.shape[1] - n) // step + 1) * step
    frames = Gather(signal, starts[:, None] + iota(n), 1)
    y = stack(fourier(_parts(frames * window[:, None] if window else frames)), -1)
    return cast(y[..., : n // 2 + 1, :] if onesided else y, signal.dtype)


@lowers("MelWeightMatrix")
def mel_weight_matrix(
    bands: Value, length: Value, rate: Value, low: Value, high: Value, *, output_datatype: int = 1
) -> Value:
    count, bins = size_of(bands), size_of(length) // 2 + 1
    # The edges are rounded down to bins, so constants are worked out in double precision.
    length, rate, low, high = (cast(reshape(x, ()), f64) for x in (length, rate, low, high))
    steps = iota(count + 2, f64) / cast(as_value(count + 2, i32), f64)
    hertz = (low + 700) * ((high + 700) / (low + 700)) ** steps - 700
    edges = cast(Floor((length + 1) * hertz / rate), f32)
    widths, offsets = maximum(edges[1:] - edges[:-1], 1), iota(bins, f32)[:, None] - edges[1:-1]
    triangles = relu(1 + minimum(offsets / widths[:-1], -offsets / widths[1:]))
    return cast(triangles, element_type(output_datatype))
