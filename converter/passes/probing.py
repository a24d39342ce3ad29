"""Recognize a long numerical approximation by its values, whatever its coefficients.

Some exporters expand erf and erfc into dozens of ops. What they compute is one function of one
value, which can be evaluated and compared.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from tflconv.ir.node import Const, Value
from tflconv.ir.ops import elementwise as ops
from tflconv.ir.rewrite import Rules
from tflconv.ir.types import Array, f32

PROBE = Rules()

_INGREDIENTS = (
    *(ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Neg, ops.Abs, ops.Exp),
    *(ops.Clamp, ops.Less, ops.LessEqual, ops.Select),
)
#: How many ops an approximation may have.
_FEWEST, _MOST = 16, 128
#: How many inputs to try for one result. A long chain of ops offers one at every link.
_TRIES = 3
#: Each function's relative and absolute tolerance: a few roundings of float32.
_KNOWN: dict[type[ops.Unary], tuple[float, float]] = {
    ops.Erf: (2e-6, 1e-30),
    ops.Erfc: (2e-5, 1e-30),
}


def _subgraphs(root: Value) -> Iterator[tuple[Value, list[Value]]]:
    """Each value of which `root` is a function, with the ops between them in order."""
    frontier = {root}
    inside: list[Value] = []
    while frontier and len(inside) < _MOST:
        node = max(frontier, key=lambda x: x.serial)
        if len(frontier) == 1 and len(inside) >= _FEWEST:
            yield node, inside[::-1]
        if not isinstance(node, _INGREDIENTS):
            return
        inside.append(node)
        frontier.remove(node)
        frontier.update(x for x in node.operands if x.rank or not isinstance(x, Const))


def _probes(nodes: list[Value]) -> Array:
    """A fine grid, all magnitudes, and the constants, at which a special case would set in."""
    constants = [x.known for node in nodes for x in node.operands if isinstance(x, Const)]
    marks = np.array(constants, np.float32)
    beside = np.nextafter(marks, np.float32(0)), marks * np.float32(1 + 2**-22)
    points: list[Any] = [np.linspace(0, 10, 1281), np.geomspace(1e-30, 1e38, 273), marks, *beside]
    half = np.concatenate(points).astype(np.float32)
    return np.concatenate([half, -half])


def _values(x: Value, nodes: list[Value], points: Array) -> Array:
    arrays = {x: points}
    for node in nodes:
        arrays[node] = node.compute(*(arrays.get(y, y.known) for y in node.operands))
    return arrays[nodes[-1]]


@PROBE.rule
def approximation(op: ops.Select | ops.Div | ops.Clamp) -> Value | None:
    for x, nodes in islice(_subgraphs(op), _TRIES):
        if x.type != op.type or x.dtype is not f32:
            continue
        with np.errstate(all="ignore"):
            points = _probes(nodes)
            found = _values(x, nodes, points)
            for function, (rtol, atol) in _KNOWN.items():
                if np.allclose(found, function.apply(points), rtol, atol, equal_nan=True):
                    return function(x)
    return None


@PROBE.rule
def needless_bounds(op: ops.Clamp) -> Value | None:
    """What is left of an approximation that could overshoot."""
    return op.x if isinstance(op.x, ops.Erf) and op.low <= -1 and op.high >= 1 else None
