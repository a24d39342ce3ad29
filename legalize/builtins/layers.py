"""Products, convolutions, pools, resizing and recurrent layers."""

from functools import partial

from tflconv.ir.dims import Dim, differ, is_static, terms_of
from tflconv.ir.node import Const
from tflconv.ir.types import f16, f32, i4, i8, i16
from tflconv.legalize.builtins import forms
from tflconv.legalize.builtins.op import Builtin
from tflconv.legalize.builtins.quantized import PICKED, Constraint
from tflconv.legalize.builtins.spec import FLOAT, INT8, INT16, declare, fault, version
from tflconv.legalize.builtins.uses import (
    Use,
    data_is,
    is_blockwise,
    is_hybrid,
    is_int8,
    is_int16,
    is_per_channel,
    sets,
    weights_are,
)


def _is_grouped(use: Use) -> bool:
    return any(map(differ, use.data.shape[3:], use.second.shape[3:]))


def _is_dilated(use: Use) -> bool:
    return any(use.op.options.get(f"dilation_{axis}_factor", 1) > 1 for axis in "hw")


def _packs_ragged_rows(use: Use) -> bool:
    """On AMD's first Zen cores, XNNPACK reads terms in fours and left the spare ones unset."""
    is_float = use.data.dtype is use.second.dtype is f32
    is_packed = is_float and use.second.rank > 1 and not use.op.options.get("adj_y")
    return is_packed and not _is_multiple(use.second.shape[-2], 4)


def _is_multiple(size: Dim, factor: int) -> bool:
    return all(coefficient % factor == 0 for coefficient in terms_of(size).values())


def _mixes_half_and_float(use: Use) -> bool:
    """XNNPACK read such a bias as float16, like the weights."""
    weights, bias = use.second, use.op.inputs[-1]
    is_widened = isinstance(weights, Builtin) and weights.code == "DEQUANTIZE"
    is_half = is_widened and weights.operands[0].dtype is f16
    return is_half and isinstance(bias, Const) and bias.dtype is f32


def _has_open_batch(use: Use) -> bool:
    """When it grew, XNNPACK freed buffers that it had not allocated."""
    return not is_static(use.data.shape[:1])


def _has_open_channels(use: Use) -> bool:
    """XNNPACK kept its pointers to the pixels for as long as the height and width stayed."""
    return not is_static(use.data.shape[-1:])


def _keeps_axes(use: Use) -> bool:
    return use.op.rank > 2


def _lacks_bias(use: Use) -> bool:
    """With it, TFLite 2.14 crashes on ARM."""
    return not any(use.op.inputs[2:])


_MIXED = fault(_mixes_half_and_float, until="litert-1.4", use=[forms.half_bias])
_is_asymmetric, _has_bias_type = sets("asymmetric_quantize_inputs"), sets("quantized_bias_type")
_LAYER = Constraint("free", ratios=(2**-31, 2**8), multiplies=True, weights=1, bias=2)
_product = partial(declare, dtypes=FLOAT, in_xnnpack=True, is_product=True, min_operands=2)
_layer = partial(_product, quantized=_LAYER, fuses_activation=True, weight_rank=4)
_convolution = partial(_layer, has_window=True, needs_batch=True)

