"""Quantized ops. Each QOperator is dequantization, a float op and quantization."""

import math
from collections.abc import Callable
from functools import reduce as chain
from operator import add, mul
from typing import Any

from tflconv.formulas.blocks import packed
from tflconv.formulas.quantization import dequantize, quantize
from tflconv.frontends.inputs import fixed
from tflconv.frontends.onnx.ops.convolution import convolution, window_of
from tflconv.frontends.onnx.ops.products import gemm
from tflconv.frontends.onnx.registry import MICROSOFT, lowers
from tflconv.frontends.onnx.tensors import element_type
from tflconv.ir import build
from tflconv.ir.build import along, cast, matmul, narrow, reshape, unsqueeze
from tflconv.ir.constants import const
from tflconv.ir.dims import Dim
from tflconv.ir.limits import written_out
from tflconv.ir.node import Value, normal_axis
from tflconv.ir.ops.elementwise import Floor, LeakyRelu, Round, Sigmoid
from tflconv.ir.ops.quantized import DynamicFakeQuant, DynamicProduct
from tflconv.ir.ops.reduction import ReduceMax, ReduceMin
from tflconv.ir.types import f32, i32, u8
from tflconv.support.diagnostics import Invalid, Unsupported

#: A float32 holds any sum of this many products of 8-bit differences exactly.
_EXACT_TERMS = 256
_ONE = const(1, f32)


