"""Loops that add a row to a large tensor in each step, as nests that fill small ones.

WHILE copies all that a step changes, so such a loop takes a time quadratic in its length. Here an
inner loop fills a block of rows, a middle one a chunk of blocks, and only the outer one writes to
the whole. Each stops where the source's loop would, so only the last block has rows to spare.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tflconv.formulas.indexing import scatter_at
from tflconv.formulas.loops import blank
from tflconv.ir.build import (
    cast,
    concat,
    dims_of,
    minimum,
    move_axis,
    narrow,
    reshape,
    size_of,
    zeros,
)
from tflconv.ir.constants import const, scalar, size_value
from tflconv.ir.dims import (
    Dim,
    Dims,
    at_most,
    ceil_div,
    dim_clip,
    dim_max,
    dim_min,
    evaluate_dim,
    product,
    symbol_of,
    symbols_in,
)
from tflconv.ir.function import Function
from tflconv.ir.node import Param, Value, Values, bundle
from tflconv.ir.ops.control import Renamed, While, loop
from tflconv.ir.ops.elementwise import Add, Less, Sqrt
from tflconv.ir.ops.movement import Concat, Reshape, UpdateSlice
from tflconv.ir.rewrite import Rules
from tflconv.ir.types import f32, i32

STACKING = Rules()

#: Entering a loop takes about as long as copying this many bytes.
_ENTRY_BYTES = 1 << 19


class _Stack(NamedTuple):
    """A carried value that steps write to and never read."""

    place: int
    axis: int
    #: What a step writes, with `axis` first.
    rows: Value
    #: Where it writes them; None for the end.
    start: Dim | None


def _stack_at(op: While, place: int) -> _Stack | None:
    old, new, users = op.body.params[place], op.body.results[place], op.body.users()
    if users[old] != [new] or users[new] != [None] or op.test.users()[op.test.params[place]]:
        return None
    match new:
        case UpdateSlice(x, rows, (axis,), (start,)) if x is old and rows.shape[axis] == 1:
            stack = _Stack(place, axis, move_axis(rows, axis, 0), start)
        case Concat((x, rows), axis) if x is old:
            stack = _Stack(place, axis, move_axis(rows, axis, 0), None)
        case _:
            return None
    is_whole = stack.rows.shape[1:] == move_axis(old, axis, 0).shape[1:]
    return stack if is_whole and symbols_in(rows.shape) <= op.body.free_symbols else None


def _keeps_its_sizes(op: While, places: Sequence[int]) -> bool:
    """Whether no size of a carried value changes, but for stacks whose sizes no op reads."""
    kept = (op.body.params[place] for place in places)
    carried = op.body.params[: len(op.initial)]
    read = {op.body.sources.get(symbol) for node in op.body.nodes for symbol in node.symbols}
    return all(symbols_in(x.shape) <= op.body.free_symbols for x in kept) and not any(
        x in read and not x.type.is_static for x in carried
    )


def _is_repeatable(test: Function) -> bool:
    """Whether each level may copy `test`: it has no effects, and no sizes of its own."""
    ops = [node for node in test.nodes if not isinstance(node, Param)]
    return all(op.foldable and set(op.symbols) <= test.free_symbols for op in ops)


def _counter(op: While) -> int | None:
    """The place of a carried value that counts the steps from 0."""
    for place, (first, new) in enumerate(zip(op.initial, op.body.results, strict=True)):
        is_step = isinstance(new, Add) and new.a is op.body.params[place] and scalar(new.b) == 1
        if is_step and scalar(first) == 0 and first.rank == 0 and first.dtype.kind == "i":
            return place
    return None


def _step_count(op: While) -> Dim | None:
    """If it is known before the loop starts."""
    counter, [test] = _counter(op), op.test.results
    if counter is None or not isinstance(test, Less) or test.a is not op.test.params[counter]:
        return None
    captured = dict(zip(op.test.params[len(op.initial) :], op.captures, strict=True))
    limit = captured.get(test.b, test.b)  # type: ignore[call-overload]
    is_outer = limit is not test.b or not (limit.operands or isinstance(limit, Param))
    return dim_max(dims_of(limit)[0], 0) if is_outer else None


def _root(size: Dim) -> Dim:
    """About its square root, and at least 1."""
    if isinstance(size, int):
        return int(size**0.5) + 1
    root = size_of(cast(Sqrt(cast(size_value(size), f32)), i32))
    return dim_min(root, 1 << 15) + 1  # with a bound, sizes made of it need no int64


def _with_length(x: Value, length: Dim) -> Dims:
    return (length, *x.shape[1:])


class _Nest:
    """The state of each level is the count of steps, the kept values, and then its logs."""

    def __init__(self, op: While, kept: Sequence[int], logged: Sequence[Value], block: Dim) -> None:
        self._op, self._kept, self._logged, self._block = op, kept, logged, block
        self._count = _step_count(op)
        self._blank_block = self._blanks(block)  # once, outside all loops

    def _goes_on(self, kept: Sequence[Value], captures: Sequence[Value]) -> Value:
        test = self._op.test
        params = [*(test.params[place] for place in self._kept), *self._captured(test)]
        return test.copy(dict(zip(params, [*kept, *captures], strict=True)))[test.results[0]]

    def _captured(self, region: Function) -> Values:
        return region.params[len(self._op.initial) :]

    def _split(self, state: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
        return state[0], state[1 : 1 + len(self._kept)], state[1 + len(self._kept) :]

    def _blanks(self, steps: Dim) -> list[Value]:
        return [blank(_with_length(x, steps * x.shape[0]), x.dtype) for x in self._logged]

    def _written(self, logs: Sequence[Value], parts: Sequence[Value], step: Dim) -> list[Value]:
        return [
            UpdateSlice(log, part, (0,), (step * x.shape[0],))
            for log, part, x in zip(logs, parts, self._logged, strict=True)
        ]

    def _inner(self, kept: Sequence[Value]) -> Values:
        op, body = self._op, self._op.body
        initial = (const(0, i32), *kept, *self._blank_block)
        types = tuple(x.type for x in initial)
        free = op.test.free_symbols | body.free_symbols | symbols_in([self._block])
        passed = (*op.captures, self._most_steps(kept))

        done, _, logs = self._split(fresh := [Param(each) for each in types])
        carried = done, *(body.params[place] for place in self._kept), *logs
        step = Function(
            [*carried, *self._captured(body), Param(passed[-1].type)],  # type: ignore[list-item]
            [
                done + 1,
                *(body.results[place] for place in self._kept),
                *self._written(logs, self._logged, size_of(done)),
            ],
            body.sources,
            free,
        )
        fresh, captures = [Param(each) for each in types], [Param(x.type) for x in passed]
        done, tested, _ = self._split(fresh)
        goes_on = done < captures[-1]
        if self._count is None:
            goes_on &= self._goes_on(tested, captures[:-1])
        test = Function([*fresh, *captures], [goes_on], None, free)
        return While(types, passed, initial, test, step, True).results

    def _most_steps(self, kept: Sequence[Value]) -> Value:
        """Of the next block. In a counted loop, that is all that each step has to test."""
        block, counter = size_value(self._block), _counter(self._op)
        if self._count is None or counter is None:
            return block
        return minimum(block, size_value(self._count) - cast(kept[self._kept.index(counter)], i32))

    def _middle(self, kept: Sequence[Value], length: Dim, blanks: list[Value]) -> Values:
        def test(*state: Value) -> Value:
            return (state[0] < size_value(length)) & self._test(*state)

        def step(*state: Value) -> list[Value]:
            done, kept, logs = self._split(state)
            more, kept, blocks = self._split(self._inner(kept))
            return [done + more, *kept, *self._written(logs, blocks, size_of(done))]

        return _as_level(loop([const(0, i32), *kept, *blanks], test, step))

    def _test(self, *state: Value) -> Value:
        return self._goes_on(self._split(state)[1], self._op.captures)

    def run(self) -> tuple[Sequence[Value], list[Value]]:
        """The last of the kept values, and for each logged one, the rows of all steps."""
        count = self._count
        fixed = None if count is None else self._chunk(count)
        blank_chunk = None if fixed is None else self._blanks(fixed)

        def step(*state: Value) -> list[Value]:
            done, kept, logs = self._split(state)
            length = self._chunk(size_of(done)) if fixed is None else fixed
            more, kept, chunks = self._split(
                self._middle(kept, length, blank_chunk or self._blanks(length))
            )
            if fixed is None:
                return [done + more, *kept, *(concat(x, 0) for x in zip(logs, chunks, strict=True))]
            return [done + more, *kept, *self._written(logs, chunks, size_of(done))]

        if count is None or fixed is None:
            logs = [zeros(_with_length(x, 0), x.dtype) for x in self._logged]
        else:
            logs = self._blanks(ceil_div(dim_max(count, 1), fixed) * fixed)
        initial = [const(0, i32), *(self._op.initial[place] for place in self._kept), *logs]
        done, kept, full = self._split(_as_level(loop(initial, self._test, step)))
        steps = size_of(done) if count is None else count
        pairs = zip(full, self._logged, strict=True)
        return kept, [narrow(log, 0, 0, steps * x.shape[0]) for log, x in pairs]

    def _chunk(self, steps: Dim) -> Dim:
        """The length at which the two outer levels copy about as much as each other."""
        return self._block * _root(steps // self._block)


def _as_level(results: Values) -> Values:
    [op] = results[0].operands
    return op.replace(is_level=True).results


def _is_counted(op: While, start: Dim) -> bool:
    symbol, counter = symbol_of(start), _counter(op)
    if symbol is None or counter is None or symbol not in op.body.sources:
        return False
    source = op.body.sources[symbol]
    return isinstance(source, Reshape) and source.x is op.body.params[counter]


@STACKING.rule
def stack_in_blocks(op: While) -> Value | None:
    places = range(0 if op.is_level else len(op.initial))
    stacks = {place: stack for place in places if (stack := _stack_at(op, place))}
    kept = [place for place in places if place not in stacks]
    if not stacks or not _keeps_its_sizes(op, kept) or not _is_repeatable(op.test):
        return None
    row_bits = sum(product(each.rows.shape) * each.rows.dtype.bits for each in stacks.values())
    block = max(int((_ENTRY_BYTES / max(evaluate_dim(row_bits, {}) / 8, 64)) ** 0.5), 2)
    count = _step_count(op)
    if count is not None and at_most(count, 4 * block):
        return None

    # Where the rows do not simply follow one another, their places are logged too.
    starts = {
        each.start: reshape(size_value(each.start), (1,))
        for each in stacks.values()
        if each.start is not None and not _is_counted(op, each.start)
    }
    logged = [*(each.rows for each in stacks.values()), *starts.values()]
    nest = _Nest(op, kept, logged, block if count is None else dim_clip(count, 1, block))
    last, logs = nest.run()
    results = dict(zip(kept, last, strict=True))
    positions = dict(zip(starts, logs[len(stacks) :], strict=True))
    for (place, axis, _, start), rows in zip(stacks.values(), logs, strict=False):
        first = move_axis(op.initial[place], axis, 0)
        if start is None:
            whole = concat([first, rows], 0)
        elif start in positions:
            whole = scatter_at(first, [positions[start]], rows)
        else:
            whole = rows if rows.shape == first.shape else UpdateSlice(first, rows, (0,), (0,))
        whole, declared = move_axis(whole, 0, axis), op.types[place]
        results[place] = whole if whole.shape == declared.shape else Renamed(whole, declared)
    return bundle([results[place] for place in places])
