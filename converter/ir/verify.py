"""What constructors cannot check, because it concerns a whole function."""

from collections.abc import Callable

from tflconv.ir.function import Function, Module, regions_of
from tflconv.ir.node import Param, Value


def verify(module: Module, allows: Callable[[Value], bool] = lambda op: True) -> None:
    """Raise AssertionError unless `module` is well formed and `allows` each of its ops."""
    for name, (function, output_names) in module.signatures.items():
        input_names = [param.name for param in function.params]
        _require(len(set(input_names)) == len(input_names), f"{name} repeats an input's name")
        _require(len(output_names) == len(function.results), f"{name} has unnamed results")
        _require(not function.free_symbols, f"{name} has free symbols")
        _verify_function(function, allows)


def _verify_function(function: Function, allows: Callable[[Value], bool]) -> None:
    params = set(function.params)
    _require(len(params) == len(function.params), "a parameter repeats")
    for node in function.nodes:
        # A size that a region cannot find shows here too: it pulls in its source from outside.
        if isinstance(node, Param) and node not in params:
            raise AssertionError(f"{node} at {node.location} is of another function")
        if not allows(node):
            raise AssertionError(f"{node} at {node.location} does not belong at this stage")
        for region in regions_of(node).values():
            _verify_function(region, allows)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)
