"""Sorts and top-k. A comparator is read as a list of keys, which kernels can sort by."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tflconv.formulas.indexing import argsort, take_along, top_k
from tflconv.frontends.stablehlo.ops.elementwise import total_order_key
from tflconv.frontends.stablehlo.ops.reduction import counts_along
from tflconv.frontends.stablehlo.registry import Body, lowers
from tflconv.frontends.stablehlo.syntax import TensorType
from tflconv.frontends.stablehlo.values import Item, leaves, shaped_like
from tflconv.ir.build import (
    broadcast_to,
    cast,
    equal,
    iota,
    move_axis,
    not_equal,
    size_of,
    total,
    unsqueeze,
    where,
)
from tflconv.ir.dims import Dim
from tflconv.ir.function import Function
from tflconv.ir.node import Const, Param, Value, normal_axis
from tflconv.ir.ops.elementwise import And, Elementwise, Equal, Less, Or
from tflconv.ir.ops.movement import agreed_size
from tflconv.ir.types import Type, boolean, i32
from tflconv.support.diagnostics import Invalid

#: Whether one element of each tensor comes before another.
Precedes = Callable[[Sequence[Value], Sequence[Value]], Value]


class _Key(NamedTuple):
    values: Value
    descending: bool


def _numpy_order(x: Value) -> Value:
    """JAX's key for floats: zeros are equal and NaN is last, which is how the kernel sorts them."""
    return total_order_key(where(not_equal(x, x), math.nan, where(equal(x, 0), 0, x)))


class _Comparator:
    """A comparator's formula on scalars, whose parts can be told apart and applied to tensors."""

    def __init__(self, precedes: Precedes, tensors: Sequence[Value]) -> None:
        self._tensors = tensors
        self._left, self._right = ([Param(Type(x.dtype, ())) for x in tensors] for _ in range(2))
        self._formula = precedes(self._left, self._right)
        self._numbers: dict[object, int] = {}

    def _spelling(self, x: Value, side: Sequence[Value]) -> int | None:
        """A number for the formula, if it is an elementwise one of only this side's elements."""
        found: dict[Value, int] = {}
        for node in Function([], [x]).nodes:
            if node in side:
                key: object = side.index(node)
            elif isinstance(node, Const):
                key = node.key
            elif isinstance(node, Elementwise):
                key = tuple(found[part] if isinstance(part, Value) else part for part in node.key)
            else:
                return None
            found[node] = self._numbers.setdefault(key, len(self._numbers))
        return found[x]

    def _mirrored(self, a: Value, b: Value) -> int | None:
        """The spelling that `a` has of the left elements and `b` of the right ones."""
        spelling = self._spelling(a, self._left)
        return spelling if spelling == self._spelling(b, self._right) else None

    def _key(self, a: Value, b: Value) -> _Key | None:
        if descending := self._mirrored(a, b) is None:
            a, b = b, a
        if (spelling := self._mirrored(a, b)) is None:
            return None
        for element, x in zip(self._left, self._tensors, strict=True):
            is_plain = x.dtype.is_float and x.dtype.bits <= 32 and not descending
            if is_plain and spelling == self._spelling(_numpy_order(element), self._left):
                return _Key(x, descending)
        values = Function([], [a]).copy(dict(zip(self._left, self._tensors, strict=True)))[a]
        return _Key(broadcast_to(values, self._tensors[0].shape), descending)

    def keys(self) -> list[_Key] | None:
        """The keys of `a < b or a == b and ...`, most significant first."""
        keys: list[_Key] = []
        formula = self._formula
        while True:
            match formula:
                case Less(a, b) if key := self._key(a, b):
                    return [*keys, key]
                case Or(Less(a, b), And(Equal(c, d), formula)) if key := self._key(a, b):
                    tied = {self._mirrored(c, d), self._mirrored(d, c)} - {None}
                    if not tied & {self._mirrored(a, b), self._mirrored(b, a)}:
                        return None
                    keys.append(key)
                case _:
                    return None


def _places(precedes: Precedes, tensors: Sequence[Value]) -> Value:
    """The place of each element under any comparator, from comparing all pairs."""
    these, others = ([unsqueeze(x, axis) for x in tensors] for axis in (-1, -2))
    size = tensors[0].shape[-1]
    is_earlier = iota(size) < unsqueeze(iota(size), 1)
    is_before = precedes(others, these) | (is_earlier & ~precedes(these, others))
    places = total(cast(is_before, i32), [-1], keepdims=False)
    return broadcast_to(places, tensors[0].shape)


