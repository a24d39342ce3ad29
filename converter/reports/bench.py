"""Latency, memory and delegation of any TFLite file."""

import platform
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tflconv.export.summary import format_bytes, format_rows, format_type, limited
from tflconv.frontends.tflite.load import entry_points
from tflconv.frontends.tflite.tables import reached_subgraphs, read_file
from tflconv.ir.types import Array
from tflconv.runtime.feeds import bind_inputs
from tflconv.runtime.process import Feeds, RunError, Runtime, require
from tflconv.runtime.stopwatch import LiteRTStopwatch
from tflconv.schema.fields import Table
from tflconv.support.diagnostics import bad_option, first_few, refusal, suggestion

Report = dict[str, Any]

#: Of the report. It rises when a key changes its meaning.
FORMAT = 1
_SHOWN_ROWS = 20
_SHOWN_INPUTS = 8
_PROFILED_RUNS = 5
#: The profiler counts whole microseconds, so shares of a shorter run mean little.
_SHORTEST_MS = 0.1


class Entry(NamedTuple):
    """A signature. A file without any has one, whose key is None."""

    key: str | None
    position: int
    subgraph: int
    inputs: dict[str, Table]
    outputs: dict[str, Table]


def entries_of(model: Table) -> list[Entry]:
    entries = []
    for position, entry in enumerate(model["signature_defs"] or entry_points(model).values()):
        tensors = model["subgraphs"][entry["subgraph_index"]]["tensors"]
        inputs, outputs = (
            {slot["name"]: tensors[slot["tensor_index"]] for slot in entry[side]}
            for side in ("inputs", "outputs")
        )
        key, subgraph = entry.get("signature_key"), entry["subgraph_index"]
        entries.append(Entry(key, position, subgraph, inputs, outputs))
    return entries


def _slot(name: str, tensor: Table) -> dict[str, Any]:
    dtype = str(tensor["type"]).lower()
    if dtype not in np.sctypeDict or np.dtype(dtype).kind not in "biuf":
        raise refusal(f"the input '{name}' is {dtype}", "only numbers and booleans can be fed")
    return {"name": name, "dtype": dtype, "shape": ["?" if n < 0 else n for n in tensor["sizes"]]}


def _seeded(name: str, tensor: Table, sizes: Sequence[int | None] | None) -> Array:
    """Integers are ones, which serve as masks, counts, divisors and indices alike."""
    slot, shape = _slot(name, tensor), tensor["shape"]
    if sizes is not None:
        if len(sizes) != len(shape):
            cause = f"--shape: '{name}' has {len(shape)} axes, not {len(sizes)}"
            raise bad_option(cause, f"it is {format_type(slot)}")
        shape = [old if new is None else new for old, new in zip(shape, sizes, strict=True)]
    dtype, random = np.dtype(slot["dtype"]), np.random.default_rng(0)
    if dtype.kind == "f":
        return np.asarray(random.uniform(0.1, 1, shape), dtype)
    return np.ones(shape, dtype)


def bench(
    path: Path,
    *,
    signatures: Sequence[str] = (),
    shapes: Mapping[str, Sequence[int | None]] = {},
    inputs: Mapping[str, Array] = {},
    threads: int = 1,
    runs: int | None = None,
    ops: bool = False,
) -> Report:
    """Without `runs`, each signature runs for a second, and at least five times."""
    entries = entries_of(model := read_file(path))
    require(LiteRTStopwatch)
    keys = [entry.key for entry in entries if entry.key]
    for key in signatures:
        if key not in keys:
            raise bad_option(f"the file has no signature '{key}'", suggestion(key, keys))
    entries = [entry for entry in entries if not signatures or entry.key in signatures]
    names = [name for entry in entries for name in entry.inputs]
    for name in (*shapes, *inputs):
        if name not in names:
            raise bad_option(f"the file has no input named '{name}'", suggestion(name, names))
        if name in shapes and name in inputs:
            raise bad_option(f"--shape and --inputs both give '{name}'", "drop one of them")
    measured = {}
    for entry in entries:
        arrays = {
            name: inputs[name] if name in inputs else _seeded(name, tensor, shapes.get(name))
            for name, tensor in entry.inputs.items()
        }
        feeds = bind_inputs([_slot(*item) for item in entry.inputs.items()], (), arrays)
        # A table of one row takes only zero.
        zeros = {k: x ^ x for k, x in feeds.items() if k not in inputs and x.dtype.kind in "iu"}
        failures = []
        for offer in (feeds, feeds | zeros) if zeros else (feeds,):
            try:
                measured[entry.key or ""] = _measure(path, model, entry, offer, threads, runs, ops)
                break
            except RunError as error:
                failures.append(error)
        else:
            cause = f"LiteRT cannot run '{entry.key or 'the file'}': {failures[0]}"
            raise refusal(cause, "if the inputs are at fault, give --shape or --inputs")
    return {
        "format": FORMAT,
        "file": str(path),
        "litert": version("ai-edge-litert"),
        "machine": f"{platform.system()} {platform.machine()}",
        "threads": threads,
        "signatures": measured,
    }


