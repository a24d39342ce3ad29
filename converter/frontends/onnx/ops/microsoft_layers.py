"""The fused layers that ONNX Runtime's optimizers write, and old ops that it still runs."""

from collections.abc import Sequence
from typing import Any

from tflconv.formulas.layers import standardize
from tflconv.frontends.onnx.ops.microsoft_attention import refuse
from tflconv.frontends.onnx.ops.normalization import at_least_float32, layer_norm, rms_norm
from tflconv.frontends.onnx.ops.windows import Ints
from tflconv.frontends.onnx.registry import MICROSOFT, NEWEST_OPSET, choice, find_lowering, lowers
from tflconv.ir.build import (
    along,
    as_matrix,
    cast,
    channels_first,
    channels_last,
    dims_of,
    equal,
    iota,
    matmul,
    move_axis,
    narrow,
    pad,
    reshape,
    split,
    total,
    unsqueeze,
    zeros,
)
from tflconv.ir.constants import const
from tflconv.ir.dims import differ, product
from tflconv.ir.node import Value, normal_axis
from tflconv.ir.ops.elementwise import Gelu, Sigmoid, Tanh
from tflconv.ir.ops.indexing import Gather
from tflconv.ir.ops.reduction import Softmax
from tflconv.ir.types import f32, i32
from tflconv.support.diagnostics import Invalid, Unsupported

Floats = tuple[float, ...]


def _plus(x: Value, bias: Value | None) -> Value:
    return x + cast(bias, x.dtype) if bias else x


def _standard(op: str, inputs: Sequence[Value | None], **attributes: Any) -> Value:
    """The result of an op of the default domain."""
    lowering = find_lowering("", op, NEWEST_OPSET)
    if lowering is None or lowering.unknown_attributes(attributes):
        raise Unsupported(
            f"its fused {op} is not supported",
            "convert the model as it was before it was optimized",
        )
    result: Value = lowering(inputs, attributes, 1, NEWEST_OPSET)[0]
    return result


def _activated(x: Value, activation: str, parameters: Sequence[float | None]) -> Value:
    if activation == "Clip":
        return _standard("Clip", [x, *(const(bound, x.dtype) for bound in parameters)])
    named = zip(("alpha", "beta", "gamma"), parameters, strict=False)
    return (
        _standard(activation, [x], **{k: v for k, v in named if v is not None}) if activation else x
    )


# ---- Products ------------------------------------------------------------------------------


@lowers("FusedConv", domain=MICROSOFT)
def fused_convolution(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    **window: Any,
) -> Value:
    y = _plus(_standard("Conv", [x, weights, bias], **window), residual)
    return _activated(y, activation, () if activation == "HardSwish" else activation_params)


@lowers("NhwcConv", domain=MICROSOFT)
def channels_last_convolution(
    x: Value, weights: Value, bias: Value | None = None, **window: Any
) -> Value:
    return channels_last(
        _standard("Conv", [channels_first(x), channels_first(weights), bias], **window)
    )


@lowers("ConvTransposeWithDynamicPads", domain=MICROSOFT, limits="no `auto_pad`")
def transposed_convolution_with_pads(
    x: Value, weights: Value, pads: Value, bias: Value | None = None, **window: Any
) -> Value:
    refuse(auto_pad=window.get("auto_pad", "NOTSET") != "NOTSET")
    cuts, count = [-n for n in dims_of(pads)], x.rank - 2
    if len(cuts) != 2 * count:
        raise Invalid(f"it has {len(cuts)} pads for {count} axes")
    whole = _standard("ConvTranspose", [x, weights, bias], **window)
    return pad(whole, range(2, x.rank), cuts[:count], cuts[count:])


@lowers("NhwcMaxPool", domain=MICROSOFT)
def channels_last_max_pool(x: Value, **window: Any) -> Value:
    return channels_last(_standard("MaxPool", [channels_first(x)], **window))


@lowers("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **options: Any,
) -> Value:
    parameters = (activation_alpha, activation_beta, activation_gamma)
    return _activated(_standard("Gemm", [a, b, c], **options), activation, parameters)


