"""Elementwise arithmetic, comparisons and casts."""

from collections.abc import Callable

from tflconv.ir.build import cast, not_equal, reshape, where
from tflconv.ir.node import Value
from tflconv.ir.ops import elementwise as ops
from tflconv.ir.types import f32, f64
from tflconv.onnx.registry import lowers
from tflconv.onnx.tensors import element_type


def _unary(name: str, formula: Callable[[Value], Value]) -> None:
    lowers(name)(lambda x: formula(x))


def _binary(name: str, formula: Callable[[Value, Value], Value]) -> None:
    @lowers(name)
    def lowering(a: Value, b: Value, *, broadcast: int = 0, axis: int | None = None) -> Value:
        if broadcast and axis is not None:  # before opset 7, `b` lines up with `a` from `axis`
            b = reshape(b, (*b.shape, *[1] * (a.rank - axis % a.rank - b.rank)))
        return formula(a, b)


def power(base: Value, exponent: Value) -> Value:
    if base.dtype.is_integer and exponent.dtype.is_float:
        return _integer_root(base, exponent)
    return base ** cast(exponent, base.dtype)


def _integer_root(base: Value, exponent: Value) -> Value:
    """Whole exponents stay in integers, where a float would lose the last digits."""
    exponent = cast(exponent, f64 if exponent.dtype is f64 else f32)
    rounded = cast(cast(base, exponent.dtype) ** exponent, base.dtype)
    is_fraction = not_equal(ops.Floor(exponent), exponent)
    return where(is_fraction, rounded, base ** cast(exponent, base.dtype))


_unary("Identity", lambda x: x)
_unary("Sqrt", ops.Sqrt)
_unary("Erf", ops.Erf)
_unary("IsNaN", lambda x: not_equal(x, x))

_binary("Add", ops.Add)
_binary("Sub", ops.Sub)
_binary("Mul", ops.Mul)
_binary("Div", ops.Div)
_binary("Pow", power)


@lowers("Where")
def select(condition: Value, a: Value, b: Value) -> Value:
    return where(condition, a, b)


@lowers("Cast", since=6)
def cast_to(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast(x, element_type(to))
