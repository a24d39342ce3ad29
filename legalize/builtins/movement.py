"""Ops that move, repeat or pad elements, and ops on shapes."""

from functools import partial
from itertools import takewhile

from tflconv.ir.types import boolean, f32, i8, i16, i32, i64, u8, u32
from tflconv.legalize.builtins import forms
from tflconv.legalize.builtins.op import Builtin, listed_axes
from tflconv.legalize.builtins.quantized import PICKED, Constraint
from tflconv.legalize.builtins.spec import (
    ANY,
    INT8,
    INT16,
    MOVABLE,
    NUMBER,
    declare,
    fault,
    version,
)
from tflconv.legalize.builtins.uses import Use, data_is, is_int8, is_int16, rank_above

#: XNNPACK leaves a CONCATENATION of more.
MAX_XNNPACK_PARTS = 5


def _unpadded_axes(op: Builtin) -> list[int]:
    """It wants an element to reflect, even where it adds none."""
    return [axis for axis, size in enumerate(op.operands[0].shape) if size == op.shape[axis]]


def _leading_axes(op: Builtin) -> list[int]:
    """Those that stay in front, by whose sizes TFLite 2.14 divides."""
    if op.operands[1].known is None:
        return []
    moved = [axis for axis in listed_axes(op) if op.operands[0].shape[axis] != 1]
    kept = takewhile(lambda pair: pair[0] == pair[1], zip(moved, sorted(moved), strict=True))
    return [axis for axis, _ in kept]


def _whole_axes(op: Builtin) -> list[int]:
    """Of a slice that XNNPACK takes, which in LiteRT 1.2 wants an element to start at."""
    is_taken = op.dtype is f32 and all(x.is_constant for x in op.operands[1:])
    return _unpadded_axes(op) if is_taken and op.rank == op.operands[0].rank else []


def _may_write_into_nothing(use: Use) -> bool:
    """Up to LiteRT 2.1, it fills the first row of an axis that it stretches to none."""
    return forms.vanishing_axis(use.op) is not None


_PICKED_8_BITS = Constraint("picked", has_int16=False)
_moves = partial(declare, dtypes=(*MOVABLE, boolean, u32), quantized=PICKED)
_moves("RESHAPE", options=None, dtypes=ANY, sizing=(1,), is_view=True, passes_clamps=True).since(
    "1.5"
)
_moves(
    "TRANSPOSE",
    dtypes=(*MOVABLE, boolean),
    in_xnnpack=True,
    once_fragile_axes=_leading_axes,
    max_rank=6,
    operand_count=2,
    sizing=(1,),
    passes_clamps=True,
).since(
    "1.6",
    INT8,
    version(3, "1.15", data_is(boolean)),
    version(4, "2.3", rank_above(4)),
    version(5, "2.4", is_int16),
    version(6, "2.12", rank_above(5)),
    foreign={7: "litert-1.2"},
)
_moves("CONCATENATION", max_rank=6, quantized=Constraint("picked", data=None)).since(
    "1.5", INT8, INT16, version(4, "2.14", data_is(u32)), foreign={5: "2.22"}
)
_moves(
    "DEPTH_TO_SPACE",
    dtypes=NUMBER,
    quantized=_PICKED_8_BITS,
    in_xnnpack=True,
    passes_clamps=True,
    needs_batch=True,
).since("2.1", version(2, "2.5", is_int8))
_moves("BROADCAST_TO", dtypes=ANY, max_rank=8, sizing=(1,)).since(
    "2.5",
    version(3, "2.5", data_is(i8, i16)),
    fault(_may_write_into_nothing, use=[forms.broadcast_in_two_steps]),
    number=2,
)
_moves("TILE", dtypes=(*NUMBER, i8, u8, boolean), quantized=_PICKED_8_BITS, sizing=(1,)).since(
    "1.10.1", version(3, "2.8", is_int8), foreign={2: "2.2"}
)
_moves(
    "REVERSE_V2",
    dtypes=(*MOVABLE, boolean),
    max_rank=8,
    fragile_axes=lambda op: range(listed_axes(op)[0] + 1, op.rank),
).since("1.14", version(2, "2.2", data_is(boolean)), version(3, "2.5", is_int8))
declare("SQUEEZE", is_view=True).since("1.6", foreign={2: "2.5"})
declare("EXPAND_DIMS", is_view=True, sizing=(1,)).since("1.10")
declare("PACK").since("1.11", INT8, INT16, foreign={4: "2.13"})
declare("UNPACK").since("1.11", INT8, version(4, "2.3", is_int16), foreign={3: "2.2"})
declare("SPACE_TO_DEPTH").since("1.5", INT8)
declare("BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND", sizing=(1, 2)).since(
    "1.6", INT8, version(4, "2.12", is_int16), foreign={3: "2.3"}
)
declare("MATRIX_DIAG MATRIX_SET_DIAG REVERSE_SEQUENCE").since("1.14")

_slices = partial(_moves, max_rank=5, sizing=(1, 2, 3), reads_part=True, passes_clamps=True)
_slices("SLICE").since(
    "1.14",
    INT8,
    version(4, "2.4", is_int16),
    version(5, "2.5", rank_above(4)),
    version(6, "2.14", data_is(u32)),
    foreign={3: "1.14", 7: "2.21"},
)
_slices("STRIDED_SLICE", once_fragile_axes=_whole_axes).since(
    "1.6",
    INT8,
    version(3, "2.1", data_is(boolean)),
    version(4, "2.2", rank_above(4)),
    version(7, "2.14", data_is(u32)),
    foreign={5: "2.5", 6: "2.6", 8: "2.14"},
)
declare(
    "DYNAMIC_UPDATE_SLICE",
    dtypes=(*NUMBER, i8, boolean),
    quantized=Constraint("picked", (0, 1)),
    in_place=1,
).since("2.9", version(4, "litert-1.3", is_int16), foreign={2: "2.17", 3: "litert-1.1", 5: "2.22"})
declare("SPLIT", data=1, sizing=(0,)).since(
    "1.5", INT8, version(4, "2.3", is_int16), foreign={3: "1.14"}
)
declare("SPLIT_V", sizing=(1, 2)).since("1.13.1", version(2, "2.3", data_is(i8, i16)))

_PAD_VERSIONS = (
    INT8,
    version(3, "2.4", is_int16),
    version(4, "2.6", rank_above(4)),
    version(5, "litert-2.0", data_is(boolean)),
)
_pads = partial(_moves, dtypes=NUMBER, max_rank=5, sizing=(1,))
_pads("PAD", in_xnnpack=True).since("1.5", *_PAD_VERSIONS)
_pads("PADV2", options="PadV2Options", quantized=Constraint("picked", (0, 2))).since(
    "1.9", *_PAD_VERSIONS
)
_moves("MIRROR_PAD", dtypes=MOVABLE, sizing=(1,), fragile_axes=_unpadded_axes).since(
    "1.13.1", version(2, "2.3", is_int8), version(3, "2.12", is_int16)
)
declare("DILATE").since("2.15")
declare("STABLEHLO_PAD").since("2.16")

declare("SHAPE", dtypes=ANY).since("1.10")
declare("BROADCAST_ARGS", options=None, dtypes=(i32, i64)).since("2.6")
declare("RANGE", dtypes=NUMBER, sizing=(0, 1, 2)).since("1.13", version(2, "2.14", data_is(i64)))
declare("RANK").since("1.14")
declare("FILL", data=1, sizing=(0,)).since(
    "1.13", version(3, "2.5", data_is(i8, i16)), foreign={2: "2.3", 4: "2.12"}
)
