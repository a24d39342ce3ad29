"""Which ops of a full-integer scheme really become integer kernels.

Between its layers, a graph falls into connected islands of other ops. If one op of an island has no
integer kernel, or meets values that no grid suits, the whole island stays float: going back and
forth would be slow, and such islands (normalizations, masked softmaxes, a detector's decoding) are
where a model is most delicate.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tflconv.ir.constants import evaluate
from tflconv.ir.dims import product
from tflconv.ir.function import Function
from tflconv.ir.node import SMALL, Const, Param, Value
from tflconv.ir.types import DType, f32, i16
from tflconv.legalize.builtins.op import Builtin, listed_axes
from tflconv.legalize.builtins.registry import CONSTRAINTS, spec_of
from tflconv.legalize.targets.target import Target
from tflconv.quant.delicate import after_layers, code_of, is_test, last_ops
from tflconv.quant.layers import layer_of
from tflconv.quant.patches import is_thin
from tflconv.quant.ranges import grid_for, power_of
from tflconv.quant.statistics import BIN_CENTRES, TensorStatistics

ActivationStatistics = Mapping[Value, TensorStatistics]

#: Beyond this, a number stands for "never", as in a mask.
_TAME = 1e4
#: A part of a concatenation must keep this ratio of signal to noise, in power, on a common grid of
#: 8 bits. Each further bit doubles it.
_PART_RATIO = 100
#: And this share of any sum or product must keep this ratio beside its outliers.
_BULK, _BULK_RATIO = 0.999, 10
#: An input's or output's grid may be this much coarser than a part of it needs.
_UNEVEN = 4
#: The share of a softmax's sum that its steps may misplace, and the longest row that is trusted
#: with them: samples may be more decided than other inputs.
_MISPLACED, _LONG_ROW = 0.05, 256
#: Kernels sum in 32 bits.
_ACCUMULATOR_BITS = 32


class Surroundings(NamedTuple):
    """Where the file is to run."""

    #: What must be able to run every op.
    device: Target | None = None
    #: Whether the file's inputs and outputs are floats, so that an op beside them may as well be.
    has_float_edges: bool = False
    #: Whether XNNPACK runs it, so that an integer kernel that it lacks is a loss.
    xnnpack: bool = False

    @property
    def wants_speed(self) -> bool:
        """Whether an op stays float where that is faster."""
        return self.xnnpack and self.has_float_edges


def surroundings(target: Target | None, io_type: DType | None) -> Surroundings:
    return Surroundings(target and target.quantized_for, not io_type, not target or target.xnnpack)


def has_kernel(device: Target | None, code: str, kind: str) -> bool:
    rows = device and device.rows
    return not rows or any(row.takes_type(kind) for row in rows.get(code, ()))


def _floats(op: Value) -> list[Value]:
    return [x for x in op.operands if x.dtype is f32]


def _has_weights(op: Value) -> bool:
    layer = layer_of(op)
    return layer is not None and layer.bias is not None


def _lack(op: Value, dtype: DType) -> str | None:
    """Why `op` has no integer kernel, if it has none."""
    needs = CONSTRAINTS.get(op.code) if isinstance(op, Builtin) else None
    if not isinstance(op, Builtin) or not needs or (dtype is i16 and not needs.has_int16):
        return f"{getattr(op, 'code', type(op).__name__)} has no {dtype} kernel"
    layer = layer_of(op)
    if op.rank > needs.max_rank or (needs.weights is not None and not layer):
        return f"{op.code} has no {dtype} kernel for its operands"
    if layer and layer.biases and not isinstance(layer.biases, Const):
        return f"{op.code} has a bias that is not constant"
    return None


def _obstacle(op: Value, dtype: DType, seen: ActivationStatistics) -> str | None:
    """Why the values of `op` do not suit its integer kernel, if they do not."""
    assert isinstance(op, Builtin)
    needs, layer = CONSTRAINTS[op.code], layer_of(op)
    tensors = [*needs.data_of(op), op]
    if any(x.dtype is not f32 or not (x.is_constant or x in seen) for x in tensors):
        return f"calibration did not reach {op.code}"
    limit = np.finfo(np.float32).max if layer else _TAME
    if not all(
        (abs(evaluate(x)) < _TAME if x.is_constant else seen[x].magnitudes < limit).all()
        for x in tensors
    ):
        return f"{op.code} meets a mask, or other huge values"
    if op.code == "CONCATENATION" and drowns_a_part(op, dtype, seen):
        return "CONCATENATION joins very different ranges"
    is_arithmetic = op.code in ("ADD", "SUB", "MUL")
    if is_arithmetic and _drowns([power_of(seen[op], _BULK)], _BULK_RATIO, seen[op], dtype):
        return f"{op.code} gives a few values that dwarf the rest"
    if _overflows(op, dtype):
        return f"{op.code} could sum more than its accumulator holds"
    return None


def drowns_a_part(
    joined: Value, dtype: DType, seen: ActivationStatistics, is_output: bool = False
) -> bool:
    """An output that must be integers is spared only if a part's own grid would be much finer."""
    parts, whole = [seen[x] for x in joined.operands if x in seen], seen[joined]
    if is_output:
        parts = [x for x in parts if x.magnitudes.max() < whole.magnitudes.max() / _UNEVEN]
    ratio = _PART_RATIO if is_output else _PART_RATIO * 2 ** (dtype.bits - 8)
    return _drowns(map(power_of, parts), ratio, whole, dtype)


