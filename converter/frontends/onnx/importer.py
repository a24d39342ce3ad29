"""Lower an ONNX graph to a function of core ops, gathering every problem on the way."""

from __future__ import annotations

from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tflconv.formulas.loops import copies
from tflconv.frontends.inputs import InputSizes
from tflconv.frontends.onnx.containers import CONTAINER_OPS, flattened, guarded, joined
from tflconv.frontends.onnx.proto import (
    Declaration,
    Definition,
    Graph,
    Key,
    Model,
    Node,
    Reference,
    Tensor,
    parts_of,
)
from tflconv.frontends.onnx.registry import NEWEST_OPSET, find_lowering
from tflconv.frontends.onnx.schedule import live_nodes, may_fork, reads, split_off_independent
from tflconv.frontends.onnx.standard import standard_definition
from tflconv.frontends.onnx.subgraphs import (
    Failed,
    OneBranchFails,
    RankInDoubt,
    Subgraph,
    both_branches,
)
from tflconv.frontends.onnx.tensors import Weights, element_type
from tflconv.frontends.onnx.unknown import unknown_op
from tflconv.ir.build import reshape
from tflconv.ir.constants import const, fold
from tflconv.ir.dims import fresh
from tflconv.ir.extensions import extensions
from tflconv.ir.function import DEFAULT_SIGNATURE, Function, Module, Signature, Trace
from tflconv.ir.input_values import constant_for
from tflconv.ir.limits import MAX_DEPTH, MAX_EXPANSION, check_expansion, too_deep, too_many_nodes
from tflconv.ir.narrow import no_such_tensor
from tflconv.ir.node import Param, Value
from tflconv.ir.ops.control import RanksDiffer, Varying, composite
from tflconv.ir.types import Attributes, Type
from tflconv.support.diagnostics import (
    MISFITS,
    ConversionError,
    Invalid,
    Location,
    Problem,
    Unsupported,
    as_unsupported,
    located,
    refusal,
)
from tflconv.support.privacy import public_name
from tflconv.support.progress import Progress

#: In a function's scope, an input that its caller left out. None is a value that was refused.
_OMITTED = object()
#: Each Squeeze whose rank is in doubt may double the nodes after it.
_MAX_DOUBTS = 8
#: ONNX's number for the element type.
_STRING = 8
Declarations = Callable[[], dict[str, Declaration]]


class _Frame(NamedTuple):
    """What the nodes of one graph, or of one call, can see."""

    scope: ChainMap[str, Any]
    opsets: dict[str, int]
    attributes: dict[str, Any]
    callers: tuple[Key, ...] = ()
    prefix: str = ""
    depth: int = 0

    def nested(self, names: dict[str, Any]) -> _Frame:
        if self.depth >= MAX_DEPTH:
            raise too_deep()
        return self._replace(scope=self.scope.new_child(names), depth=self.depth + 1)

    def locate(self, node: Node) -> Location:
        name = self.prefix + public_name(node.name or next(filter(None, node.outputs)))
        op = f"{_full_name(node)}, opset {self.opsets.get(node.domain, 1)}"
        return Location(name, op, () if self.prefix else tuple(node.outputs))


def import_model(model: Model, weights: Weights, sizes: InputSizes) -> Module:
    opsets = {"": 1} | model.opsets
    if opsets[""] > NEWEST_OPSET:
        raise refusal(
            f"the model uses opset {opsets['']}, and the newest known is {NEWEST_OPSET}",
            f"export it with opset {NEWEST_OPSET} or lower, or upgrade tflconv",
        )
    graph, bar = model.graph, Progress("reading", len(model.graph.nodes))
    definitions = model.definitions()
    _survey(graph, definitions, weights)
    importer = Importer(weights, definitions, bar)
    inputs = [value for value in graph.inputs if value.name not in graph.initializers]
    _check_names(inputs, graph.outputs)
    _check_labels(graph)
    sizes.check_names({value.name: value.shape for value in inputs})
    params = {value.name: importer.param(value, sizes) for value in inputs}
    arguments = {name: x and _argument(x, sizes) for name, x in params.items()}
    try:
        with bar, np.errstate(all="ignore"):
            results = importer.graph(graph, arguments, _Frame(ChainMap(), opsets, {}))
    except Failed as failure:
        raise ConversionError(importer.problems + failure.problems) from None
    tables = {name for node in graph.nodes if node.op == "ZipMap" for name in node.outputs}
    for output, result in zip(graph.outputs, results, strict=True):
        is_container = output.kind in ("sequence", "optional") and output.name not in tables
        if not isinstance(result, Value) or is_container:
            cause = "it is a sequence or an optional, and LiteRT gives only tensors"
            hint = "export the model with tensors as its outputs"
            importer.problems.append(Problem(f"output '{output.name}'", "", cause, hint))
        elif result.dtype.is_narrow:
            location = Location(f"output '{output.name}'")
            importer.problems.append(no_such_tensor(result.dtype).at(location))
    if importer.problems:
        raise ConversionError(importer.problems)
    function = Function(filter(None, params.values()), results)
    return Module({DEFAULT_SIGNATURE: Signature(function, tuple(v.name for v in graph.outputs))})


