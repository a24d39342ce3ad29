"""The time of a file beside that of its source, measured in turns so that drift falls on both."""

from pathlib import Path
from statistics import median
from typing import TypedDict

from tflconv.checking.check import Inputs, first_runs
from tflconv.export.summary import Summary, format_rows
from tflconv.frontends.entries import Entry
from tflconv.pipeline import Conversion
from tflconv.runtime.process import Feeds, Runtime
from tflconv.runtime.stopwatch import LiteRTStopwatch, OnnxStopwatch, Stopwatch, XlaStopwatch
from tflconv.support.diagnostics import bad_option

_TURNS = 7
_SECONDS_PER_TURN = 0.05


class Latency(TypedDict):
    file_ms: float
    source_ms: float
    #: The file's time over the source's.
    ratio: float


def latencies(
    path: Path, conversion: Conversion, summary: Summary, inputs: Inputs
) -> dict[str, Latency]:
    """By signature, in CPU time, which other jobs on the machine disturb least."""
    if conversion.bundle or conversion.options.context or _grows(conversion):
        cause = "--latency repeats one call, and this model's cache grows with each"
        raise bad_option(cause, "leave it out, or max-latency from this model's budget")
    found = {}
    for pairing, seen in first_runs(path, conversion, summary, inputs):
        with Runtime() as file, Runtime() as source:
            file.load(LiteRTStopwatch, path, seen.file_inputs, pairing.key)
            _load_source(source, pairing.entry, seen.source_inputs)
            turns = [(_turn(file), _turn(source)) for _ in range(_TURNS)]
        ours, theirs = map(median, zip(*turns, strict=True))
        found[pairing.key] = Latency(file_ms=ours, source_ms=theirs, ratio=ours / theirs)
    return found


def _grows(conversion: Conversion) -> bool:
    return any(state.open_axes for state in conversion.module.state)


def _load_source(runtime: Runtime, entry: Entry, feeds: Feeds) -> None:
    source, name = entry
    if source.is_stablehlo:
        runtime.load(XlaStopwatch, bytes(source.data), entry.function, feeds)
    elif source.is_tflite:
        runtime.load(LiteRTStopwatch, source.path or bytes(source.data), feeds, name)
    else:
        runtime.load(OnnxStopwatch, source.path, feeds, source.unsaved)


def _turn(runtime: Runtime) -> float:
    laps = runtime.ask(Stopwatch.laps, 1, _SECONDS_PER_TURN, cpu=True)
    return sum(laps) / len(laps)  # some clocks tick too rarely for a single lap


def format_latencies(found: dict[str, Latency]) -> str:
    rows = []
    for key, each in found.items():
        text = f"{each['file_ms']:.3g} ms, {each['ratio']:.2f} of the source's time"
        rows.append(("latency", f"{key}: {text}" if len(found) > 1 else text))
    return format_rows(rows)
