"""What a check adds for a GPU: whether one is there to run on, and what float16 cannot hold."""

from tflconv.export.summary import Summary
from tflconv.ir.node import Value
from tflconv.ir.types import Type, f32
from tflconv.legalize.builtins.op import builtin
from tflconv.legalize.select.registry import vector
from tflconv.legalize.targets.checks import is_stored
from tflconv.legalize.targets.costs import operators_of
from tflconv.legalize.targets.float16 import LARGEST
from tflconv.pipeline import Conversion
from tflconv.quant.calibration.instrumented import with_outputs
from tflconv.runtime.devices import has_gpu
from tflconv.runtime.process import Feeds, Runtime

#: The types that LiteRT's Python interface can hand to an accelerator.
_BUFFER_TYPES = ("float32", "float16", "int32", "int64", "int8", "uint8", "bool")
#: From here on, a value stands for infinity, which float16 has too.
_AS_INFINITE = 3e38
_SHOWN_NODES = 8


def why_not_on_gpu(summary: Summary) -> str | None:
    """A note, if a file for the GPU has to be checked on the CPU."""
    plans, signatures = summary["target"]["signatures"], summary["signatures"].values()
    slots = [slot for each in signatures for slot in (*each["inputs"], *each["outputs"])]
    if not all(any(run["on_target"] for run in plan["partitions"]) for plan in plans.values()):
        cause = "the GPU takes no op of a signature"
    elif any(slot["dtype"] not in _BUFFER_TYPES or 0 in slot["shape"] for slot in slots):
        cause = "Python cannot hand the GPU these inputs and outputs"
    elif not has_gpu():
        cause = "LiteRT finds no GPU (on Debian: apt install libvulkan1 chromium-common)"
    else:
        return None
    return f"checked on the CPU, because {cause}"


def overflow_notes(conversion: Conversion, key: str, feeds: Feeds) -> list[str]:
    """A note for each source node whose values on the target are beyond float16, in order."""
    assert conversion.plan
    module, signature = conversion.lowered, conversion.lowered.signatures[key]
    written = operators_of(signature.function, conversion.order)
    placed = zip(written, conversion.plan["signatures"][key]["ops"], strict=True)
    ops = [op for op, row in placed if row["on_target"] and op.dtype is f32]
    ops = [op for op in ops if op.type.is_static and op.type.size and not is_stored(op)]
    wider, names = with_outputs(signature, [*map(_largest, ops)])
    with Runtime() as runtime:
        runtime.load_module(module._replace(signatures={key: wider}), {})
        peaks = runtime.call(key, feeds, names).values()
    found: dict[str, float] = {}
    for op, peak in zip(ops, peaks, strict=True):
        if LARGEST < peak.item() < _AS_INFINITE:
            found[str(op.location)] = max(found.get(str(op.location), 0), peak.item())
    notes = [f"{node} overflows float16: it reaches {peak:.3g}" for node, peak in found.items()]
    if len(notes) > _SHOWN_NODES:
        notes[_SHOWN_NODES:] = [f"{len(notes) - _SHOWN_NODES} more nodes overflow float16"]
    return notes


def _largest(x: Value) -> Value:
    flat = builtin("RESHAPE", [x, vector([x.type.size])], Type(f32, (x.type.size,)))
    sizes = builtin("ABS", [flat], flat.type)
    return builtin("REDUCE_MAX", [sizes, vector([0])], Type(f32, (1,)), keep_dims=True)
