"""Fold constant scales, shifts and padding into the layers beside them.

Batch norm is a scale and a shift by the time it gets here, so it needs no rule of its own.
"""

from functools import reduce

import numpy as np

from tflconv.ir.build import along, broadcast_to, flatten, reshape, transpose
from tflconv.ir.constants import constant, evaluate, scalar
from tflconv.ir.dims import is_static, product
from tflconv.ir.node import Const, Value
from tflconv.ir.ops.axiswise import inverse
from tflconv.ir.ops.elementwise import Add, Div, Mul
from tflconv.ir.ops.linear import Conv, Dense, Linear, MatMul
from tflconv.ir.ops.movement import Pad, Reshape, Transpose
from tflconv.ir.rewrite import Rules, is_magnified, used_once
from tflconv.passes.scaling import is_power_of_two, survives
from tflconv.passes.tidy import is_weight
from tflconv.support.diagnostics import fusing_into

#: Before layout, to which a dense layer is more open than a matrix product.
DENSE_LAYERS = Rules()
#: After layout, when no transpose stands between a layer and what follows it.
FUSE = Rules(DENSE_LAYERS)

#: A larger term is there to round: adding and subtracting it leaves a whole number.
_MAX_BIAS = 2.0**20
#: A bias that is a multiple of this adds to exact sums in any order.
_EXACT_STEP = 2.0**-4


@DENSE_LAYERS.rule
def constant_product_as_dense(op: MatMul) -> Value | None:
    if not (op.dtype.is_float and is_weight(op.b) and product(op.b.shape[:-2]) == 1):
        return None
    matrix = reshape(op.b, op.b.shape[-2:])
    weights = matrix if op.transposed_b else transpose(matrix, (1, 0))
    return reshape(Dense(op.a, weights, None), op.shape)


def _per_channel(c: Value, layer: Linear) -> Value | None:
    """`c` as a vector over the output channels of `layer`, if it varies along no other axis."""
    channels = layer.shape[-1]
    if (
        not isinstance(channels, int)
        or product(c.shape[:-1]) != 1
        or c.type.size not in (1, channels)
    ):
        return None
    array = constant(c)
    # An infinite scale or shift would meet zeros, or its opposite, inside the sum.
    is_finite = array is not None and np.isfinite(array).all()
    return broadcast_to(flatten(c), (channels,)) if is_finite else None


@FUSE.rule
def into_preceding_layer(op: Add | Mul | Div) -> Value | None:
    layer = op.a
    if not (isinstance(layer, Linear) and op.dtype.is_float and used_once(layer)):
        return None
    if (c := _per_channel(op.b, layer)) is None:
        return None
    with fusing_into(layer.location):
        return _shifted(layer, c) if isinstance(op, Add) else _scaled(layer, type(op), c)


def _shifted(layer: Linear, c: Value) -> Value | None:
    """Kernels begin their sums with the bias, and so round every term to its precision."""
    shift = evaluate(c).astype(np.float64)
    if (abs(shift) > _MAX_BIAS).any():
        return None
    if is_magnified() and (shift % _EXACT_STEP).any():
        return None
    bias = layer.bias + c if layer.bias else c
    if bias.is_constant and not np.isfinite(evaluate(bias)).all():
        return None
    return layer.replace(bias=bias)


def _scaled(layer: Linear, scale: type[Mul | Div], c: Value) -> Value | None:
    if not isinstance(layer.weights, Const) or (is_magnified() and not is_power_of_two(c)):
        return None
    factor = along(c, 0, layer.weights.rank)
    weights, bias = scale(layer.weights, factor), layer.bias and scale(layer.bias, c)
    if bias and bias.is_constant and not np.isfinite(evaluate(bias)).all():
        return None
    is_safe = survives(layer.weights, weights, factor)
    return layer.replace(weights=weights, bias=bias) if is_safe else None


@FUSE.rule
def into_layer_behind_reshape(op: Add | Mul | Div) -> Value | None:
    """As when a layer's channels are split into heads before they get their bias."""
    match op.a:
        case Reshape(Linear() as layer) if op.b.is_constant and op.a.shape == op.shape:
            for first in reversed(range(op.rank)):
                tail = op.shape[first:]
                if product(tail) == layer.shape[-1] and product(op.b.shape[:first]) == 1:
                    if not used_once(op.a) or not is_static(tail):
                        return None
                    c = flatten(broadcast_to(reshape(op.b, op.b.shape[first:]), tail))
                    fused = into_preceding_layer(type(op)(layer, c))
                    return fused and reshape(fused, op.shape)
    return None


@FUSE.rule
def scale_before_moves(op: Mul | Div) -> Value | None:
    """One number scales a layer just as well before its result is transposed or flattened."""
    moves, layer = [], op.a
    while isinstance(layer, Reshape | Transpose) and used_once(layer):
        moves.append(layer)
        layer = layer.x
    if not (moves and op.b.rank == 0 and isinstance(layer, Linear)):
        return None
    fused = into_preceding_layer(op.replace(a=layer))
    return fused and reduce(lambda x, move: move.replace(x=x), reversed(moves), fused)


@FUSE.rule
def padding_into_convolution(op: Conv) -> Value | None:
    pad = op.x
    if not isinstance(pad, Pad) or scalar(pad.fill) != 0 or {0, pad.rank - 1} & set(pad.axes):
        return None
    amounts = pad.amounts[1:-1]
    before = tuple(own + more for own, (more, _) in zip(op.before, amounts, strict=True))
    after = tuple(own + more for own, (_, more) in zip(op.after, amounts, strict=True))
    return op.replace(x=pad.x, before=before, after=after)


@FUSE.rule
def flatten_order_into_weights(op: Dense) -> Value | None:
    """A dense layer can read a flattened image in whatever order the image already has."""
    match op:
        case Dense(Reshape(Transpose(x, perm) as turned) as flat, Const() as weights):
            for kept in range(len(perm)):
                tail = turned.shape[kept:]
                is_inside = perm[:kept] == tuple(range(kept)) and product(tail) == flat.shape[-1]
                if is_inside and is_static(tail):
                    order = (0, *(axis + 1 - kept for axis in inverse(perm)[kept:]))
                    moved = transpose(reshape(weights, (weights.shape[0], *tail)), order)
                    return op.replace(
                        x=reshape(x, flat.shape), weights=reshape(moved, weights.shape)
                    )
    return None


@FUSE.rule
def transpose_into_product(op: MatMul) -> Value | None:
    match op.b:
        case Transpose(x, (*batch, row, column)) if (
            batch == list(range(len(batch))) and row > column
        ):
            return MatMul(op.a, x, not op.transposed_b)
    return None


@DENSE_LAYERS.rule
def width_from_the_weights(op: Dense) -> Value | None:
    """A reshape's -1 can only come out as what the layer after it takes."""
    x, width = op.x, op.weights.shape[1]
    if isinstance(x, Reshape) and isinstance(width, int) and not isinstance(x.shape[-1], int):
        return op.replace(x=reshape(x.x, (*x.shape[:-1], width)))
    return None
