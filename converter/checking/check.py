"""Judge a file by running it beside its source."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tflconv.checking import divergence
from tflconv.checking.compare import CheckReport, Divergence, Run
from tflconv.checking.gpu_check import overflow_notes, why_not_on_gpu
from tflconv.checking.judging import Verdict, judge_noise, judge_values
from tflconv.checking.npu_check import emulate
from tflconv.checking.pairing import FileUnderTest, Pairing, Slot, fixed_inputs
from tflconv.checking.precision import bar_of, file_schemes, is_rounded
from tflconv.checking.side_by_side import Observation, Rejected, SideBySide, reference_of
from tflconv.checking.trials import FIRST
from tflconv.export.summary import Summary
from tflconv.frontends.sources import Source
from tflconv.frontends.tflite.tables import read_file
from tflconv.ir.dims import evaluate_dim, static
from tflconv.ir.ops.reduction import Softmax
from tflconv.pipeline import Conversion
from tflconv.quant.calibration.noise import output_parts
from tflconv.runtime.feeds import bind_inputs, load_feeds
from tflconv.runtime.gpu_runner import Gpu
from tflconv.runtime.litert_runner import LiteRT
from tflconv.runtime.process import Feeds, RunError, require
from tflconv.runtime.registry import RUNNERS
from tflconv.support.diagnostics import OptionError, bad_option

Inputs = Mapping[str, Any] | str | os.PathLike[str] | None
_EMPTY_ATTENTION = "at a size of 0 that leaves an attention empty, the file ends with an error"


def require_runtimes(sources: Iterable[Source]) -> None:
    require(LiteRT, *map(reference_of, sources))


def check_file(path: Path, conversion: Conversion, summary: Summary, inputs: Inputs) -> CheckReport:
    """`inputs` are laid out as the file takes them. Each signature that they fit runs on them."""
    require_runtimes(entry.source for entry in conversion.entries.values())
    subject, notes = _subject(path, conversion), list[str]()
    pairings, given = _paired(subject, conversion, summary, inputs)
    require(subject.runner)
    if subject.runner is Gpu and (note := why_not_on_gpu(summary)):
        subject, notes = subject._replace(runner=LiteRT), [note]
    with SideBySide(subject) as both:
        runs, diverged, remarks = judge(both, pairings, given)
        notes += remarks
        if conversion.target and conversion.target.float16:
            for pairing in pairings:
                with suppress(RunError):  # the runs have said why
                    feeds = next(_observations(both, pairing, given.get(pairing.key))).file_inputs
                    notes += overflow_notes(conversion, pairing.key, feeds)
    if conversion.plan and conversion.target and conversion.target.runtime == "hexagon":
        emulated, remarks = emulate(
            subject,
            conversion.plan,
            pairings,
            lambda both, pairing: _observations(both, pairing, given.get(pairing.key)),
        )
        runs, notes = runs + emulated, notes + remarks
    stored = [Path(inputs).absolute()] if isinstance(inputs, str | os.PathLike) else []
    return CheckReport(runs, diverged, notes, [path, *conversion.files, *stored])


def _paired(
    subject: FileUnderTest, conversion: Conversion, summary: Summary, inputs: Inputs
) -> tuple[list[Pairing], dict[str, Feeds]]:
    pairings = [_pairing(subject, conversion, key) for key in _writers_first(conversion)]
    if inputs is None:
        return pairings, {}
    arrays = inputs if isinstance(inputs, Mapping) else load_feeds(Path(inputs))
    return pairings, _bound({key: summary["signatures"][key] for key in conversion.entries}, arrays)


def _writers_first(conversion: Conversion) -> list[str]:
    """The signatures, each after those that write a state which it only reads."""
    signatures, ordered = conversion.module.signatures, dict[str, None]()

    def writes(key: str, output: str) -> bool:
        y = signatures[key].outputs.get(output)
        return y is not None and 0 not in y.shape

    def add(key: str, waiting: set[str]) -> None:
        for state in conversion.module.state:
            if state.input in signatures[key].inputs and not writes(key, state.output):
                writers = [k for k in conversion.entries if writes(k, state.output)]
                if writers and not {*writers} & {*ordered, *waiting}:
                    add(writers[0], waiting | {key})
        ordered[key] = None

    for key in conversion.entries:
        add(key, set())
    return list(ordered)


def first_runs(
    path: Path, conversion: Conversion, summary: Summary, inputs: Inputs
) -> list[tuple[Pairing, Observation]]:
    """For each signature, the first run that the check would make, on the CPU."""
    require_runtimes(entry.source for entry in conversion.entries.values())
    subject = _subject(path, conversion)._replace(runner=LiteRT)
    pairings, given = _paired(subject, conversion, summary, inputs)
    with SideBySide(subject) as both:
        return [(each, next(_observations(both, each, given.get(each.key)))) for each in pairings]


def node_errors(path: Path, conversion: Conversion) -> dict[str, float]:
    """By source node of the first signature, the dB that its result keeps on seeded inputs."""
    subject = _subject(path, conversion)
    pairing = _pairing(subject, conversion, next(iter(conversion.entries)))
    if pairing.entry.source.is_tflite:
        return {}
    with SideBySide(subject) as both:
        seen = next(_observations(both, pairing, None))
    return divergence.node_errors(subject, pairing, seen)


def _subject(path: Path, conversion: Conversion) -> FileUnderTest:
    state = []
    for each in conversion.module.state:
        keys = [k for k, s in conversion.module.signatures.items() if each.input in s.inputs]
        if keys:  # the source has no count of a buffer's rows
            start = [0 if a == each.context_axis else n for a, n in enumerate(each.initial.shape)]
            port = conversion.lowered.port(keys[0], "inputs", each.input)
            shape = port.to_source(np.zeros(static(start))).shape
            axis = None if each.context_axis is None else shape.index(0)
            initial = each.initial._replace(shape=shape)
            state.append(each._replace(initial=initial, context_axis=axis))
    runner = RUNNERS[conversion.target.runtime] if conversion.target else LiteRT
    options = conversion.options
    return FileUnderTest(path, read_file(path), runner, tuple(state), options, options.context)


def _pairing(subject: FileUnderTest, conversion: Conversion, key: str) -> Pairing:
    file, source = conversion.lowered, conversion.module.signatures[key]
    stored = file.signatures[key]
    inputs = {k: Slot(k, x.type, file.port(key, "inputs", k)) for k, x in stored.inputs.items()}
    outputs = {k: Slot(k, y.type, file.port(key, "outputs", k)) for k, y in stored.outputs.items()}
    outputs.pop("", None)
    constants, fills = fixed_inputs(file, key)
    passed = {name for x in inputs.values() for name in x.port.names}
    passed.update(constants, fills, (state.input for state in conversion.module.state))
    if kept := source.inputs.keys() - passed:
        cause = f"the file keeps '{min(kept)}' in the runtime, so it cannot be given the source's"
        raise bad_option(cause, "convert with --portable to check it")
    pairing = Pairing(key, conversion.entries[key], source, inputs, outputs, constants, fills=fills)
    if not (quantized := conversion.quantized):
        return pairing._replace(parts=output_parts(stored))

    def samples() -> Iterator[tuple[Feeds, bool]]:
        chosen = quantized.judging[key]
        for index, sample in zip(range(max(chosen) + 1), quantized.work.samples[key], strict=False):
            yield sample, index in chosen

    return pairing._replace(
        bar=bar_of({*quantized.plan.schemes.values()}, subject.tables, conversion.options.min_snr),
        parts=quantized.parts[key],
        samples=samples if key in quantized.work.samples else None,
    )


def _bound(signatures: Mapping[str, Any], arrays: Mapping[str, Any]) -> dict[str, Feeds]:
    bound, errors = {}, []
    for key, signature in signatures.items():
        try:
            bound[key] = bind_inputs(signature["inputs"], (), arrays)
        except OptionError as error:
            errors.append(error)
    if not bound:
        raise errors[0]
    return bound


def judge(
    both: SideBySide, pairings: Sequence[Pairing], given: Mapping[str, Feeds]
) -> tuple[list[Run], Divergence | None, list[str]]:
    """The runs of each signature in order, where the first that differs begins to, and notes."""
    schemes = file_schemes(both.subject.tables)
    runs, diverged, notes = [], None, list[str]()
    for pairing in pairings:
        rounds = is_rounded(pairing.signature.function, schemes)
        has_ranges = rounds or any(scheme.is_integer for scheme in schemes)
        if pairing.entry.source.is_tflite and both.subject.runner is not LiteRT:
            # Another runtime's integer kernels may end a step apart.
            rounds = has_ranges or any(y.stored.quantization for y in pairing.outputs.values())
        for run, seen, remarks in _runs(
            both, pairing, given.get(pairing.key), rounds, has_ranges, notes
        ):
            runs.append(run)
            notes += remarks
            if not run.passed:
                if seen and diverged is None:
                    diverged = divergence.find(both.subject, pairing, seen, run, rounds)
                break
    return runs, diverged, list(dict.fromkeys(notes))


def _runs(
    both: SideBySide,
    pairing: Pairing,
    given: Feeds | None,
    rounds: bool,
    has_ranges: bool,
    limits: list[str],
) -> Iterator[tuple[Run, Observation | None, list[str]]]:
    """Adds to `limits` the known ones that a trial has met."""

    def judged(observations: Iterable[Observation], title: str) -> tuple[Verdict, Observation]:
        if bar := pairing.bar:
            return judge_noise(both, pairing, observations, bar.for_odd_inputs() if title else bar)
        [seen] = observations
        return judge_values(both, pairing, seen, rounds, bool(title)), seen

    title = ""
    try:
        (outputs, notes), seen = judged(_observations(both, pairing, given), title)
        yield Run(both.input_shapes, outputs, None, pairing.key), seen, notes
        if given is not None or pairing.samples:
            return
        has_state = bool(both.subject.state)
        for trial in both.trials(pairing).further(seen.source_inputs, has_state, has_ranges):
            title = trial.title
            try:
                (outputs, notes), seen = judged([both.seeded(pairing, trial)], title)
            except Rejected:
                continue
            except RunError:
                if not _attends_to_nothing(pairing, both.input_shapes):
                    raise
                limits.append(_EMPTY_ATTENTION)
                continue
            yield Run(both.input_shapes, outputs, None, pairing.key, title), seen, notes
    except RunError as error:
        yield Run(both.input_shapes, [], str(error), pairing.key, title), None, []


def _attends_to_nothing(pairing: Pairing, shapes: Mapping[str, Sequence[int]]) -> bool:
    """Whether these inputs leave an attention without queries or keys, which no file guards."""
    sizes = pairing.sizes(shapes)
    scores = (op for op in pairing.signature.function.walk() if isinstance(op, Softmax))
    return any(evaluate_dim(n, sizes) == 0 for op in scores if op.rank > 2 for n in op.shape[-2:])


def _observations(both: SideBySide, pairing: Pairing, given: Feeds | None) -> Iterator[Observation]:
    """On the user's inputs, on the samples, or else on ordinary seeded ones."""
    if given is not None:
        yield both.observe(pairing, [given], "these inputs")
    elif pairing.samples:
        for index, (sample, counts) in enumerate(pairing.samples()):
            if counts or both.subject.state:
                seen = both.observe(pairing, [sample], f"sample {index}")
                if counts:
                    yield seen
    else:
        yield both.seeded(pairing, FIRST)
