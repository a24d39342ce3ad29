"""Canonical forms, so that later patterns have one spelling to look for."""

import math

import numpy as np

from tflconv.ir.analysis.floats import Given, bounds
from tflconv.ir.build import broadcast_to, concat, narrow, reshape, transpose
from tflconv.ir.constants import constant, evaluate, scalar
from tflconv.ir.dims import at_most, static
from tflconv.ir.node import GROWTH_LIMIT, Const, Value
from tflconv.ir.ops.control import While
from tflconv.ir.ops.elementwise import (
    Add,
    And,
    Clamp,
    Div,
    Elementwise,
    Maximum,
    Minimum,
    Mul,
    Neg,
    Not,
    Or,
    Pow,
    Rsqrt,
    Select,
    Sqrt,
    Sub,
    broadcast_shapes,
)
from tflconv.ir.ops.indexing import Gather
from tflconv.ir.ops.movement import Broadcast, Concat, Reshape, Slice, Transpose, UpdateSlice
from tflconv.ir.rewrite import Rules, is_magnified, used_once
from tflconv.ir.types import Array, boolean
from tflconv.passes.scaling import is_power_of_two
from tflconv.passes.tidy import TIDY

SIMPLIFY = Rules(TIDY)


def stretched(x: Value, op: Value) -> Value:
    """`x` in place of an elementwise `op`, whose other operands may have made it larger."""
    return broadcast_to(x, op.shape)


# ---- Arithmetic ----------------------------------------------------------------------------


def _without_repeats(array: Array) -> Array:
    """`array` with size 1 on each axis along which no bit changes."""
    for axis, size in enumerate(array.shape):
        if size > 1:
            bits = np.moveaxis(array, axis, 0).view(f"u{array.itemsize}")
            # Most constants differ at once.
            if (bits[1] == bits[0]).all() and (bits == bits[:1]).all():
                array = array.take([0], axis)
    return array


@SIMPLIFY.rule
def constant_without_repeats(op: Elementwise) -> Value | None:
    """A constant that was broadcast shrinks back: to a scalar, or to a bias that can be fused."""
    for x in op.operands:
        if not (isinstance(x, Const) and x.rank and 0 < static([x.type.size])[0] <= GROWTH_LIMIT):
            continue
        if x.dtype.kind == "c":
            continue
        least = _without_repeats(evaluate(x))
        others = [y.shape for y in op.operands if y is not x]
        if least.size == 1:
            least = least.reshape(())
        elif least.shape == x.shape or broadcast_shapes(least.shape, *others) != op.shape:
            continue
        small = Const(least, x.dtype)
        return stretched(op.with_operands(small if y is x else y for y in op.operands), op)
    return None


@SIMPLIFY.rule
def broadcast_afterwards(op: Elementwise) -> Value | None:
    """Elementwise ops broadcast by themselves, and often a later one makes this one needless."""
    if not any(isinstance(x, Broadcast) for x in op.operands):
        return None
    return stretched(
        op.with_operands(x.x if isinstance(x, Broadcast) else x for x in op.operands), op
    )


@SIMPLIFY.rule
def neutral_operand(op: Add | Sub | Mul | Div | Pow | And | Or) -> Value | None:
    if isinstance(op, And | Or) and op.dtype is not boolean:
        return None
    neutral = 0 if isinstance(op, Add | Sub | Or) else 1
    return stretched(op.a, op) if scalar(op.b) == neutral else None


@SIMPLIFY.rule
def quotient_as_negation(op: Div) -> Value | None:
    """The processor traps on the least integer."""
    return stretched(-op.a, op) if op.dtype.kind == "i" and scalar(op.b) == -1 else None


@SIMPLIFY.rule
def neutral_bound(op: Maximum | Minimum) -> Value | None:
    is_neutral = scalar(op.b) == op.dtype.limits[isinstance(op, Minimum)]
    return stretched(op.a, op) if is_neutral else None


