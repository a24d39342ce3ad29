"""Functions and modules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import filterfalse
from operator import is_
from typing import NamedTuple

from tflconv.ir.constants import fold
from tflconv.ir.dims import Atom, Dim, Symbol, symbols_in
from tflconv.ir.node import Param, Value, serials
from tflconv.ir.ports import Port, Side
from tflconv.ir.types import Type
from tflconv.support.diagnostics import current_location, located

DEFAULT_SIGNATURE = "serving_default"
RESET_SIGNATURE = "reset"


class Function:
    """Parameters, results, and whatever lies between them; the rest is dead.

    Ops mention run-time sizes as symbols, not operands. `sources` says which value gives each
    symbol, and so keeps that value alive and early. `free_symbols` come from an enclosing function.
    """

    def __init__(
        self,
        params: Iterable[Param],
        results: Iterable[Value],
        sources: Mapping[Symbol, Value] | None = None,
        free_symbols: frozenset[Symbol] = frozenset(),
    ) -> None:
        self.params, self.results = tuple(params), tuple(results)
        self.free_symbols = free_symbols
        own = set(self.params)
        self.sources: dict[Symbol, Value] = {
            symbol: x for symbol, x in (sources or {}).items() if x in own
        }
        #: Every value, each after all that it needs.
        self.nodes = self._schedule(sources or {})

    def _schedule(self, sources: Mapping[Symbol, Value]) -> list[Value]:
        done: dict[Value, None] = {}
        is_done = done.__contains__
        stack = [*reversed(self.results), *reversed(self.params)]
        while stack:
            node = stack[-1]
            if node in done:
                stack.pop()
            elif pending := [*filterfalse(is_done, reversed(node.operands))]:
                stack += pending
            elif node.symbols and (missing := [*filterfalse(self._provides, node.symbols)]):
                source = source_of(missing[0], sources)
                if source in done:
                    self.sources[missing[0]] = source
                else:
                    stack.append(source)
            else:
                done[stack.pop()] = None
                for symbol in node.gives:
                    if not self._provides(symbol):
                        self.sources[symbol] = node
        return list(done)

    def _provides(self, symbol: Symbol) -> bool:
        return symbol in self.sources or symbol in self.free_symbols

    def derive(
        self,
        mapped: Callable[[Value], Value],
        params: Iterable[Param] | None = None,
        results: Iterable[Value] | None = None,
    ) -> Function:
        """The function that a pass made of this one, given the new value for each old one."""
        return Function(
            self.params if params is None else params,
            map(mapped, self.results) if results is None else results,
            {symbol: mapped(source) for symbol, source in self.sources.items()},
            self.free_symbols,
        )

    def map(
        self,
        transform: Callable[[Value, Value], Value] | None = None,
        regions: Callable[[Function], Function] | None = None,
    ) -> Function:
        """With `transform(old, new)` in place of each value; itself, if that changes nothing.

        `new` is `old` on the new operands, and with the pass `regions` applied to its regions.
        """
        new: dict[Value, Value] = {}
        with located(current_location.get()):
            for old in self.nodes:
                changes = map_regions(old, regions) if regions and old.has_regions else {}
                op = rebuild(old, tuple(map(new.__getitem__, old.operands)), **changes)
                current_location.set(old.location)
                new[old] = transform(old, op) if transform else op
        return self if all(map(is_, new, new.values())) else self.derive(new.__getitem__)

    def users(self) -> dict[Value, list[Value | None]]:
        """For each value, the op behind each use of it, in order; None for a use as a result."""
        users: dict[Value, list[Value | None]] = {x: [] for x in self.nodes}
        for op in self.nodes:
            for x in op.operands:
                users[x].append(op)
        for x in self.results:
            users[x].append(None)
        return users

    def copy(self, replacements: Mapping[Value, Value]) -> dict[Value, Value]:
        """The counterpart of each value, once `replacements` stand in for some."""
        new = dict(replacements)
        for node in self.nodes:
            if node not in new:
                new[node] = rebuild(node, [new[x] for x in node.operands])
        return new

    def inline(self, arguments: Sequence[Value]) -> list[Value]:
        """The results, computed from `arguments`. Its own symbols move, so inline it only once."""
        new = self.copy(dict(zip(self.params, arguments, strict=True)))
        for symbol, source in self.sources.items():
            symbol.origin = new[source]
        return [new[result] for result in self.results]

    def walk(self) -> Iterator[Value]:
        """Every value here and in the regions of the ops here."""
        for node in self.nodes:
            yield node
            for region in regions_of(node).values():
                yield from region.walk()


class Signature(NamedTuple):
    """An entry point. Its inputs have the names of the function's parameters."""

    function: Function
    #: A result without a name is no output, but an op that runs for its effect.
    output_names: tuple[str, ...]

    @property
    def inputs(self) -> dict[str, Value]:
        return {param.name: param for param in self.function.params}

    @property
    def outputs(self) -> dict[str, Value]:
        return dict(zip(self.output_names, self.function.results, strict=True))


class State(NamedTuple):
    """An input whose value is what an output held in the call before, in whichever signature."""

    input: str
    output: str
    #: It starts as zeros of this type, and so is empty if it has `open_axes`, which may grow.
    initial: Type
    open_axes: tuple[int, ...]
    #: Whether an empty output leaves it as it is, as with the cache of a cross-attention.
    outlasts_empty: bool = False
    #: Set for a buffer of fixed size, to the axis on which the source's state grows instead.
    context_axis: int | None = None


class Interface(NamedTuple):
    """How an entry point of a `.tflite` source looks to an app."""

    subgraph_name: str
    #: If not, apps reach it through the interpreter's plain interface.
    is_signature: bool
    #: The name of the tensor for each name in the signature, in the signature's order.
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


