"""Reductions and running results over axes, which may arrive at run time."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from tflconv.formulas.scans import (
    abbreviated,
    along_axis,
    around_axis,
    axis_flags,
    flagged_size,
    scan,
    shifted,
)
from tflconv.frontends.onnx.registry import lowers
from tflconv.ir.build import (
    along,
    as_matrix,
    broadcast_to,
    cast,
    dims_of,
    equal,
    iota,
    maximum,
    mean,
    not_equal,
    reduce,
    reshape,
    squeeze,
    total,
    where,
)
from tflconv.ir.dims import Dim, Dims, dim_max, is_equal, is_static, static
from tflconv.ir.node import Value, normal_axis
from tflconv.ir.ops.elementwise import Abs, Exp, Log, Mul, Sqrt
from tflconv.ir.ops.movement import Reverse
from tflconv.ir.ops.reduction import ArgExtreme, ArgMax, ArgMin, CumSum, Prod, ReduceMax, ReduceMin
from tflconv.ir.types import f32, f64, i64
from tflconv.support.diagnostics import Invalid

#: A reduction that keeps its axes, and may take them one at a time.
Fold = Callable[[Value, Sequence[int]], Value]


def _over(fold: Fold, x: Value, axes: Dims) -> Value:
    if is_static(axes):
        return fold(x, sorted({normal_axis(a, x.rank) for a in static(axes)}))
    if 0 in x.shape:  # whatever the axes are, each result is that of no elements
        axiswise = zip(x.shape, _named(axes, x.rank), strict=True)
        nothing = fold(reshape(x, (0,)), [0])
        return broadcast_to(nothing, [flag + (1 - flag) * size for size, flag in axiswise])
    for axis in axes:
        flags = axis_flags(axis, x.rank)
        shape = [flag + (1 - flag) * size for size, flag in zip(x.shape, flags, strict=True)]
        x = reshape(fold(around_axis(x, axis), [1]), abbreviated(shape))
    return x


def _named(axes: Dims, rank: int) -> Dims:
    flags = [axis_flags(axis, rank) for axis in axes]
    return tuple(dim_max(0, *(each[a] for each in flags)) for a in range(rank))


def _without(x: Value, axes: Dims) -> Value:
    if is_static(axes):
        return squeeze(x, *{normal_axis(a, x.rank) for a in static(axes)})
    shape: list[Dim] = [0] * (x.rank - len(axes))
    kept: Dim = 0
    for size, flag in zip(x.shape, _named(axes, x.rank), strict=True):
        shape = [n + (1 - flag) * is_equal(kept, at) * size for at, n in enumerate(shape)]
        kept += 1 - flag
    return reshape(x, abbreviated(shape))


def _as_float(x: Value) -> Value:
    return x if x.dtype.is_float else cast(x, f64 if x.dtype.bits >= 32 else f32)


def _mean(x: Value, axes: Dims) -> Value:
    if x.dtype.is_float:
        return _over(mean, x, axes)
    return _over(total, x, axes) / dim_max(flagged_size(x.shape, _named(axes, x.rank)), 1)


def _around_peak(peak: Value, powers: Callable[[Value], Value]) -> Value:
    """`log(powers(peak)) + peak`. An infinite peak is the result, and ADD would clamp it."""
    return where(Abs(peak) < math.inf, Log(powers(peak)) + peak, peak)


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    if not axes:
        return x
    return _around_peak(reduce(ReduceMax, x, axes), lambda peak: total(Exp(x - peak), axes))


def _log_add_exp(a: Value, b: Value) -> Value:
    return _around_peak(maximum(a, b), lambda peak: Exp(a - peak) + Exp(b - peak))


def _reduction(name: str, formula: Callable[[Value, Dims], Value]) -> None:
    @lowers(name, limits="the number of distinct axes must be fixed")
    def lowering(
        x: Value, axes: Value | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        named = dims_of(axes) if axes else ()
        if len(named) > x.rank and not is_static(named):
            raise Invalid(f"it names {len(named)} axes of a tensor of rank {x.rank}")
        if not named and not noop_with_empty_axes:
            named = tuple(range(x.rank))
        reduced = cast(formula(x, named), x.dtype)
        return reduced if keepdims else _without(reduced, named)


_sum = partial(_over, total)
_reduction("ReduceSum", _sum)
_reduction("ReduceMean", _mean)
_reduction("ReduceMax", partial(_over, partial(reduce, ReduceMax)))
_reduction("ReduceMin", partial(_over, partial(reduce, ReduceMin)))
_reduction("ReduceProd", partial(_over, partial(reduce, Prod)))
_reduction("ReduceL1", lambda x, axes: _sum(Abs(x), axes))
_reduction("ReduceL2", lambda x, axes: Sqrt(_sum(_as_float(x) * _as_float(x), axes)))
_reduction("ReduceSumSquare", lambda x, axes: _sum(x * x, axes))
_reduction("ReduceLogSum", lambda x, axes: Log(_sum(_as_float(x), axes)))
_reduction("ReduceLogSumExp", lambda x, axes: _over(_log_sum_exp, _as_float(x), axes))


def _arg_extreme(name: str, op: type[ArgExtreme]) -> None:
    @lowers(name)
    def lowering(
        x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        axis = normal_axis(axis, x.rank)
        if select_last_index:
            index = -op(Reverse(x, axis), axis) + (x.shape[axis] - 1)
        else:
            index = op(x, axis)
        return cast(index if keepdims else squeeze(index, axis), i64)


_arg_extreme("ArgMax", ArgMax)
_arg_extreme("ArgMin", ArgMin)


def _running(
    op: Callable[[Value, int], Value],
    identity: float,
    x: Value,
    axis: Value,
    exclusive: int,
    backward: int,
) -> Value:
    def run(x: Value, axis: int) -> Value:
        x = Reverse(x, axis) if backward else x
        x = op(shifted(x, axis, 1, identity) if exclusive else x, axis)
        return Reverse(x, axis) if backward else x

    if x.rank == 0 or len(axes := dims_of(axis)) != 1:
        raise Invalid("it needs one axis, and an input that has it")
    return along_axis(x, axes[0], run)


@lowers("CumSum")
def running_sum(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return _running(CumSum, 0, x, axis, exclusive, reverse)


@lowers("CumProd")
def running_product(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return _running(partial(scan, combine=Mul, identity=1), 1, x, axis, exclusive, reverse)


@lowers("LogCumSumExp")
def running_log_sum_exp(x: Value, *, axis: int = 0) -> Value:
    axis = normal_axis(axis, x.rank)
    wide = cast(x, f32) if x.dtype.bits < 32 else x
    # XNNPACK's arithmetic does not carry NaN through.
    after_nan = CumSum(cast(not_equal(wide, wide), f32), axis) > 0
    return cast(where(after_nan, math.nan, scan(wide, axis, _log_add_exp, -math.inf)), x.dtype)


@lowers("Hardmax")
def hardmax(x: Value, *, axis: int | None = None, opset: int) -> Value:
    axis = normal_axis((-1 if opset >= 13 else 1) if axis is None else axis, x.rank)
    rows, axis = (x, axis) if opset >= 13 else (as_matrix(x, axis), 1)
    is_peak = equal(ArgMax(rows, axis), along(iota(rows.shape[axis]), axis, rows.rank))
    return reshape(cast(is_peak, x.dtype), x.shape)
