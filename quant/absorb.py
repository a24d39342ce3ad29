"""Absorb DEQUANTIZE, a float kernel and QUANTIZE into one int8 kernel, as `constraints` allows."""

from collections.abc import Sequence

import numpy as np

from tflconv.ir.constants import const, evaluate
from tflconv.ir.dims import static
from tflconv.ir.function import Function
from tflconv.ir.node import Const, Value
from tflconv.ir.ops.movement import Transpose
from tflconv.ir.rewrite import Rules, rewrite, used_once
from tflconv.ir.types import Array, Quantization, Type, f32, i8, i32
from tflconv.legalize.builtins.op import Builtin, builtin
from tflconv.legalize.builtins.quantized import Constraint, stored_as
from tflconv.legalize.builtins.registry import CONSTRAINTS
from tflconv.legalize.select.quantized import dequantized
from tflconv.quant.grids import (
    data_integers,
    exactly_quantized,
    grid_of,
    integers_of,
    requantized,
    rounded_onto,
    step_of,
    symmetric,
    with_numbers,
)
from tflconv.quant.layers import with_inputs

#: The kernels that may stand for a source's own quantized ops.
_FAITHFUL = {code: needs for code, needs in CONSTRAINTS.items() if needs.is_faithful}
#: How many ops that pick elements may stand between a kernel and its QUANTIZE.
_MAX_PICKS = 16
#: A fixed grid this much coarser than the one asked for still gives results within a step.
_MAX_COARSENESS = 1.5
#: What clipping weights may do to a result at the very worst. Real inputs give far less.
_MAX_CLIPPING_STEPS = 4


def absorb_quantization(function: Function) -> Function:
    if not any(node.type.quantization for node in function.nodes):
        return function

    def absorb(op: Builtin) -> Value | None:
        if op.code == "QUANTIZE":
            is_real = op.operands[0].dtype is f32
            return _computed_on(op.operands[0], grid_of(op)) if is_real else None
        needs = _FAITHFUL.get(op.code)
        return _dequantized_later(op, needs) if needs and needs.output == "picked" else None

    return rewrite(rewrite(function, Rules(absorb)), Rules(_unabsorbed_pair), once=True)


def _on(
    op: Builtin, grid: Quantization, indices: Sequence[int], operands: Sequence[Value | None]
) -> Value | None:
    """`op` in int8 with these operands at these places, unless one of them is missing."""
    changed = dict(zip(indices, operands, strict=True))
    return with_inputs(op, changed, Type(i8, op.shape, grid)) if all(operands) else None


def _dequantized_later(op: Builtin, needs: Constraint) -> Value | None:
    data = [integers_of(x) for x in needs.data_of(op)]
    grids = {x and grid_of(x) for x in data}
    grid = grids.pop()
    if grids or not grid or "fused_activation_function" in op.options or op.rank > needs.max_rank:
        return None
    if isinstance(data[0], Const) and op.code == "TRANSPOSE":
        perm = tuple(evaluate(op.operands[1]).tolist())
        axis = perm.index(grid.axis) if len(grid.scales) > 1 else 0
        return dequantized(stored_as(Transpose(data[0], perm), grid._replace(axis=axis)))
    # Weights are widened once, at load, but a lookup table only in the rows that are read.
    if len(grid.scales) > 1 or (isinstance(data[0], Const) and op.code != "GATHER"):
        return None
    moved = _on(op, grid, needs.data_indices(op), data)
    return moved and dequantized(moved)


def _computed_on(op: Value, grid: Quantization, picks: int = 0) -> Value | None:
    """`op` as int8 kernels whose result is on `grid`, if there are such."""
    if x := data_integers(op):
        return x if grid_of(x) == grid else None
    if (
        not isinstance(op, Builtin)
        or not (needs := _FAITHFUL.get(op.code))
        or op.rank > needs.max_rank
    ):
        return None
    indices, real = needs.data_indices(op), needs.data_of(op)
    if needs.output == "picked":
        if picks == _MAX_PICKS or (picks and not used_once(op)):
            return None
        return _on(op, grid, indices, [_picked_from(x, grid, picks + 1) for x in real])
    if not any(map(data_integers, real)):
        return None
    data = [y for x in real if (y := data_integers(x) or exactly_quantized(x))]
    if len(data) < len(real):
        return None
    if isinstance(fixed := needs.output, Quantization):
        is_fine = fixed.scales[0] <= _MAX_COARSENESS * grid.scales[0]
        result = _on(op, fixed, indices, data)
        return requantized(result, grid) if result and is_fine else None
    if needs.output == "same":
        return _on(op, grid, indices, data) if grid_of(data[0]) == grid else None
    if needs.weights is not None:
        return _layer(op, needs, data[0], grid)
    return _on(op, grid, indices, data) if _ratios_fit(op, needs, data, grid) else None


