"""Conditions on TFL ops that a target's limits cannot spell. Its rows list them by name.

A check gives None, or the end of the sentence "The target takes no ADD ...".
"""

from collections.abc import Callable

from tflconv.legalize.builtin import Builtin

Check = Callable[[Builtin], str | None]

CHECKS: dict[str, Check] = {}


def check(function: Check) -> Check:
    CHECKS[function.__name__.replace("_", "-")] = function
    return function


@check
def same_shapes(op: Builtin) -> str | None:
    return "that broadcasts" if any(x and x.shape != op.shape for x in op.inputs) else None
