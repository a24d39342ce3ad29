"""The names of an entry point's inputs, outputs and open sizes, where its exporter left them."""

import re
from collections.abc import Iterable
from typing import Any

from tflconv.stablehlo.places import Locator
from tflconv.stablehlo.syntax import Argument, Func, Program

_NAME_ATTRIBUTES = (
    "jax.arg_info",
    "jax.result_info",
    "tf_saved_model.index_path",
    "ml_program.identifier",
)
_ONE_KEY = re.compile(r"(?:result)?(?:\['(.+)'\]|\.(\w+))")


def _stated_name(attributes: dict[str, Any]) -> str:
    name = next((attributes[key] for key in _NAME_ATTRIBUTES if key in attributes), "")
    return "/".join(map(str, name)) if isinstance(name, tuple) else str(name)


def distinct(names: Iterable[str], prefix: str) -> list[str]:
    """Positional names for those that are missing, or not unique."""
    names = list(names)
    positional = [f"{prefix}{index}" for index in range(len(names))]
    usable = (n if n and names.count(n) == 1 and n not in positional else "" for n in names)
    return [name or fallback for name, fallback in zip(usable, positional, strict=True)]


def output_names(function: Func) -> list[str]:
    """JAX calls the entry "y" of a returned dict `result['y']`; here it is `y`."""
    names = map(_stated_name, function.result_attributes)
    return [key[1] or key[2] if (key := _ONE_KEY.fullmatch(name)) else name for name in names]


def _receivers(program: Program, function: Func) -> dict[str, Argument]:
    """For each value that `function` passes on, the callee's argument. JAX names only those."""
    found: dict[str, Argument] = {}
    for op in function.body.ops if function.body else ():
        callee = program.functions.get(str(op.attributes.get("callee")))
        if callee and callee.body and callee.name.startswith("_wrapped_jax_export"):
            found.update(zip(op.operands, callee.body.arguments, strict=False))
    return found


def input_name(program: Program, function: Func, argument: Argument, locator: Locator) -> str:
    for each in (argument, _receivers(program, function).get(argument.name, argument)):
        if name := _stated_name(each.attributes) or locator.find(each.place, "name"):
            return name
    return ""


def size_names(program: Program, function: Func) -> dict[tuple[str, int], str]:
    """By argument and axis. JAX passes sizes on by name, and asserts that others match."""
    reads: dict[str, tuple[str, int]] = {}
    twins: list[list[str]] = []
    for op in function.body.ops if function.body else ():
        if op.name == "stablehlo.get_dimension_size" and op.operands and op.results:
            reads[op.results[0]] = op.operands[0], op.attributes.get("dimension", 0)
        elif (
            op.name == "stablehlo.convert"
            and op.results
            and op.operands[:1]
            and op.operands[0] in reads
        ):
            reads[op.results[0]] = reads[op.operands[0]]
        elif op.name == "stablehlo.compare" and op.attributes.get("comparison_direction") == "EQ":
            twins.append(op.operands)
    receivers = _receivers(program, function)
    stated = {
        v: receivers[v].attributes.get("jax.global_constant") for v in reads if v in receivers
    }
    names = {reads[value]: str(name) for value, name in stated.items() if name}
    for pair in twins:
        axes = [reads[value] for value in pair if value in reads]
        if name := next((names[axis] for axis in axes if axis in names), None):
            names.update({axis: names.get(axis, name) for axis in axes})
    return names
