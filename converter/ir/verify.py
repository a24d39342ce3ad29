"""What constructors cannot check, because it concerns a whole function."""

from collections.abc import Callable

from tflconv.ir.dims import symbols_in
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
        where = f"{node} at {node.location}"
        _require(not isinstance(node, Param) or node in params, f"{where} is of another function")
        _require(allows(node), f"{where} does not belong at this stage")
        for region in regions_of(node).values():
            given = symbols_in(dim for param in region.params for dim in param.shape)
            unbound = given - region.free_symbols - region.sources.keys()
            _require(not unbound, f"{where} has a region that cannot find the sizes {unbound}")
            _verify_function(region, allows)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)
