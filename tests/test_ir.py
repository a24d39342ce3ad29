import numpy as np
import pytest

from tests.support import compile_and_compare, normal
from tflconv.ir.build import concat, dims_of, iota, reshape, size_of, total
from tflconv.ir.constants import const, sizes
from tflconv.ir.dims import fresh
from tflconv.ir.function import Function, Module, Signature
from tflconv.ir.node import Param, Value
from tflconv.ir.ops.control import branch, composite, loop
from tflconv.ir.ops.elementwise import Abs, Cast, Neg, Tanh
from tflconv.ir.printer import format_module
from tflconv.ir.rewrite import Rules, rewrite, used_once
from tflconv.ir.types import Attributes, Type, f32, i32
from tflconv.ir.verify import verify


def module_of(params, *results):
    names = tuple(f"y{i}" for i in range(len(results)))
    return Module({"main": Signature(Function(params, results), names)})


def test_shape_arithmetic_is_known_as_it_is_built():
    n, s = fresh("n"), fresh("s")
    shape = sizes(Param(Type(f32, (n, s, 768))).shape)
    assert dims_of(concat([shape[:2], const([12]), shape[2:] // 12], 0)) == (n, s, 12, 64)


def test_the_driver_merges_duplicates_and_folds_constants():
    x = Param(Type(f32, (2,)), "x")
    function = rewrite(Function([x], [Tanh(x) * (const(2, f32) + 1) + Tanh(x) * 3]), Rules())
    assert [type(op).__name__ for op in function.nodes] == ["Param", "Tanh", "Const", "Mul", "Add"]


def test_rules_that_never_settle_fail_the_tests():
    def regrow(op: Tanh) -> Value | None:
        return Abs(grow(op.x)) if used_once(op) and op not in grown else None

    def grow(x):
        grown[:] = [Tanh(Neg(x))]
        return grown[0]

    grown, x = [], Param(Type(f32, (2,)), "x")
    with pytest.raises(ResourceWarning, match="not settled"):
        rewrite(Function([x], [Tanh(Tanh(x))]), Rules(regrow))


def test_a_rule_is_tried_again_once_another_use_has_gone():
    def fuse(op: Abs) -> Value | None:
        return Abs(op.x.x) if isinstance(op.x, Neg) and used_once(op.x) else None

    def bypass(op: Tanh) -> Value | None:
        return Tanh(op.x.x) if isinstance(op.x, Neg) else None

    x = Param(Type(f32, (2,)), "x")
    function = rewrite(Function([x], [Abs(shared := Neg(x)), Tanh(shared)]), Rules(fuse, bypass))
    assert [y.x for y in function.results] == [x, x]


def test_a_field_cannot_hide_values_among_attributes():
    with pytest.raises(TypeError, match="cannot be tuple"):
        type("Hiding", (Value,), {"__annotations__": {"parts": "tuple[Value, ...]"}})


def test_the_driver_rejects_a_rule_that_changes_the_type():
    def careless(op: Tanh) -> Value:
        return Cast(op.x, i32)

    x = Param(Type(f32, (2,)), "x")
    with pytest.raises(AssertionError, match="careless replaced"):
        rewrite(Function([x], [Tanh(x)]), Rules(careless))


def test_the_driver_notices_rules_that_undo_each_other():
    def there(op: Abs) -> Value:
        return Neg(op.x)

    def back(op: Neg) -> Value:
        return Abs(op.x)

    x = Param(Type(f32, (2,)), "x")
    with pytest.raises(AssertionError, match=r"never settle|contains it"):
        rewrite(Function([x], [Abs(x)]), Rules(there, back))


def test_the_printer_shows_types_sizes_and_constants():
    x = Param(Type(f32, (fresh("n"), 6)), "x")
    assert format_module(module_of([x], reshape(x * 2, (-1, 3)))) == (
        "signature main(%x: float32[n, 6]) {\n"
        "  %0 = Mul(%x, float32 2.0) : float32[n, 6]\n"
        "  %1 = Reshape(%0, to=(2*n, 3)) : float32[2*n, 3]\n"
        "  return y0=%1\n"
        "}\n"
    )


def test_the_verifier_finds_a_value_of_another_function():
    own, foreign = (Param(Type(f32, ()), name) for name in "ab")
    with pytest.raises(AssertionError, match="of another function"):
        verify(module_of([own], own + foreign))


def test_branches_capture_values_and_sizes():
    def formula(x, y):
        doubled = x * 2
        return branch(
            total(y, [0]) > 0,
            lambda: [reshape(doubled, (x.shape[1], x.shape[0])), y],
            lambda: [x[:1] + 1, const([1, 2], f32)],
        )

    def expected(x, y):
        return (
            [(x * 2).reshape(x.shape[::-1]), y] if y.sum() > 0 else [x[:1] + 1, np.float32([1, 2])]
        )

    up, down = np.float32([1, 1]), np.float32([-1, -1])
    runs = [normal(2, 3), up], [normal(4, 5), down], [normal(4, 5), up]
    assert "IF" in compile_and_compare(formula, *runs, expected=expected).opcodes


def test_a_loop_may_grow_what_it_carries():
    def formula(x, count):
        def step(i, rows):
            return i + 1, concat([rows, x[size_of(i), None] * 2], 0)

        return loop([const(0, i32), x[:1]], lambda i, rows: i < count, step)[1]

    def expected(x, count):
        return [np.concatenate([x[:1], x[:count] * 2])]

    runs = [normal(4, 3), np.array(3, np.int32)], [normal(5, 2), np.array(0, np.int32)]
    assert "WHILE" in compile_and_compare(formula, *runs, expected=expected).opcodes


def test_a_composite_is_inlined_with_the_sizes_that_it_computes():
    def formula(count):
        [ramp] = composite("ramp", [count], Attributes(), lambda n: [iota(size_of(n))])
        return reshape(concat([ramp, ramp], 0), (2, ramp.shape[0])) + iota(ramp.shape[0])

    def expected(count):
        return [np.tile(2 * np.arange(count, dtype=np.int32), (2, 1))]

    runs = [np.array(3, np.int32)], [np.array(5, np.int32)]
    compile_and_compare(formula, *runs, expected=expected)