@lowers("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, batch_second: int, transposed: int) -> Value:
        x = move_axis(x, 0, -2) if batch_second else x
        return move_axis(x, -1, -2) if transposed and x.rank > 1 else x

    y = matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return y if alpha == 1 else y * alpha


# ---- Activations ---------------------------------------------------------------------------

lowers("Gelu", domain=MICROSOFT)(lambda x: Gelu(x, False))
lowers("BiasGelu", domain=MICROSOFT)(lambda x, bias: Gelu(x + bias, False))
lowers("FastGelu", domain=MICROSOFT)(lambda x, bias=None: Gelu(_plus(x, bias), True))
lowers("GemmFastGelu", domain=MICROSOFT)(lambda x, w, bias=None: Gelu(_plus(x @ w, bias), True))
lowers("QuickGelu", domain=MICROSOFT)(lambda x, *, alpha=1.702: x * Sigmoid(x * alpha))
lowers("BiasAdd", domain=MICROSOFT)(lambda x, bias, skip: x + bias + skip)
lowers("GatedAdd", domain=MICROSOFT, limits="no `gate_weight`")(lambda x, y, gate: x + y * gate)


@lowers("ScaledSiLU", domain=MICROSOFT)
def scaled_silu(x: Value, scale: Value | None = None, *, alpha: float = 1.0) -> Value:
    x = x * (reshape(cast(scale, x.dtype), ()) if scale else alpha)
    return x * Sigmoid(x)


@lowers("LinearAttentionGate", domain=MICROSOFT)
def linear_attention_gate(
    a: Value, bias: Value, scale: Value, b: Value | None = None
) -> list[Value]:
    decay = cast(_standard("Softplus", [cast(a, bias.dtype) + bias]) * scale, a.dtype)
    return [decay, Sigmoid(b)] if b else [decay]


@lowers("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(x: Value, bias: Value) -> Value:
    left, right = split(x + bias, 2, x.rank - 1)
    return left * Gelu(right, False)


@lowers("BiasSoftmax", domain=MICROSOFT)
def bias_softmax(x: Value, bias: Value, *, is_inner_broadcast: int, axis: int = 1) -> Value:
    rows, columns = as_matrix(x, normal_axis(axis, x.rank)).shape
    distinct = bias.type.size // columns
    groups = (distinct, rows // distinct) if is_inner_broadcast else (rows // distinct, distinct)
    bias = reshape(bias, (distinct, 1, columns) if is_inner_broadcast else (distinct, columns))
    return reshape(Softmax(reshape(x, (*groups, columns)) + bias), x.shape)


# ---- Normalization -------------------------------------------------------------------------


@lowers("GatedRMSNorm", domain=MICROSOFT)
def gated_rms_norm(
    x: Value, scale: Value, gate: Value, *, activation: str = "silu", epsilon: float = 1e-5
) -> Value:
    choice(activation, ("silu", "swish", "sigmoid"), "activation")
    rows = reshape(cast(x, f32), (-1, scale.shape[0]))
    y = reshape(rms_norm(rows, cast(scale, f32), epsilon=epsilon)[0], x.shape)
    gate = cast(gate, f32)
    return cast(y * (Sigmoid(gate) if activation == "sigmoid" else gate * Sigmoid(gate)), x.dtype)


def _by_branch(x: Value, branches: int) -> Value:
    """Parallel residual streams as [..., branches, width], which they are unless counted."""
    return reshape(x, (*x.shape[:-1], branches, x.shape[-1] // branches)) if branches else x


@lowers("BranchwiseRMSNorm", domain=MICROSOFT)
def branchwise_rms_norm(
    x: Value, scale: Value | None = None, *, num_branches: int = 0, epsilon: float = 1e-5
) -> Value:
    streams = cast(_by_branch(x, num_branches), f32)
    gain = reshape(cast(scale, f32), (-1, streams.shape[-1])) if scale else const(1, f32)
    y, _ = rms_norm(streams, gain, epsilon=epsilon)
    return cast(reshape(y, x.shape), x.dtype)


@lowers("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    summed = _plus(x, bias) + skip
    return [*layer_norm(summed, gamma, beta, epsilon=epsilon), summed]


@lowers("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_norm(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    summed = _plus(x, bias) + skip
    y, inverse = rms_norm(summed, gamma, epsilon=epsilon)
    return [y, zeros(inverse.shape, f32), inverse, summed]


@lowers("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    ids: Value,
    segment_ids: Value | None = None,
    words: Value | None = None,
    places: Value | None = None,
    segments: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    if words is None or places is None or gamma is None or ids.rank != 2:
        raise Invalid("it needs ids of rank 2, word and position embeddings, and gamma")
    batch, length = ids.shape
    summed = Gather(words, ids, 0) + Gather(places, position_ids or iota(length), 0)
    if segments and segment_ids:
        summed += Gather(segments, segment_ids, 0)
    lengths = total(cast(equal(mask, 1), i32), [1], keepdims=False) if mask else zeros([batch], i32)
    return [layer_norm(summed, gamma, beta, epsilon=epsilon)[0], lengths, summed]


@lowers("GroupNorm", "SkipGroupNorm", domain=MICROSOFT)
def group_norm(
    x: Value,
    gamma: Value,
    beta: Value,
    skip: Value | None = None,
    bias: Value | None = None,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Value]:
    choice(activation, (0, 1), "activation")
    axis = -1 if channels_last else 1
    x = move_axis(x, axis, -1)
    batch, *space, channels = x.shape
    if groups < 1 or differ(channels % groups, 0):
        raise Invalid(f"{channels} channels do not split into {groups} groups")
    if skip:
        x += unsqueeze(skip, *range(1, x.rank - 1)) if skip.rank == 2 else move_axis(skip, axis, -1)
    x = _plus(x, bias)
    grouped = reshape(at_least_float32(x), (batch, product(space), groups, channels // groups))
    y = reshape(standardize(grouped, (1, 3), epsilon), x.shape)
    y = _plus(y * cast(gamma, y.dtype), beta)
    y = cast(y * Sigmoid(y) if activation else y, x.dtype)
    return [move_axis(y, -1, axis), move_axis(x, -1, axis)]


# ---- Experimental ops that ONNX has dropped ------------------------------------------------

lowers("Affine")(lambda x, *, alpha=1.0, beta=0.0: x * alpha + beta)
lowers("Scale")(lambda x, *, scale=1.0: x * scale)
lowers("ScaledTanh")(lambda x, *, alpha, beta: Tanh(x * beta) * alpha)
lowers("ParametricSoftplus")(lambda x, *, alpha, beta: _standard("Softplus", [x * beta]) * alpha)
lowers("DynamicSlice")(
    lambda x, starts, ends, axes=None: _standard("Slice", [x, starts, ends, axes])
)


@lowers("ImageScaler")
def image_scaler(x: Value, *, scale: float = 1.0, bias: Floats = ()) -> Value:
    return x * scale + along(const(bias, x.dtype), 1, x.rank) if bias else x * scale


@lowers("Crop")
def crop(x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    if x.rank != 4 or len(border) != 4 or len(scale) not in (0, 2):
        raise Invalid("it needs an image of rank 4, four borders, and two sizes or none")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return narrow(narrow(x, 2, top, height), 3, left, width)
