"""Round a matrix of weights to integers of any width.

Without moments only the scales are kept, and the codes are made as they are written.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tflconv.ir.build import cast, clip, reshape
from tflconv.ir.constants import const, evaluate
from tflconv.ir.dims import static
from tflconv.ir.node import Value
from tflconv.ir.ops.axiswise import OnLastAxis
from tflconv.ir.ops.elementwise import Round
from tflconv.ir.streaming import row_blocks
from tflconv.ir.types import Array, Type, f32, i8
from tflconv.quant.moments import Moments

#: XNNPACK refuses a scale of zero.
_LEAST_SCALE, _LEAST_HALF = 1e-30, 2.0**-24
#: The scales that are tried, as shares of the one that clips nothing. A row has more to clip.
_BLOCK_SHARES = (1.06, 1.0, 0.95, 0.9, 0.85)
_ROW_SHARES = (1.0, 0.9, 0.8, 0.7, 0.62, 0.54, 0.46, 0.38)
#: A block gains from these only where its largest weight counts for less than the others.
_DEEP_SHARES = (0.78, 0.7, 0.6)
_CACHED_ELEMENTS = 1 << 17
#: Added to the variances, as a share of their median: other inputs will differ from the samples.
_DAMPING = 0.1
#: And as a share of each, for each column that a row of the samples has to account for.
_SHRINKAGE = 1.0
#: The columns that are rounded between two large products.
_BATCH = 64


class Format(NamedTuple):
    """How a matrix is stored."""

    bits: int
    #: So many elements of a row share a float16 scale. If None, each row has a float32 one.
    block: int | None = None

    @property
    def limits(self) -> tuple[int, int]:
        """Kernels negate 8-bit weights, and the built-in one for 4-bit rows adds 7 to them."""
        high = 2 ** (self.bits - 1) - 1
        return -high - 1 if self.block else -high, high


class Rounded(NamedTuple):
    codes: Value
    #: [rows, blocks]
    scales: Array
    #: What to add to the bias, so that the results are right on average.
    correction: Array | None = None


class _BalancedRound(OnLastAxis):
    """Rounds so that the errors of each row cancel, and those of each set of `alike` columns.

    After SQuant (Guo et al., 2022).
    """

    alike: Value

    def infer(self) -> Type:
        return self.x.type

    def evaluate(self, x: Array, alike: Array) -> Array:
        sets = x[:, alike]
        codes = np.rint(sets)
        errors = sets - codes
        sums = errors.sum(2)
        owed = np.rint(sums)
        owed += _carries(sums - owed, np.rint((sums - owed).sum(1)))
        codes += _carries(errors, owed) if alike.shape[1] > 1 else owed[..., None]
        return np.asarray(codes.reshape(x.shape).take(np.argsort(alike, None), 1))


def _carries(errors: Array, totals: Array) -> Array:
    """Steps of 1 or -1 that add up to `totals` along the last axis, where they cost the least."""
    signs = np.sign(totals)[..., None]
    steps = np.where(np.arange(errors.shape[-1]) < abs(totals)[..., None], signs, 0)
    carries = np.empty_like(steps)
    np.put_along_axis(carries, np.argsort(-signs * errors, kind="stable"), steps, -1)
    return carries


def row_magnitudes(matrix: Value) -> Array:
    """NaN or infinity for a row that holds one."""
    return np.concatenate([np.maximum(rows.max(1), -rows.min(1)) for rows in row_blocks(matrix)])


def round_matrix(
    matrix: Value,
    format: Format,
    moments: Moments | None = None,
    least: Array | None = None,
    alike: Array | None = None,
) -> Rounded:
    """`matrix` must be finite. No row's scale is below `least`.

    Without a covariance, each row of `alike` may name columns whose data are about equal.
    """
    rows = static(matrix.shape)[0]
    floors = np.zeros(rows, np.float32) if least is None else least.astype(np.float32)
    codes: Value
    if moments and moments.covariance is not None:
        array, scales = _compensated(evaluate(matrix), format, moments, floors)
        codes = const(array)
    else:
        scales = _streamed_scales(matrix, format)
        scales = np.maximum(scales, floors[:, None].astype(scales.dtype))
        steps = reshape(reshape(matrix, (*scales.shape, -1)) / _steps(scales), matrix.shape)
        levels: Value = Round(steps)
        if alike is not None and not format.block:
            levels = _BalancedRound(steps, const(alike))
        codes = cast(clip(levels, *format.limits), i8)
    if moments is None:
        return Rounded(codes, scales)
    correction = mean_error(matrix, Rounded(codes, scales), moments.mean)
    if moments.drift is not None:
        correction += moments.drift.ravel()
    return Rounded(codes, scales, correction)


def mean_error(matrix: Value, rounded: Rounded, means: Array) -> Array:
    """What rounding takes from each row's result on average. `means` is [groups, columns]."""
    codes = reshape(cast(rounded.codes, f32), (*rounded.scales.shape, -1))
    errors = matrix - reshape(codes * _steps(rounded.scales), matrix.shape)
    grouped = reshape(errors, (len(means), -1, means.shape[1])) * const(means[:, None], f32)
    blocks = row_blocks(reshape(grouped, matrix.shape))
    return np.concatenate([rows.sum(1, dtype=np.float64) for rows in blocks])


