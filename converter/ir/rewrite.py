"""The one driver for all patterns.

A rule takes an op and returns its replacement, or None. The driver sweeps a function from its
inputs to its results, so a rule sees operands that are already in their final form. On the way it
folds constants and merges duplicates; dead code is whatever the results no longer reach.
"""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from itertools import chain, filterfalse
from typing import Any, TypeVar, get_args, get_type_hints

from tflconv.ir.analysis.exactness import magnified_values
from tflconv.ir.constants import fold
from tflconv.ir.dims import Symbol
from tflconv.ir.function import Function, map_regions, source_of
from tflconv.ir.node import Param, Value
from tflconv.support.diagnostics import ConversionError, Problem, Unsupported, current_location

Rule = Callable[[Any], Value | None]
_R = TypeVar("_R", bound=Rule)

_MAX_SWEEPS = 8
#: Rewrites that one op may set off. More means that two rules undo each other.
_MAX_STEPS = 200_000

_sweep: ContextVar[_Sweep] = ContextVar("sweep")


class Rules:
    """Rules in order of preference. Each applies to the ops that its argument is annotated with."""

    def __init__(self, *parts: Rules | Rule) -> None:
        self._parts = list(parts)
        self._by_class: dict[type, list[Rule]] = {}

    def rule(self, rule: _R) -> _R:
        """Add a rule; a decorator."""
        self._parts.append(rule)
        return rule

    def matching(self, op_class: type) -> list[Rule]:
        if op_class not in self._by_class:
            found: list[Rule] = []
            for part in self._parts:
                if isinstance(part, Rules):
                    found += part.matching(op_class)
                elif issubclass(op_class, roots_of(part)):
                    found.append(part)
            self._by_class[op_class] = found
        return self._by_class[op_class]

    def apply(self, op: Value) -> Value | None:
        """What the first rule that applies makes of `op`."""
        for rule in self.matching(type(op)):
            if (replacement := rule(op)) is not None:
                _check_types(rule, op, replacement)
                return replacement
        return None


def roots_of(rule: Rule) -> tuple[type, ...]:
    """The op classes that a rule is for."""
    root = next(iter(rule.__annotations__.values()))
    if isinstance(root, str):
        root = next(iter(get_type_hints(rule).values()))
    return get_args(root) or (root,)


def used_once(*values: Value) -> bool:
    """Whether the op that a rule is looking at is the only user of each of `values`.

    For judging profit, never correctness: the counts can be off until the next sweep.
    """
    uses = _consulted().uses
    return all(uses[value] <= 1 for value in values)


def is_magnified() -> bool:
    """Whether the op that a rule is looking at must round as it does in the source."""
    sweep = _consulted()
    return sweep.root in sweep.magnified


def size_source(symbol: Symbol) -> Value:
    """The value that gives a symbol which the op that a rule is looking at mentions."""
    return _consulted().sources[symbol]


def _consulted() -> _Sweep:
    """Ops are immutable, so only a rule that asks about their surroundings can change its mind."""
    sweep = _sweep.get()
    sweep.was_consulted = True
    return sweep


def rewrite(function: Function, rules: Rules, *, once: bool = False) -> Function:
    """Apply `rules` to `function` and its regions, until none applies or for one sweep."""
    return _rewrite(function, rules, once, None)


def _rewrite(function: Function, rules: Rules, once: bool, outer: _Sweep | None) -> Function:
    for _ in range(_MAX_SWEEPS):
        sweep = _Sweep(function, rules, once, outer)
        function = sweep.run()
        if once or not sweep.rules_applied:
            return function
        if not _Sweep(function, rules, once, outer).could_change(sweep.undecided):
            return function
    # The function is right, if not at its best. Python hides this category; the tests fail on it.
    warnings.warn("the rules have not settled", ResourceWarning, stacklevel=2)
    return function


