"""How far a file's outputs are from its source's, and whether that is close enough."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tflconv.ir.diagnostics import printable
from tflconv.ir.function import DEFAULT_SIGNATURE
from tflconv.ir.types import Array
from tflconv.tools.noise import NoiseMeter, Parts, in_parts

#: A float may be off by this share of itself, and as much again of its tensor's typical magnitude.
_TOLERANCE = 1e-3
_HALF_TOLERANCE = 1e-2
#: LiteRT's own kernels give the largest float in place of infinity.
_HUGE = float(np.finfo(np.float32).max)
#: Rounding flips spread through a quantized model, so its noise is judged as a whole: 20 dB.
_QUANTIZED_NOISE = 0.1
#: An index has no distance to another, so in a quantized file this share must be the same.
_SAME_INDICES = 0.5
_SHOWN_OUTPUTS = 8


@dataclass(frozen=True)
class OutputError:
    name: str
    passed: bool
    #: The largest difference, and that as a share of the largest expected magnitude.
    max_error: float | None
    relative_error: float | None
    problem: str | None
    #: Only for a quantized file.
    snr_db: float | None = None


@dataclass(frozen=True)
class Run:
    input_shapes: dict[str, list[int]]
    outputs: list[OutputError]
    #: Why the outputs could not be compared.
    problem: str | None = None
    signature: str = DEFAULT_SIGNATURE

    @property
    def passed(self) -> bool:
        return self.problem is None and all(output.passed for output in self.outputs)


@dataclass(frozen=True)
class CheckReport:
    """The result of a check. It is true if the check passed."""

    _runs: list[Run]

    @property
    def passed(self) -> bool:
        return all(run.passed for run in self._runs)

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """What `convert --check --json` prints under "check"."""
        runs = [{"passed": run.passed, **asdict(run)} for run in self._runs]
        return {"passed": self.passed, "runs": runs}

    def __repr__(self) -> str:
        lines = [f"check     {'passed' if self.passed else 'FAILED'}"]
        for run in self._runs:
            shapes = [f"{name} {shape}" for name, shape in run.input_shapes.items()]
            title = [run.signature] * (run.signature != DEFAULT_SIGNATURE)
            title += ["with", ", ".join(shapes[:3] + ["..."] * (len(shapes) > 3))] * bool(shapes)
            lines += [f"  {' '.join(title)}"] * bool(title)
            lines += [f"    {run.problem}"] if run.problem else []
            outputs = run.outputs
            if len(outputs) > _SHOWN_OUTPUTS:
                outputs = sorted(outputs, key=_worst_first)
            lines += [f"    {_describe(output)}" for output in outputs[:_SHOWN_OUTPUTS]]
            if len(outputs) > _SHOWN_OUTPUTS:
                lines.append(f"    and {len(outputs) - _SHOWN_OUTPUTS} more, none of them worse")
        return "\n".join(map(printable, lines))


def _worst_first(output: OutputError) -> tuple[bool, float]:
    return output.passed, output.snr_db or -(output.relative_error or 0)


def _describe(output: OutputError) -> str:
    parts = [f"{output.snr_db} dB"] * (output.snr_db is not None)
    parts += [output.problem] if output.problem else []
    if output.max_error is not None:
        parts.append(f"max error {output.max_error:.2g} ({output.relative_error:.2g} relative)")
    return f"{output.name}: {'; '.join(parts)}"


def compare(name: str, got: Array, want: Array, quantized: bool = False) -> OutputError:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        problem = f"it is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        return OutputError(name, False, None, None, problem)
    a, b = (np.clip(array.astype(np.float64), -_HUGE, _HUGE) for array in (got, want))
    ordinary = np.abs(b[np.abs(b) < 1e30])
    if want.dtype.kind == "f":
        share = _HALF_TOLERANCE if want.dtype == np.float16 else _TOLERANCE
        typical = ordinary.mean() if ordinary.size else 0.0
        close = np.isclose(a, b, share, share * typical + 1e-6, equal_nan=True)
        if quantized and not close.all():
            noise, signal = np.linalg.norm((a - b)[~close]), np.linalg.norm(ordinary)
            close = close | (noise <= _QUANTIZED_NOISE * signal)
    elif quantized and want.dtype in (np.int8, np.uint8):
        close = np.abs(a - b) <= 1
    else:
        close = got == want
    error = float(np.max(np.abs(a - b), initial=0, where=~np.isnan(a - b)))
    relative = error / (float(ordinary.max(initial=0)) or 1)
    if close.all():
        return OutputError(name, True, error, relative, None)
    example = f"{got[~close].flat[0]} for {want[~close].flat[0]}"
    problem = f"{np.size(close) - close.sum()} of {np.size(close)} values differ, such as {example}"
    return OutputError(name, False, error, relative, problem)


def compare_noise(
    runs: Iterable[tuple[Mapping[str, Array], Mapping[str, Array]]],
    parts: Mapping[str, Parts],
    least_db: float,
) -> list[OutputError]:
    """A verdict on each part of each output, over all the pairs of what came and what should."""
    meter, each = NoiseMeter(), defaultdict[str, list[OutputError]](list)
    same = defaultdict[str, list[float]](list)
    for got, want in runs:
        meter.add(got, want, parts)
        for name in want:
            is_float = want[name].dtype.kind == "f" and got[name].shape == want[name].shape
            split = parts.get(name) if is_float else None
            for label, (a, b) in in_parts(name, split, got[name], want[name]):
                each[label].append(compare(label, a, b))
                if not is_float and a.shape == b.shape and a.size:
                    same[label].append(float(np.mean(a == b)))
    ratios, verdicts = meter.ratios(), []
    for label, errors in each.items():
        worst = max(errors, key=lambda e: (e.max_error is None, not e.passed, e.max_error))
        problem, ratio = worst.problem, ratios.get(label)
        if worst.max_error is not None and label in same:
            share = float(np.mean(same[label]))
            problem = f"only {share:.0%} are the same" if share < _SAME_INDICES else None
        elif worst.max_error is not None and ratio is not None:
            problem = f"it should be at least {least_db:g}" if ratio < least_db else None
        figures = worst.max_error, worst.relative_error
        verdicts.append(
            OutputError(label, not problem, *figures, problem, ratio and round(ratio, 1))
        )
    return verdicts
