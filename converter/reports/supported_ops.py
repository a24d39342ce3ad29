"""Which ONNX ops convert, read off the registry, and what one model lacks."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tflconv import pipeline
from tflconv.frontends.onnx.ops.searching import OWN_DOMAIN
from tflconv.frontends.onnx.registry import NEWEST_OPSET, all_lowerings
from tflconv.frontends.sources import open_sources
from tflconv.options import Options
from tflconv.support.diagnostics import ConversionError, Problem, by_cause, first_few, printable

Row = dict[str, Any]

_SHOWN_NODES = 3


def op_table() -> list[Row]:
    """Every op that we lower, and every standard one that we do not."""
    from onnx.defs import get_all_schemas_with_history

    first_opset: dict[tuple[str, str], int] = {}
    with_body = set()
    for schema in get_all_schemas_with_history():
        key = (schema.domain, schema.name)
        first_opset[key] = min(schema.since_version, first_opset.get(key, NEWEST_OPSET))
        if schema.has_function or schema.has_context_dependent_function:  # type: ignore[attr-defined]
            with_body.add(key)
    rows = []
    for domain, op in sorted(all_lowerings().keys() | {key for key in first_opset if not key[0]}):
        if domain == OWN_DOMAIN:
            continue
        lowerings = all_lowerings().get((domain, op), [])
        limits = "; ".join(dict.fromkeys(each.limits for each in lowerings if each.limits))
        since = min((each.since for each in lowerings), default=1)
        is_supported = bool(lowerings) or (domain, op) in with_body
        rows.append(
            {
                "domain": domain or "ai.onnx",
                "op": op,
                "supported": is_supported,
                "since": max(since, first_opset.get((domain, op), 1)),
                "limits": limits if lowerings or not is_supported else "by ONNX's function body",
            }
        )
    return rows


def format_op_table(rows: Iterable[Row]) -> str:
    """Markdown, which reads well in a terminal too."""
    lines = [
        "# Supported ONNX ops",
        "",
        f"Up to opset {NEWEST_OPSET}, as `tflconv ops` lists them.",
    ]
    rows = list(rows)
    for domain in dict.fromkeys(row["domain"] for row in rows):
        own = [row for row in rows if row["domain"] == domain]
        lines += ["", f"## {domain}", "", "| Op | From opset | Limits |", "|---|---|---|"]
        lines += [f"| {r['op']} | {r['since']} | {r['limits']} |" for r in own if r["supported"]]
        if missing := [row["op"] for row in own if not row["supported"]]:
            lines += ["", f"Not supported: {', '.join(missing)}."]
    return "\n".join(lines)


def problems_of(model: Path) -> list[Problem]:
    """What stands in the way of converting `model`. Problems with the file itself are raised."""
    try:
        pipeline.run(open_sources(model), Options())
    except ConversionError as error:
        if not any(problem.node for problem in error.problems):
            raise
        return error.problems
    return []


def format_problems(problems: Iterable[Problem]) -> str:
    """One entry for each op and cause, however many nodes share it."""
    lines = []
    for (_, op, cause, hint), names in by_cause(problems).items():
        place = first_few(names, _SHOWN_NODES)
        lines += [f"{op or 'model'}: {cause}", f"  at {place}", f"  hint: {hint}"]
    return "\n".join(map(printable, lines)) or "every op of the model is supported"