class Original(NamedTuple):
    """What else of a `.tflite` source is written back."""

    interfaces: Mapping[str, Interface]
    #: What open sizes are until the app resizes its inputs.
    sizes: Mapping[Atom, int]
    unnamed_metadata: tuple[bytes, ...]


class Module(NamedTuple):
    signatures: dict[str, Signature]
    state: tuple[State, ...] = ()
    description: str = "Converted by tflconv"
    metadata: Mapping[str, bytes] = {}
    #: By name; they follow the model as a zip archive.
    associated_files: Mapping[str, bytes] = {}
    #: Set if the source is a `.tflite` file, so that the ops are TFL ops from the start.
    original: Original | None = None
    #: By signature, side and name, what passes have done to the inputs and outputs.
    ports: Mapping[tuple[str, Side, str], Port] = {}
    #: The release of the runtime before which the file must fail to load, if there is one.
    gate: tuple[int, ...] | None = None

    def port(self, key: str, side: Side, name: str) -> Port:
        return self.ports.get((key, side, name), Port(sources=(name,)))

    def with_ports(self, key: str, side: Side, ports: Mapping[str, Port]) -> Module:
        """Every pass that changes an input or output records here how."""
        new = {}
        for name, port in ports.items():
            sources = (name,) if port.sources is None else port.sources
            new[key, side, name] = port.after(*(self.port(key, side, old) for old in sources))
        return self._replace(ports={**self.ports, **new})

    def map(self, transform: Callable[[Function], Function]) -> Module:
        """Apply a pass to the function of each signature."""
        new = {k: s._replace(function=transform(s.function)) for k, s in self.signatures.items()}
        return self._replace(signatures=new)


def source_of(symbol: Symbol, sources: Mapping[Symbol, Value]) -> Value:
    source = sources.get(symbol) or symbol.origin
    if source is None:
        raise AssertionError(f"nothing gives the size {symbol}")
    return source


def regions_of(node: Value) -> dict[str, Function]:
    return node.fields_of_role("region") if node.has_regions else {}


def rebuild(node: Value, operands: Sequence[Value], **changes: object) -> Value:
    """`node` on new operands and at its old location; `node` itself if nothing changed."""
    if not changes and all(map(is_, operands, node.operands)):
        return node
    token = current_location.set(node.location)  # `located` costs as much as the rest
    try:
        return node.with_operands(operands, **changes)
    finally:
        current_location.reset(token)


def map_regions(node: Value, transform: Callable[[Function], Function]) -> dict[str, Function]:
    """The changes that applying a pass to the regions of `node` makes, for `rebuild`."""
    if not node.has_regions:
        return {}
    regions = regions_of(node).items()
    return {name: new for name, old in regions if (new := transform(old)) is not old}


class Trace:
    """Builds regions that use values from outside, and turns those uses into parameters.

    Create it first: every value that is older is outside. The regions of one trace, such as two
    branches, take the same `captures` after their own parameters.
    """

    def __init__(self) -> None:
        self._first_value = next(serials)
        self._first_symbol = Symbol().serial
        self.captures: list[Value] = []

    def is_outer(self, dim: Dim) -> bool:
        """Whether a size means the same outside the regions."""
        return all(symbol.serial < self._first_symbol for symbol in symbols_in([dim]))

    def close(self, *bodies: tuple[Sequence[Param], Sequence[Value]]) -> list[Function]:
        """A function for each pair of parameters and results."""
        scans = [self._scan(params, results) for params, results in bodies]
        outside = dict.fromkeys(x for found, _ in scans for x in found)
        # A value whose contents are known needs no parameter: it is built again inside.
        inside = {x: known for x in outside if not (known := fold(x)).operands}
        inside = {x: known for x, known in inside.items() if not isinstance(known, Param)}
        self.captures = [x for x in outside if x not in inside]
        functions = []
        for (params, results), (found, symbols) in zip(bodies, scans, strict=True):
            stand_ins = {x: Param(x.type) for x in self.captures}
            free = symbols.union(*(x.symbols for x in inside.values()))
            free |= symbols_in(dim for x in self.captures for dim in x.shape)
            new = self._copy(results, {x: stand_ins.get(x) or inside[x] for x in found})
            sources = {s: new[s.origin] for s in self._own(new) if s.origin in new}
            mapped = [new[result] for result in results]
            functions.append(Function([*params, *stand_ins.values()], mapped, sources, free))
        return functions

    def _own(self, nodes: Iterable[Value]) -> list[Symbol]:
        return [s for node in nodes for s in node.symbols if s.serial > self._first_symbol]

    def _inside(self, results: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        """The values that `results` need: those inside, oldest first, and those just outside."""
        seen = dict.fromkeys(results)
        queue = list(seen)
        for node in queue:
            if node.serial > self._first_value:
                for x in (*node.operands, *(source_of(s, {}) for s in self._own([node]))):
                    if x not in seen:
                        seen[x] = None
                        queue.append(x)
        queue.sort(key=lambda node: node.serial)
        cut = sum(node.serial < self._first_value for node in queue)
        return queue[cut:], queue[:cut]

    def _scan(
        self, params: Sequence[Param], results: Sequence[Value]
    ) -> tuple[list[Value], frozenset[Symbol]]:
        inside, outside = self._inside(results)
        types = (t for node in (*params, *inside) for t in node.types)
        symbols = symbols_in(dim for t in types for dim in t.shape)
        symbols = symbols.union(*(node.symbols for node in inside))
        return outside, frozenset(s for s in symbols if s.serial < self._first_symbol)

    def _copy(self, results: Sequence[Value], new: dict[Value, Value]) -> dict[Value, Value]:
        for node in self._inside(results)[0]:
            new[node] = rebuild(node, [new[x] for x in node.operands])
        return new