def _drowns(powers: Iterable[float], ratio: float, whole: TensorStatistics, dtype: DType) -> bool:
    """Whether a grid for `whole` leaves a signal of one of these powers less than `ratio`."""
    [step] = grid_for(float(whole.low.min()), float(whole.high.max()), dtype).scales
    return any(0 < power < ratio * step**2 / 12 for power in powers)


def _overflows(op: Builtin, dtype: DType) -> bool:
    x, bits = op.operands[0], dtype.bits
    if op.code == "MEAN":
        terms = product(x.shape[axis] for axis in listed_axes(op))
    elif op.code == "AVERAGE_POOL_2D":
        terms = op.options["filter_height"] * op.options["filter_width"]
    elif spec_of(op.code).is_product and dtype is not i16:  # those sum in 64 bits
        layer, turned = layer_of(op), op.options.get("adj_x")
        terms, bits = layer.matrix.shape[1] if layer else x.shape[-2 if turned else -1], 16
    else:
        return False
    # An open size reaches what 16 bits overflow at, a map of 256 by 256, but hardly the others.
    return terms > 1 << _ACCUMULATOR_BITS - bits if isinstance(terms, int) else dtype is i16


def _better_as_floats(
    function: Function,
    wanted: Mapping[Value, DType],
    seen: ActivationStatistics,
    around: Surroundings,
) -> Iterator[tuple[Value, str]]:
    """Ops that have an integer kernel, which would do more harm than good."""
    layered = after_layers(function)
    last = last_ops(function, (op for op in function.nodes if spec_of(code_of(op)).is_product))
    for stem in filter(wanted.__contains__, thin_stems(function, around)):
        yield stem, "XNNPACK convolves so few channels faster in float"
    for op, dtype in wanted.items():
        code = code_of(op)
        if op not in seen or layer_of(op):
            continue
        if code == "SOFTMAX" and op not in last and _is_spread_thin(op, seen[op], dtype):
            yield op, "SOFTMAX has shares below the steps of its integer kernel"
        elif not around.has_float_edges:
            continue
        elif code in ("SOFTMAX", "LOGISTIC") and op in last and _gives_scores(op, function):
            yield op, f"{code} gives scores, whose faint ones its integer kernel would lose"
        elif code in ("ADD", "SUB", "MUL") and op not in layered and _evens_out(op, seen):
            yield op, f"{code} standardizes an input that no one grid suits"


def thin_stems(function: Function, around: Surroundings) -> list[Value]:
    """The first convolutions, where their data are floats anyway and are better left so."""
    if not around.wants_speed:
        return []
    layered, layers = after_layers(function), filter(None, map(layer_of, function.nodes))
    return [layer.op for layer in layers if is_thin(layer) and layer.x not in layered]


def _gives_scores(op: Value, function: Function) -> bool:
    """And is no gate on its own operand."""
    pair = {op, op.operands[0]}
    return not any(code_of(user) == "MUL" and set(user.operands) == pair for user in function.nodes)


def _is_spread_thin(softmax: Value, seen: TensorStatistics, dtype: DType) -> bool:
    length, steps = softmax.shape[-1], 2 ** min(dtype.bits, 15)
    if dtype is not i16 and not (isinstance(length, int) and length <= _LONG_ROW):
        return True
    filled = np.flatnonzero(seen.histogram)
    levels, counts = BIN_CENTRES[filled] * steps, seen.histogram[filled]
    return bool(abs(levels - np.rint(levels)) @ counts > _MISPLACED * (levels @ counts))


