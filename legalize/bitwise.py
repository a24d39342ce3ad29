"""Bitwise ops and shifts, as the few kernels that LiteRT has for them and as plain arithmetic."""

from __future__ import annotations

import numpy as np

from tflconv.ir.build import cast, clip, maximum, where
from tflconv.ir.constants import const, constant, fold, scalar
from tflconv.ir.node import Value
from tflconv.ir.ops.elementwise import And, Binary, Cast, Mul, Or, ShiftLeft, ShiftRight, Xor
from tflconv.ir.ops.indexing import Gather
from tflconv.ir.ops.regroup import Regroup
from tflconv.ir.rewrite import Rules
from tflconv.ir.types import Array, boolean, i32, i64, integer_type, u32, u64
from tflconv.passes.tidy import holds

BITWISE = Rules()


class ClampedShift(Binary):
    """RIGHT_SHIFT, which holds its amount between zero and one less than the width."""

    def evaluate(self, a: Array, b: Array) -> Array:
        return np.asarray(a >> b.clip(0, self.dtype.bits - 1))


@BITWISE.rule
def mask_as_remainder(op: And) -> Value | None:
    mask = scalar(op.b)
    if not isinstance(mask, int) or op.dtype in (boolean, u32, u64):
        return None
    is_low_bits = 0 <= mask < op.dtype.limits[1] and not mask & (mask + 1)
    return op.a % (op.b + 1) if is_low_bits else None


def _possible_bits(x: Value) -> int:
    """A mask of the bits that may be set in `x`, as far as a shift by a constant tells."""
    every = (1 << x.dtype.bits) - 1
    match x:
        case Cast(source) if source.dtype.is_integer and source.dtype.bits == x.dtype.bits:
            return _possible_bits(source)
        case Mul(_, b) if isinstance(factor := scalar(b), int):
            return -(factor & -factor) & every
        case ClampedShift(_, b) if x.dtype.kind == "u" and isinstance(amount := scalar(b), int):
            return every >> min(amount, x.dtype.bits - 1)
    return number & every if isinstance(number := scalar(x), int) else every


@BITWISE.rule
def union_as_sum(op: Or | Xor) -> Value | None:
    """A sum counts the shared bits twice. The halves of a rotation share none."""
    a, b = op.a, op.b
    if op.dtype is boolean or (isinstance(op, Xor) and op.dtype.bits < 64):
        return None
    if not _possible_bits(a) & _possible_bits(b):
        return a + b
    return a + b - ((a & b) if isinstance(op, Or) else (a & b) * 2)


def _bounded(amount: Value, low: int) -> Value:
    """`amount` as int32, between `low` and the width. Huge unsigned amounts count as negative."""
    bits = amount.dtype.bits
    return cast(clip(cast(amount, i64 if bits == 64 else i32), low, bits), i32)


@BITWISE.rule
def shift_left_as_product(op: ShiftLeft) -> Value:
    powers = np.array([0, *(1 << n for n in range(op.dtype.bits)), 0], np.uint64)
    return op.a * Gather(const(powers, op.dtype), _bounded(op.b, -1) + 1, 0)


@BITWISE.rule
def shift_right(op: ShiftRight) -> Value:
    x, amount, bits = op.a, op.b, op.dtype.bits
    if bits == 64:
        return _shift_halves(x, amount)
    known = constant(amount)
    if known is not None and ((known >= 0) & (known < bits)).all():
        if holds(i32, x.dtype) and (known < 31).all():
            return cast(cast(x, i32) // (const(1, i32) << cast(amount, i32)), x.dtype)
        return ClampedShift(x, amount)
    if x.dtype.kind == "i":
        return ClampedShift(x, where(amount < 0, bits, amount))
    return where(amount < bits, ClampedShift(x, amount), 0)


def _shift_halves(x: Value, amount: Value) -> Value:
    """No kernel shifts or divides 64 bits, so each half moves by itself."""
    steps = _bounded(amount, -1)
    steps = fold(where(steps < 0, 64, steps))
    half = integer_type(x.dtype.kind, 32)
    words = Regroup(x, u32)
    high = cast(words[..., 1], half) >> cast(maximum(steps - 32, 0), half)
    low = words[..., 0] >> cast(steps, u32)
    return cast((cast(high, i64) << cast(maximum(32 - steps, 0), i64)) + cast(low, i64), x.dtype)