def _first(items: Sequence[Item], comparator: Body, axis: int, count: Dim | None = None) -> Any:
    """The first `count` along `axis`, in the comparator's stable order."""

    def precedes(left: Sequence[Value], right: Sequence[Value]) -> Value:
        pairs = zip(shaped_like(items, iter(left)), shaped_like(items, iter(right)), strict=True)
        match comparator(*(item for pair in pairs for item in pair)):
            case [Value() as result] if result.dtype is boolean:
                return result
        raise Invalid("its comparator does not give one bool")

    originals = leaves(items)
    if len({x.rank for x in originals}) != 1:
        raise Invalid("it needs operands of one shape")
    for sizes in zip(*(x.shape for x in originals), strict=True):
        agreed_size(sizes, "the sizes of its operands")
    axis = normal_axis(axis, originals[0].rank)
    tensors = [move_axis(x, axis, -1) for x in originals]
    keys = _Comparator(precedes, tensors).keys() or [_Key(_places(precedes, tensors), False)]
    order = None
    for index, (values, descending) in reversed(list(enumerate(keys))):
        values = take_along(values, order, -1) if order else values
        if index:
            step = argsort(values, -1, descending)
        else:
            best, step = top_k(values, values.shape[-1] if count is None else count, -1, descending)
        order = take_along(order, step, -1) if order else step
    assert order

    def sorted_like(original: Value, x: Value) -> Value:
        if x is keys[0].values:
            return best
        return cast(order, x.dtype) if counts_along(original, axis) else take_along(x, order, -1)

    results = map(sorted_like, originals, tensors)
    return shaped_like(items, (move_axis(x, -1, axis) for x in results))


@lowers("sort", on=object)
def sort(*items: Item, dimension: int = -1, is_stable: bool = False, regions: list[Body]) -> Any:
    if not isinstance(dimension, int):
        raise Invalid("its dimension is not an axis")
    return _first(items, regions[0], dimension)


def _top_k(x: Value, k: Dim, largest: bool = True) -> tuple[Value, Value]:
    """XLA puts NaN above infinity and 0 above -0, and the float kernel does neither."""
    if not x.dtype.is_float:
        return top_k(x, k, -1, largest)
    _, indices = top_k(total_order_key(x), k, -1, largest)
    return take_along(x, indices, -1), indices


def _declared_size(results: Sequence[Any], axis: int) -> int | None:
    match results:
        case [TensorType(shape), *_] if shape:
            return shape[normal_axis(axis, len(shape))]
    raise Invalid("its results are not tensors")


@lowers("chlo.top_k", "mhlo.topk", "stablehlo.topk")
def fixed_top_k(x: Value, *, k: int, largest: bool = True, is_stable: bool = True) -> Any:
    if not isinstance(k, int):
        raise Invalid("its k is not a number")
    return _top_k(x, k, largest)


@lowers("custom_call.mhlo.topk", "custom_call.TopK")
def top_k_call(x: Value, *, results: list[Any], backend_config: Any = None, **_: Any) -> Any:
    if (k := _declared_size(results, -1)) is None:
        raise Invalid("its result does not say how many elements it takes")
    return _top_k(x, k, not isinstance(backend_config, dict) or backend_config.get("largest", True))


@lowers("custom_call.stablehlo.dynamic_top_k")
def dynamic_top_k(x: Value, k: Value, *shapes: Value, **_: Any) -> Any:
    return _top_k(x, size_of(k))


@lowers("custom_call.ApproxTopK", "custom_call.stablehlo.dynamic_approx_top_k")
def approximate_top_k(
    *operands: Value,
    results: list[Any],
    function: Callable[[str], Body],
    called_computations: Sequence[str],
    backend_config: Any,
    **_: Any,
) -> Any:
    """It is exact, as on XLA's CPU. After the tensors come their initial values, and maybe k."""
    if len(called_computations) != 1 or not isinstance(backend_config, dict):
        raise Invalid("it needs a comparator and a dictionary of options")
    axis, count = backend_config.get("reduction_dim", -1), len(results)
    k: Dim | None = _declared_size(results, axis)
    if len(operands) < 2 * count + (k is None):
        raise Invalid(f"it has {len(operands)} operands")
    k = size_of(operands[2 * count]) if k is None else k
    return _first(operands[:count], function(called_computations[0]), axis, k)