@SIMPLIFY.rule
def constants_as_factors_and_terms(op: Sub | Div) -> Value | None:
    if not op.dtype.is_float:
        return None
    match op:
        case Sub(x, Const() as c):
            return x + -c
        case Div(x, Const() as c) if op.dtype.bits >= 32 and is_power_of_two(c):
            return x * (1 / c)
        case Div(x, Sqrt(y) as root) if used_once(root) and _is_positive(y):
            return None if is_magnified() else x * Rsqrt(y)
    return None


def _is_positive(x: Value) -> bool:
    """As a variance plus epsilon is. XNNPACK's RSQRT gives NaN at zero."""
    return bounds(x, Given.NOTHING).low > 0


@SIMPLIFY.rule
def simple_power(op: Pow) -> Value | None:
    x, exponent = op.a, scalar(op.b)
    if exponent in (2, 3, 4):
        square = x * x
        return stretched(square if exponent == 2 else square * (x if exponent == 3 else square), op)
    if op.dtype.is_float and exponent in (0.5, -0.5, -1):
        return stretched(1 / x if exponent == -1 else Sqrt(x) if exponent > 0 else 1 / Sqrt(x), op)
    return None


@SIMPLIFY.rule
def double_negation(op: Neg | Not | Add) -> Value | None:
    match op:
        case Neg(Neg(x)) | Not(Not(x)):
            return x
        case Add(x, Neg(y)) | Add(Neg(y), x):
            return x - y
    return None


@SIMPLIFY.rule
def bounds_as_clamp(op: Maximum | Minimum | Clamp) -> Value | None:
    match op:
        case Maximum(x, b) | Minimum(x, b) if op.dtype.is_float and b.rank == 0:
            if (bound := scalar(b)) is not None and math.isfinite(bound):
                is_low = isinstance(op, Maximum)
                return Clamp(x, bound, math.inf) if is_low else Clamp(x, -math.inf, bound)
        case Clamp(x, low, high) if (low, high) == (-math.inf, math.inf):
            return x
        case Clamp(Clamp(x, inner_low, inner_high), low, high):
            if max(low, inner_low) < min(high, inner_high):
                return Clamp(x, max(low, inner_low), min(high, inner_high))
    return None


@SIMPLIFY.rule
def decided_select(op: Select) -> Value | None:
    match op:
        case Select(condition, a, b) if (taken := scalar(condition)) is not None:
            return stretched(a if taken else b, op)
        case Select(_, a, b) if a is b:
            return stretched(a, op)
        case Select(Not(condition), a, b):
            return Select(condition, b, a)
    return None


# ---- Movement ------------------------------------------------------------------------------


@SIMPLIFY.rule
def merge_transposes(op: Transpose) -> Value | None:
    match op:
        case Transpose(Transpose(x, inner), outer):
            return transpose(x, (inner[axis] for axis in outer))
    return None


@SIMPLIFY.rule
def reshape_and_back(op: Reshape) -> Value | None:
    """As around arithmetic on a reduction, whose axes were dropped and are put back."""
    inner = op.x
    if not isinstance(inner, Elementwise) or not used_once(inner):
        return None
    sources: dict[Value, Value] = {
        x: x.x for x in inner.aligned if isinstance(x, Reshape) and x.shape == inner.shape
    }
    if not sources or any(x not in sources or sources[x].shape != op.shape for x in inner.aligned):
        return None
    return inner.with_operands(sources.get(x, x) for x in inner.operands)


@SIMPLIFY.rule
def merge_broadcasts(op: Broadcast) -> Value | None:
    return broadcast_to(op.x.x, op.shape) if isinstance(op.x, Broadcast) else None