class _Sweep:
    def __init__(self, function: Function, rules: Rules, once: bool, outer: _Sweep | None) -> None:
        self._function, self._rules, self._once = function, rules, once
        #: The sweep that is at the op which holds this function.
        self._outer = outer
        #: The op of the function that is being replaced, perhaps in several steps.
        self.root: Value | None = None
        self._final: dict[Value, Value] = {}
        self._by_key: dict[object, Value] = {}
        self.sources: dict[Symbol, Value] = {
            s: x for s, x in function.sources.items() if isinstance(x, Param)
        }
        self._problems: list[Problem] = []
        self.rules_applied = 0
        self.was_consulted = False
        #: The ops that were left as they are, but might not be in other surroundings.
        self.undecided: set[Value] = set()

    @cached_property
    def uses(self) -> Counter[Value]:
        operands = [node.operands for node in self._function.nodes]
        return Counter(chain(*operands, self._function.results))

    @cached_property
    def magnified(self) -> set[Value]:
        outer = self._outer
        return magnified_values(self._function, bool(outer and outer.root in outer.magnified))

    @contextmanager
    def _in_progress(self) -> Iterator[None]:
        sweep, location = _sweep.set(self), current_location.set(current_location.get())
        try:
            yield
        finally:
            _sweep.reset(sweep)
            current_location.reset(location)

    def could_change(self, undecided: set[Value]) -> bool:
        """Whether a sweep is worthwhile, after one that left these ops undecided."""
        self.sources = self._function.sources
        with self._in_progress():
            for node in filter(undecided.__contains__, self._function.nodes):
                self.root = node
                current_location.set(node.location)
                if node.has_regions or self._replacement(node) is not None or self._problems:
                    return True
        return False

    def run(self) -> Function:
        function, final = self._function, self._final
        with self._in_progress():
            for node in function.nodes:
                self.root = node
                self._finish(node)
        if self._problems:
            raise ConversionError(self._problems)
        if all(final[node] is node for node in function.nodes):
            return function
        results = [final[result] for result in function.results]
        return Function(function.params, results, self.sources, function.free_symbols)

    def _finish(self, root: Value) -> None:
        """Bring `root` to its final form, and on the way whatever its replacements are made of."""
        final, stack = self._final, [root]
        waiting: dict[Value, tuple[Value, Value]] = {}
        limit = self.rules_applied + _MAX_STEPS
        if not root.symbols and root not in final:  # the usual case: all that it needs is final
            current, replacement = self._visit(root)
            if replacement is current:
                self._record(root, current, current)
                return
            waiting[root] = current, replacement
            stack.append(replacement)
        while stack:
            node = stack[-1]
            if node in final:
                stack.pop()
            elif node in waiting:
                current, replacement = waiting.pop(node)
                if replacement not in final:
                    raise AssertionError(f"the replacement of {node} contains it")
                self._record(node, current, final[replacement])
            elif pending := self._unfinished(node):
                stack += pending
            else:
                current, replacement = self._visit(node)
                if replacement is current:
                    self._record(node, current, current)
                else:
                    waiting[node] = current, replacement
                    stack.append(replacement)
                if self.rules_applied > limit:
                    raise AssertionError(f"the rules never settle on {node} at {node.location}")

    def _unfinished(self, node: Value) -> list[Value]:
        if pending := [*filterfalse(self._final.__contains__, reversed(node.operands))]:
            return pending
        for symbol in node.symbols:
            if symbol not in self.sources and symbol not in self._function.free_symbols:
                source = source_of(symbol, self._function.sources)
                if source not in self._final:
                    return [source]
                self.sources[symbol] = self._final[source]
        return []

    def _record(self, node: Value, current: Value, result: Value) -> None:
        self._final[node] = self._final[current] = result
        if result is not node:
            self.uses[result] = self.uses.get(result, 0) + self.uses.get(node, 0)
        for symbol in result.gives:
            if symbol not in self._function.free_symbols:
                self.sources.setdefault(symbol, result)

    def _visit(self, node: Value) -> tuple[Value, Value]:
        """`node` on its final operands, and what should stand in its place."""
        current_location.set(node.location)
        current, operands = node, tuple(map(self._final.__getitem__, node.operands))
        regions = map_regions(node, self._rewrite_region) if node.has_regions else {}
        if regions or operands != node.operands:
            current = node.with_operands(operands, **regions)
        if (folded := fold(current)) is not current:
            return current, folded
        key = current.key
        if (twin := self._by_key.get(key)) is not None and twin in self._final:
            return current, self._final[twin]
        self._by_key[key] = current
        if (replacement := self._replacement(current)) is None:
            return current, current
        self.rules_applied += 1
        self._release(current.operands, replacement)
        return current, replacement

    def _replacement(self, op: Value) -> Value | None:
        self.was_consulted = False
        try:
            replacement = self._rules.apply(op)
        except Unsupported as refusal:
            self._problems.append(refusal.at(current_location.get()))
            return None
        if replacement is None and (self.was_consulted or op.has_regions):
            self.undecided.add(op)
        return replacement

    def _rewrite_region(self, region: Function) -> Function:
        try:
            return _rewrite(region, self._rules, self._once, self)
        except ConversionError as error:
            self._problems += error.problems
            return region

    def _release(self, old_operands: Iterable[Value], replacement: Value) -> None:
        """Move the use counts from a replaced op's operands to those of its replacement."""
        uses, seen = self.uses, set()
        stack = [replacement]
        while stack:
            if (node := stack.pop()) not in self._final and node not in seen:
                seen.add(node)
                uses.update(node.operands)
                stack += node.operands
        stack = list(old_operands)
        while stack:
            node = stack.pop()
            uses[node] -= 1
            if uses[node] == 0 and node is not replacement:
                stack += node.operands


def _check_types(rule: Rule, op: Value, replacement: Value) -> None:
    """Symbolic sizes can be spelled in more than one way; all else must be the same."""
    if op.types == replacement.types:
        return
    same = len(op.types) == len(replacement.types) and all(
        old.dtype is new.dtype
        and len(old.shape) == len(new.shape)
        and all(
            a == b
            for a, b in zip(old.shape, new.shape, strict=True)
            if isinstance(a, int) and isinstance(b, int)
        )
        for old, new in zip(op.types, replacement.types, strict=True)
    )
    if not same:
        raise AssertionError(f"{rule.__name__} replaced {op} with {replacement} at {op.location}")
