"""The summary of a conversion, as data and as text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from tflconv.apps.notes import AppNotes
from tflconv.ir.dims import Dim, symbol_of
from tflconv.ir.function import Module
from tflconv.ir.node import Value
from tflconv.legalize.builtins.releases import LITERT
from tflconv.legalize.targets.report import Plan
from tflconv.schema.fields import Table
from tflconv.support.diagnostics import Location, first_few, printable

#: A label and a line of text for each fact.
Rows = Iterator[tuple[str, str]]

#: Of tensors, ops and reasons.
_SHOWN = 8


class Needs(TypedDict):
    """The oldest release that runs the file."""

    tflite: str
    #: None if it is newer than all that are known.
    litert: str | None
    #: The builtins that need it.
    needed_by: list[str]


class Summary(TypedDict):
    #: For each, its `inputs` and `outputs`.
    signatures: dict[str, dict[str, list[dict[str, Any]]]]
    ops: dict[str, int]
    custom_ops: list[str]
    runtime: Needs
    bytes: int
    seconds: float
    warnings: list[str]
    app: NotRequired[AppNotes]
    quantization: NotRequired[dict[str, Any]]
    target: NotRequired[Plan]
    #: The settings of a `.litertlm` file.
    language: NotRequired[dict[str, Any]]
    arena: NotRequired[dict[str, int]]


def summarize(module: Module, tables: Table, size: int, warnings: Iterable[str]) -> Summary:
    signatures = {
        key: {
            "inputs": [describe_tensor(param.name, param) for param in function.params],
            "outputs": [
                describe_tensor(k, x) for k, x in zip(names, function.results, strict=True) if k
            ],
        }
        for key, (function, names) in module.signatures.items()
    }
    codes = [code["builtin_code"] for code in tables["operator_codes"]]
    ops = Counter(codes[op["opcode_index"]] for g in tables["subgraphs"] for op in g["operators"])
    release, needed_by = tables["needs"]
    return {
        "signatures": signatures,
        "ops": dict(ops.most_common()),
        "custom_ops": [c["custom_code"] for c in tables["operator_codes"] if c["custom_code"]],
        "runtime": {"tflite": release.number, "litert": release.litert, "needed_by": needed_by},
        "bytes": size,
        "seconds": 0.0,
        "warnings": list(warnings),
    }


def describe_tensor(name: str, x: Value) -> dict[str, Any]:
    slot = {"name": name, "dtype": x.dtype.name, "shape": [_size(size) for size in x.shape]}
    if (grid := x.type.quantization) and len(grid.scales) == 1:
        return slot | {"scale": grid.scales[0], "zero_point": grid.zero_points[0]}
    return slot


def _size(size: Dim) -> int | str:
    """A number, the name of an input's dimension, or "?"."""
    return size if isinstance(size, int) else str(symbol_of(size) or "?")


def format_type(tensor: Mapping[str, Any]) -> str:
    return f"{tensor['dtype']}[{', '.join(map(str, tensor['shape']))}]"


def _format_slot(slot: Mapping[str, Any]) -> str:
    if (slot.get("scale", 1), slot.get("zero_point", 0)) == (1, 0):
        return format_type(slot)
    return f"{format_type(slot)}, scale {slot['scale']:.6g}, zero point {slot['zero_point']}"


def limited(label: str, lines: Sequence[str], shown: int, more: str = "more") -> Rows:
    yield from ((label, line) for line in lines[:shown])
    if len(lines) > shown:
        yield "", f"and {len(lines) - shown} {more}"


def format_bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 1000:
            return f"{size:.{0 if unit == 'bytes' else 1}f} {unit}"
        size /= 1000
    return f"{size:.2f} GB"


