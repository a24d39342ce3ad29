"""Convolutions and pools as kernels have them: two spatial axes, and SAME padding or none."""

import math
from functools import reduce
from typing import Any

from tflconv.ir.build import full, maximum, narrow, pad, reshape, squeeze, unsqueeze
from tflconv.ir.dims import at_most, product, static, symbol_of
from tflconv.ir.limits import written_out
from tflconv.ir.node import Value
from tflconv.ir.ops.axiswise import AxisWise
from tflconv.ir.ops.elementwise import Clamp
from tflconv.ir.ops.indexing import Gather
from tflconv.ir.ops.linear import Conv, ConvTranspose
from tflconv.ir.ops.movement import Reshape
from tflconv.ir.ops.quantized import FakeQuant
from tflconv.ir.ops.windows import AveragePool, MaxPool, Pool, Window, same_padding
from tflconv.ir.rewrite import Rules
from tflconv.ir.types import f32

WINDOWS = Rules()

#: What each per-axis field holds for an axis that the op leaves alone.
_NEUTRAL = {"strides": 1, "dilations": 1, "widths": 1, "before": 0, "after": 0}


def _per_axis(op: Value) -> dict[str, tuple[Any, ...]]:
    return {name: getattr(op, name) for name in _NEUTRAL if name in op.roles}


def _padded(op: Window, fill: float = 0) -> Value:
    return pad(op.x, range(1, op.rank - 1), op.before, op.after, fill)


def _unpadded(op: Window, x: Value) -> Value:
    none = (0,) * (op.rank - 2)
    return op.replace(x=x, before=none, after=none)


def taps(op: Window, padded: Value, axis: int) -> list[Value]:
    """What each position of the window sees along one spatial axis, as the window slides."""
    stride, dilation, count = op.strides[axis - 1], op.dilations[axis - 1], op.shape[axis]
    positions = written_out(op.window[axis - 1])
    return [narrow(padded, axis, at * dilation, count, stride) for at in positions]


@WINDOWS.rule
def channels_as_the_weights_have_them(op: Conv) -> Value | None:
    """XNNPACK counts groups by the sizes in the file, which for a computed one are a guess."""
    [(given, wanted)] = op.equalities()
    if isinstance(given, int) or symbol_of(given) or not isinstance(wanted, int):
        return None
    return op.replace(x=reshape(op.x, (*op.x.shape[:-1], wanted)))


@WINDOWS.rule
def add_unit_height(op: Window | ConvTranspose) -> Value | None:
    if op.rank != 3:
        return None
    changes: dict[str, Any] = {name: (_NEUTRAL[name], *v) for name, v in _per_axis(op).items()}
    if isinstance(op, Conv | ConvTranspose):
        changes["weights"] = unsqueeze(op.weights, 1)
    return squeeze(op.replace(x=unsqueeze(op.x, 1), **changes), 1)


@WINDOWS.rule
def keep_unit_height(op: AxisWise) -> Value | None:
    """Between two 1-D windows, so that no reshape leaves the delegate or hides an activation."""

    def had_height(x: Value) -> bool:
        return isinstance(x, Reshape) and x.x.shape == (*x.shape[:1], 1, *x.shape[1:])

    if op.rank != 3 or isinstance(op, Gather) or any(x.dtype is not f32 for x in (op, *op.aligned)):
        return None
    if not any(map(had_height, op.aligned)):
        return None
    return squeeze(op.renumbered([unsqueeze(x, 1) for x in op.aligned], {0: 0, 1: 2, 2: 3}), 1)


@WINDOWS.rule
def convolution_plane_by_plane(op: Conv) -> Value | None:
    """A sum over the window's depth. Unlike CONV_3D it has groups, and delegates take it."""
    if op.rank <= 4:
        return None
    rest = {name: field[1:] for name, field in _per_axis(op).items()}
    planes: list[Value] = []
    for at, tap in enumerate(taps(op, pad(op.x, [1], op.before[:1], op.after[:1]), 1)):
        x = reshape(tap, (product(tap.shape[:2]), *tap.shape[2:]))
        bias = None if at else op.bias
        planes.append(op.replace(x=x, weights=op.weights[:, at], bias=bias, **rest))
    return reshape(reduce(lambda a, b: a + b, planes), op.shape)


@WINDOWS.rule
def pool_axis_by_axis(op: Pool) -> Value | None:
    if op.rank <= 4:
        return None
    x = op.x
    for axis in range(1, op.rank - 1):
        line = reshape(x, (product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])))
        pooled = op.replace(x=line, **{k: v[axis - 1 : axis] for k, v in _per_axis(op).items()})
        x = reshape(pooled, (*op.shape[: axis + 1], *x.shape[axis + 1 :]))
    return x


@WINDOWS.rule
def explicit_padding(op: Window) -> Value | None:
    is_dilated_pool = isinstance(op, Pool) and set(op.dilations) != {1}
    # From LiteRT 1.1 to 1.4, XNNPACK's SAME padding wraps around where it would be negative.
    has_gaps = any(map(at_most, op.extents, (stride - 1 for stride in op.strides)))
    is_same = op.is_same_padded and not (is_dilated_pool or has_gaps or _is_wide(op))
    if not op.is_padded or is_same:
        return None
    if isinstance(op, MaxPool):
        # Delegates take padding with zeros, which is as good as any after a ReLU.
        return _unpadded(op, _padded(op, 0 if _is_rectified(op.x) else op.dtype.limits[0]))
    result = _unpadded(op, _padded(op))
    if isinstance(op, AveragePool):
        ones = op.replace(x=full((1, *op.x.shape[1:-1], 1), 1, op.dtype))
        shares = _unpadded(ones, _padded(ones))
        if set(op.dilations) != {1}:  # a window may then miss every element, and gives 0
            shares = maximum(shares, 0.5 / math.prod(static(op.widths)))
        return result / shares
    return result


def _is_rectified(x: Value) -> bool:
    return (isinstance(x, Clamp) and x.low >= 0) or (
        isinstance(x, FakeQuant) and x.zero_point == -128
    )


def _is_wide(op: Window) -> bool:
    """Whether it pools integers that no pooling kernel holds exactly."""
    return isinstance(op, Pool) and op.dtype.is_integer and op.dtype.bits > 16


@WINDOWS.rule
def pool_by_slices(op: Pool) -> Value | None:
    if set(op.dilations) == {1} and set(op.widths) != {1} and not _is_wide(op):
        return None
    x = op.x
    for axis in (1, 2):
        x = reduce(maximum if isinstance(op, MaxPool) else lambda a, b: a + b, taps(op, x, axis))
    return x if isinstance(op, MaxPool) or set(op.widths) == {1} else x / product(op.widths)


@WINDOWS.rule
def transposed_convolution(op: ConvTranspose) -> Value | None:
    cuts = list(zip(op.before, op.after, strict=True))
    axes = list(zip(op.x.shape[1:3], op.shape[1:3], op.window, op.strides, cuts, strict=True))
    if all(cut == (0, 0) for cut in cuts) or all(
        new == old * stride and width >= stride and cut == same_padding(new, width, stride)
        for old, new, width, stride, cut in axes
    ):
        return None
    return cut_afterwards(op)


def cut_afterwards(op: ConvTranspose) -> Value:
    spatial = range(1, op.rank - 1)
    only_cuts = all(isinstance(n, int) and n >= 0 for n in (*op.before, *op.after))
    whole = op.replace(before=(0, 0), after=(0, 0), bias=op.bias if only_cuts else None)
    result = pad(whole, spatial, (-n for n in op.before), (-n for n in op.after))
    return result + op.bias if op.bias and not only_cuts else result
