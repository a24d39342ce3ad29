"""Making constants, folding ops into them, and reading what is known of a value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tflconv.ir.dims import Dim, Poly, static
from tflconv.ir.node import SMALL, Bundle, Const, Operand, Result, Sizes, Value
from tflconv.ir.types import Array, DType, Type, convert_array, dtype_of, i32, i64


def const(data: Any, dtype: DType | None = None) -> Const:
    array = np.asarray(data)
    with np.errstate(all="ignore"):
        return Const(convert_array(array, dtype), dtype) if dtype else Const(array, dtype_of(array))


class _Deferred(Value):
    decode: Callable[[], Array]
    declared: Type
    foldable = False

    def infer(self) -> Type:
        return self.declared

    def evaluate(self) -> Array:
        return self.decode()


def deferred(decode: Callable[[], Array], declared: Type) -> Const:
    """A constant that is decoded when it is needed, and not kept, unless it is small."""
    is_small = static([declared.size])[0] <= SMALL
    return Const(decode() if is_small else _Deferred(decode, declared), declared.dtype)


class Decoded(Value):
    """Elements that are each spelled by a row along the last axis of `codes`, such as digits."""

    decode: Callable[[Array], Array]
    codes: Value
    element: DType
    foldable = False

    def infer(self) -> Type:
        return Type(self.element, self.codes.shape[:-1])

    def evaluate(self, codes: Array) -> Array:
        return self.decode(np.ascontiguousarray(codes).reshape(-1)).reshape(codes.shape[:-1])


def decoded(decode: Callable[[Array], Array], codes: Array, element: DType) -> Const:
    """Like `deferred`, but `decode` takes any flat run of whole rows, so the constant streams."""
    if codes.size <= SMALL * codes.shape[-1]:
        return Const(decode(codes.reshape(-1)).reshape(codes.shape[:-1]), element)
    return Const(Decoded(decode, Const(codes), element), element)


def sizes(dims: Iterable[Dim], dtype: DType = i64) -> Value:
    """A vector of dims, as a value."""
    dims = tuple(dims)
    return fold(Sizes(dims, Type(dtype, (len(dims),))))


def size_value(dim: Dim, dtype: DType = i32) -> Value:
    """One dim, as an integer scalar."""
    return fold(Sizes((dim,), Type(dtype, ())))


def evaluate(value: Value) -> Array:
    """The contents of a constant value. Intermediate arrays live only while they are needed."""
    if value.known is not None:
        return value.known

    def inputs(node: Value) -> tuple[Value, ...]:
        if node.known is not None:
            return ()
        return (node.data,) if isinstance(node, Const) else node.operands  # type: ignore[return-value]

    order: dict[Value, None] = {}
    stack = [value]
    while stack:
        if pending := [x for x in inputs(stack[-1]) if x not in order]:
            stack += pending
        else:
            order[stack.pop()] = None
    readers = Counter(x for node in order for x in inputs(node))
    arrays: dict[Value, Array] = {}
    for node in order:
        operands = [arrays[x] for x in inputs(node)]
        for x in inputs(node):
            readers[x] -= 1
            if not readers[x]:
                del arrays[x]
        if node.known is not None:
            arrays[node] = node.known
        else:
            arrays[node] = operands[0] if isinstance(node, Const) else node.compute(*operands)
    return arrays[value]


def constant(value: Value) -> Array | None:
    """The contents of `value` if it is constant."""
    return evaluate(value) if value.is_constant else None


def scalar(value: Operand | None) -> float | None:
    """The number that fills `value`, if it is a small constant that holds only one."""
    if not isinstance(value, Value):
        return None if isinstance(value, Poly) else value
    array = value.known
    if array is None or array.dtype == object or not 0 < array.size <= SMALL:
        return None
    first: float = array.item(0)
    return first if array.size == 1 or (array == first).all() else None


def fold(value: Value) -> Value:
    """`value` with no op left in it, if its contents are known; otherwise `value`."""
    if value.footprint is None and value.known is None and type(value) is not Result:
        return value
    if isinstance(value, Const) or len(value.types) != 1:
        return value
    if isinstance(value, Result) and isinstance(value.op, Bundle):
        return value.op.values[value.index]
    if value.is_constant:
        is_small = static([value.type.size])[0] <= SMALL
        return Const(evaluate(value) if is_small else value, value.dtype)
    known = value.known
    if known is not None and value.operands and value.dtype.is_integer:
        dims = tuple(known.flat)
        if not any(dim is None for dim in dims):
            return Sizes(dims, value.type)
    return value