def summary_rows(summary: Summary) -> Rows:
    for key, signature in summary["signatures"].items():
        if len(summary["signatures"]) > 1:
            yield "signature", key
        for side in ("input", "output"):
            lines = [f"{x['name']}: {_format_slot(x)}" for x in signature[f"{side}s"]]
            yield from limited(side, lines, _SHOWN)
    counts = [f"{count} {code}" for code, count in summary["ops"].items()]
    common = ", ".join([*counts[:_SHOWN], "..."] if len(counts) > _SHOWN else counts)
    yield "ops", f"{sum(summary['ops'].values())} ({common})" if counts else "0"
    yield from (("custom", f"{code} (the app must register it)") for code in summary["custom_ops"])
    if app := summary.get("app"):
        yield "app", app["name"]
        yield from (("assumed", text) for text in app["assumed"])
        yield from (("added", text) for text in app["added"])
    yield "runtime", _format_needs(summary["runtime"])
    if "language" in summary:
        yield from language_rows(summary["language"])
    yield from _quantization_rows(summary.get("quantization", {}))
    if "target" in summary:
        yield from _plan_rows(summary["target"])
    if arena := summary.get("arena"):
        yield "arena", "{size:,} bytes to load in, of which {used:,} stay in use".format(**arena)
    yield "size", format_bytes(summary["bytes"])
    yield "time", f"{summary['seconds']:.2f} s"


def _format_needs(needs: Needs) -> str:
    text = f"TFLite {needs['tflite'].removesuffix('.0')}"
    if needs["litert"] == next(iter(LITERT)):
        return f"{text} and later, or any LiteRT"
    text += f" or LiteRT {needs['litert']}, and later" if needs["litert"] else " and later"
    return f"{text} (for {first_few(needs['needed_by'], 3)})" if needs["needed_by"] else text


def language_rows(settings: Mapping[str, Any]) -> Rows:
    yield (
        "context",
        f"{settings['context']} tokens" if settings["context"] else "as the cache has it",
    )
    yield "prompts", "through a chat template" if settings["has_template"] else "plain text"
    for side in ("start", "stop"):
        if tokens := settings[f"{side}_tokens"]:
            yield side, ", ".join(map(repr, tokens))
    if settings["sampler"]:
        yield "sampler", ", ".join(f"{k} {v:g}" for k, v in settings["sampler"].items())


def _quantization_rows(quantization: Mapping[str, Any]) -> Rows:
    if schemes := quantization.get("schemes"):
        yield "quantized", ", ".join(f"{count} nodes {name}" for name, count in schemes.items())
    budget, measured = quantization.get("budget", {}), quantization.get("measured", {})
    if budget:
        yield "budget", f"{budget['snr_db']} dB, where {budget['min_snr']:g} were asked for"
    if measured:
        before = f", up from {measured['first_db']}" if measured["raised"] else ""
        yield (
            "measured",
            f"{measured['snr_db']} dB in '{measured['output']}' on the samples{before}",
        )
    raised = (budget or measured).get("raised", ())
    yield from limited(
        "raised", ["{node} ({op}) to {scheme}".format(**op) for op in raised], _SHOWN
    )


def _plan_rows(plan: Plan) -> Rows:
    name = plan["name"]
    if plan["min_runtime"]:
        name += f" from TFLite {plan['min_runtime']}"
    for key, part in plan["signatures"].items():
        own = [run for run in part["partitions"] if run["on_target"]]
        taken, total = sum(run["ops"] for run in own), len(part["ops"])
        text = f"all {total} ops"
        if taken < total:
            text = f"{taken} of {total} ops in {len(own)} partition{'' if len(own) == 1 else 's'}"
            if part["macs"]:
                share = sum(run["macs"] for run in own) * 1000 // part["macs"] / 10
                text += f", {share:g}% of the multiply-accumulates"
        which = f"{key}: " if len(plan["signatures"]) > 1 else ""
        yield "target", f"{which}{name} runs {text}"
        moved, peak = format_bytes(part["bytes_moved"]), format_bytes(part["peak_memory"])
        counted = f"{part['macs']:,} multiply-accumulates, {moved} moved, {peak} at the peak"
        basis = "with measured CPU times" if plan["measured"] else "estimated"
        yield "costs", f"{counted}, {part['seconds'] * 1e3:.3g} ms {basis}"
    nodes: dict[str, dict[str, None]] = {}
    for op in plan["fallbacks"]:
        nodes.setdefault(op["reason"], {})[str(Location(op["node"], op["op"]))] = None
    lines = [
        f"{first_few([*each], 1)}: {reason}".removeprefix(": ") for reason, each in nodes.items()
    ]
    yield from limited("fallback", lines, _SHOWN, "more reasons, which --json lists")


def format_rows(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"{label:9} {printable(text)}" for label, text in rows)


def format_summary(summary: Summary) -> str:
    return format_rows(summary_rows(summary))
