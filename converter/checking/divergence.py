"""Find the first node of a source whose result a file gets wrong.

Both run with all their values exposed. A value that some tensor of the file holds is right, and so
is all that it came from; the first of the rest is the suspect. That cannot tell fused nodes apart,
so if converting again repeats the fault, `narrowing` has the last word.
"""

import math
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import compress, groupby

import numpy as np

from tflconv.checking.compare import Divergence, Piece, Run, compare
from tflconv.checking.file_values import FileValues
from tflconv.checking.likeness import Haystack, distance, essence
from tflconv.checking.narrowing import Narrowing
from tflconv.checking.pairing import FileUnderTest, Pairing
from tflconv.checking.side_by_side import Observation
from tflconv.checking.source_graph import OnnxGraph, SourceGraph, Step, inner_values, with_ancestors
from tflconv.checking.tolerance import NEVER
from tflconv.ir.types import Array
from tflconv.quant.calibration.noise import decibels
from tflconv.runtime.process import RunError, Runtime
from tflconv.support.diagnostics import ConversionError

_SIZES = ("Shape", "Size", "stablehlo.get_dimension_size")
_MOVES = ("Transpose", "Reshape", "stablehlo.transpose", "stablehlo.reshape")
_SCALINGS = ("Mul", "Div", "stablehlo.multiply", "stablehlo.divide")
#: How many steps away a scale may have been folded to, and how many one kernel may do.
_REACH, _MAX_FUSED = 24, 8
#: The distances between which rounding ends and a fault begins, in float32 and in float16.
_LEAST, _MOST, _HALF = 1e-5, 1e-4, 1e-2
#: Where the source rounds to 8 bits itself, flips spread this far.
_ROUNDED = 0.1


def find(
    subject: FileUnderTest, pairing: Pairing, seen: Observation, run: Run, is_rounded: bool
) -> Divergence:
    """`run` is the verdict on `seen`, in which an output or a part of one has failed."""
    labels = {output.name for output in run.outputs if not output.passed}
    labels |= {label.rpartition("[")[0] for label in labels - pairing.outputs.keys()}
    wrong = [name for name in pairing.outputs if name in labels]
    if pairing.entry.source.is_tflite:
        return Divergence(None, None, "only ONNX and StableHLO sources are searched")
    try:
        with Runtime() as runtime:
            return _Search(subject, pairing, seen, runtime).divergence(wrong, is_rounded)
    except (RunError, ConversionError, MemoryError, OSError) as error:
        reason = " ".join(str(error).split()) or "memory ran out"
        return Divergence(None, None, f"the inner values cannot be read: {reason}")


def node_errors(subject: FileUnderTest, pairing: Pairing, seen: Observation) -> dict[str, float]:
    """In dB, the ratio of signal to noise of each node whose float result the file holds."""
    with Runtime() as runtime:
        search = _Search(subject, pairing, seen, runtime)
    ratios = {}
    for step in search.steps:
        y = search.values.get(step.outputs[0])
        if y is None or y.dtype.kind != "f":
            continue
        if (error := search.haystack.nearest(y, 0.3, reach=16)) < math.inf:
            ratios[step.name] = round(decibels(1, error**2), 1)
    return ratios


def _graph_of(pairing: Pairing, seen: Observation) -> SourceGraph:
    try:
        if not pairing.entry.source.is_stablehlo:
            return OnnxGraph(pairing.entry.source, pairing.signature)
        from tflconv.checking.stablehlo_graph import StableHloGraph

        return StableHloGraph(pairing.entry, pairing.signature, seen.source_inputs)
    except Exception as error:  # protobuf and MLIR each have errors of their own
        raise RunError(str(error)) from None