_product(
    "BATCH_MATMUL",
    options="BatchMatMulOptions",
    max_rank=5,
    quantized=Constraint("free", (0, 1), _LAYER.ratios, multiplies=True, max_rank=5, is_slow=True),
).since(
    "2.3",
    version(2, "2.3", is_int8),
    version(3, "2.4", is_int16),
    version(4, "2.5", is_hybrid, _is_asymmetric),
    fault(
        _packs_ragged_rows, until="litert-1.3", use=[forms.transposed_operand, forms.padded_terms]
    ),
)
_layer("FULLY_CONNECTED", max_rank=6, weight_rank=2).since(
    "1.5",
    version(3, "1.14", is_hybrid),
    version(4, "1.14", is_int8),
    version(5, "2.0", sets("keep_num_dims")),
    version(7, "2.3", is_int16),
    version(9, "2.3", is_hybrid, _is_asymmetric),
    version(10, "2.11", weights_are(i4)),
    version(11, "2.15", is_int16, _has_bias_type),
    version(12, "2.17", is_hybrid, is_per_channel),
    version(13, "2.18", is_int16, weights_are(i4)),
    fault(is_blockwise, sets("fused_activation_function"), use=[forms.separate_activation]),
    fault(is_blockwise, until="litert-1.3"),
    fault(data_is(i8, i16), is_per_channel, _lacks_bias, use=[forms.bias_of_zeros]),
    fault(is_int16, is_per_channel, _keeps_axes, until="litert-1.1", use=[forms.result_as_matrix]),
    foreign={2: "1.10", 6: "2.1", 8: "2.3", 14: "2.21"},
)
_convolution("CONV_2D").since(
    "1.5",
    version(2, "1.14", is_hybrid),
    version(3, "1.14", is_int8),
    version(4, "2.3", is_int16),
    version(5, "2.4", is_hybrid, is_per_channel),
    version(6, "2.9", _is_grouped),
    version(7, "2.11", weights_are(i4)),
    version(8, "2.15", is_int16, _has_bias_type),
    fault(is_hybrid, _has_open_batch, until="litert-1.3"),
    _MIXED,
)
_convolution("DEPTHWISE_CONV_2D", quantized=_LAYER._replace(channel_axis=3)).since(
    "1.5",
    version(2, "1.12", _is_dilated),
    version(3, "1.14", is_int8),
    version(4, "2.2", is_hybrid),
    version(5, "2.3", is_int16),
    version(6, "2.3", is_hybrid, is_per_channel),
    version(7, "2.11", weights_are(i4)),
    _MIXED,
)
_layer("TRANSPOSE_CONV", data=2, sizing=(0,), quantized=_LAYER._replace(data=(2,), bias=3)).since(
    "1.9",
    version(2, "2.2", weights_are(i8)),
    version(3, "2.3", lambda use: sum(map(bool, use.op.inputs)) == 4),
    version(4, "2.13", sets("fused_activation_function")),
    version(5, "2.15", is_int16, _has_bias_type),
    _MIXED,
)
declare("RFFT2D", sizing=(1,)).since("2.5")
declare("CONV_3D").since("2.5")
declare("CONV_3D_TRANSPOSE", sizing=(0,)).since("2.6")

_STALE_POINTERS = fault(_has_open_channels, until="litert-1.3")
_samples = partial(declare, dtypes=FLOAT, quantized=Constraint("same"), passes_scales=True)
_pool = partial(
    _samples,
    options="Pool2DOptions",
    in_xnnpack=True,
    fuses_activation=True,
    has_window=True,
    needs_batch=True,
)
_pool("MAX_POOL_2D", quantized=PICKED).since("1.5", INT8, INT16, _STALE_POINTERS)
_pool("AVERAGE_POOL_2D").since("1.5", INT8, INT16)
_samples("RESIZE_BILINEAR", sizing=(1,)).since(
    "1.7",
    INT8,
    version(3, "2.2", sets("half_pixel_centers")),
    version(4, "2.5", is_int16),
    _STALE_POINTERS,
)
_samples("RESIZE_NEAREST_NEIGHBOR", sizing=(1,), quantized=PICKED).since(
    "1.13.1",
    INT8,
    version(3, "2.3", sets("half_pixel_centers", "align_corners")),
    version(4, "2.4", is_int16),
)
declare("L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION").since("1.5")
declare("L2_NORMALIZATION").since("1.5", INT8)
declare("REDUCE_WINDOW").since("2.15")
declare("STABLEHLO_REDUCE_WINDOW").since("2.16")

declare("LSTM").since("1.7", foreign={2: "1.10", 3: "1.14", 4: "2.3"})
declare("UNIDIRECTIONAL_SEQUENCE_LSTM").since("1.13.1", foreign={2: "1.14", 3: "2.3", 4: "2.12"})
declare("BIDIRECTIONAL_SEQUENCE_LSTM").since("1.14", foreign={3: "1.14"})
declare("RNN").since("1.5", foreign={2: "1.14", 3: "2.3"})
declare("UNIDIRECTIONAL_SEQUENCE_RNN").since("1.14", foreign={2: "1.14", 3: "2.3"})
declare("BIDIRECTIONAL_SEQUENCE_RNN").since("1.14", foreign={2: "1.14", 3: "2.3"})
declare("SVDF").since("1.5", foreign={2: "1.14", 3: "2.2", 4: "2.3"})
