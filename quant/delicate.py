"""What must stay off a coarse grid, as far as the graph alone tells."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from tflconv.ir.constants import scalar
from tflconv.ir.dims import symbols_in
from tflconv.ir.function import Function, regions_of
from tflconv.ir.node import SMALL, Value
from tflconv.ir.types import boolean, f32
from tflconv.legalize.builtins.op import Builtin
from tflconv.legalize.builtins.registry import spec_of
from tflconv.quant.layers import layer_of

_ACTIVATIONS = {"RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "PRELU", "LEAKY_RELU", "ELU"}
_ACTIVATIONS |= {"GELU", "HARD_SWISH", "LOGISTIC", "TANH", "SOFTMAX", "LOG_SOFTMAX"}
_ACTIVATIONS |= {"EXP", "RSQRT", "SIN", "COS", "LOG"}
_STEPS = {"FLOOR", "CEIL", "ROUND", "FLOOR_DIV", "FLOOR_MOD"}
_COMPARISONS = {"LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL"}
#: A size only says how much of their data they give.
_SHAPED = {"FILL", "BROADCAST_TO", "TILE", "RESHAPE", "SLICE", "STRIDED_SLICE"}
#: The operand of which they turn the least values into the greatest.
_MAGNIFIERS = {"LOG": 0, "RSQRT": 0, "POW": 0, "DIV": 1, "EXP": 0}
_RANKERS = {"SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "ARG_MAX", "TOPK_V2"}
#: A network that gives a length stays exact if it has no more than this share of the weights.
_LENGTH_SHARE = 2 / 3


def code_of(op: Value | None) -> str:
    return op.code if isinstance(op, Builtin) else ""


def is_test(op: Value) -> bool:
    """Whether `op` looks for NaN or infinity."""
    if not (code_of(op) and op.dtype is boolean and [x.dtype for x in op.operands] == [f32, f32]):
        return False
    limits = (x.known for x in op.operands if x.known is not None)
    return op.operands[0] is op.operands[1] or any(np.isinf(x).any() for x in limits)


def is_step(op: Value) -> bool:
    """Whether `op` makes whole numbers of floats."""
    is_cast = code_of(op) == "CAST" and op.dtype.is_integer
    return (is_cast or code_of(op) in _STEPS) and op.operands[0].dtype is f32


def after_layers(function: Function, but: Collection[Value] = ()) -> set[Value]:
    """The layers that are not in `but`, and the floats that come of them."""
    found: set[Value] = set()
    for op in function.nodes:
        floats = (x for x in op.operands if x.dtype is f32 or len(x.types) > 1)
        if ((layer_of(op) or op.has_regions) and op not in but) or not found.isdisjoint(floats):
            found.add(op)
    return found


def exact_ops(function: Function) -> dict[Value, str]:
    """The ops that no scheme may round, and why.

    A trained network bears noise. A formula does not, if it gives an index, an angle or the
    operand of a logarithm. A formula may have layers, as a spectrogram does, but no activation
    after one.
    """
    layered, trained = after_layers(function), set[Value]()
    for op in function.nodes:
        if (op in layered and _is_activation(op)) or not trained.isdisjoint(_floats(op)):
            trained.add(op)
    reasons = dict.fromkeys(_size_readers(function), "a size is among the operands")
    needed: dict[Value, str] = {}
    for op in reversed(function.nodes):
        if why := needed.get(op) or _purpose(op):
            needed |= {x: why for x in _floats(op) if x not in trained and not x.is_constant}
        for region in regions_of(op).values():
            reasons |= exact_ops(region)
    lengths = dict.fromkeys(_length_network(function), "the length of an output comes of it")
    return lengths | reasons | needed


def _length_network(function: Function) -> set[Value]:
    """All that is rounded to an output's size, as the durations of spoken sounds are.

    The least error there adds a step now and then, which shifts all that follows in the output.
    """
    unknown = symbols_in(size for x in function.results for size in x.shape)
    unknown -= symbols_in(size for x in function.params for size in x.shape)
    if not unknown:
        return set()
    counts: set[Value] = set()
    for op in function.nodes:
        if first := unknown & symbols_in(size for each in op.types for size in each.shape):
            unknown -= first
            counts.update(x for x in op.operands if x.dtype.is_integer)
    network: set[Value] = set()
    for op in reversed(function.nodes):
        if code_of(op) == "SHAPE":
            continue
        if op in network or (op in counts and is_step(op)):
            network.update(op.operands)
        elif op in counts:
            counts.update(x for x in op.operands if x.dtype is not boolean)
    sizes = {layer.op: layer.size for layer in map(layer_of, function.nodes) if layer}
    held = sum(size for op, size in sizes.items() if op in network)
    return network if 0 < held <= _LENGTH_SHARE * sum(sizes.values()) else set()


def _floats(op: Value) -> list[Value]:
    return [x for x in op.operands if x.dtype is f32]


def _is_activation(op: Value) -> bool:
    if not isinstance(op, Builtin):
        return op.has_regions
    if op.code in ("SELECT", "SELECT_V2"):  # unless it only guards a NaN
        return not is_test(op.operands[0])
    return op.code in _ACTIVATIONS or op.options.get("fused_activation_function", "NONE") != "NONE"


def _purpose(op: Value) -> str | None:
    if is_step(op):
        return "a size or an index comes of the result"
    if code_of(op) in _COMPARISONS and not is_test(op) and 0 not in map(scalar, op.operands):
        return "the result is compared"
    if code_of(op) in ("SIN", "COS"):
        return "the result is an angle"
    return "a logarithm magnifies the result's faintest parts" if code_of(op) == "LOG" else None


def _size_readers(function: Function) -> Iterator[Value]:
    """Samples tell nothing of the range of a float that comes of an open size."""
    sizes: set[Value] = set()
    for op in function.nodes:
        data = op.operands
        if code_of(op) in _SHAPED:
            data = (data[spec_of(code_of(op)).data],)
        varying = [x for x in data if not x.is_constant]
        layer = layer_of(op)
        if layer and layer.size > SMALL:
            continue
        if code_of(op) == "SHAPE" or (varying and sizes.issuperset(varying)):
            sizes.add(op)
        if not sizes.isdisjoint(_floats(op)):
            yield op


def magnified_tails(function: Function) -> set[Value]:
    """The tensors whose rare values a later op may turn into the largest, with no layer between."""
    found: set[Value] = set()
    for op in reversed(function.nodes):
        if (place := _MAGNIFIERS.get(code_of(op))) is not None:
            found.add(op.operands[place])
        if op in found and not layer_of(op):
            found.update(x for x in _floats(op) if x.shape == op.shape or _only_moves(op))
    return found


def scores(function: Function) -> set[Value]:
    """The tensors that are outputs, but for moves, constant factors and a softmax or its like."""
    found = set(function.results)
    for op in reversed(function.nodes):
        if op in found and not layer_of(op):
            data = [x for x in _floats(op) if not x.is_constant]
            is_affine = code_of(op) in ("ADD", "SUB", "MUL") and len(data) == 1
            if is_affine or code_of(op) in _RANKERS or _only_moves(op):
                found.update(data)
    return found


def _only_moves(op: Value) -> bool:
    needs = spec_of(code_of(op)).quantized
    return needs is not None and needs.output == "picked"


def joined_in(x: Value) -> Value | None:
    """The concatenation of which `x` is a rearrangement."""
    while code_of(x) in ("RESHAPE", "TRANSPOSE"):
        x = x.operands[0]
    return x if code_of(x) == "CONCATENATION" else None


def last_ops(function: Function, inner: Iterable[Value]) -> set[Value]:
    """Those from which no way leads to one of `inner`."""
    feeding = set(inner)
    for op in reversed(function.nodes):
        if op in feeding:
            feeding.update(op.operands)
    return set(function.nodes) - feeding