def _spread(p: Value | None, x: Value, axis: int = 1, block: int = 0) -> Value:
    """A scale or a zero point, shaped to broadcast against `x`."""
    if p is None:
        return const(0, f32)
    if p.type.size == 1:
        return reshape(p, ())
    if not block:
        return along(p, axis, x.rank) if p.rank == 1 else p
    axis = normal_axis(axis, x.rank)
    return build.take(cast(p, f32), build.iota(x.shape[axis]) // block, axis)


def real_of(x: Value, scale: Value, zero: Value | None, axis: int = 1) -> Value:
    return dequantize(x, _spread(scale, x, axis), _spread(zero, x, axis))


def stored_like(y: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    return quantize(y, cast(_spread(scale, y), f32), _spread(zero, y), (zero or like).dtype)


@lowers("QuantizeLinear", domain=MICROSOFT, limits="integer results only")
@lowers("QuantizeLinear", limits="integer results only")
def quantize_linear(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    to = zero.dtype if zero else element_type(output_dtype) if output_dtype else u8
    if not to.is_integer or to.bits > 16:
        raise Unsupported(f"it quantizes to {to}", "quantize the model to 8 or 16-bit integers")
    divide_in = element_type(precision) if precision else scale.dtype
    scale = cast(_spread(scale, x, axis, block_size), divide_in if divide_in.is_float else f32)
    return quantize(x, scale, _spread(zero, x, axis, block_size), to)


def _from_blocks(x: Value, scale: Value, zero: Value | None, axis: int, size: int) -> Value | None:
    """Blocked weights, which stay packed."""
    if not (size > 0 and x.is_constant and x.dtype.is_integer and x.dtype.bits <= 8):
        return None
    axis = normal_axis(axis, x.rank)
    if scale.rank != x.rank or scale.shape[axis] * size != x.shape[axis]:
        return None
    middle = 2 ** (x.dtype.bits - 1) if x.dtype.kind == "u" else 0

    def centred(codes: Value, width: int) -> Value:
        shape = (*codes.shape[:axis], scale.shape[axis], width, *codes.shape[axis + 1 :])
        return packed(reshape(cast(codes, i32) - middle, shape), x.dtype.bits)

    steps = centred(x, size) - centred(zero, 1) if zero else centred(x, size) + middle
    return reshape(steps * unsqueeze(cast(scale, f32), axis + 1), x.shape)


@lowers("DequantizeLinear", domain=MICROSOFT)
@lowers("DequantizeLinear")
def dequantize_linear(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    y = _from_blocks(x, scale, zero, axis, block_size) or dequantize(
        x, _spread(scale, x, axis, block_size), _spread(zero, x, axis, block_size)
    )
    return cast(y, element_type(output_dtype) if output_dtype else scale.dtype)


@lowers("DynamicQuantizeLinear")
def dynamic_quantize(x: Value) -> list[Value]:
    low = build.minimum(build.reduce(ReduceMin, x, range(x.rank), False), 0)
    high = build.maximum(build.reduce(ReduceMax, x, range(x.rank), False), 0)
    scale = build.where(low < high, (high - low) / 255, 1)
    zero = cast(Round(build.clip(-low / scale, 0, 255)), u8)
    return [DynamicFakeQuant(quantize(x, scale, zero, u8), x, scale, zero), scale, zero]


def _exact_parts(channels: Dim, step: int) -> list[tuple[int, int]]:
    """Starts and sizes that cut a sum into parts which float kernels compute exactly."""
    [count] = fixed((channels,), "channels")
    parts = written_out(-(-max(count, 1) // step))
    return [(part * step, min(step, count - part * step)) for part in parts]


def _open_product(a: Value, b: Value) -> Value:
    """Of whole numbers. The parts of the sum are one more axis of the batch."""
    left, right = unsqueeze(a, 0) if a.rank == 1 else a, unsqueeze(b, 1) if b.rank == 1 else b
    parts = b.shape[-min(b.rank, 2)] // _EXACT_TERMS + 1

    def cut(x: Value, axis: int) -> Value:
        x = build.pad(x, [axis], [0], [parts * _EXACT_TERMS - x.shape[axis]])
        return reshape(x, (*x.shape[:axis], parts, _EXACT_TERMS, *x.shape[axis + 1 :]))

    sums = build.move_axis(cut(left, left.rank - 1), -2, -3) @ cut(right, right.rank - 2)
    y = build.total(cast(sums, i32), [-3], keepdims=False)
    return build.squeeze(y, *(axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1))


@lowers("MatMulInteger")
def integer_product(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    inner = max(b.rank - 2, 0)
    left = real_of(a, _ONE, a_zero, -2)
    if not isinstance(b.shape[inner], int):
        return _open_product(left, real_of(b, _ONE, b_zero, -1))
    parts = []
    for start, size in _exact_parts(b.shape[inner], _EXACT_TERMS):
        right = real_of(narrow(b, inner, start, size), _ONE, b_zero, -1)
        parts.append(cast(matmul(narrow(left, a.rank - 1, start, size), right), i32))
    exact = chain(add, parts)
    if isinstance(a, DynamicFakeQuant) and a_zero is a.zero:
        return DynamicProduct(exact, a.x, a.step, b, b_zero or const(0, b.dtype))
    return exact


def _digits(weights: Value, taps: int) -> list[tuple[Value, int]]:
    """Weights that are small enough for exact sums over so many taps, and what each counts for."""
    if taps <= _EXACT_TERMS:
        return [(weights, 1)]
    base = 1 << (_EXACT_TERMS**2 // taps).bit_length() >> 1
    if base < 2:
        raise Unsupported(f"float kernels cannot sum its window of {taps} elements exactly")
    digits, place = [], 1
    while place * base < 256:
        higher = Floor(weights / base)
        digits.append((weights - higher * base, place))
        weights, place = higher, place * base
    return [*digits, (weights, place)]


@lowers("ConvInteger", limits="fixed channels, and windows of up to 32,768 elements")
def integer_convolution(
    x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **options: Any
) -> Value:
    groups, batch, image = options.get("group", 1), x.shape[0], x.shape[2:]
    grouped = reshape(real_of(x, _ONE, x_zero), (batch, groups, w.shape[1], *image))
    parts, taps = [], max(math.prod(window_of(w, groups)), 1)
    for start, size in _exact_parts(w.shape[1], max(_EXACT_TERMS // taps, 1)):
        data = reshape(narrow(grouped, 2, start, size), (batch, groups * size, *image))
        for weights, place in _digits(real_of(narrow(w, 1, start, size), _ONE, w_zero, 0), taps):
            sums = cast(convolution(data, weights, **options), i32)
            parts.append(sums if place == 1 else sums * place)
    return chain(add, parts)


@lowers("QLinearConv")
def quantized_convolution(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    **options: Any,
) -> Value:
    bias = bias and cast(bias, f32) * build.flatten(x_scale * w_scale)
    y = convolution(real_of(x, x_scale, x_zero), real_of(w, w_scale, w_zero, 0), bias, **options)
    return stored_like(y, scale, zero, x)


@lowers("QLinearMatMul")
def quantized_product(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    y = matmul(real_of(a, a_scale, a_zero, -2), real_of(b, b_scale, b_zero, -1))
    scale, zero = (unsqueeze(p, 1) if p.rank == 1 else p for p in (scale, zero))
    return stored_like(y, scale, zero, a)


def between_grids(formula: Callable[[Value], Value], x: Value, *grids: Any) -> Value:
    """`formula` between the scale and zero point of `x` and those of the result."""
    x_scale, x_zero, scale, zero = (*grids, None, None, None, None)[:4]
    if x_scale is None or scale is None:
        raise Invalid("one of its scales is missing")
    return stored_like(formula(real_of(x, x_scale, x_zero)), scale, zero, x)


@lowers("QLinearSigmoid", domain=MICROSOFT)
def quantized_sigmoid(x: Value, *grids: Value) -> Value:
    return between_grids(Sigmoid, x, *grids)


@lowers("QLinearLeakyRelu", domain=MICROSOFT)
def quantized_leaky_relu(x: Value, *grids: Value, alpha: float = 0.01) -> Value:
    return between_grids(lambda real: LeakyRelu(real, alpha), x, *grids)


@lowers("QLinearGlobalAveragePool", domain=MICROSOFT)
def quantized_global_pool(x: Value, *grids: Value, channels_last: int = 0) -> Value:
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    return between_grids(lambda real: build.mean(real, axes), x, *grids)


def _binary(formula: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def lowering(a: Value, *rest: Any) -> Value:
        a_scale, a_zero, b, *grids = (*rest, None, None, None)
        if a_scale is None or b is None:
            raise Invalid("one of its inputs is missing")
        return between_grids(lambda real: formula(real_of(a, a_scale, a_zero), real), b, *grids)

    return lowering


lowers("QLinearAdd", domain=MICROSOFT)(_binary(add))
lowers("QLinearMul", domain=MICROSOFT)(_binary(mul))


@lowers("QLinearConcat", domain=MICROSOFT)
def quantized_concat(scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    if not triples or len(triples) % 3:
        raise Invalid("each of its parts needs a scale and a zero point")
    parts = map(real_of, triples[::3], triples[1::3], triples[2::3])
    return stored_like(build.concat(parts, axis), scale, zero, zero)


@lowers("QGemm", domain=MICROSOFT)
def quantized_gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    left, right = (
        real_of(a, a_scale, a_zero),
        real_of(b, b_scale * alpha, b_zero, 0 if transB else 1),
    )
    c = c and cast(c, f32) * (a_scale * b_scale * alpha)
    y = gemm(left, right, c, transA=transA, transB=transB)
    return stored_like(y, scale, zero, a) if scale else y