class _Search:
    def __init__(
        self, subject: FileUnderTest, pairing: Pairing, seen: Observation, runtime: Runtime
    ) -> None:
        self._subject, self._pairing, self._seen, self._runtime = subject, pairing, seen, runtime
        self._graph = _graph_of(pairing, seen)
        self.values = inner_values(self._graph, runtime, seen.source_inputs)
        #: What depends on the inputs' contents. A file need not hold the rest in any form.
        self._live = set(self._graph.inputs.values())
        self.steps: list[Step] = []
        for step in self._graph.steps:
            if step.op not in _SIZES and self._live.intersection(step.inputs):
                self._live.update(step.outputs)
                self.steps.append(step)
        self._read_file()

    def _read_file(self) -> None:
        self._file = FileValues(self._runtime, self._subject, self._pairing.key, self._seen)
        self._on_builtins = self._seen._replace(file_outputs=self._file.outputs)
        self.haystack = Haystack(self._file.readings())
        #: Our files name tensors after source nodes. By name, each row of tensors that share it.
        self._named: dict[str, list[list[int]]] = {}
        labels = {step.label for step in self.steps}
        names = self._file.names.values()
        stems = (name if name in labels else re.sub(r"(:\d+)+$", "", name) for name in names)
        row: list[int] = []
        for name, pairs in groupby(
            zip(stems, self._file.names, strict=True), key=lambda pair: pair[0]
        ):
            # A node's first op may have been fused into the one before.
            row = [*row[-1:], *(index for _, index in pairs)]
            self._named.setdefault(name, []).append(row)

    def divergence(self, wrong: Sequence[str], is_rounded: bool) -> Divergence:
        limit, bar = self._limit(wrong, is_rounded), self._pairing.bar
        ends = self._ends(wrong)
        suspects = self._suspects(ends, limit)
        narrowing = Narrowing(
            self._graph, self.values, self._live, self._runtime, self._subject, limit
        )
        culprit, group = self._first(suspects, limit) if suspects else (None, [])
        if self._subject.options and bar is None:
            near = with_ancestors(self._graph.steps, (y for step in group for y in step.outputs))
            guesses = group, near[-2 * _REACH :], with_ancestors(self._graph.steps, ends)
            if steps := narrowing.narrow(guesses, is_rounded):
                how = "converted alone" if len(steps) == 1 else "converted with the others"
                reason = f"{how}, on the source's own values, it is wrong too"
                return _found(steps[-1], steps, reason, narrowing.piece(steps), True)
        got, wanted = self._on_builtins.comparable(self._pairing)
        if bar is None and all(compare(k, got[k], wanted[k], is_rounded).passed for k in wrong):
            reason = "the file is right on LiteRT's built-in kernels, so the runtimes disagree"
            return Divergence(None, None, reason)
        if culprit is None:
            return Divergence(
                None, None, "no node computes the outputs that differ from the inputs"
            )
        reason = "the file holds what it reads, but not what it gives"
        if bar:
            reason = (
                f"from here on the file keeps less than {bar.expected_db:.3g} dB, and noise adds up"
            )
        elif len(suspects) == len(with_ancestors(self.steps, ends)) > len(group):
            reason = "the file holds none of the source's inner values; check the inputs' pairing"
        return _found(culprit, group, reason, narrowing.piece(group), False)

    def _ends(self, outputs: Iterable[str]) -> list[str]:
        """The source's values that these outputs of the file are made from."""
        ports = (self._pairing.outputs[name].port for name in outputs)
        values = self._graph.inputs | self._graph.outputs
        return [values[name] for port in ports for name in port.names]

    def _limit(self, wrong: Sequence[str], is_rounded: bool) -> float:
        if self._pairing.bar:
            return float(10 ** (-self._pairing.bar.expected_db / 20))
        if is_rounded:
            return _ROUNDED
        if any(x.dtype == np.float16 for x in self.values.values()):
            return _HALF
        got, wanted = self._seen.comparable(self._pairing)
        alike = (name for name in wrong if got[name].shape == wanted[name].shape)
        worst = max((distance(got[k].ravel(), wanted[k].ravel()) for k in alike), default=1.0)
        return float(np.clip(worst / 10, _LEAST, _MOST))

    def _suspects(self, ends: Sequence[str], limit: float) -> list[Step]:
        """The steps that `ends` come from, and that no right value vouches for."""
        vouched: set[str] = set()
        cleared: set[Step] = set()
        for step in reversed(self.steps):
            doubtful = (y for y in step.outputs if y in self.values and y not in vouched)
            results = [self.values[y] for y in doubtful]
            is_vouched = not vouched.isdisjoint(step.outputs)
            if (results or is_vouched) and set(ends).isdisjoint(step.outputs):
                found = [self.haystack.nearest(y, limit) < math.inf for y in results]
                if all(found):
                    cleared.add(step)
                is_vouched |= any(map(_is_telling, compress(results, found)))
            if is_vouched:
                vouched.update(step.inputs)
        return [step for step in with_ancestors(self.steps, ends) if step not in cleared]

    @cached_property
    def _read(self) -> dict[str, list[Step]]:
        readers: dict[str, list[Step]] = {}
        for step in self.steps:
            for name in dict.fromkeys(step.inputs):
                readers.setdefault(name, []).append(step)
        return readers

    def _has_tensor(self, step: Step) -> bool:
        """Whether the file has a tensor named after it. An output's has the output's name."""
        ends = self._ends(self._pairing.outputs)
        return step.label in self._named or not set(step.outputs).isdisjoint(ends)

    def _first(self, suspects: list[Step], limit: float) -> tuple[Step, list[Step]]:
        """The likeliest of the suspects, and all that may share its kernel."""
        scaled = (s.outputs[0] for s in suspects[: 2 * _REACH] if self._is_scaled(s, limit))
        excused = set(with_ancestors(suspects, scaled))
        rest = [step for step in suspects if step not in excused] or suspects
        inner = self._named.keys() - self._seen.file_outputs.keys()
        has_names = any(step.label in inner for step in self.steps)
        culprit = next(filter(self._has_tensor, rest[:_REACH] if has_names else []), rest[0])
        group = with_ancestors(rest, culprit.outputs)[-_MAX_FUSED:]
        # A wrong move keeps all the values, and so passes for another layout.
        for step in reversed(self.steps):
            if step.op in _MOVES and any(step.outputs[0] in later.inputs for later in group):
                group.append(step)
        before = [s for s in self.steps if any(s.outputs[0] in later.inputs for later in group)]
        before = [s for s in before if s not in suspects and s.label != culprit.label]
        overshooting = [step for step in before if self._overshoots(step, limit)]
        group += overshooting
        last = culprit
        for _ in range(_MAX_FUSED // 2):
            match self._read.get(last.outputs[0]):
                case [after] if self._live.intersection(after.inputs) == {last.outputs[0]} and (
                    after.label not in self._named and self._keeps_size(after)
                ):
                    group.append(last := after)
        return [*overshooting, culprit][0], [step for step in self.steps if step in group]

    def _overshoots(self, step: Step, limit: float) -> bool:
        """Whether its ops pass through the right value, and go on to end with another."""
        if (y := self.values.get(step.outputs[0])) is None or len(step.outputs) > 1:
            return False
        names = [s.outputs[0] for s in self.steps if s.label == step.label]
        for *earlier, index in self._named.get(step.label, ()):
            last, twins = self._file.real(index), (self.values.get(name, y) for name in names)
            if (
                (last.size, last.dtype.kind) == (y.size, y.dtype.kind)
                and Haystack(map(self._file.real, earlier)).nearest(y, limit) < math.inf
                and min(map(partial(Haystack([last]).nearest, limit=limit), twins)) == math.inf
            ):
                return True
        return False

    def _keeps_size(self, step: Step) -> bool:
        names = (*self._live.intersection(step.inputs), *step.outputs)
        return len({self.values[name].size for name in names if name in self.values}) == 1

    def _is_scaled(self, step: Step, limit: float) -> bool:
        """Whether the file holds its result but for a factor that a node nearby was folded into."""
        at = self.steps.index(step)
        earlier = (s for s in self.steps[max(at - _REACH, 0) : at] if s.label not in self._named)
        folded = (s for s in (*earlier, *self.steps[at + 1 : at + _REACH]) if s.op in _SCALINGS)
        scales = [c**power for c in self._factors(folded) for power in (1, -1, 2)]
        y = self.values.get(step.outputs[0])
        return y is not None and self.haystack.nearest(y, limit, scales) < math.inf

    def _factors(self, steps: Iterable[Step]) -> Iterable[float]:
        for step in steps:
            names = [*self._live.intersection(step.inputs), *step.outputs]
            if len(names) == 2 and all(name in self.values for name in names):
                before, after = (self.values[name].sum(dtype=np.float64) for name in names)
                if 0 < abs(before) < NEVER and 1e-9 < abs(after / before) < 1e9:
                    yield float(after / before)


def _is_telling(y: Array) -> bool:
    """An index or a lone number can be right by chance."""
    return y.dtype.kind == "f" and essence(y).size > 3


def _found(
    culprit: Step, group: Sequence[Step], reason: str, piece: Piece | None, is_reproduced: bool
) -> Divergence:
    others = tuple({"node": step.name, "op": step.op} for step in group if step != culprit)
    return Divergence(culprit.name, culprit.op, reason, is_reproduced, others, piece)
