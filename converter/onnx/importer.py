"""Lower an ONNX graph to a function of core ops, gathering every problem on the way."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

from tflconv.ir.constants import fold
from tflconv.ir.diagnostics import (
    ConversionError,
    Invalid,
    Location,
    Problem,
    Unsupported,
    located,
    refusal,
)
from tflconv.ir.dims import fresh
from tflconv.ir.function import DEFAULT_SIGNATURE, Function, Module, Signature
from tflconv.ir.inputs import InputSizes
from tflconv.ir.node import Param, Value
from tflconv.ir.types import Type
from tflconv.onnx import ops
from tflconv.onnx.proto import Declaration, Graph, Model, Node, Tensor
from tflconv.onnx.registry import NEWEST_OPSET, Lowering, find_lowering
from tflconv.onnx.schedule import live_nodes
from tflconv.onnx.tensors import Weights, element_type

#: Importing these fills the registry.
LOWERING_MODULES = ops

Scope = ChainMap[str, Any]


class _Blocked(Exception):
    """A value is missing because of a problem that is already recorded."""


def import_model(model: Model, weights: Weights, sizes: InputSizes) -> Module:
    opsets = {"": 1} | model.opsets
    if opsets[""] > NEWEST_OPSET:
        raise refusal(
            f"the model uses opset {opsets['']}, and the newest known is {NEWEST_OPSET}",
            f"export it with opset {NEWEST_OPSET} or lower, or upgrade tflconv",
        )
    graph, importer = model.graph, Importer(weights, opsets)
    inputs = [value for value in graph.inputs if value.name not in graph.initializers]
    sizes.check_names({value.name: value.shape for value in inputs})
    params = {value.name: importer.param(value, sizes) for value in inputs}
    results = importer.graph(graph, params, ChainMap())
    if importer.problems:
        raise ConversionError(importer.problems)
    function = Function(filter(None, params.values()), results)
    return Module({DEFAULT_SIGNATURE: Signature(function, tuple(v.name for v in graph.outputs))})


class Importer:
    def __init__(self, weights: Weights, opsets: dict[str, int]) -> None:
        self._weights, self._opsets = weights, opsets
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
            with located(Location(value.name)):
                return Param(declared, value.name)
        except Unsupported as problem:
            self.problems.append(problem.at(location))
            return None

    def graph(self, graph: Graph, arguments: dict[str, Any], outer: Scope) -> list[Any]:
        """The values of the graph's outputs, or nothing if it has problems."""
        scope = outer.new_child(graph.initializers | arguments)
        wanted = [value.name for value in graph.outputs]
        declarations: dict[str, Declaration] = {}
        try:
            for node in live_nodes(graph.nodes, wanted):
                if not self._node(node, scope):
                    declarations = declarations or graph.declarations()
                    scope.update({name: _stand_in(declarations.get(name)) for name in node.outputs})
            return [self._value(name, scope) for name in wanted]
        except Unsupported as problem:
            self.problems.append(problem.at(Location()))
        except _Blocked:
            pass
        return []

    def _node(self, node: Node, scope: Scope) -> bool:
        """Define the node's outputs, if it can be lowered."""
        opset = self._opsets.get(node.domain, 1)
        op = f"{node.domain}.{node.op}" if node.domain else node.op
        location = Location(node.name or next(filter(None, node.outputs)), f"{op}, opset {opset}")
        try:
            lowering = self._lowering(node, opset)
            with located(location):
                inputs = [self._value(name, scope) if name else None for name in node.inputs]
                attributes = {name: self._attribute(v) for name, v in node.attributes.items()}
                results = lowering(_trimmed(inputs), attributes, len(_trimmed(node.outputs)), opset)
                if len(results) < len(_trimmed(node.outputs)):
                    raise Unsupported(f"only its first {len(results)} outputs are supported")
                for name, result in zip(node.outputs, results, strict=False):
                    scope[name] = fold(result) if isinstance(result, Value) else result
            return True
        except Unsupported as problem:
            self.problems.append(problem.at(location))
        except _Blocked:
            pass
        return False

    def _lowering(self, node: Node, opset: int) -> Lowering:
        if (lowering := find_lowering(node.domain, node.op, opset)) is None:
            raise Unsupported(
                "this op is not supported",
                "express it with supported ops when you export the model",
            )
        if unknown := lowering.unknown_attributes(node.attributes):
            raise Unsupported(
                f"its attribute {', '.join(map(repr, unknown))} is not supported",
                "export the model with another opset",
            )
        return lowering

    def _attribute(self, attribute: Any) -> Any:
        return self._weights.constant(attribute) if isinstance(attribute, Tensor) else attribute

    def _value(self, name: str, scope: Scope) -> Any:
        names = next((names for names in scope.maps if name in names), None)
        if names is None:
            raise Invalid(f"nothing defines the value '{name}'")
        if isinstance(names[name], Tensor):
            tensor, names[name] = names[name], None
            with located(Location(name)):
                names[name] = self._weights.constant(tensor)
        if names[name] is None:
            raise _Blocked
        return names[name]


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