def _evens_out(op: Value, seen: ActivationStatistics) -> bool:
    """Whether it scales channels very differently, or takes away an offset that dwarfs them."""
    x, other = op.operands
    if not (other.is_constant and x in seen):
        return False
    if code_of(op) == "MUL":
        factors = abs(evaluate(other))
        return bool(factors[factors > 0].min(initial=np.inf) < factors.max(initial=0) / _UNEVEN)
    return bool(seen[op].magnitudes.max() < seen[x].magnitudes.max() / _UNEVEN)


def _islands(ops: Iterable[Value]) -> Iterator[list[Value]]:
    # An op that only makes floats, such as a CAST, is an edge of its island and no part of it.
    members = {op: None for op in ops if not _has_weights(op) and _floats(op)}
    neighbours: dict[Value, list[Value]] = {}
    for op in members:
        for x in (op, *(x for x in _floats(op) if not x.is_constant)):
            neighbours.setdefault(x, []).append(op)
    while members:
        island = [members.popitem()[0]]
        for op in island:
            for other in (y for x in (op, *op.operands) for y in neighbours.pop(x, ())):
                if members.pop(other, True) is None:
                    island.append(other)
        yield island


def without_kernels(
    wanted: Mapping[Value, DType], named: Collection[Value], around: Surroundings
) -> dict[Value, str]:
    """Those of `float_ops` that no samples could change."""
    reasons = {}
    for op, dtype in wanted.items():
        code, device = code_of(op), around.device
        if why := _lack(op, dtype):
            reasons[op] = why
        elif around.wants_speed and CONSTRAINTS[code].is_slow and not (op in named or layer_of(op)):
            reasons[op] = f"XNNPACK has only a float kernel for {code}"
        elif device and not has_kernel(device, code, dtype.name):
            reasons[op] = f"{code} has no {dtype} kernel on {device.name}"
    for island in _islands(op for op in wanted if op not in named):
        if why := next(filter(None, map(reasons.get, island)), None):
            reasons |= {op: reasons.get(op, why) for op in island}
    return reasons


def float_ops(
    function: Function,
    wanted: Mapping[Value, DType],
    named: Collection[Value],
    seen: ActivationStatistics,
    around: Surroundings,
) -> dict[Value, str]:
    """The ops of `wanted` that stay float, and why, or "" if they only follow the layers around.

    Those that a recipe `named` have no island.
    """
    reasons = without_kernels(wanted, named, around)
    rest = {op: dtype for op, dtype in wanted.items() if op not in reasons}
    advised = _better_as_floats(function, rest, seen, around)
    reasons |= {op: why for op, why in advised if op not in named}
    reasons |= {op: why for op, dtype in rest.items() if (why := _obstacle(op, dtype, seen))}
    tested = {x for op in function.nodes if is_test(op) for x in op.operands}
    users = function.users()
    for island in _islands(op for op in rest if op not in named):
        why = next((reasons[op] for op in island if op in reasons), None)
        if not why and any(isinstance(x, Param) for op in island for x in _floats(op)):
            why = _needs_exact_input(island, function.results, tested)
        reasons |= {op: reasons.get(op, why) for op in island if why}
        if around.wants_speed and not why:
            beside = {x for op in island for x in (*_floats(op), *users[op]) if x} - {*island}
            is_alone = all(x in reasons or x not in wanted for x in beside)
            if is_alone and any(map(_has_weights, beside)):
                reasons |= dict.fromkeys(island, "")
    # For a tiny layer amid floats, the way to integers and back takes longer than its own work.
    for layer in filter(None, map(layer_of, wanted if around.wants_speed else ())):
        is_alone = all(x and reasons.get(x) for x in (layer.x, *users[layer.op]))
        if layer.size <= SMALL and is_alone and layer.op not in named:
            reasons.setdefault(layer.op, "")
    return reasons


def _needs_exact_input(
    island: list[Value], results: Iterable[Value], tested: set[Value]
) -> str | None:
    codes = (op.code for op in island if isinstance(op, Builtin))
    only_moves = all(CONSTRAINTS[code].output == "picked" for code in codes)
    if only_moves and not set(island).isdisjoint(results):  # as with a cache
        return "it only moves an input to an output"
    return None if tested.isdisjoint(island) else "the model tests it for NaN or infinity"
