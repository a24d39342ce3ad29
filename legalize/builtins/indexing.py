"""Ops that take or give indices, and reductions."""

import math
from functools import partial

from tflconv.ir.types import bf16, boolean, f16, f32, i4, i8, i16
from tflconv.legalize.builtins import forms
from tflconv.legalize.builtins.op import Builtin, listed_axes
from tflconv.legalize.builtins.quantized import PICKED, RESCALED
from tflconv.legalize.builtins.spec import (
    BOOL,
    FLOAT,
    INT8,
    MOVABLE,
    NUMBER,
    NUMBER32,
    declare,
    fault,
    version,
)
from tflconv.legalize.builtins.uses import (
    data_is,
    is_blockwise,
    is_int8,
    is_int16,
    is_per_channel,
    sets,
)


def _summed_axes(op: Builtin) -> list[int]:
    """From LiteRT 1.1 to 2.1, XNNPACK leaves the sum of nothing unwritten."""
    return listed_axes(op) if op.dtype is f32 and op.operands[1].known is not None else []


declare(
    "GATHER", dtypes=(*MOVABLE, boolean), quantized=PICKED, min_operands=2, reads_part=True
).since(
    "1.6",
    INT8,
    version(3, "1.15", data_is(boolean)),
    version(4, "2.4", is_int16),
    version(5, "2.5", sets("batch_dims")),
    version(7, "2.15", data_is(i4)),
    version(1, "2.20", data_is(f16, bf16)),
    foreign={6: "2.13"},
)
declare(
    "EMBEDDING_LOOKUP", options=None, dtypes=FLOAT, data=1, min_operands=2, reads_part=True
).since(
    "1.13",
    version(3, "1.14", is_int8),
    version(4, "2.18", data_is(i4)),
    version(4, "2.18", is_per_channel),
    fault(is_blockwise, until="litert-1.4", use=[forms.scales_looked_up]),
    foreign={5: "2.22"},
)
declare("GATHER_ND", reads_part=True).since(
    "1.14", version(3, "2.5", is_int16), foreign={2: "2.3", 4: "2.13", 5: "2.16"}
)
declare("EMBEDDING_LOOKUP_SPARSE HASHTABLE_LOOKUP LSH_PROJECTION SKIP_GRAM").since("1.5")
declare("STABLEHLO_GATHER").since("2.16")

declare("SCATTER_ND", dtypes=NUMBER, data=1, sizing=(2,)).since("2.1")
declare("UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX", dtypes=NUMBER32, sizing=(1, 2)).since("2.10")
declare("UNSORTED_SEGMENT_MIN", dtypes=NUMBER32, sizing=(1, 2)).since("2.11")
declare("UNSORTED_SEGMENT_SUM", sizing=(1, 2)).since("2.10")
declare("SEGMENT_SUM", sizing=(1,)).since("2.2")
declare("STABLEHLO_SCATTER").since("2.15")
declare("SPARSE_TO_DENSE", sizing=(1,)).since("1.9", foreign={2: "1.14", 3: "1.15"})
declare("ONE_HOT", sizing=(1,)).since("1.11")

declare("ARG_MAX ARG_MIN", dtypes=NUMBER32, sizing=(1,)).since(
    "1.9", INT8, version(3, "2.9", data_is(boolean))
)
declare("TOPK_V2", options="TopKV2Options", dtypes=MOVABLE, sizing=(1,)).since(
    "1.7", INT8, version(3, "2.13", is_int16)
)
declare("WHERE", dtypes=BOOL, sizing=(0,)).since("1.14", foreign={2: "2.8"})
declare("NON_MAX_SUPPRESSION_V4", dtypes=FLOAT, sizing=(2,)).since("2.1")
declare("NON_MAX_SUPPRESSION_V5", sizing=(2,)).since("2.1")
declare("UNIQUE", sizing=(0,)).since("1.14")
declare("BUCKETIZE").since("2.8")

_reduces = partial(declare, options="ReducerOptions", dtypes=NUMBER, max_rank=6, sizing=(1,))
_INT16 = version(3, "2.5", is_int16)
_reduces("REDUCE_MAX", quantized=PICKED, of_nothing=-math.inf).since("1.11", INT8, _INT16)
_reduces("REDUCE_MIN", quantized=PICKED, of_nothing=math.inf).since("1.11", INT8, _INT16)
_reduces("SUM", fragile_axes=_summed_axes).since("1.10", version(2, "1.15", is_int8))
_BIASED = RESCALED._replace(is_faithful=False)  # the built-in kernel is, by most of a step
_reduces("MEAN", dtypes=FLOAT, quantized=_BIASED, in_xnnpack=True).since(
    "1.6", INT8, version(3, "2.4", is_int16)
)
_reduces("REDUCE_PROD").since("1.11", version(2, "2.6", data_is(i8, i16)))
_reduces("REDUCE_ANY", dtypes=BOOL).since("1.11")
_reduces("REDUCE_ALL", dtypes=BOOL).since("2.6")
declare("CUMSUM", dtypes=NUMBER).since("2.4")
