"""How far a file's outputs are from its source's, and whether that is close enough."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tflconv.checking.tolerance import NEVER, gaps, outliers, real
from tflconv.export.outputs import check_outputs, inputs_beside, result_outputs
from tflconv.frontends.sources import Source
from tflconv.ir.function import DEFAULT_SIGNATURE
from tflconv.ir.types import Array
from tflconv.quant.calibration.noise import Parts, decibels, in_parts, powers
from tflconv.runtime.feeds import save_feeds
from tflconv.support.diagnostics import Location, first_few, printable
from tflconv.support.files import saving

#: Rounding flips spread through a quantized model, so its noise is judged as a whole: 20 dB.
_QUANTIZED_NOISE = 0.1
_SHOWN_OUTPUTS = 8


@dataclass(frozen=True)
class OutputError:
    name: str
    passed: bool
    #: The largest difference, and that as a share of the largest expected magnitude.
    max_error: float | None
    relative_error: float | None
    problem: str | None
    #: The ratio of signal to noise, for floats that are not all zero.
    snr_db: float | None = None


@dataclass(frozen=True)
class Run:
    input_shapes: dict[str, list[int]]
    outputs: list[OutputError]
    #: Why the outputs could not be compared.
    problem: str | None = None
    signature: str = DEFAULT_SIGNATURE
    #: What is special about the inputs, if the check made them up.
    trial: str = ""

    @property
    def passed(self) -> bool:
        return self.problem is None and all(output.passed for output in self.outputs)


class Piece(NamedTuple):
    """A few nodes as a model, with the values that they read and give in the source."""

    source: Source
    inputs: dict[str, Array]
    outputs: list[Array]


class Divergence(NamedTuple):
    """The first source node whose result is wrong, and the evidence; or why none was found."""

    node: str | None
    op: str | None
    reason: str
    #: Whether converting just these nodes gives wrong values too.
    reproduced: bool = False
    #: Nodes that the fault needs too, or that it cannot be told apart from.
    others: Sequence[dict[str, str]] = ()
    piece: Piece | None = None

    def lines(self) -> list[str]:
        if self.node is None:
            return [f"diverges  at a node that cannot be found: {self.reason}"]
        lines = [f"diverges  at {Location(self.node, self.op or '')}", f"  {self.reason}"]
        names = [str(Location(each["node"], each["op"])) for each in self.others]
        lead = "the others:" if self.reproduced else "or, as nodes may be fused or moved, at"
        return [*lines, f"  {lead} {first_few(names, _SHOWN_OUTPUTS)}"] if names else lines


@dataclass(frozen=True)
class CheckReport:
    """The result of a check. It is true if the check passed."""

    _runs: list[Run]
    _divergence: Divergence | None = None
    #: What was assumed in order to pair the file with its source.
    _notes: Sequence[str] = ()
    #: What was read.
    _files: Sequence[Path] = ()

    @property
    def passed(self) -> bool:
        return all(run.passed for run in self._runs)

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """What `convert --check --json` prints under "check"."""
        runs = [{"passed": run.passed, **asdict(run)} for run in self._runs]
        divergence = self._divergence and self._divergence._asdict()
        if divergence:
            del divergence["piece"]
            divergence["others"] = list(divergence["others"])
        notes = list(self._notes)
        return {"passed": self.passed, "runs": runs, "divergence": divergence, "notes": notes}

    def save_reproducer(self, path: str | os.PathLike[str]) -> bool:
        """Write the nodes that diverge as a model, and their inputs beside it, as `.inputs.npz`.

        False if no node was found, and so nothing written.
        """
        if not (piece := self._divergence and self._divergence.piece):
            return False
        paths = Path(path), inputs_beside(Path(path))
        check_outputs(result_outputs(path), self._files)
        with saving(paths[0], "--reproducer") as model, saving(paths[1], "--reproducer") as arrays:
            model.write(piece.source.data)
            save_feeds(arrays, piece.inputs)
        return True

    def __repr__(self) -> str:
        lines = [f"check     {'passed' if self.passed else 'FAILED'}"]
        lines += [f"  {note}" for note in self._notes]
        quiet = [run for run in self._runs if run.passed and run.trial]
        for run in (run for run in self._runs if not (run.passed and run.trial)):
            shapes = [f"{name} {shape}" for name, shape in run.input_shapes.items()]
            title = "" if run.signature == DEFAULT_SIGNATURE else f" {run.signature}"
            if shapes:
                title += f" with {first_few(shapes, 3)}"
            if run.trial:
                title += f" ({run.trial})"
            lines += [f" {title}"] if title else []
            lines += [f"    {run.problem}"] if run.problem else []
            outputs = run.outputs
            if len(outputs) > _SHOWN_OUTPUTS:
                outputs = sorted(outputs, key=_worst_first)
            lines += [f"    {_describe(output)}" for output in outputs[:_SHOWN_OUTPUTS]]
            if len(outputs) > _SHOWN_OUTPUTS:
                lines.append(f"    and {len(outputs) - _SHOWN_OUTPUTS} more, none of them worse")
        if quiet:
            trials = first_few([*dict.fromkeys(run.trial for run in quiet)], 12)
            lines.append(f"  right too with {trials}")
        lines += self._divergence.lines() if self._divergence else []
        return "\n".join(map(printable, lines))


def report_from(data: Mapping[str, Any]) -> CheckReport:
    """The inverse of `to_dict`."""
    runs = []
    for run in data["runs"]:
        outputs = [OutputError(**output) for output in run["outputs"]]
        runs.append(
            Run(run["input_shapes"], outputs, run["problem"], run["signature"], run["trial"])
        )
    return CheckReport(runs, data["divergence"] and Divergence(**data["divergence"]), data["notes"])


def _worst_first(output: OutputError) -> tuple[bool, float]:
    if output.snr_db is not None:
        return output.passed, output.snr_db
    return output.passed, decibels(
        1, output.relative_error**2
    ) if output.relative_error else math.inf


def _describe(output: OutputError) -> str:
    parts = [] if output.snr_db is None else [f"{output.snr_db} dB"]
    parts += [output.problem] if output.problem else []
    if output.max_error is not None:
        parts.append(f"max error {output.max_error:.2g} ({output.relative_error:.2g} relative)")
    return f"{output.name}: {'; '.join(parts)}"


def compare(name: str, got: Array, want: Array, quantized: bool = False) -> OutputError:
    is_alike = (got.dtype, got.shape) == (want.dtype, want.shape)
    return verdict_on(name, got, want, wrong_values(got, want, quantized) if is_alike else None)


def wrong_values(got: Array, want: Array, quantized: bool, parts: Parts | None = None) -> Array:
    """Each part is judged on its own. `quantized` is for a source that rounds its activations."""
    is_wrong = np.zeros(want.shape, bool)
    for _, (a, b, found) in in_parts("", parts, got, want, is_wrong):
        found[...] = outliers(a, b)
        if quantized and want.dtype in (np.int8, np.uint8):
            found &= gaps(a, b) > 1
        elif quantized and want.dtype.kind == "f" and found.any():
            signal = np.linalg.norm(b[abs(real(b)) < NEVER].astype(np.float64))
            found &= (
                np.linalg.norm(gaps(a, b)[found].astype(np.float64)) > _QUANTIZED_NOISE * signal
            )
    return is_wrong


def verdict_on(name: str, got: Array, want: Array, is_wrong: Array | None) -> OutputError:
    """`is_wrong` is None if the two differ in shape or dtype."""
    if is_wrong is None:
        problem = f"it is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        return OutputError(name, False, None, None, problem)
    gap, sizes = gaps(got, want), abs(real(want))
    error = float(np.max(gap, initial=0, where=gap < np.inf))
    relative = error / (float(np.max(sizes, initial=0, where=sizes < NEVER)) or 1)
    signal, noise = powers(got, want) if want.dtype.kind == "f" else (0, 0)
    ratio = round(decibels(signal, noise), 1) if signal else None
    if not is_wrong.any():
        return OutputError(name, True, error, relative, None, ratio)
    example = f"{got[is_wrong].flat[0]} for {want[is_wrong].flat[0]}"
    problem = f"{is_wrong.sum()} of {is_wrong.size} values differ, such as {example}"
    if np.isinf(gap[is_wrong]).any():
        return OutputError(name, False, None, None, problem)
    return OutputError(name, False, error, relative, problem, ratio)
