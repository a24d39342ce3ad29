"""Arithmetic, comparisons and logic."""

from functools import partial
from itertools import groupby, product, zip_longest

from tflconv.ir.dims import Dim
from tflconv.ir.types import boolean, f32, f64, i8, i16, i32, i64, u8, u16, u32
from tflconv.legalize.builtins.quantized import Constraint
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
from tflconv.legalize.builtins.uses import Use, data_is, is_int8, is_int16, rank_above


def _broadcasts(use: Use) -> bool:
    return use.data.shape != use.second.shape


def _broadcasts_freely(use: Use) -> bool:
    """Floats have a loop of any rank for one run of axes that each operand repeats along."""
    if use.data.dtype is not f32:
        return _broadcasts(use)
    pairs = zip_longest(use.data.shape[::-1], use.second.shape[::-1], fillvalue=1)
    axes = [_repeaters(a, b) for a, b in pairs if (a, b) != (1, 1)]
    patterns = ([who for who, _ in groupby(each) if who] for each in product(*axes))
    return any(len(runs) > len(set(runs)) for runs in patterns)


def _repeaters(a: Dim, b: Dim) -> list[str | None]:
    """Which operand may repeat along an axis. None stands for neither."""
    if a == b:
        return [None]
    if 1 in (a, b):
        return ["first" if a == 1 else "second"]
    return [
        None,
        *(who for who, size in (("first", a), ("second", b)) if not isinstance(size, int)),
    ]


def _amplifies(use: Use) -> bool:
    scales = [each[0] for each in use.scales]
    return len(scales) == 3 and scales[0] * scales[1] >= scales[2]


_SUM = Constraint("free", (0, 1), (2**-10, 2**8))
_basic = partial(
    declare, dtypes=NUMBER, max_rank=6, in_xnnpack=True, fuses_activation=True, in_place=2
)
_basic("ADD", quantized=_SUM, is_commutative=True).since(
    "1.5", INT8, version(3, "2.4", is_int16), version(4, "2.6", data_is(i64)), foreign={5: "2.13"}
)
_basic("SUB", quantized=_SUM).since(
    "1.6",
    INT8,
    version(3, "2.3", _broadcasts, rank_above(4)),
    version(4, "2.4", data_is(i64)),
    version(5, "2.4", is_int16),
    fault(rank_above(5), _broadcasts, until="2.16"),
)
_basic(
    "MUL",
    quantized=Constraint("free", (0, 1), (2**-16, 2**8), multiplies=True, max_rank=4),
    is_commutative=True,
).since(
    "1.5",
    INT8,
    version(3, "1.15", _amplifies),
    version(4, "2.3", is_int16),
    version(5, "2.6", data_is(i64)),
    fault(rank_above(4), _broadcasts_freely, until="2.16"),
    foreign={6: "2.11", 7: "2.13"},
)
_basic("DIV", dtypes=NUMBER32, max_rank=5).since(
    "1.6", version(2, "2.3", _broadcasts, rank_above(4))
)
declare(
    "MAXIMUM MINIMUM",
    options="MaximumMinimumOptions",
    dtypes=NUMBER,
    max_rank=5,
    quantized=Constraint("picked", (0, 1), max_rank=4),
    in_xnnpack=True,
    is_commutative=True,
).since("1.14", INT8, version(3, "2.3", _broadcasts, rank_above(4)), version(4, "2.3", is_int16))
declare("ATAN2", options="ATan2Options", dtypes=(f32, f64), needs_equal_shapes=True).since("2.10")
declare(
    "STABLEHLO_AND",
    options=None,
    dtypes=(i8, i16, i32, i64),
    max_rank=8,
    needs_equal_shapes=True,
    fragile_axes=lambda op: range(op.rank),
).since("litert-1.1")
declare("ADD_N").since("1.14")
declare("SQUARED_DIFFERENCE").since("1.13.1", version(2, "2.5", is_int8))
declare("STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM").since("2.16")
declare("STABLEHLO_SHIFT_LEFT").since("litert-1.1")

_binary = partial(declare, dtypes=NUMBER, max_rank=4)
_INT16 = version(3, "2.13", is_int16)
_binary("FLOOR_DIV", dtypes=NUMBER32).since("1.14", version(2, "1.14", data_is(f32)), _INT16)
_binary("FLOOR_MOD").since("1.13", foreign={2: "2.13"})
_binary("POW", dtypes=FLOAT).since("1.10")
_binary("LESS").since("1.14", INT8, _INT16)
_binary("LESS_EQUAL").since("1.14", INT8)
_binary("LOGICAL_AND LOGICAL_OR", dtypes=BOOL).since("1.11")
_binary("BITWISE_XOR RIGHT_SHIFT", dtypes=(i8, u8, i16, u16, i32, u32)).since("2.13")
declare("GREATER").since("1.14", INT8)
declare("GREATER_EQUAL").since("1.14", INT8, _INT16)

_equality = partial(_binary, dtypes=(*NUMBER, boolean), is_commutative=True)
_equality("EQUAL").since("1.14", INT8, version(4, "2.13", is_int16), foreign={3: "2.3", 5: "2.21"})
_equality("NOT_EQUAL").since("1.14", INT8, foreign={3: "2.3", 4: "2.21"})

declare(
    "SELECT_V2",
    dtypes=(*MOVABLE, boolean, u32),
    max_rank=5,
    data=1,
    quantized=Constraint("picked", (1, 2)),
).since("2.2", version(2, "2.14", data_is(u32)))
declare("SELECT", data=1).since("1.14", INT8, foreign={3: "2.12", 4: "2.12"})
