"""Ops that hold functions, and builders that trace Python callables into them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tflconv.ir.constants import fold, scalar
from tflconv.ir.dims import Dim, Dims, fresh, symbols_in
from tflconv.ir.extensions import extensions
from tflconv.ir.function import Function, Trace
from tflconv.ir.node import Const, Param, Sizes, Types, Value, Values, bundle
from tflconv.ir.ops.movement import Reshape
from tflconv.ir.types import Attributes, Type
from tflconv.support.diagnostics import Unsupported


class Renamed(Value):
    """`x`, with its sizes under the symbols that the ops after it know them by."""

    x: Value
    declared: Type
    foldable = False

    def infer(self) -> Type:
        return self.declared._replace(dtype=self.x.dtype)


def unfolded(x: Value) -> Value:
    """`x`, such that ops on it run on the device, and the file does not store their results."""
    return Renamed(x, x.type) if x.is_constant else x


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
    #: Whether it is a level of the nest that stands for one loop of the source.
    is_level: bool = False


class Composite(Region):
    """A high-level op of the source, which means `body` and may have a better kernel."""

    name: str
    inputs: Values
    attributes: Attributes
    body: Function
    version: int = 0

    def inlined(self) -> Value:
        results = self.body.inline([*self.inputs, *self.captures])
        pairs = zip(results, self.declared, strict=True)
        return bundle([x if x.shape == t.shape else Renamed(x, t) for x, t in pairs])


def composite(
    name: str,
    inputs: Sequence[Value],
    attributes: Attributes,
    decompose: Callable[..., Sequence[Value]],
    version: int = 0,
) -> Values:
    trace, wanted = Trace(), extensions()
    wanted.seen[name] = None
    stays = wanted.asks_for(name)
    # Constants go in as they are, since axes and shapes among them decide the body's types.
    params = [Param(x.type) for x in inputs]
    given = [
        x if (x.is_constant or x.known is not None) and not (stays and x.dtype.is_float) else p
        for x, p in zip(inputs, params, strict=True)
    ]
    [body] = trace.close((params, decompose(*given)))
    types = _joined_types(body.results, body.results, body)
    pairs = zip(body.results, types, strict=True)
    if not stays and any(x.is_constant or x.known is not None or x.type != t for x, t in pairs):
        # The op would hide contents or sizes that its users may need.
        return tuple(body.inline([*inputs, *trace.captures]))
    captures = tuple(trace.captures)
    return Composite(types, captures, name, tuple(inputs), attributes, body, version).results


def branch(
    condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> Values:
    """The results of one of two callables. If `condition` is constant, only that one is built."""
    if (taken := scalar(condition)) is not None:
        return tuple(then() if taken else otherwise())
    return close_branch(Trace(), condition, then(), otherwise())


def close_branch(
    trace: Trace, condition: Value, then: Sequence[Value], otherwise: Sequence[Value]
) -> Values:
    """One of two lists of values, which were built since `trace` began."""
    pairs = list(zip(then, otherwise, strict=True))
    shared = [_shared(trace, a, b) for a, b in pairs]
    if not (differing := [pair for pair, x in zip(pairs, shared, strict=True) if x is None]):
        return tuple(filter(None, shared))
    first, second = trace.close(*(((), side) for side in zip(*differing, strict=True)))
    types = _joined_types(first.results, second.results, first)
    op = If(types, tuple(trace.captures), Reshape(condition, ()), first, second)
    chosen = iter(op.results)
    return tuple(x or next(chosen) for x in shared)


def _shared(trace: Trace, a: Value, b: Value) -> Value | None:
    """The constant or the sizes that both branches give, which thus stay known."""
    a, b = fold(a), fold(b)
    is_known = isinstance(a, Const) or (isinstance(a, Sizes) and all(map(trace.is_outer, a.dims)))
    return a if is_known and a.key == b.key else None


#: The carried values and axes whose sizes change from step to step.
Varying = set[tuple[int, int]]


def loop(
    initial: Sequence[Value], test: Callable[..., Value], body: Callable[..., Sequence[Value]]
) -> Values:
    """The carried values after `body` has been applied to them for as long as `test` holds."""
    trace, params, results = trace_step(initial, body, set())
    return close_loop(trace, initial, test, params, results)


def trace_step(
    initial: Sequence[Value], body: Callable[..., Sequence[Value]], varying: Varying
) -> tuple[Trace, list[Param], list[Value]]:
    """Build `body` again, with more sizes left open, for as long as it changes a size.

    A caller that keeps `varying` spares an inner loop these rounds in each round of an outer one.
    """
    while True:
        trace = Trace()
        params = [
            Param(Type(x.dtype, _opened(x.shape, [(i, a) in varying for a in range(x.rank)])))
            for i, x in enumerate(initial)
        ]
        results = list(body(*params))
        changed = set()
        for index, (param, result) in enumerate(zip(params, results, strict=True)):
            _require_alike(param, result, "a value before and after a loop's step")
            changed |= {(index, a) for a, n in enumerate(param.shape) if n != result.shape[a]}
        if changed <= varying:
            return trace, params, results
        varying |= changed


def close_loop(
    trace: Trace,
    initial: Sequence[Value],
    test: Callable[..., Value],
    params: Sequence[Param],
    results: Sequence[Value],
) -> Values:
    """The loop whose step, built since `trace` began, leads from `params` to `results`."""

    def carried_types() -> Types:
        return tuple(
            Type(x.dtype, _opened(x.shape, [not trace.is_outer(n) for n in x.shape]))
            for x in params
        )

    tested = [Param(carried) for carried in carried_types()]
    testing, step = trace.close((tested, [Reshape(test(*tested), ())]), (params, results))
    return While(carried_types(), tuple(trace.captures), tuple(initial), testing, step).results


def _opened(shape: Dims, is_open: Sequence[bool]) -> Dims:
    return tuple(fresh() if opens else n for n, opens in zip(shape, is_open, strict=True))


class RanksDiffer(Unsupported):
    """One tensor of the file would need two ranks."""


def _require_alike(a: Value, b: Value, what: str) -> None:
    if a.dtype is not b.dtype or a.rank != b.rank:
        raise RanksDiffer(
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
