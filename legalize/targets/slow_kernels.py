"""Warn where most of a run goes to work that LiteRT's CPU kernels do far slower than ONNX Runtime.

Times are estimates for one desktop core, from `benchmarks/ops.py`. Open sizes count as 1.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from math import prod
from typing import NamedTuple

from tflconv.ir.constants import scalar
from tflconv.ir.function import Function
from tflconv.ir.node import Value
from tflconv.ir.ops.control import While
from tflconv.legalize.builtins.op import Builtin
from tflconv.legalize.targets.costs import (
    Cost,
    bodies_of,
    bytes_of,
    op_cost,
    operator_code,
    operators_of,
    shape_at,
    total,
)
from tflconv.support.diagnostics import Location, located, warn

#: What the fast kernels do in a nanosecond.
_MACS, _BYTES = 45, 30
#: In nanoseconds: the least that is worth a warning, and what each op adds to a step of a loop.
_NOTABLE, _DISPATCH = 100_000, 300
#: Passes over a node's data are slow once that has this many bytes, and leaves the caches.
_CACHE_BYTES = 3 << 20


class _Slow(NamedTuple):
    #: For each of `items`.
    nanoseconds: float
    items: Callable[[Builtin], int]
    how: str


def _shape(x: Value) -> list[int]:
    return shape_at(x.type, {})


def _results(op: Builtin) -> int:
    return prod(_shape(op))


def _if_axis_has_neighbours(op: Builtin) -> int:
    """Only then could the sums be made side by side."""
    return 0 if scalar(op.operands[1]) == op.rank - 1 else _results(op)


def _if_window_is_large(op: Builtin) -> int:
    return op_cost(op, {}).macs if prod(_shape(op.operands[1])[1:3]) > 25 else 0


def _if_filter_is_computed(op: Builtin) -> int:
    weights = op.operands[1]
    is_stored = weights.is_constant or (weights.operands and weights.operands[0].is_constant)
    return 0 if is_stored else op_cost(op, {}).macs


_ONE_BY_ONE = "works on one element at a time"
_SLOW = {
    "CUMSUM": _Slow(1, _if_axis_has_neighbours, _ONE_BY_ONE),
    "BROADCAST_TO": _Slow(8, _results, _ONE_BY_ONE),
    "MIRROR_PAD": _Slow(8, _results, _ONE_BY_ONE),
    "ATAN2": _Slow(25, _results, _ONE_BY_ONE),
    "CONV_2D": _Slow(0.08, _if_filter_is_computed, "leaves XNNPACK if its filter is not constant"),
    "DEPTHWISE_CONV_2D": _Slow(0.6, _if_window_is_large, "is fast only up to 25 taps"),
}


class _Formula(NamedTuple):
    cause: str
    #: Whether a node, with so many of each kernel, has the slow one of its op's forms.
    applies: Callable[[Counter[str | None]], bool] = lambda codes: True
    least_bytes: int = 0


def _with(*kernels: str) -> Callable[[Counter[str | None]], bool]:
    return lambda codes: any(code in codes for code in kernels)


_CHAIN = _Formula("a chain of kernels that each pass over memory", least_bytes=_CACHE_BYTES)
_POOL = _CHAIN._replace(applies=_with("PAD", "PADV2", "SLICE"))
_ROUNDING = _CHAIN._replace(applies=_with("ROUND"))
_COPIES = "copies of the whole tensor, which no kernel updates in place"
#: By the source's op. Many others become as many kernels, but are no faster in ONNX Runtime.
_FORMULAS = {
    "Atan": _CHAIN,
    "AveragePool": _POOL,
    "Col2Im": _Formula("SCATTER_ND, and the transposes that it needs"),
    "DynamicQuantizeLinear": _ROUNDING,
    "Erf": _CHAIN,
    "GatherElements": _Formula(f"GATHER, which {_ONE_BY_ONE}"),
    "MatMulNBits": _Formula(
        "FULLY_CONNECTED, which gets the outliers of each row as a second row", _with("MEAN")
    ),
    "MaxPool": _POOL,
    "MaxUnpool": _Formula(f"a scatter, which {_ONE_BY_ONE}"),
    "NonMaxSuppression": _Formula(
        "NON_MAX_SUPPRESSION_V4, which runs once for each class with candidates", _with("CUMSUM")
    ),
    "QuantizeLinear": _ROUNDING,
    "Resize": _CHAIN._replace(applies=lambda codes: codes["GATHER"] == codes["MUL"] == 4),
    "ReverseSequence": _CHAIN,
    "ScatterElements": _Formula(_COPIES, _with("CUMSUM")),
    "ScatterND": _Formula(_COPIES, _with("CUMSUM", "UNSORTED_SEGMENT_MAX")),
    "SpaceToDepth": _CHAIN,
    "Trilu": _Formula("SELECT_V2, which is slow where it broadcasts"),
}


def _source_op(where: Location) -> str:
    """Without its domain and opset."""
    return where.op.split(",")[0].split(".")[-1]


class _Part(NamedTuple):
    nanoseconds: float
    where: Location
    #: Why it is slow, if it is.
    cause: str | None


def _usual_time(cost: Cost) -> float:
    return cost.macs / _MACS + cost.moved / _BYTES


def _steps(op: While) -> int:
    """A guess: the longest axis of what it stacks, or of a matrix that it reads."""
    shapes = [shape_at(each, {}) for each in (*op.types, *(x.type for x in op.captures))]
    return max((shape[0] for shape in shapes if len(shape) > 1), default=1)


def _innermost(op: While) -> Function:
    inner = [x for x in op.body.nodes if isinstance(x, While) and x.is_level and op.is_level]
    return _innermost(inner[0]) if inner else op.body


def _parts(function: Function) -> Iterator[_Part]:
    by_node: dict[Location, list[Value]] = defaultdict(list)
    for op in operators_of(function):
        if isinstance(op, While):
            body, steps = _innermost(op), _steps(op)
            cause = "WHILE, which sets up each op of its body again in every step"
            time = steps * _DISPATCH * len(operators_of(body))
            is_as_slow_elsewhere = _source_op(op.location) == "Loop"
            yield _Part(time, op.location, None if is_as_slow_elsewhere else cause)
            yield from (x._replace(nanoseconds=steps * x.nanoseconds) for x in _parts(body))
        elif bodies_of(op):
            yield _Part(_usual_time(op_cost(op, {})), op.location, None)
        else:
            by_node[op.location].append(op)
    for where, ops in by_node.items():
        yield _of_one_node(where, ops)


def _slow_part(op: Value) -> _Part:
    if isinstance(op, Builtin) and (slow := _SLOW.get(op.code)):
        cause = f"{op.code}, which {slow.how}"
        return _Part(slow.items(op) * slow.nanoseconds, op.location, cause)
    return _Part(0, op.location, None)


def _of_one_node(where: Location, ops: list[Value]) -> _Part:
    cost, slow = total(op_cost(op, {}) for op in ops), [*map(_slow_part, ops)]
    usual, extra = _usual_time(cost), sum(part.nanoseconds for part in slow)
    if extra > usual:
        return _Part(usual + extra, where, max(slow, key=lambda part: part.nanoseconds).cause)
    formula = _FORMULAS.get(_source_op(where))
    if not formula or not formula.applies(Counter(map(operator_code, ops))):
        return _Part(usual + extra, where, None)
    own = {x for op in ops for x in op.operands} - {*ops} | {ops[-1]}
    is_large = sum(bytes_of(x.type, {}) for x in own) >= formula.least_bytes
    return _Part(usual + extra, where, formula.cause if is_large else None)


def _may_be_slow(op: Value) -> bool:
    is_formula = isinstance(op, Builtin) and _source_op(op.location) in _FORMULAS
    return is_formula or isinstance(op, While) or _slow_part(op).nanoseconds > 0


def warn_of_slow_kernels(function: Function) -> Function:
    """If the slow parts of one node take half of the time."""
    if not any(map(_may_be_slow, function.nodes)):
        return function
    parts = list(_parts(function))
    times: Counter[Location] = Counter()
    for part in parts:
        times[part.where] += round(part.nanoseconds) if part.cause else 0
    whole = sum(part.nanoseconds for part in parts)
    for where, time in times.most_common(1):
        if time >= max(_NOTABLE, whole / 2):
            own = (part for part in parts if part.where == where and part.cause)
            cause = max(own, key=lambda part: part.nanoseconds).cause
            with located(where):
                warn(f"one node is slow on the CPU: most of a run is likely to go to {cause}")
    return function
