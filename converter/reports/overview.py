"""The facts of `inspection`, in words."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tflconv.export.summary import Rows, format_bytes, format_rows, format_type, limited
from tflconv.legalize.builtins.releases import RUNTIME_METADATA
from tflconv.reports.container import container_rows
from tflconv.reports.inspection import Facts
from tflconv.support.diagnostics import first_few

_SHOWN_TENSORS, _SHOWN_LAYERS, _WIDTH = 16, 5, 80


def format_count(count: float) -> str:
    for unit in ("", " k", " M"):
        if count < 1000:
            return f"{count:.{1 if unit else 0}f}{unit}"
        count /= 1000
    return f"{count:.2f} G"


def format_tensor(slot: Mapping[str, Any]) -> str:
    parts = [format_type(slot)]
    if "scale" in slot:
        parts.append(f"scale {slot['scale']:.6g}, zero point {slot['zero_point']}")
    if "channel_axis" in slot:
        parts.append("per channel")
    if "block_size" in slot:
        parts.append(f"blocks of {slot['block_size']}")
    parts += [f"{k} {' '.join(f'{x:g}' for x in slot[k])}" for k in ("mean", "std") if k in slot]
    if "labels" in slot:
        parts.append(f"labels in {slot['labels']}")
    return ", ".join(parts)


def layer_name(layer: Facts) -> str:
    return str(layer["outputs"][0]["name"]) if layer["outputs"] else ""


def _short(text: str) -> str:
    return text if len(text) <= _WIDTH else f"{text[: _WIDTH - 3]}..."


def _signature_rows(signatures: Mapping[str, Facts]) -> Rows:
    for key, signature in signatures.items():
        yield "signature", key if signature["declared"] else "none: apps use the first subgraph"
        for side in ("input", "output"):
            lines = [f"{x['name']}: {format_tensor(x)}" for x in signature[f"{side}s"]]
            yield from limited(side, lines, _SHOWN_TENSORS)
        yield "cost", " ".join(format_cost(signature))


def format_cost(signature: Facts) -> tuple[str, str]:
    """The count, and what it counts."""
    sizes = [f"{x['name']} {x['stored_shape']}" for x in signature["inputs"] if "stored_shape" in x]
    at = f" with {first_few(sizes, 1)}" if sizes else ""
    return format_count(signature["macs"]), f"multiply-accumulates{at}"


def file_rows(facts: Facts) -> Rows:
    """What a conversion's own summary does not say."""
    runtime = facts["runtime"]
    text = f"{runtime['needed']} or later"
    if runtime["needed_by"]:
        text += f", for {first_few(runtime['needed_by'], 3)}"
    if runtime["stated"] not in (None, runtime["needed"]):
        text += f"; the file says {runtime['stated']}"
    yield "runtime", text
    if runtime["unknown"]:
        yield "", f"perhaps later still, for {first_few(runtime['unknown'], 3)}"
    yield from (
        (key.replace("description", "about"), _short(v)) for key, v in facts["about"].items()
    )
    for name, entry in facts["metadata"].items():
        if name != RUNTIME_METADATA and name not in facts["about"]:
            yield "metadata", _short(f"{name}: {entry['text'] or format_bytes(entry['bytes'])}")
    for name, size in facts["associated_files"].items():
        yield "file", f"{name}: {format_bytes(size)}"


def overview_rows(facts: Facts) -> Rows:
    if facts["description"] not in ("", facts["about"].get("description")):
        yield "made by", _short(facts["description"])
    yield from _signature_rows(facts["signatures"])
    graphs = facts["subgraphs"]
    counts = f"{len(facts['layers'])} ops, {sum(graph['tensors'] for graph in graphs)} tensors"
    yield "graph", f"{counts}, {len(graphs)} subgraphs" if len(graphs) > 1 else counts
    yield from (("custom", f"{code} (the app must register it)") for code in facts["custom_ops"])
    yield from file_rows(facts)
    yield "size", format_bytes(facts["bytes"])


def op_kinds(layers: Sequence[Facts]) -> list[Facts]:
    """The totals for each kind of op, dearest first."""
    kinds: dict[str, Counter[str]] = {}
    for layer in layers:
        totals = kinds.setdefault(layer["op"], Counter())
        totals.update(count=1, bytes=layer["bytes"], macs=layer["macs"])
    rows: list[Facts] = [{"op": op, **totals} for op, totals in kinds.items()]
    return sorted(rows, key=lambda row: (-row["macs"], -row["bytes"], -row["count"]))


def _amounts(row: Facts) -> str:
    size = format_bytes(row["bytes"]) if row["bytes"] else "-"
    return f"{size:>10} {format_count(row['macs']) if row['macs'] else '-':>9}"


def target_rows(facts: Facts) -> Rows:
    if not facts["target"]:
        return
    layers = facts["layers"]
    left: dict[str, list[Facts]] = {}
    for layer in filter(lambda layer: layer["fallback"], layers):
        left.setdefault(layer["fallback"], []).append(layer)
    taken = len(layers) - sum(map(len, left.values()))
    yield "target", f"{facts['target']} takes {taken} of {len(layers)} ops"
    for reason, each in left.items():
        yield "", f"{len(each)}: {reason}, first at '{_short(layer_name(each[0]))}'"


def format_inspection(facts: Facts) -> str:
    rows, layers = list(overview_rows(facts)), facts["layers"]
    if "language" in facts:
        rows[:0] = container_rows(facts["language"])
    for part, size in facts["parts"].items():
        rows.append(("", f"{format_bytes(size):>10} {size / facts['bytes']:5.0%}  {part}"))
    rows.append(("ops", f"{'weights':>10} {'MACs':>9}  count"))
    rows += [("", f"{_amounts(x)} {x['count']:6}  {x['op']}") for x in op_kinds(layers)]
    for label, key in (("largest", "bytes"), ("costliest", "macs")):
        top = sorted(layers, key=lambda layer: -layer[key])[:_SHOWN_LAYERS]
        for place, x in enumerate(layer for layer in top if layer[key]):
            text = f"{_amounts(x)}  {x['op']} {_short(layer_name(x))}"
            rows.append(("" if place else label, text))
    return format_rows([*rows, *target_rows(facts)])
