"""Time each family of ops beside ONNX Runtime, at a usual size and at ten times the work.

    python -m benchmarks.ops [--open] [--all] [PATTERN...]

It lists the cases that take over three times as long, outgrow their work, or get a warning.
The status is 1 if a case is wrong, or is slow or keeps outgrowing its work with no warning.
"""

import argparse
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import tflconv
from benchmarks.op_cases import CASES
from benchmarks.op_models import Job, open_sizes
from benchmarks.tables import Cell, table
from tflconv.checking.compare import compare
from tflconv.runtime.stopwatch import LiteRTStopwatch, OnnxStopwatch

_SCALE = 10
#: A case that outgrows its work runs again at this many times more: caches are left only once.
_FURTHER = 3
_MAX_RATIO = 3
#: Below this, a call's overhead decides the ratio.
_LEAST_MS = 0.2
#: Leaving the processor's caches costs either runtime up to this much, beside the work.
_CACHE_SLACK = 2
_TURNS, _TURN_SECONDS = 3, 0.02


class _Invoking(LiteRTStopwatch):
    """ONNX Runtime reads its inputs where they are, so LiteRT is not charged for a copy."""

    _is_filled = False

    def _invoke(self) -> None:
        if not self._is_filled:
            self._fill(self._subgraph, self._arrays)
            self._is_filled = True
        self._core.Invoke(self._subgraph)


class Timing(NamedTuple):
    ours: float
    theirs: float
    #: By which the file is larger than the source.
    extra_bytes: int
    is_warned: bool

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    @property
    def is_slow(self) -> bool:
        return self.ours >= _LEAST_MS and self.ratio > _MAX_RATIO


def measure(job: Job, folder: Path) -> Timing:
    """The least CPU time in milliseconds, on one thread. The runtimes take turns."""
    source, file = folder / "model.onnx", folder / "model.tflite"
    source.write_bytes(job.model.SerializeToString())
    warnings = tflconv.convert(source, file).summary["warnings"]
    ours, theirs = _Invoking(file, job.feeds, "serving_default"), OnnxStopwatch(source, job.feeds)
    turns = [
        [min(runner.laps(1, _TURN_SECONDS, cpu=True)) for runner in (ours, theirs)]
        for _ in range(_TURNS)
    ]
    is_rounded = any(a.name == "accuracy_level" and a.i for a in job.model.graph.node[0].attribute)
    for got, wanted in zip(ours.run(job.feeds), theirs.run(job.feeds), strict=True):
        if problem := compare("output", got, wanted, is_rounded).problem:
            raise tflconv.RunError(f"it is wrong: {problem}")
    our_ms, their_ms = map(min, zip(*turns, strict=True))
    extra = file.stat().st_size - source.stat().st_size
    return Timing(our_ms, their_ms, extra, any("slow" in warning for warning in warnings))


def outgrows(small: Timing, large: Timing, scale: int = _SCALE) -> bool:
    allowed = _CACHE_SLACK * max(scale, large.theirs / small.theirs)
    return large.ours >= _LEAST_MS and large.ours / small.ours > allowed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of cases, with * and ?")
    parser.add_argument("--open", action="store_true", help="leave open the sizes that grow")
    parser.add_argument("--all", action="store_true", help="list every case")
    arguments = parser.parse_args()
    names = [name for name in CASES if any(fnmatch(name, each) for each in arguments.patterns)]
    if not names:
        parser.error(f"no case matches; they are {', '.join(CASES)}")
    timings, growing, failures = {}, set(), 0
    for name in names:
        jobs = CASES[name](1), CASES[name](_SCALE)
        if arguments.open:
            open_sizes(*jobs)
        try:
            with tempfile.TemporaryDirectory() as folder:
                small, large = timings[name] = [measure(job, Path(folder)) for job in jobs]
                if outgrows(small, large):
                    largest = CASES[name](_SCALE * _FURTHER)
                    if arguments.open:
                        open_sizes(largest, jobs[0])
                    if outgrows(large, measure(largest, Path(folder)), _FURTHER):
                        growing.add(name)
                        print(f"{name}: it keeps outgrowing its work", file=sys.stderr)
        except (tflconv.ConversionError, tflconv.RunError, RuntimeError) as error:
            print(f"{name}: {error}", file=sys.stderr)
            failures += 1
        else:
            print(
                name, *(f"{x.ours:.2f} ms ({x.ratio:.1f})" for x in (small, large)), file=sys.stderr
            )

    rows: list[list[Cell]] = []
    for name in sorted(timings, key=lambda name: -max(each.ratio for each in timings[name])):
        small, large = timings[name]
        is_cliff = small.is_slow or large.is_slow or name in growing
        failures += is_cliff and not large.is_warned
        if is_cliff or large.is_warned or outgrows(small, large) or arguments.all:
            times = [small.ours, small.ratio, large.ours, large.ratio, large.ours / small.ours]
            rows.append(
                [name, *times, large.extra_bytes // 1000, "yes" if large.is_warned else "no"]
            )
    headings = ["Case", "ms", "Ratio", "Tenfold: ms", "Ratio", "Growth", "Extra kB", "Warned"]
    print(table(headings, rows))
    if ratios := [each.ratio for pair in timings.values() for each in pair]:
        mean = geometric_mean(ratios)
        print(f"\n{len(timings)} cases; the geometric mean of the ratios is {mean:.2f}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