def _measure(
    path: Path, model: Table, entry: Entry, feeds: Feeds, threads: int, runs: int | None, ops: bool
) -> Report:
    with Runtime() as runtime:
        runtime.load(LiteRTStopwatch, path, feeds, entry.key, threads)
        laps = runtime.ask(LiteRTStopwatch.laps, runs or 5, seconds=0 if runs else 1)
        low, middle, high = np.percentile(laps, (10, 50, 90)).tolist()
        return {
            "inputs": [
                {"name": k, "dtype": x.dtype.name, "shape": list(x.shape)} for k, x in feeds.items()
            ],
            **runtime.ask(LiteRTStopwatch.cost),
            "latency_ms": {"median": middle, "p10": low, "p90": high, "runs": len(laps)},
            **delegation(runtime, model, entry),
            **(profile(runtime, model, entry) if ops else {}),
        }


def delegation(runtime: Runtime, model: Table, entry: Entry) -> Report:
    """Of the file that `runtime` has loaded to measure. Loop bodies and branches count too."""
    partitions, total, outside = 0, 0, []
    for subgraph in reached_subgraphs(model, entry.subgraph):
        count, left = runtime.ask(LiteRTStopwatch.delegation, subgraph)
        partitions += count
        total += len(model["subgraphs"][subgraph]["operators"])
        outside += [_describe(model, subgraph, index) for index in left]
    return {"partitions": partitions, "op_count": total, "outside": outside}


def _describe(model: Table, subgraph: int, index: int) -> Report:
    graph = model["subgraphs"][subgraph]
    op = graph["operators"][index]
    tensor = graph["tensors"][op["outputs"][0]]["name"] if op["outputs"] else ""
    name = op["custom_code"] or op["code"]
    return {"op": name, "subgraph": subgraph, "index": index, "tensor": tensor}


def profile(runtime: Runtime, model: Table, entry: Entry) -> Report:
    if entry.key is None:
        return {"profile_problem": "the file has no signature"}
    try:
        rows = runtime.ask(LiteRTStopwatch.profile, entry.position, _PROFILED_RUNS)
    except RunError as error:
        hint = "LiteRT cannot profile some outputs of open size; try a file with fixed sizes"
        return {"profile_problem": f"{error} ({hint})"}
    ops, ran = [], {row[2] for row in rows}
    for name, is_delegated, subgraph, index, calls, ms in rows:
        op = {"op": name, "subgraph": subgraph, "index": index, "tensor": ""}
        if not is_delegated:
            listed = model["subgraphs"][subgraph]["operators"]
            # The time of a loop or a branch is that of the ops in it, which have their own rows.
            if index >= len(listed) or ran.intersection(listed[index]["subgraphs"]):
                continue
            op = _describe(model, subgraph, index)
        ops.append(op | {"xnnpack": is_delegated, "calls": calls, "ms": ms})
    total = sum(op["ms"] for op in ops)
    inside = sum(op["ms"] for op in ops if op["xnnpack"])
    return {"ops": ops, "xnnpack_share": inside / total if total >= _SHORTEST_MS else None}


def format_report(report: Report) -> str:
    rows = []
    for key, result in report["signatures"].items():
        latency, inputs, outside = result["latency_ms"], result["inputs"], result["outside"]
        rows += [("signature", key)] if key else []
        rows += limited("input", [f"{x['name']}: {format_type(x)}" for x in inputs], _SHOWN_INPUTS)
        rows.append(
            ("load", f"{result['load_ms']:.1f} ms, first run {result['first_run_ms']:.1f} ms")
        )
        spread = f"80% of {latency['runs']} runs from {latency['p10']:.3f} to {latency['p90']:.3f}"
        rows.append(("latency", f"{latency['median']:.3f} ms ({spread})"))
        if result["peak_bytes"] is not None:
            rows.append(("memory", format_bytes(result["peak_bytes"])))
        count, total = result["partitions"], result["op_count"]
        taken = (
            f"{total - len(outside)} of {total} ops in {count} partition{'' if count == 1 else 's'}"
        )
        if result.get("xnnpack_share") is not None:
            taken += f", {result['xnnpack_share']:.1%} of the time"
        rows.append(("XNNPACK", taken))
        for op, number in Counter(op["op"] for op in outside).most_common():
            rows.append(("outside", f"{number} {op}{_places(x for x in outside if x['op'] == op)}"))
        if "profile_problem" in result:
            rows.append(("time", f"not known by op: {result['profile_problem']}"))
        rows += [("time", line) for line in _time_lines(result.get("ops", ()))]
    return format_rows(rows)


def _places(ops: Iterable[Report]) -> str:
    names = [op["tensor"] for op in ops if op["tensor"]]
    return f" at {first_few(names, 2)}" if names else ""


def _time_lines(ops: Sequence[Report]) -> list[str]:
    kinds = defaultdict(list)
    for op in sorted(ops, key=lambda op: -op["ms"]):
        kinds[f"XNNPACK {op['op']}" if op["xnnpack"] else op["op"]].append(op)
    times = Counter({kind: sum(op["ms"] for op in each) for kind, each in kinds.items()})
    return [
        f"{ms:9.3f} ms {ms / times.total():6.1%}  "
        f"{sum(op['calls'] for op in kinds[kind])} {kind}{_places(kinds[kind])}"
        for kind, ms in times.most_common(_SHOWN_ROWS)
        if ms
    ]