def _argument(x: Param, sizes: InputSizes) -> Value:
    """A constant is folded at once, since it may be axes, or rule out a branch that is refused."""
    if x.name not in sizes.constants:
        return x
    array = constant_for(x.name, sizes.constants[x.name], x.type)
    with located(x.location):
        return const(array, x.dtype) if array.ndim == x.rank else x


def _check_names(inputs: list[Declaration], outputs: list[Declaration]) -> None:
    hint = "export the model again"
    for side, values in (("input", inputs), ("output", outputs)):
        if not all(value.name for value in values):
            raise refusal(f"an {side} has no name", hint)
    for name, count in Counter(value.name for value in inputs).items():
        if count > 1:
            raise refusal(f"two inputs are named '{name}'", hint)


def _check_labels(graph: Graph) -> None:
    """Each classifier would otherwise be refused in words of its own, and none would help."""
    names = [y.name for y in graph.outputs if y.kind == "tensor" and y.element == _STRING]
    if names and any(node.domain == "ai.onnx.ml" for node in graph.nodes):
        raise refusal(
            f"the output '{names[0]}' holds labels as string tensors, which are not supported",
            "fit the model on integer labels, such as LabelEncoder's, and name them in the app",
        )


def _survey(graph: Graph, definitions: dict[Key, Definition], weights: Weights) -> None:
    """Look over all of the file, dead parts too, before anything is built."""

    def calls(key: Key | None) -> Iterator[Key | None]:
        for part in parts_of(definitions[key] if key else graph):
            if isinstance(part, Node):
                yield part.key if part.key in definitions else None

    weights.register(graph, *definitions.values())
    if definitions:
        check_expansion([None], calls)