@SIMPLIFY.rule
def move_before_broadcasting(op: Reshape | Transpose) -> Value | None:
    """There is less to move, and the broadcast may reach an op that makes it needless."""
    inner = op.x
    if not isinstance(inner, Broadcast):
        return None
    if isinstance(op, Transpose):
        return broadcast_to(transpose(inner.x, op.perm), op.shape)
    wide = [axis for axis, size in enumerate(inner.shape) if size != 1]
    if [inner.shape[axis] for axis in wide] != [size for size in op.shape if size != 1]:
        return None
    sizes = (inner.x.shape[axis] for axis in wide)
    return broadcast_to(
        reshape(inner.x, (1 if n == 1 else next(sizes) for n in op.shape)), op.shape
    )


class _Fill(Broadcast):
    """One number, broadcast on the device and not in the file."""

    foldable = False


@SIMPLIFY.rule
def fill_at_run_time(op: While | UpdateSlice) -> Value | None:
    """The blank buffers that these ops start from can be larger than a model's weights."""

    def unstored(x: Value) -> Value:
        match x:
            case Const(Broadcast(number, axes, sizes)) if number.type.size == 1:
                return _Fill(number, axes, sizes)
        return x

    blanks = op.initial if isinstance(op, While) else [op.x]
    operands = tuple(unstored(x) if x in blanks else x for x in op.operands)
    return None if operands == op.operands else op.with_operands(operands)


@SIMPLIFY.rule
def merge_slices(op: Slice) -> Value | None:
    inner = op.x
    if not isinstance(inner, Slice) or not used_once(inner):
        return None
    ranges = dict(zip(inner.axes, zip(inner.starts, inner.steps, strict=True), strict=True))
    for axis, start, step in zip(op.axes, op.starts, op.steps, strict=True):
        first, stride = ranges.get(axis, (0, 1))
        ranges[axis] = first + start * stride, step * stride
    starts, steps = zip(*ranges.values(), strict=True)
    return Slice(inner.x, tuple(ranges), starts, tuple(op.shape[axis] for axis in ranges), steps)


@SIMPLIFY.rule
def slice_of_one_part(op: Slice) -> Value | None:
    match op:
        case Slice(Concat(parts, axis), (sliced,), (start,), (size,), (1,)) if sliced == axis:
            for part in parts:
                if at_most(0, start) and at_most(start + size, part.shape[axis]):
                    return reshape(narrow(part, axis, start, size), op.shape)
                start -= part.shape[axis]
    return None


@SIMPLIFY.rule
def merge_concats(op: Concat) -> Value | None:
    def is_nested(part: Value) -> bool:
        # The bound keeps a long chain of appends from being copied at every link.
        is_alike = isinstance(part, Concat) and part.axis == op.axis
        return is_alike and len(part.operands) < 16 and used_once(part)

    if not any(map(is_nested, op.parts)):
        return None
    return Concat(
        tuple(x for p in op.parts for x in (p.operands if is_nested(p) else [p])), op.axis
    )


@SIMPLIFY.rule
def rejoin_slices(op: Concat) -> Value | None:
    """Neighbours that were cut from one tensor go back as one part."""
    parts = [op.parts[0]]
    for part in op.parts[1:]:
        match parts[-1], part:
            case Slice(x, (a,), (start,), (size,), (1,)), Slice(
                y, (b,), (then,), (more,), (1,)
            ) if x is y and a == b == op.axis and start + size == then:
                parts[-1] = narrow(x, a, start, size + more)
            case _:
                parts.append(part)
    return reshape(concat(parts, op.axis), op.shape) if len(parts) < len(op.parts) else None


@SIMPLIFY.rule
def regular_gather_as_slice(op: Gather) -> Value | None:
    x, axis, tracked = op.x, op.axis, op.indices.tracked
    if tracked is not None and tracked.size == 1 and tracked.item() is not None:
        return reshape(narrow(x, axis, tracked.item(), 1), op.shape)
    indices = constant(op.indices)
    if indices is None or indices.size < 2:
        return None
    indices = indices.ravel().astype(np.int64)
    steps = np.diff(indices)
    if steps[0] < 1 or (steps != steps[0]).any():
        return None
    return reshape(narrow(x, axis, int(indices[0]), indices.size, int(steps[0])), op.shape)
