"""Absorb DEQUANTIZE, a float kernel and QUANTIZE into one int8 kernel."""

import numpy as np

from tflconv.ir.constants import const, evaluate, scalar
from tflconv.ir.dims import static
from tflconv.ir.function import Function
from tflconv.ir.node import Const, Value
from tflconv.ir.ops.movement import Transpose
from tflconv.ir.rewrite import Rules, rewrite, used_once
from tflconv.ir.types import Quantization, Type, f32, i8, i32
from tflconv.legalize.builtin import Builtin, builtin
from tflconv.legalize.select_quantized import dequantized, stored_as

#: The axis of the weights that may have a scale for each channel.
_LAYERS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}
#: Kernels that rescale: how many operands are data, and XNNPACK's range of input / output scales.
#: MEAN stays float: the built-in int8 kernel can be biased by most of a step.
_RESCALING = {"ADD": (2, 2**-10, 2**8), "SUB": (2, 2**-10, 2**8)}
#: These pick elements of their first operand, so quantization passes through them either way.
_SAME_SCALE = {"RESHAPE", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "PAD", "MAX_POOL_2D"}

_ABSORB, _EXACT = Rules(), Rules()


def absorb_quantization(function: Function) -> Function:
    if not any(node.type.quantization for node in function.nodes):
        return function
    return rewrite(rewrite(function, _ABSORB), _EXACT, once=True)


def _grid(x: Value) -> Quantization:
    assert x.type.quantization
    return x.type.quantization


def _integers(x: Value) -> Value | None:
    """The quantized tensor that `x` is the real value of."""
    is_real = isinstance(x, Builtin) and x.code == "DEQUANTIZE"
    return x.operands[0] if is_real and x.operands[0].dtype is i8 else None


def _data(x: Value) -> Value | None:
    stored = _integers(x)
    return stored if stored and len(_grid(stored).scales) == 1 else None


def _on(op: Builtin, grid: Quantization, *first: Value) -> Value:
    inputs = (*first, *op.inputs[len(first) :])
    return op.replace(inputs=inputs, declared=(Type(i8, op.shape, grid),))


def _only_picks(op: Builtin) -> bool:
    return op.code in _SAME_SCALE and "fused_activation_function" not in op.options


@_ABSORB.rule
def dequantize_later(op: Builtin) -> Value | None:
    if not _only_picks(op) or not (x := _integers(op.operands[0])):
        return None
    grid = _grid(x)
    if not isinstance(x, Const):
        return dequantized(_on(op, grid, x))
    if op.code != "TRANSPOSE":
        return None
    perm = tuple(evaluate(op.operands[1]).tolist())
    axis = perm.index(grid.axis) if len(grid.scales) > 1 else 0
    return dequantized(stored_as(Transpose(x, perm), grid._replace(axis=axis)))


@_ABSORB.rule
def quantize_earlier(op: Builtin) -> Value | None:
    return _computed_on(op.operands[0], _grid(op)) if op.code == "QUANTIZE" else None


def _computed_on(op: Value, grid: Quantization) -> Value | None:
    """`op` as int8 kernels whose result is on `grid`, if there are such."""
    if (x := _data(op)) and _grid(x) == grid:
        return x
    if not isinstance(op, Builtin):
        return None
    if _only_picks(op):
        x = _computed_on(op.operands[0], grid)
        return x and _on(op, grid, x)
    if op.code == "PADV2" and (fill := scalar(op.operands[2])) is not None and not np.isnan(fill):
        level = np.clip(np.rint(fill / grid.scales[0]) + grid.zero_points[0], -128, 127)
        x = _computed_on(op.operands[0], grid)
        return x and _on(op, grid, x, op.operands[1], stored_as(const(level, i8), grid))
    if op.code in _LAYERS:
        return _layer(op, grid)
    if op.code not in _RESCALING:
        return None
    count, low, high = _RESCALING[op.code]
    data = [x for x in map(_data, op.operands[:count]) if x]
    fits = all(low <= _grid(x).scales[0] / grid.scales[0] < high for x in data)
    return _on(op, grid, *data) if len(data) == count and fits and op.rank <= 4 else None


def _layer(op: Builtin, grid: Quantization) -> Value | None:
    x, weights, bias = _data(op.operands[0]), _integers(op.operands[1]), op.inputs[2]
    if not x or not isinstance(weights, Const) or (bias and not isinstance(bias, Const)):
        return None
    scales, zero_points, axis = _grid(weights)
    if any(zero_points) or (len(scales) > 1 and axis != _LAYERS[op.code]):
        return None
    step, real_bias = _grid(x).scales[0], evaluate(bias).astype(np.float64) if bias else np.zeros(1)
    # Nearly dead channels have scales too small for XNNPACK, or for their bias to fit int32.
    least = np.maximum(2**-31 * grid.scales[0], abs(real_bias) / 2**30) / step
    wider = np.maximum(scales, least if len(scales) > 1 else least.max()).astype(np.float32)
    products = np.float32(step) * wider
    ratios, widened = products / grid.scales[0], wider > np.array(scales, np.float32)
    terms = static([weights.type.size // op.shape[-1]])[0]
    # At worst, each term is off by half a step of its weight times the whole range of the input.
    if not (ratios < 256).all() or (ratios[widened] * 128 * terms > 0.25).any():
        return None
    if widened.any():
        factors = (scales / wider).reshape([-1 if a == axis else 1 for a in range(weights.rank)])
        coarser = const(np.rint(evaluate(weights) * factors), i8)
        weights = stored_as(coarser, Quantization(tuple(wider.tolist()), zero_points, axis))
    if bias is None:
        return _on(op, grid, x, weights)
    bias_grid = Quantization(tuple(products.tolist()), zero_points)
    return _on(
        op, grid, x, weights, stored_as(const(np.rint(real_bias / products), i32), bias_grid)
    )


@_EXACT.rule
def unabsorbed_pair(op: Builtin) -> Value | None:
    """QUANTIZE rounds ties either way, so a pair that feeds no int8 kernel is spelled out."""
    x = _data(op)
    if not (isinstance(x, Builtin) and x.code == "QUANTIZE" and used_once(x)):
        return None
    (scale,), (zero,), _ = _grid(x)
    y = builtin("ROUND", [builtin("DIV", [x.operands[0], const(scale, f32)], op.type)], op.type)
    for code, number in (("MAXIMUM", -128 - zero), ("MINIMUM", 127 - zero), ("MUL", scale)):
        y = builtin(code, [y, const(number, f32)], op.type)
    return y