def _picked_from(x: Value, grid: Quantization, picks: int) -> Value | None:
    if isinstance(x, Const):
        return rounded_onto(evaluate(x), grid)
    stored = data_integers(x)
    return requantized(stored, grid) if stored else _computed_on(x, grid, picks)


def _ratios_fit(op: Builtin, needs: Constraint, data: list[Value], grid: Quantization) -> bool:
    steps = needs.rescaled_steps(op, [step_of(x) for x in data])
    low, high = needs.ratios
    return all(low <= step / grid.scales[0] < high for step in steps)


def _layer(op: Builtin, needs: Constraint, x: Value, grid: Quantization) -> Value | None:
    assert needs.weights is not None and needs.bias is not None
    weights = integers_of(op.inputs[needs.weights])
    bias = op.inputs[needs.bias] if needs.bias < len(op.inputs) else None
    if not isinstance(weights, Const) or (bias and not isinstance(bias, Const)):
        return None
    scales, zero_points, axis, _ = grid_of(weights)
    if any(zero_points) or (len(scales) > 1 and axis != needs.channel_axis):
        return None
    step, real_bias = step_of(x), evaluate(bias).astype(np.float64) if bias else np.zeros(1)
    low, high = needs.ratios
    # Nearly dead channels have scales too small for XNNPACK, or for their bias to fit int32.
    least = np.maximum(low * grid.scales[0], abs(real_bias) / 2**30) / step
    wider = np.maximum(scales, least if len(scales) > 1 else least.max()).astype(np.float32)
    products = np.float32(step) * wider
    ratios, widened = products / grid.scales[0], wider > np.array(scales, np.float32)
    terms = static([weights.type.size // op.shape[-1]])[0]
    # At worst, each term is off by half a step of its weight times the whole range of the input.
    if not (ratios < high).all() or (ratios[widened] * 128 * terms > 0.25).any():
        return None
    if (weights := _within_limit(weights, needs, ratios)) is None:
        return None
    if widened.any():
        factors = (scales / wider).reshape([-1 if a == axis else 1 for a in range(weights.rank)])
        coarser = const(np.rint(evaluate(weights) * factors), i8)
        weights = stored_as(coarser, symmetric(wider, axis))
    indices, operands = [*needs.data_indices(op), needs.weights], [x, weights]
    if bias:
        levels = np.rint(real_bias / products)
        if not (abs(levels * products - real_bias) <= grid.scales[0] / 2).all():
            return None
        indices.append(needs.bias)
        operands.append(stored_as(const(levels, i32), symmetric(products)))
    return _on(op, grid, indices, operands)


def _within_limit(weights: Const, needs: Constraint, ratios: Array) -> Const | None:
    """With those below the least raised to it, unless that could be seen in the result."""
    codes = evaluate(weights)
    if codes.min(initial=0) >= needs.least_weight:
        return weights
    rows = np.moveaxis(codes < needs.least_weight, needs.channel_axis, 0)
    counts = rows.reshape(len(rows), -1).sum(1)
    # Each raised weight adds at most the whole range of the input, in steps of the product.
    if (counts * 255 * ratios <= _MAX_CLIPPING_STEPS).all():
        return stored_as(const(codes.clip(needs.least_weight), i8), grid_of(weights))
    return weights if counts.max() == 1 else None  # it takes two to overflow


def _unabsorbed_pair(op: Builtin) -> Value | None:
    """QUANTIZE rounds ties either way, so a pair that feeds no int8 kernel is spelled out."""
    x = data_integers(op)
    if not (isinstance(x, Builtin) and x.code == "QUANTIZE" and used_once(x)):
        return None
    if x.operands[0].dtype is not f32:
        return None
    scale, zero = step_of(x), grid_of(x).zero_points[0]
    y: Value = builtin("ROUND", [with_numbers("DIV", x.operands[0], scale)], op.type)
    for code, number in (("MAXIMUM", -128 - zero), ("MINIMUM", 127 - zero), ("MUL", scale)):
        y = with_numbers(code, y, number)
    return y
