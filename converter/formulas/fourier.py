"""The discrete Fourier transform, on pairs of real and imaginary parts."""

import math
from collections.abc import Callable
from functools import partial

from tflconv.ir.build import (
    cast,
    equal,
    iota,
    matmul,
    minimum,
    move_axis,
    pad,
    reshape,
    size_of,
    zeros,
)
from tflconv.ir.dims import Dim, dim_max
from tflconv.ir.node import Value
from tflconv.ir.ops.elementwise import Cos, Sin, Sqrt, as_value
from tflconv.ir.types import f32, i32, i64

Complex = tuple[Value, Value]
Transform = Callable[[Complex], Complex]

#: Longer transforms are factored, so that their tables stay small.
_LONGEST_MATRIX = 128


def fourier(x: Complex) -> Complex:
    """Of the last axis. Swapping the parts before and after gives the unscaled inverse."""
    n = x[0].shape[-1]
    if not isinstance(n, int):
        # An open length has no known factors, but the next square has; its tables are linear in n.
        side = size_of(cast(Sqrt(_real(n) * 2) + 1.5, i32))
        return _by_convolution(x, side * side, partial(_factored, rows=side, inner=_by_matrix))
    if n <= _LONGEST_MATRIX:
        return _by_matrix(x)
    rows = next(d for d in range(math.isqrt(n), 0, -1) if n % d == 0)
    if rows == 1:
        return _by_convolution(x, 1 << (2 * n).bit_length(), fourier)
    return _factored(x, rows, fourier)


def half_spectrum(x: Value) -> Complex:
    """The bins of a real signal that are not mirror images of others."""
    n = x.shape[-1]
    bins = n // 2 + 1
    if isinstance(n, int) and n <= _LONGEST_MATRIX:
        cos, sin = _roots(iota(n)[:, None] * iota(bins), n)
        return matmul(x, cos), matmul(x, sin)
    re, im = fourier((x, zeros(x.shape, f32)))
    return re[..., :bins], im[..., :bins]


def real_signal(x: Complex, n: int) -> Value:
    """The unscaled inverse of `half_spectrum`, for a signal of length `n`."""
    bins = n // 2 + 1
    copies = 2 - cast(equal(iota(bins) * 2 % n, 0), f32)
    if n <= _LONGEST_MATRIX:
        cos, sin = (t * copies[:, None] for t in _roots(iota(bins)[:, None] * iota(n), n))
        return matmul(x[0], cos) + matmul(x[1], sin)
    re, im = (pad(part * copies, [-1], [0], [n - bins]) for part in x)
    return fourier((im, re))[1]


def _real(size: Dim) -> Value:
    return cast(as_value(size, i32), f32)


def _roots(powers: Value, n: Dim) -> Complex:
    """Powers of the nth root of unity. Whole turns go first, while the numbers are exact."""
    angle = cast(powers % dim_max(n, 1), f32) * (-2 * math.pi) / _real(n)
    return Cos(angle), Sin(angle)


def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _by_matrix(x: Complex) -> Complex:
    n = x[0].shape[-1]
    (re, im), (cos, sin) = x, _roots(iota(n)[:, None] * iota(n), n)
    return matmul(re, cos) - matmul(im, sin), matmul(re, sin) + matmul(im, cos)


def _factored(x: Complex, rows: Dim, inner: Transform) -> Complex:
    """One step of Cooley and Tukey's algorithm, for a length that `rows` divides."""
    *rest, n = x[0].shape
    re, im = (move_axis(reshape(part, (*rest, rows, n // rows)), -1, -2) for part in x)
    re, im = _times(inner((re, im)), _roots(iota(n // rows)[:, None] * iota(rows), n))
    y = inner((move_axis(re, -1, -2), move_axis(im, -1, -2)))
    re, im = (reshape(move_axis(part, -1, -2), (*rest, n)) for part in y)
    return re, im


def _by_convolution(x: Complex, size: Dim, transform: Transform) -> Complex:
    """Bluestein's algorithm: any length, by transforms of a `size` at least twice as long."""
    n, places = x[0].shape[-1], iota(size, i64)
    distances = minimum(places, size - places)
    cos, sin = _roots(distances * distances, 2 * n)
    chirp, kernel = (cos[:n], sin[:n]), transform((cos / _real(size), -sin / _real(size)))
    re, im = (pad(part, [-1], [0], [size - n]) for part in _times(x, chirp))
    re, im = _times(transform((re, im)), kernel)
    im, re = transform((im, re))
    return _times((re[..., :n], im[..., :n]), chirp)
