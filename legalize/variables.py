"""Turn the inputs and outputs that hold state, and the counts of seeded draws, into variables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from tflconv.ir.constants import const
from tflconv.ir.dims import static
from tflconv.ir.function import RESET_SIGNATURE, Function, Module, Signature, State, rebuild
from tflconv.ir.node import Const, Param, Result, Value, Values
from tflconv.ir.ops.control import If
from tflconv.ir.types import Array, Attributes, DType, Type, i32, integer_type
from tflconv.legalize.builtins.op import Builtin, bitcast, builtin, shape_of
from tflconv.legalize.copies import copy_of
from tflconv.legalize.workarounds.empties import Sized
from tflconv.legalize.workarounds.seeds import hashed_draw, repeating_draws
from tflconv.support.diagnostics import Location, located

#: The type of a variable's handle.
resource = DType("resource", "r", 32, "int32")


class Ordered(Builtin):
    """A kernel with an effect, which runs only once the ops in `after` have."""

    after: Values


class CallOnce(Builtin):
    body: Function


def make_variables(module: Module) -> Module:
    draws = [op for each in module.signatures.values() for op in repeating_draws(each.function)]
    if not module.state and not draws:
        return module
    counters = {op: State(f"runs of {op.location.name}", "", Type(i32, ()), ()) for op in draws}
    # A variable holds garbage until it is assigned, whichever signature is called first.
    variables = dict.fromkeys([*module.state, *counters.values()])
    start = CallOnce("CALL_ONCE", (), (), Attributes(), _resetting(variables))
    if draws:
        module = module.map(partial(_counting, counters=counters, start=start))
    if not module.state:
        return module
    signatures = {key: _stateful(s, module.state, start) for key, s in module.signatures.items()}
    reset = _resetting(module.state)
    signatures[RESET_SIGNATURE] = Signature(reset, ("",) * len(reset.results))
    return module._replace(signatures=signatures, state=())


def _counting(function: Function, counters: Mapping[Builtin, State], start: Value) -> Function:
    """With each seeded kernel among `counters` replaced by a formula on the count of its runs."""

    def counted(old: Value, op: Value) -> Value:
        if not (isinstance(old, Builtin) and isinstance(op, Builtin) and old in counters):
            return op
        counter = counters[old]
        handle = _handle(counter, (start,))
        before = _read(handle, counter, counter.initial)
        runs = builtin("ADD", [before, const(1, i32)], before.type)
        stored = (_assign(handle, counter, runs),)
        runs = Ordered("READ_VARIABLE", (handle,), runs.types, Attributes(), stored)
        return hashed_draw(op, runs)

    return function.map(counted, partial(_counting, counters=counters, start=start))


def _handle(state: State, after: Values = ()) -> Value:
    options = Attributes(container="", shared_name=state.input)
    return Ordered("VAR_HANDLE", (), (Type(resource, ()),), options, after)


def _stored_dtype(state: State) -> DType:
    """XNNPACK writes floats into a variable without resizing it, but leaves integers alone."""
    dtype = state.initial.dtype
    return _bits_of(dtype) if state.open_axes else dtype


def _bits_of(dtype: DType) -> DType:
    return integer_type("i", dtype.bits) if dtype.is_float else dtype


def other_meanings(assigned: Array, dtypes: Iterable[DType]) -> list[Array]:
    """The floats that a tensor may stand for, if it is assigned to a state of one of `dtypes`."""
    held = (x for x in dtypes if x.is_float and _bits_of(x).numpy == assigned.dtype)
    return [assigned.view(x.numpy) for x in held if x.carrier is x]


def _assign(handle: Value, state: State, x: Value, after: Values = ()) -> Value:
    dtype = _stored_dtype(state)
    was_stored = _is_bitcast(x) and x.operands[0].type == x.type._replace(dtype=dtype)
    stored = x.operands[0] if was_stored else bitcast(x, dtype)
    return Ordered("ASSIGN_VARIABLE", (handle, stored), (), Attributes(), after)


def _resetting(states: Iterable[State]) -> Function:
    assignments = []
    for state in states:
        with located(Location(state.input)):
            assignments.append(_assign(_handle(state), state, _zeros(state.initial)))
    return Function((), assignments)


def _zeros(declared: Type) -> Value:
    """Made at run time, since a cache may be larger than the weights."""
    if 0 in declared.shape:
        # A constant without data would be taken for a tensor that nothing has written.
        one = Const(np.zeros(1, declared.dtype.numpy), declared.dtype)
        start = const([0], i32)
        none = builtin("SLICE", [one, start, start], declared._replace(shape=(0,)))
        return builtin("RESHAPE", [none, const(declared.shape, i32)], declared)
    zero = const(np.zeros((1,) * len(declared.shape)), declared.dtype)
    if declared.size == 1:
        return zero
    return builtin("BROADCAST_TO", [zero, const(static(declared.shape), i32)], declared)


def _read(handle: Value, state: State, declared: Type, is_needed: bool = False) -> Value:
    """With `is_needed`, the call fails if a state that is written once has not been."""
    if not state.open_axes:
        return builtin("READ_VARIABLE", [handle], declared)
    # The kernel takes on the variable's shape only if its result is declared without one.
    stored = declared._replace(dtype=_stored_dtype(state))
    x = builtin("READ_VARIABLE", [handle], stored._replace(shape=()))
    shape = shape_of(x, len(declared.shape))
    checks = (_require_elements(shape),) if is_needed and state.outlasts_empty else ()
    if stored == declared:
        return Sized("RESHAPE", (x, shape), (declared,), Attributes(), checks)
    return Sized("BITCAST", (x,), (declared,), Attributes(), checks)


def _require_elements(shape: Value) -> Value:
    """A gather whose index is -1 if a size is 0."""
    one, scalar = const(1, i32), Type(i32, ())
    least = builtin("REDUCE_MIN", [shape, const([0], i32)], scalar)
    index = builtin("SUB", [builtin("MINIMUM", [least, one], scalar), one], scalar)
    return builtin("GATHER", [shape, index], scalar, axis=0)


def _stateful(signature: Signature, states: Sequence[State], start: Value) -> Signature:
    signature, states = _into_branches(signature, states, start)
    function = signature.function
    params = {s: x for s in states if (x := signature.inputs.get(s.input))}
    values = {s: y for s in states if (y := signature.outputs.get(s.output))}
    new, assignments = _accessing(function, params, values, start)
    hidden = {state.output for state in states}
    pairs = zip(signature.output_names, function.results, strict=True)
    named = [(name, new[x]) for name, x in pairs if name not in hidden]
    named += (("", assignment) for assignment in assignments)
    kept = [param for param in function.params if param not in params.values()]
    return Signature(Function(kept, (x for _, x in named)), tuple(name for name, _ in named))


def _accessing(
    function: Function, params: Mapping[State, Value], values: Mapping[State, Value], start: Value
) -> tuple[dict[Value, Value], list[Value]]:
    """The values of `function` with reads for `params`, and the assignments of `values`."""
    changed = {state: y for state, y in values.items() if y is not params.get(state)}
    users, handles, reads = function.users(), {}, {}
    has_branches = any(isinstance(op, If) for op in function.nodes)
    for state in {**params, **changed}:
        with located(Location(state.input)):
            handles[state] = _handle(state, (start,))
            if (x := params.get(state)) and 0 in x.shape:
                reads[x] = _zeros(x.type)
            elif x:
                is_needed = state not in changed and not has_branches
                reads[x] = _read(handles[state], state, x.type, is_needed)
                if _is_read_twice(x, users[x]) and not state.open_axes:
                    reads[x] = copy_of(reads[x])
    new, assignments = dict(reads), []
    for op in (op for op in function.nodes if op not in reads):
        new[op] = rebuild(op, [new[x] for x in op.operands])
        if op in changed.values():
            new[op] = _appended_as_stored(new[op])
    for state, y in changed.items():
        x = params.get(state)
        earlier: Values = (reads[x],) if x and users[x] else ()
        if earlier and isinstance(read := earlier[0], Sized):
            earlier = read.operands[:1]
        with located(Location(state.output)):
            assignments.append(_assign(handles[state], state, new[y], earlier))
    return new, assignments


def _is_read_twice(x: Value, readers: Sequence[Value | None]) -> bool:
    """XNNPACK fails on a variable that is several operands of one op."""
    return any(op and op.operands.count(x) > 1 for op in readers)


def _is_bitcast(x: Value) -> bool:
    return isinstance(x, Builtin) and x.code == "BITCAST"


def _appended_as_stored(op: Value) -> Value:
    """Joining the integers spares a copy of the cache, and ends XNNPACK's partition.

    Whenever a tensor grows, XNNPACK plans its partition anew and maps a new workspace. With all
    layers' caches in one partition, that would take longer than the layers do.
    """
    if not (type(op) is Builtin and op.code == "CONCATENATION"):
        return op
    past, *rest = op.operands
    if not (isinstance(past, Sized) and _is_bitcast(past)):
        return op
    stored = past.operands[0]
    parts = [stored, *(bitcast(x, stored.dtype) for x in rest)]
    with located(op.location):
        joined = builtin(
            op.code, parts, op.type._replace(dtype=stored.dtype), axis=op.options["axis"]
        )
        return Sized("BITCAST", (joined,), op.types, Attributes(), ())


def _with_its_sizes(x: Value, users: Mapping[Value, list[Value | None]]) -> list[Value]:
    """`x`, and the ops that take its shape and pick sizes from that."""
    found = [x]
    for value in found:
        for op in users[value]:
            is_size = isinstance(op, Builtin) and op.code == (
                "SHAPE" if value is x else "STRIDED_SLICE"
            )
            if op and is_size and all(isinstance(bound, Const) for bound in op.operands[1:]):
                found.append(op)
    return found


def _into_branches(
    signature: Signature, states: Sequence[State], start: Value
) -> tuple[Signature, Sequence[State]]:
    """States that only pass through an IF, which would copy them in and out, move into it.

    Gives the states that are left.
    """
    function, inputs, outputs = signature.function, signature.inputs, signature.outputs
    found = (y.op for s in states if isinstance(y := outputs.get(s.output), Result))
    op = next((op for op in found if isinstance(op, If)), None)
    if op is None:
        return signature, states
    users, moved, gone = function.users(), dict[State, int](), list[Value]()
    for state in states:
        x, y = inputs.get(state.input), outputs.get(state.output)
        own = _with_its_sizes(x, users) if x else []
        is_inside = all(user is op or user in own for each in own for user in users[each])
        is_inside = is_inside and op.condition not in own
        if is_inside and isinstance(y, Result) and y.op is op and users[y] == [None]:
            moved[state] = y.index
            gone += own
    staying = [index for index in range(len(op.declared)) if index not in moved.values()]
    if not (moved and staying):
        return signature, states

    def branch(region: Function) -> Function:
        inner: dict[Value, Value] = {}
        for x in gone:
            operands = [inner.get(operand, operand) for operand in x.operands]
            inner[x] = rebuild(x, operands) if operands else Param(x.type)
        pairs = list(zip(op.captures, region.params, strict=True))
        copied = region.copy({param: inner[x] for x, param in pairs if x in inner})
        whole = Function((), (copied[y] for y in region.results), None, region.free_symbols)
        held = {state: inner[inputs[state.input]] for state in moved if state.input in inputs}
        params = {state: x for state, x in held.items() if x in whole.nodes}
        values = {state: whole.results[index] for state, index in moved.items()}
        new, assignments = _accessing(whole, params, values, start)
        results = [*(new[whole.results[index]] for index in staying), *assignments]
        kept = [param for x, param in pairs if x not in inner]
        return Function(kept, results, None, region.free_symbols)

    with located(op.location):
        captures = tuple(x for x in op.captures if x not in gone)
        declared = tuple(op.declared[index] for index in staying)
        slim = If(declared, captures, op.condition, branch(op.then), branch(op.otherwise))
    results = dict(zip(staying, slim.results, strict=True))
    parts = (y for y in users[op] if isinstance(y, Result))
    new = function.copy({y: results.get(y.index, y) for y in parts})
    hidden = {state.output for state in moved}
    pairs = zip(signature.output_names, function.results, strict=True)
    named = [(name, new[y]) for name, y in pairs if name not in hidden]
    named.append(("", start))  # later passes see from such a result that a call has effects
    rest = Function((x for x in function.params if x not in gone), (y for _, y in named))
    left = [state for state in states if state not in moved]
    return Signature(rest, tuple(name for name, _ in named)), left
