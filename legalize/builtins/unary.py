"""Functions of one operand, activations, and changes of dtype."""

from functools import partial

from tflconv.ir.types import Quantization, bf16, f16, f32, f64, i2, i4, i8, i16, i32, u8, u16, u32
from tflconv.legalize.builtins.quantized import RESCALED, Constraint
from tflconv.legalize.builtins.spec import (
    ANY,
    BOOL,
    CASTABLE,
    FLOAT,
    INT8,
    INT16,
    NUMBER,
    declare,
    version,
)
from tflconv.legalize.builtins.uses import (
    data_is,
    is_int8,
    is_int16,
    is_per_channel,
    takes_or_gives,
)

_is_quantized = data_is(i8, i16)
#: In LiteRT 1.1 and 1.2, XNNPACK takes these at any rank, and then fails above 6.
_unary = partial(declare, max_rank=6, in_xnnpack=True)
_function = partial(_unary, options=None, dtypes=FLOAT)
_function("FLOOR").since("1.9")
_function("SIN", in_xnnpack=False).since("1.9")
_function("CEIL ROUND").since("1.14")
_function("LOG", in_xnnpack=False).since("1.14", version(2, "2.15", _is_quantized))
_function("SQRT").since("1.10", version(2, "litert-2.0", _is_quantized))
_function("RSQRT").since("1.10", version(2, "2.5", is_int8), version(3, "2.15", is_int16))
_unary("EXP", dtypes=FLOAT, in_xnnpack=False).since("1.7", version(2, "2.12", _is_quantized))
_unary("COS", dtypes=FLOAT, in_xnnpack=False).since("1.14")
_unary("NEG", dtypes=NUMBER).since("1.9")
#: TFLite 2.14 crashes on the least int32.
_unary("ABS", dtypes=FLOAT).since(
    "1.13",
    version(2, "2.4", is_int8),
    version(3, "2.5", is_int16),
    version(5, "2.12", data_is(i32)),
)
declare("SIGN", dtypes=(f32, f64, i32)).since("2.11", version(2, "2.12", data_is(i32)))
declare("LOGICAL_NOT", dtypes=BOOL).since("1.11")
declare("SQUARE ZEROS_LIKE").since("1.12")
declare("COMPLEX_ABS IMAG REAL").since("2.5")
declare("STABLEHLO_CBRT").since("2.17")

# ---- Activations -----------------------------------------------------------------------------

_PROBABILITY = Constraint(Quantization((1 / 256,), (-128,)))
_function("TANH", quantized=Constraint(Quantization((1 / 128,), (0,)))).since("1.14", INT8, INT16)
_function("LOGISTIC", quantized=_PROBABILITY).since("1.14", INT8, INT16)
_function("ELU", quantized=Constraint("free", has_int16=False)).since("1.14")
_function("RELU", quantized=RESCALED, passes_scales=True).since(
    "1.5", version(2, "2.1", data_is(i8, u8)), version(3, "2.5", is_int16)
)
_function("RELU6", quantized=RESCALED).since("1.5", INT8, version(3, "2.5", is_int16))
_function("RELU_N1_TO_1", quantized=RESCALED._replace(has_int16=False)).since("1.5")
#: The int16 kernel came late, and reads int16 slopes as bytes.
_SLOPED = RESCALED._replace(data=(0, 1), max_rank=4, has_int16=False, is_slow=True)
_function("PRELU", max_rank=4, quantized=_SLOPED, in_xnnpack=False).since(
    "1.8", version(1, "2.21", is_int16)
)
_unary("LEAKY_RELU", dtypes=FLOAT, quantized=RESCALED, passes_scales=True).since(
    "1.13.1", version(2, "2.3", is_int16)
)
_unary(
    "HARD_SWISH", dtypes=FLOAT, quantized=Constraint("free", ratios=(2**-8, 2**6), has_int16=False)
).since("1.15")
_unary("GELU", dtypes=FLOAT, quantized=Constraint("free", is_slow=True)).since(
    "2.9", version(2, "2.9", data_is(i8, u8)), version(1, "litert-1.3", is_int16)
)
declare(
    "SOFTMAX",
    dtypes=FLOAT,
    max_rank=6,
    quantized=_PROBABILITY._replace(max_rank=4, is_slow=True),  # as the int16 kernel has
    in_xnnpack=True,
    in_place=1,
    fragile_axes=lambda op: [op.rank - 1],
).since("1.5", INT8, INT16)
declare("LOG_SOFTMAX").since("1.14", INT8)
declare("RELU_0_TO_1").since("2.10")

# ---- Dtypes ----------------------------------------------------------------------------------

declare("CAST", options=None, dtypes=CASTABLE, operand_count=1, unpacks=True).since(
    "1.5",
    version(2, "2.7", takes_or_gives(u32)),
    version(3, "2.8", takes_or_gives(i8)),
    version(4, "2.9", takes_or_gives(u16)),
    version(5, "2.12", takes_or_gives(f16, f64)),
    version(7, "litert-1.2", takes_or_gives(bf16)),
    foreign={6: "2.15", 8: "2.21"},
)
declare("BITCAST", dtypes=ANY, is_view=True).since("2.13")
#: The kernels that clamp or spell it out take no higher rank.
declare("QUANTIZE", dtypes=FLOAT, max_rank=5, operand_count=1).since(
    "1.14",
    version(2, "1.15", lambda use: use.op.dtype is i16),
    version(3, "2.7", is_per_channel),
    foreign={4: "2.21", 6: "2.22"},
)
declare("DEQUANTIZE", dtypes=(f16,), operand_count=1, unpacks=True).since(
    "1.13.1",
    INT8,
    version(3, "1.15", data_is(i16, f16)),
    version(5, "2.7", is_int8, is_per_channel),
    version(6, "2.18", data_is(i4)),
    version(7, "2.21", data_is(i2)),
    foreign={4: "2.2", 8: "2.22"},
)
declare("DENSIFY", unpacks=True).since("2.2")
declare("FAKE_QUANT").since("1.5", foreign={2: "1.10"})