class Importer:
    def __init__(self, weights: Weights, functions: dict[Key, Definition], bar: Progress) -> None:
        self._weights, self._functions, self._bar = weights, functions, bar
        self._varying: dict[object, Varying] = defaultdict(set)
        self._expansion = self._doubts = 0
        self._extensions = extensions()
        self.problems: list[Problem] = []

    def param(self, value: Declaration, sizes: InputSizes) -> Param | None:
        location = Location(f"input '{value.name}'")
        try:
            if value.kind != "tensor":
                raise Unsupported(
                    f"it is a {value.kind or 'typeless value'}, and LiteRT takes only tensors",
                    "export the model with tensors as its inputs",
                )
            declared = Type(element_type(value.element), sizes.shape_of(value.name, value.shape))
            if declared.dtype.is_narrow:
                raise no_such_tensor(declared.dtype)
            with located(Location(value.name)):
                return Param(declared, value.name)
        except Unsupported as problem:
            self.problems.append(problem.at(location))
            return None

    def graph(self, graph: Graph, arguments: dict[str, Any], outer: _Frame) -> list[Any]:
        """The values of the graph's outputs. Raises `Failed` if it has problems."""
        frame = outer.nested(graph.initializers | arguments)
        wanted = [value.name for value in graph.outputs]
        return self._body(graph.nodes, wanted, frame, cache(graph.declarations))

    def _body(
        self,
        nodes: Sequence[Node],
        wanted: Sequence[str],
        frame: _Frame,
        declarations: Declarations = dict,
    ) -> list[Any]:
        """The values of `wanted`, once the nodes that they need are lowered."""
        failures: list[Failed] = []
        conditions: list[Value] = []
        try:
            pending = live_nodes(nodes, wanted)[::-1]
            if frame.depth > 1 and len(pending) * copies() > MAX_EXPANSION:
                raise too_many_nodes()
            while pending:
                node = pending.pop()
                self._bar.advance(frame.depth == 1)
                try:
                    try:
                        conditions += self._node(node, frame, declarations)
                    except RanksDiffer as doubt:
                        independent, dependent = split_off_independent(node, pending[::-1])
                        if independent:
                            pending = [*independent, node, *dependent][::-1]
                        elif isinstance(doubt, RankInDoubt):
                            fork = doubt, pending, wanted, frame, declarations()
                            conditions += self._either_rank(node, *fork)
                        else:
                            conditions += self._either_branch(node, pending, wanted, frame)
                except Failed as failure:
                    failures.append(failure)
                    frame.scope.update({n: _stand_in(declarations().get(n)) for n in node.outputs})
            if not failures:
                return [guarded(self._value(name, frame), conditions) for name in wanted]
        except Unsupported as problem:
            failures.append(Failed.of(problem, Location()))
        raise Failed([p for each in failures for p in each.problems], failures[0].is_invalid)

    def _node(self, node: Node, frame: _Frame, declarations: Declarations) -> list[Value]:
        """Define the node's outputs. Returns conditions without which the source fails."""
        self._expansion += frame.depth > 1
        if self._expansion > MAX_EXPANSION:
            raise too_many_nodes()
        location, conditions = frame.locate(node), []
        try:
            with located(location):
                try:
                    results = self._lower(node, frame, declarations)
                except OneBranchFails as rest:
                    results, conditions = rest.results, [rest.condition]
                if len(results) < len(_trimmed(node.outputs)):
                    raise Unsupported(f"only its first {len(results)} outputs are supported")
                for name, result in zip(node.outputs, results, strict=False):
                    frame.scope[name] = fold(result) if isinstance(result, Value) else result
        except (Unsupported, *MISFITS) as problem:
            if isinstance(problem, RanksDiffer if node.op == "If" else RankInDoubt):
                raise
            raise Failed.of(as_unsupported(problem), location) from None
        return conditions

    def _lower(self, node: Node, frame: _Frame, declarations: Declarations) -> list[Any]:
        opset = frame.opsets.get(node.domain, 1)
        lowering = find_lowering(node.domain, node.op, opset)
        definition = None if lowering else self._functions.get(node.key)
        try:
            inputs = _trimmed([self._value(name, frame) if name else None for name in node.inputs])
        except Failed:
            if lowering or definition or _full_name(node) in self._extensions.rules:
                raise
            inputs = None  # an unknown op is worth reporting even so
        attributes, outputs = self._attributes(node.attributes, frame), len(_trimmed(node.outputs))
        if inputs is not None and (
            results := self._extensions.apply_rules(_full_name(node), inputs, attributes)
        ):
            return results
        if lowering is None or inputs is None:
            definition = definition or standard_definition(node, opset, inputs, attributes)
            if definition is None or inputs is None:
                return unknown_op(_full_name(node), node, inputs, attributes, declarations())
            return self._call(node, definition, inputs, attributes, frame)
        if unknown := lowering.unknown_attributes(attributes):
            raise Unsupported(
                f"its attribute {', '.join(map(repr, unknown))} is not supported",
                "export the model with another opset",
            )
        if not all(x is None or isinstance(x, Value) for x in inputs):
            if node.op == "Identity":
                return list(inputs)
            if node.op not in CONTAINER_OPS:
                raise Invalid("it takes tensors, not sequences or optionals")
        return lowering(inputs, attributes, outputs, opset)

    def _call(
        self,
        node: Node,
        definition: Definition,
        inputs: Sequence[Any],
        attributes: dict[str, Any],
        caller: _Frame,
    ) -> list[Any]:
        if node.key in caller.callers:
            raise Unsupported("this function calls itself", "write the recursion as a Loop")
        if len(inputs) > len(definition.inputs) or len(node.outputs) > len(definition.outputs):
            raise Invalid("it has more inputs or outputs than its function")
        attributes = self._attributes(definition.defaults, caller) | attributes
        frame = caller._replace(
            scope=ChainMap(),
            opsets=caller.opsets | definition.opsets,
            attributes=attributes,
            callers=(*caller.callers, node.key),
            prefix=f"{caller.locate(node).name}/",
        )
        used = [index for index, name in enumerate(node.outputs) if name]
        tensors, rebuild_inputs = flattened(inputs)
        rebuilders = []

        def decompose(*arguments: Value) -> list[Value]:
            given = dict(zip(definition.inputs, rebuild_inputs(arguments), strict=False))
            names = {n: _OMITTED if given.get(n) is None else given[n] for n in definition.inputs}
            wanted = [definition.outputs[index] for index in used]
            results, rebuild = flattened(self._body(definition.nodes, wanted, frame.nested(names)))
            rebuilders.append(rebuild)
            return results

        results = composite(_full_name(node), tensors, Attributes(attributes), decompose)
        by_index = dict(zip(used, rebuilders[0](results), strict=True))
        return [by_index.get(index) for index in range(len(node.outputs))]

    def _either_branch(
        self, node: Node, pending: list[Node], wanted: Sequence[str], frame: _Frame
    ) -> list[Value]:
        bodies = self._attributes(node.attributes, frame)
        branches = bodies["then_branch"], bodies["else_branch"]
        return self._fork(
            node, self._value(node.inputs[0], frame), branches, pending, wanted, frame
        )

    def _either_rank(
        self,
        node: Node,
        doubt: RankInDoubt,
        pending: list[Node],
        wanted: Sequence[str],
        frame: _Frame,
        declared: dict[str, Declaration],
    ) -> list[Value]:
        """An output whose rank stays in doubt gets the one that the model declares."""

        def settled(name: str, fewer: Any, usual: Any) -> Any:
            if not (isinstance(fewer, Value) and isinstance(usual, Value)):
                return fewer
            shape = declared[name].shape if name in declared else None
            ones = [1 if size in doubtful else size for size in usual.shape]
            is_same = [n for n in ones if n != 1] == [n for n in fewer.shape if n != 1]
            if fewer.rank != usual.rank and not (is_same and shape and len(shape) == usual.rank):
                raise Unsupported(doubt.cause, doubt.hint)
            return fewer if fewer.rank == usual.rank else reshape(fewer, ones)

        self._doubts += 1
        if self._doubts > _MAX_DOUBTS:
            raise Failed.of(doubt, frame.locate(node))
        doubtful = set(doubt.usual.shape) - set(doubt.fewer().shape)
        branches = (lambda: [doubt.fewer()]), (lambda: [doubt.usual])
        return self._fork(node, doubt.is_one, branches, pending, wanted, frame, settled)

    def _fork(
        self,
        node: Node,
        condition: Value,
        branches: Sequence[Callable[[], list[Any]]],
        pending: list[Node],
        wanted: Sequence[str],
        frame: _Frame,
        settled: Callable[[str, Any, Any], Any] = lambda name, then, other: then,
    ) -> list[Value]:
        """Lower a node whose branches differ in rank, by taking later nodes into both branches."""
        rest, trace = pending[::-1], Trace()
        sides = [frame.nested({}), frame.nested({})]

        def live(done: int) -> list[str]:
            needed = {name for later in rest[done:] for name in reads(later)}.union(wanted)
            return [
                name for each in (node, *rest[:done]) for name in each.outputs if name in needed
            ]

        def values(side: _Frame, done: int) -> list[Any]:
            return [side.scope[name] for name in live(done)]

        def advance(side: _Frame, start: int, stop: int) -> None:
            names = live(stop)
            side.scope.update(zip(names, self._body(rest[start:stop], names, side), strict=True))

        done, conditions = 0, []
        try:
            with located(frame.locate(node)):
                for side, branch in zip(sides, branches, strict=True):
                    side.scope.update(zip(node.outputs, branch(), strict=False))
                while done < len(rest) and not _agree(*(values(side, done) for side in sides)):
                    # A second node may fork too, and then needs all that follows it.
                    start, done = done, len(rest) if may_fork(rest[done]) else done + 1
                    steps = (partial(advance, side, start, done) for side in sides)
                    both_branches(condition, *steps)
                then, other = (values(side, done) for side in sides)
                results = joined(trace, condition, [*map(settled, live(done), then, other)], other)
        except OneBranchFails as survivor:
            results, conditions = values(sides[survivor.index], done), [survivor.condition]
        except Unsupported as problem:
            raise Failed.of(problem, frame.locate(node)) from None
        frame.scope.update(zip(live(done), results, strict=True))
        del pending[len(pending) - done :]
        return conditions

    def _attributes(self, attributes: dict[str, Any], frame: _Frame) -> dict[str, Any]:
        resolved = {}
        for name, value in attributes.items():
            if isinstance(value, Reference):
                value = frame.attributes.get(value.name)
            elif isinstance(value, Tensor):
                value = self._weights.constant(value)
            elif isinstance(value, Graph):
                lower = partial(self.graph, value, outer=frame)
                value = Subgraph(value, lower, self._varying[value.message])
            if value is not None:
                resolved[name] = value
        return resolved

    def _value(self, name: str, frame: _Frame) -> Any:
        for names in frame.scope.maps:
            if name in names:
                break
        else:
            raise Invalid(f"nothing defines the value '{name}'")
        if isinstance(names[name], Tensor):
            tensor, names[name] = names[name], None
            with located(Location(name)):
                names[name] = self._weights.constant(tensor)
        if names[name] is None:
            raise Failed([])  # the problem is already recorded
        return None if names[name] is _OMITTED else names[name]


def _full_name(node: Node) -> str:
    return f"{node.domain}.{node.op}" if node.domain else node.op


def _agree(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two branches can end here, with no rank in doubt and no known contents lost."""
    return all(
        isinstance(a, Value)
        and isinstance(b, Value)
        and a.rank == b.rank
        and ((a.known is None and b.known is None) or a.key == b.key)
        for a, b in zip(first, second, strict=True)
    )


def _trimmed(items: Sequence[Any]) -> Sequence[Any]:
    """Without the optional inputs or outputs that are left out at the end."""
    while items and items[-1] in (None, ""):
        items = items[:-1]
    return items


def _stand_in(declared: Declaration | None) -> Value | None:
    """A float tensor in place of a refused node's result, so that later nodes get looked at too."""
    if declared is None or declared.shape is None or declared.element != 1:
        return None
    shape = tuple(size if isinstance(size, int) else fresh() for size in declared.shape)
    return Param(Type(element_type(1), shape))
