"""Round a matrix of weights to integers. Only the scales are kept; codes are made as written."""

import numpy as np

from tflconv.ir.build import cast, clip, reshape
from tflconv.ir.constants import const
from tflconv.ir.dims import static
from tflconv.ir.node import Value
from tflconv.ir.ops.elementwise import Round
from tflconv.ir.types import Array, f32, i8
from tflconv.quant.layers import row_blocks

#: The elements of a row that share a 4-bit scale are a multiple of this, as XNNPACK requires.
BLOCK_SIZE = 32
#: XNNPACK refuses a scale of zero.
_LEAST_SCALE, _LEAST_HALF = 1e-30, 2.0**-24
#: The scales that are tried for a block, as shares of the one that clips nothing.
_SHARES = (1.06, 1.0, 0.95, 0.9, 0.85, 0.78, 0.7, 0.6)
_CACHED_ELEMENTS = 1 << 16
#: Added to the diagonal of the inputs' Gram matrix, as a share of its mean: samples are few.
_DAMPING = 0.1


def row_magnitudes(matrix: Value) -> Array:
    """NaN or infinity for a row that holds one."""
    return np.concatenate([np.maximum(rows.max(1), -rows.min(1)) for rows in row_blocks(matrix)])


def channel_scales(magnitudes: Array) -> Array:
    return np.where(magnitudes > _LEAST_SCALE, magnitudes / 127, 1e-8).astype(np.float32)


def channel_codes(matrix: Value, scales: Array) -> Value:
    """-128 is left out, because kernels negate weights in 8 bits."""
    return cast(clip(Round(matrix / const(scales[:, None], f32)), -127, 127), i8)


def block_scales(matrix: Value, size: int) -> Array:
    """A float16 scale for each block of each row."""
    step = _CACHED_ELEMENTS // size
    parts = [
        _searched(blocks[start : start + step].T.copy())
        for rows in row_blocks(matrix)
        for blocks in [rows.reshape(-1, size)]
        for start in range(0, len(blocks), step)
    ]
    return np.concatenate(parts).reshape(static(matrix.shape)[0], -1)


def _searched(columns: Array, weights: Array | float = 1.0) -> Array:
    """For each column, the scale with the least squared error, which may clip its largest."""
    whole = np.maximum(columns.max(0) / 7, columns.min(0) / -8).clip(_LEAST_HALF)
    best, gains = whole, np.zeros_like(whole)
    for share in _SHARES:
        codes = np.rint(columns * (1 / (whole * share))).clip(-8, 7)
        weighted = codes * weights if isinstance(weights, np.ndarray) else codes
        along = np.einsum("ij,ij->j", weighted, columns)
        # For these codes, least squares gives the scale and how much of the error it removes.
        fitted = along / np.einsum("ij,ij->j", weighted, codes).clip(_LEAST_SCALE)
        best = np.where(fitted * along > gains, fitted, best)
        gains = np.maximum(fitted * along, gains)
    return np.asarray(best.clip(_LEAST_HALF, 65504), np.float16)


def block_codes(matrix: Value, scales: Array) -> Value:
    blocks = reshape(matrix, (*scales.shape, -1)) / cast(const(scales[..., None]), f32)
    return reshape(cast(clip(Round(blocks), -8, 7), i8), matrix.shape)


def compensated_blocks(matrix: Array, gram: Array, size: int) -> tuple[Array, Array]:
    """4-bit codes and their scales, with each column's error made up for by those after it.

    This is GPTQ (Frantar et al., 2022): `gram` says which inputs can stand in for which. Blocks
    with the largest inputs go first, while most is left to correct them.
    """
    count = matrix.shape[1] // size
    power = gram.diagonal().reshape(count, size)
    blocks = np.argsort(-power.sum(1), kind="stable")
    order = (blocks[:, None] * size + np.argsort(-power[blocks], kind="stable")).ravel()
    damped = gram[np.ix_(order, order)].astype(np.float64)
    damped[np.diag_indices(len(order))] += _DAMPING * np.median(power) + 1e-6 * power.max() + 1e-20
    # An upper factor says directly how much of each earlier error a column takes on.
    factor = np.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1]
    pivots = factor.diagonal().astype(np.float32)
    shares = np.ascontiguousarray((factor / pivots).T, np.float32)
    errors, codes = matrix.T[order], np.empty(matrix.shape[::-1], np.int8)
    scales = np.empty((len(matrix), count), np.float16)
    for index, block in enumerate(blocks):
        start, stop = index * size, (index + 1) * size
        aims = errors[start:stop] + shares[start:stop, :start] @ errors[:start]
        importance = (pivots[start:stop, None] / pivots[start:stop].max()) ** 2
        scales[:, block] = _searched(aims, importance)
        scale = scales[:, block].astype(np.float32)
        for at, aim in enumerate(aims, start):
            levels = np.rint((aim + shares[at, start:at] @ errors[start:at]) / scale).clip(-8, 7)
            codes[order[at]] = levels
            errors[at] -= levels * scale  # until now, it held the column itself
    return np.ascontiguousarray(codes.T), scales


def mean_error(matrix: Value, codes: Value, scales: Array, means: Array) -> Array:
    """What rounding takes from each output channel on average, given the mean of each input."""
    errors = (matrix - cast(codes, f32) * const(scales[:, None])) * const(means)
    return np.concatenate([rows.sum(1) for rows in row_blocks(errors)])
