"""Ops that hold functions, and builders that trace Python callables into them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tflconv.ir.constants import scalar
from tflconv.ir.diagnostics import Unsupported
from tflconv.ir.dims import Dim, fresh, symbols_in
from tflconv.ir.function import Function, Trace
from tflconv.ir.node import Param, Types, Value, Values, bundle
from tflconv.ir.ops.movement import Reshape
from tflconv.ir.types import Attributes, Type


class Renamed(Value):
    """`x`, with its sizes under the symbols that the ops after it know them by."""

    x: Value
    declared: Type
    foldable = False

    def infer(self) -> Type:
        return self.declared._replace(dtype=self.x.dtype)


class Region(Value):
    """An op with functions, each of which takes `captures` as its last parameters."""

    declared: Types
    captures: Values
    foldable = False

    def infer(self) -> Types:
        return self.declared


class If(Region):
    condition: Value
    then: Function
    otherwise: Function


class While(Region):
    """`test` and `body` take the carried values, then the captures; `body` gives the next ones."""

    initial: Values
    test: Function
    body: Function


class Composite(Region):
    """A high-level op of the source, which means `body` and may have a better kernel."""

    name: str
    inputs: Values
    attributes: Attributes
    body: Function

    def inlined(self) -> Value:
        results = self.body.inline([*self.inputs, *self.captures])
        pairs = zip(results, self.declared, strict=True)
        return bundle([x if x.shape == t.shape else Renamed(x, t) for x, t in pairs])


def composite(
    name: str,
    inputs: Sequence[Value],
    attributes: Attributes,
    decompose: Callable[..., Sequence[Value]],
) -> Values:
    trace = Trace()
    # Constants go in as they are, since axes and shapes among them decide the body's types.
    params = [Param(x.type) for x in inputs]
    given = [
        x if x.is_constant or x.known is not None else p
        for x, p in zip(inputs, params, strict=True)
    ]
    [body] = trace.close((params, decompose(*given)))
    types = _joined_types(body.results, body.results, body)
    return Composite(types, tuple(trace.captures), name, tuple(inputs), attributes, body).results


def branch(
    condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> Values:
    """The results of one of two callables. If `condition` is constant, only that one is built."""
    if (taken := scalar(condition)) is not None:
        return tuple(then() if taken else otherwise())
    condition = Reshape(condition, ())
    trace = Trace()
    first, second = trace.close(((), then()), ((), otherwise()))
    types = _joined_types(first.results, second.results, first)
    return If(types, tuple(trace.captures), condition, first, second).results


def loop(
    initial: Sequence[Value], test: Callable[..., Value], body: Callable[..., Sequence[Value]]
) -> Values:
    """The carried values after `body` has been applied to them for as long as `test` holds.

    `body` is built again, with more sizes left open, for as long as it changes a size.
    """
    varying: set[tuple[int, int]] = set()

    def carried_types() -> list[Type]:
        return [
            Type(x.dtype, tuple(fresh() if (i, a) in varying else n for a, n in enumerate(x.shape)))
            for i, x in enumerate(initial)
        ]

    while True:
        trace = Trace()
        params = [Param(carried) for carried in carried_types()]
        results = body(*params)
        changed = set()
        for index, (param, result) in enumerate(zip(params, results, strict=True)):
            _require_alike(param, result, "a value before and after a loop's step")
            changed |= {(index, a) for a, n in enumerate(param.shape) if n != result.shape[a]}
        if changed <= varying:
            break
        varying |= changed
    tested = [Param(carried) for carried in carried_types()]
    regions = trace.close((tested, [Reshape(test(*tested), ())]), (params, results))
    return While(tuple(carried_types()), tuple(trace.captures), tuple(initial), *regions).results


def _require_alike(a: Value, b: Value, what: str) -> None:
    if a.dtype is not b.dtype or a.rank != b.rank:
        raise Unsupported(
            f"{what} must have one dtype and rank, but they are {a.type} and {b.type}",
            "fix the sizes that decide the rank with --shape or --dim",
        )


def _joined_types(first: Values, second: Values, region: Function) -> Types:
    """Types that hold both lists of results, and mention no size from inside a region."""

    def joined(a: Dim, b: Dim) -> Dim:
        return a if a == b and symbols_in([a]) <= region.free_symbols else fresh()

    for a, b in zip(first, second, strict=True):
        _require_alike(a, b, "the results of two branches")
    pairs = zip(first, second, strict=True)
    return tuple(Type(a.dtype, tuple(map(joined, a.shape, b.shape))) for a, b in pairs)