def _steps(scales: Array) -> Value:
    return cast(const(scales[..., None]), f32)


def _streamed_scales(matrix: Value, format: Format) -> Array:
    rows, columns = static(matrix.shape)
    size = format.block or columns
    step = max(_CACHED_ELEMENTS // size, 1)
    parts = []
    for some in row_blocks(matrix):
        blocks = some.reshape(-1, size)
        parts += [_scales(blocks[at : at + step].T, format) for at in range(0, len(blocks), step)]
    return np.concatenate(parts).reshape(rows, -1)


def _scales(columns: Array, format: Format, importance: Array | None = None) -> Array:
    """For each column, the scale with the least squared error, which may clip its largest."""
    low, high = format.limits
    columns = np.ascontiguousarray(columns) if format.block else columns
    whole = np.maximum(columns.max(0) / high, columns.min(0) / low)
    whole = whole.clip(_LEAST_HALF) if format.block else np.where(whole > _LEAST_SCALE, whole, 1e-8)
    # At 8 bits, clipping gains next to nothing.
    best = whole if format.bits == 8 else whole * _best_shares(columns / whole, format, importance)
    if format.block:
        return np.asarray(best.clip(_LEAST_HALF, 65504), np.float16)
    return np.asarray(best, np.float32)


def _best_shares(levels: Array, format: Format, importance: Array | None) -> Array:
    """What to multiply each column's scale by. `levels` are in steps of one that clips nothing."""
    deep = () if importance is None else _DEEP_SHARES
    shares = (*_BLOCK_SHARES, *deep) if format.block else _ROW_SHARES
    along, norms = np.empty((2, len(shares), levels.shape[1]), levels.dtype)
    codes = np.empty_like(levels)
    for index, share in enumerate(shares):
        np.rint(np.multiply(levels, 1 / share, out=codes), out=codes)
        if share < 1:
            codes.clip(*format.limits, out=codes)
        weighted = codes if importance is None else codes * importance
        np.einsum("ij,ij->j", weighted, levels, out=along[index])
        np.einsum("ij,ij->j", weighted, codes, out=norms[index])
    # For given codes, least squares gives the scale and how much of the error it removes.
    fitted = along / norms.clip(_LEAST_SCALE)
    best = np.take_along_axis(fitted, (fitted * along).argmax(0)[None], 0)[0]
    return np.where(best > 0, best, 1)


def _compensated(
    matrix: Array, format: Format, moments: Moments, floors: Array
) -> tuple[Array, Array]:
    """Codes and scales, with each column's error made up for by those after it.

    This is GPTQ (Frantar et al., 2022): the covariance says which inputs can stand in for which.
    With a drift, the weights are first fitted again, to give exact results from inexact data.
    """
    groups, columns = moments.mean.shape
    size, (low, high) = format.block or columns, format.limits
    order = _largest_first(moments.variance.sum(0), size)
    factor = _upper_factor(moments, order)
    # From here on, arrays are [groups, columns in their order, rows].
    errors = np.array(matrix.reshape(groups, -1, columns).swapaxes(1, 2)[:, order], order="C")
    if moments.drift_covariance is not None:
        trust = moments.rows / (moments.rows + columns)  # few rows make for chance fits
        errors += trust * _solved(factor, moments.drift_covariance[:, order])
    pivots = factor.diagonal(0, 1, 2)[..., None]
    # An upper factor says directly how much of each earlier error a column takes on.
    shares = np.divide(factor.swapaxes(1, 2), pivots, order="C", dtype=np.float32)
    importance = np.asarray((pivots / pivots.max(1, keepdims=True)) ** 2, np.float32)
    importance = np.broadcast_to(importance, errors.shape)
    codes = np.empty(errors.shape, np.int8)
    scales = np.empty((len(matrix), columns // size), np.float16 if format.block else np.float32)
    batch = format.block or _BATCH
    for start in range(0, columns, batch):
        here = slice(start, start + batch)
        aims = errors[:, here] + shares[:, here, :start] @ errors[:, :start]
        if start % size == 0:
            block = aims if format.block else errors
            weights = importance[:, start : start + size]
            found = np.maximum(
                _scales(_side_by_side(block), format, _side_by_side(weights)), floors
            )
            scales[:, order[start] // size] = found
            scale = found.reshape(groups, 1, -1)
        for at in range(start, min(start + batch, columns)):
            one = slice(at, at + 1)
            aim = aims[:, at - start, None] + shares[:, one, start:at] @ errors[:, start:at]
            codes[:, one] = levels = np.rint(aim / scale).clip(low, high)
            errors[:, one] -= levels * scale  # until now, it held the column itself
    codes = np.ascontiguousarray(codes[:, np.argsort(order)].swapaxes(1, 2))
    return codes.reshape(matrix.shape), scales


def _side_by_side(groups: Array) -> Array:
    return groups.swapaxes(0, 1).reshape(groups.shape[1], -1)


def _largest_first(variance: Array, size: int) -> Array:
    """An order of the columns that keeps blocks together. The first have most to correct them."""
    variance = variance.reshape(-1, size)
    blocks = np.argsort(-variance.sum(1), kind="stable")
    return np.ravel(blocks[:, None] * size + np.argsort(-variance[blocks], kind="stable"))


def _upper_factor(moments: Moments, order: Array) -> Array:
    """The upper triangle whose product with its transpose is the damped covariance."""
    assert moments.covariance is not None
    back, diagonal = order[::-1], np.arange(len(order))
    variance = moments.variance[:, back]
    damping = variance * (_SHRINKAGE * len(order) / moments.rows + 1e-4)
    damping += _DAMPING * np.median(variance, 1, keepdims=True)
    damping += 1e-6 * variance.max(1, keepdims=True) + 1e-20
    damped = moments.covariance.take(back, 1).take(back, 2)
    damped[:, diagonal, diagonal] += damping
    try:
        lower = _cholesky(damped.astype(np.float32))
    except np.linalg.LinAlgError:  # very many samples of columns that are all alike
        lower = np.linalg.cholesky(damped)
    return np.asarray(lower[:, ::-1, ::-1], np.float32, order="C")


def _cholesky(matrices: Array) -> Array:
    """The lower factors, in place. NumPy's own works in float64, and takes three times as long."""
    for start in range(0, matrices.shape[1], _BATCH):
        part, rest = slice(start, start + _BATCH), slice(start + _BATCH, None)
        done = matrices[:, start:, :start]
        panel = matrices[:, start:, part] - done @ done[:, :_BATCH].swapaxes(1, 2)
        matrices[:, part, part] = corner = np.linalg.cholesky(panel[:, :_BATCH])
        matrices[:, rest, part] = panel[:, _BATCH:] @ np.linalg.inv(corner).swapaxes(1, 2)
        matrices[:, part, rest] = 0
    return matrices


def _solved(upper: Array, right: Array) -> Array:
    """`x` with `upper @ upper.T @ x == right`. NumPy has no solver for triangles."""
    x = np.array(right, np.float32)
    parts = [slice(start, start + _BATCH) for start in range(0, x.shape[1], _BATCH)]
    inverses = [np.linalg.inv(upper[:, part, part]) for part in parts]
    for part, inverse in zip(parts[::-1], inverses[::-1], strict=True):
        x[:, part] = inverse @ (x[:, part] - upper[:, part, part.stop :] @ x[:, part.stop :])
    for part, inverse in zip(parts, inverses, strict=True):
        known = upper[:, : part.start, part].swapaxes(1, 2) @ x[:, : part.start]
        x[:, part] = inverse.swapaxes(1, 2) @ (x[:, part] - known)
    return x
