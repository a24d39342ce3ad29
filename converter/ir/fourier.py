"""The discrete Fourier transform, on pairs of real and imaginary parts."""

import math

import numpy as np

from tflconv.ir.build import cast, iota, matmul, move_axis, pad, reshape
from tflconv.ir.constants import const
from tflconv.ir.dims import Dim
from tflconv.ir.node import Value
from tflconv.ir.ops.elementwise import Cos, Sin, as_value
from tflconv.ir.types import Array, f32, i32

Complex = tuple[Value, Value]

#: Longer transforms are factored, so that their tables stay small.
_LONGEST_MATRIX = 128


def fourier(x: Complex) -> Complex:
    """Of the last axis. Swapping the parts before and after gives the unscaled inverse."""
    *rest, n = x[0].shape
    if not isinstance(n, int) or n <= _LONGEST_MATRIX:
        (re, im), (cos, sin) = x, _roots(n, n, n)
        return matmul(re, cos) - matmul(im, sin), matmul(re, sin) + matmul(im, cos)
    rows = next(d for d in range(math.isqrt(n), 0, -1) if n % d == 0)
    if rows == 1:
        return _by_convolution(x, n)
    re, im = (move_axis(reshape(part, (*rest, rows, n // rows)), -1, -2) for part in x)
    re, im = _times(fourier((re, im)), _roots(n // rows, rows, n))
    y = fourier((move_axis(re, -1, -2), move_axis(im, -1, -2)))
    re, im = (reshape(move_axis(part, -1, -2), (*rest, n)) for part in y)
    return re, im


def _roots(rows: Dim, columns: Dim, n: Dim) -> Complex:
    turns = (iota(rows)[:, None] * iota(columns)) % n
    angle = cast(turns, f32) * (-2 * math.pi) / cast(as_value(n, i32), f32)
    return Cos(angle), Sin(angle)


def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _parts(array: Array) -> Complex:
    return const(array.real, f32), const(array.imag, f32)


def _by_convolution(x: Complex, n: int) -> Complex:
    """Bluestein's algorithm, for a prime length."""
    size = 1 << (2 * n).bit_length()
    chirp = np.exp(-1j * np.pi * (np.arange(n) ** 2 % (2 * n)) / n)
    kernel = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
    re, im = (pad(part, [-1], [0], [size - n]) for part in _times(x, _parts(chirp)))
    re, im = _times(fourier((re, im)), _parts(np.fft.fft(kernel) / size))
    im, re = fourier((im, re))
    return _times((re[..., :n], im[..., :n]), _parts(chirp))
