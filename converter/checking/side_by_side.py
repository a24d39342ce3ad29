"""Run a file and its source on the same inputs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Self

import numpy as np

from tflconv.checking.matching import fits
from tflconv.checking.pairing import FileUnderTest, Pairing
from tflconv.checking.trials import FIRST, Trial, Trials
from tflconv.frontends.entries import Entry
from tflconv.frontends.sources import Source
from tflconv.ir.dims import evaluate_dim, static
from tflconv.ir.function import State
from tflconv.ir.types import Array
from tflconv.passes.caches import cases_of, growth_of, mask_axes
from tflconv.quant.calibration.instrumented import to_stored
from tflconv.runtime.litert_runner import LiteRT
from tflconv.runtime.onnx_runner import OnnxRuntime
from tflconv.runtime.process import Feeds, RunError, Runtime
from tflconv.runtime.runner import AMOUNT, Runner
from tflconv.runtime.xla import Xla

#: Offers end once the source has crashed so often, or given NaN for so many.
_MAX_CRASHES, _MAX_NANS = 2, 4


class Observation(NamedTuple):
    """One run, under each side's own names and in its own layout."""

    source_inputs: Feeds
    source_outputs: Feeds
    file_inputs: Feeds
    file_outputs: Feeds
    #: The calls that brought the file's state to where it was.
    history: tuple[tuple[str, Feeds], ...]

    def comparable(self, pairing: Pairing) -> tuple[Feeds, Feeds]:
        """What came and what should have, in the source's names and types and the file's layout."""
        got, wanted = {}, {}
        for name, y in pairing.outputs.items():
            wanted[name] = y.from_source(self.source_inputs | self.source_outputs)
            got[name] = y.to_source(self.file_outputs[y.name], wanted[name].dtype.kind == "f")
        return got, wanted


class Rejected(RunError):
    """The source takes none of the inputs that it was offered."""


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise type(error)(f"{culprit}: {error}") from None


def reference_of(source: Source) -> type[Runner]:
    return Xla if source.is_stablehlo else LiteRT if source.is_tflite else OnnxRuntime


def load_source(runtime: Runtime, entry: Entry, is_shaken: bool = False) -> None:
    if (source := entry.source).is_stablehlo:
        runtime.load(Xla, bytes(source.data), entry.function)
    elif source.is_tflite:
        runtime.load(LiteRT, source.path or bytes(source.data))
    else:
        runtime.load(
            OnnxRuntime, source.path, _shaken_onnx(source) if is_shaken else source.unsaved
        )


def _shaken_onnx(source: Source) -> bytes:
    from tflconv.checking.shaking import shaken_onnx

    try:
        return shaken_onnx(bytes(source.data))
    except Exception as error:  # protobuf and ONNX each have errors of their own
        raise RunError(str(error)) from None


def _run_source(runtime: Runtime, pairing: Pairing, feeds: Feeds) -> Feeds:
    names = [*filter(None, pairing.signature.output_names)]
    if pairing.entry.source.is_tflite:
        return runtime.call(pairing.entry.name, feeds, names)
    original = pairing.entry.source.reference
    if original is None or AMOUNT in feeds:
        return dict(zip(names, runtime.run(feeds), strict=True))
    try:  # here and not in the child, as a notebook's classes cannot be sent there
        return dict(zip(names, original(feeds), strict=True))
    except Exception as error:
        raise RunError(" ".join(str(error).split())) from None


def _moved_alike(y: Array, before: Array, after: Array) -> Array:
    if not y.shape == before.shape == after.shape:
        return y if before.shape == after.shape else after
    with np.errstate(all="ignore"):
        return np.where(before == after, y, y + (after - before) if y.dtype.kind == "f" else after)


def _are_as_stated(results: Feeds, pairing: Pairing) -> bool:
    stated = pairing.signature.outputs if pairing.signature.function.results else {}
    return all(fits(y.shape, results[name].shape) for name, y in stated.items() if name)


def _is_no_news(state: State, results: Feeds) -> bool:
    return state.outlasts_empty and not results[state.output].size


def _oddities(arrays: Feeds) -> set[tuple[str, bool]]:
    """The outputs that have infinity, with False, and those that have NaN, with True."""
    odd = {k: y for k, y in arrays.items() if y.dtype.kind == "f" and not np.isfinite(y).all()}
    return {(name, bool(np.isnan(y).any())) for name, y in odd.items()}


class SideBySide:
    """Keeps for the source the state that the file keeps itself."""

    def __init__(self, subject: FileUnderTest) -> None:
        self.subject = subject
        self._reference, self._file = Runtime(), Runtime()
        self._loaded: object = None
        self._shaker: Runtime | None = None
        self._shaken: object = None
        self._trials: dict[object, Trials] = {}
        #: What the latest ordinary run gave beside numbers, and the shapes that it took.
        self._usual_oddities: set[tuple[str, bool]] = set()
        self._usual_shapes: list[tuple[int, ...]] = []
        #: Those of the latest run that the source accepted.
        self.input_shapes: dict[str, list[int]] = {}
        self.restart()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reference.close()
        self._file.close()
        if self._shaker:
            self._shaker.close()

    def restart(self) -> None:
        """Bring the state of both back to its start."""
        self._is_file_loaded = False
        self._history: list[tuple[str, Feeds]] = []
        self._state = {
            state.input: np.zeros(static(state.initial.shape), state.initial.dtype.numpy)
            for state in self.subject.state
        }

    def _load(self, pairing: Pairing) -> None:
        source, name = pairing.entry
        if not self._file.is_alive:
            self.restart()
        if self._loaded != (id(source), name) or not self._reference.is_alive:
            self._loaded = None
            with blaming(f"{reference_of(source).title} cannot load the source"):
                load_source(self._reference, pairing.entry)
            self._loaded = id(source), name
            if source.is_tflite:
                self.restart()  # so that the variables of both start anew
        if not self._is_file_loaded:
            with blaming(f"{self.subject.runner.title} cannot load the file"):
                self._file.load(self.subject.runner, self.subject.path)
            self._is_file_loaded = True

    def shaken(self, pairing: Pairing, feeds: Feeds, amount: float) -> Feeds:
        """The source's outputs with noise in its arithmetic. A `.tflite` source only runs again."""
        source, name = pairing.entry
        self._shaker = self._shaker or Runtime()
        if self._shaken != (id(source), name) or not self._shaker.is_alive:
            self._shaken = None
            load_source(self._shaker, pairing.entry, is_shaken=True)
            self._shaken = id(source), name
        noisy = _run_source(self._shaker, pairing, feeds | {AMOUNT: np.array(amount, np.float32)})
        if source.reference is None:
            return noisy
        # Only the export can be shaken, and how it differs from the original is no noise.
        still = _run_source(self._shaker, pairing, feeds | {AMOUNT: np.zeros((), np.float32)})
        own = _run_source(self._shaker, pairing, feeds)
        return {name: _moved_alike(y, still[name], noisy[name]) for name, y in own.items()}

    def trials(self, pairing: Pairing) -> Trials:
        key = pairing.signature.function, *pairing.fixed.items()
        if key not in self._trials:
            self._trials[key] = Trials(pairing.signature.function, pairing.fixed)
        return self._trials[key]

    def seeded(self, pairing: Pairing, trial: Trial, outputs: Sequence[str] = ()) -> Observation:
        drawn = self.trials(pairing).offers(trial, self._hidden(pairing))
        offers = map(pairing.for_file, self._with_whole_masks(pairing, drawn))
        subject = "the seeded inputs, so give --inputs"
        try:
            return self.observe(pairing, offers, subject, outputs, is_odd=trial is not FIRST)
        except Rejected:
            if not (self.subject.context and self._history and trial is FIRST):
                raise
        self.restart()  # the signatures before have filled the buffers
        return self.seeded(pairing, trial, outputs)

    def _with_whole_masks(self, pairing: Pairing, offers: Iterable[Feeds]) -> Iterator[Feeds]:
        """A file with a context takes a mask only as long as its caches. A source may take more."""
        pairs = {state.input: state.output for state in self.subject.state}
        cases = cases_of(pairing.signature, pairs.values()) if self.subject.context else ()
        growing = ((case, growth) for case in cases if (growth := growth_of(case, pairs)))
        if not (found := next(growing, None)):
            yield from offers
            return
        masks, (cache, (axis, rows)) = mask_axes(*found), next(iter(found[1].items()))
        for feeds in offers:
            shapes = {name: x.shape for name, x in (self._hidden(pairing) | feeds).items()}
            columns = np.arange(shapes[cache][axis] + evaluate_dim(rows, pairing.sizes(shapes)))
            given = ((name, a) for name, a in masks.items() if name in feeds and feeds[name].size)
            yield feeds | {name: feeds[name].take(columns, a, mode="wrap") for name, a in given}

    def observe(
        self,
        pairing: Pairing,
        offers: Iterable[Feeds],
        subject: str,
        outputs: Sequence[str] = (),
        is_odd: bool = False,
    ) -> Observation:
        """Run on the first of `offers` that suits the source. `outputs` are the file's to read.

        Odd inputs suit it only if they bring out no new infinity or NaN.
        """
        self.input_shapes = {}
        self._load(pairing)
        source = pairing.entry.source
        reference = "PyTorch" if source.reference else reference_of(source).title
        with blaming(f"{reference} cannot run the source on {subject}"):
            feeds, whole, wanted = self._first_accepted(pairing, offers, is_odd)
        for state in self.subject.state:
            if state.output in wanted and not _is_no_news(state, wanted):
                newest = tuple(slice(-size, None) for size in static(state.initial.shape))
                self._state[state.input] = wanted[state.output][newest]
        self.input_shapes = {name: list(array.shape) for name, array in feeds.items()}
        stored = {p.name: to_stored(feeds[p.name], p.stored) for p in pairing.inputs.values()}
        with blaming(f"{self.subject.runner.title} cannot run the file"):
            outputs = outputs or [slot.name for slot in pairing.outputs.values()]
            got = self._file.call(pairing.key, stored, outputs)
        history = tuple(self._history)
        if self._state:
            self._history.append((pairing.key, stored))
        return Observation(whole, wanted, stored, got, history)

    def _hidden(self, pairing: Pairing) -> Feeds:
        """The inputs of the source that the file does not take."""
        feeds = dict(pairing.constants)
        for name, x in pairing.signature.inputs.items():
            if name in self._state:
                shape = [evaluate_dim(size, dict(pairing.fixed.items())) for size in x.shape]
                feeds[name] = np.zeros(shape, x.dtype.numpy) if 0 in shape else self._state[name]
        return feeds

    def _misuse(self, results: Feeds) -> str | None:
        """Why the file's state cannot follow a step that the source has taken."""
        for state in self.subject.state:
            if (y := results.get(state.output)) is None:
                continue
            if _is_no_news(state, results) and not self._state[state.input].size:
                return f"they read '{state.input}' before any call has written it"
            axis, context = state.context_axis, self.subject.context
            if axis is not None and context and y.shape[axis] > context:
                return f"they go beyond the context of {context}"
        return None

    def _first_accepted(
        self, pairing: Pairing, offers: Iterable[Feeds], is_odd: bool
    ) -> tuple[Feeds, Feeds, Feeds]:
        """The first inputs that give numbers, or else ordinary ones that run at all."""
        fallback, failure, crashes = None, "no sizes fit the model", 0
        for count, feeds in enumerate(offers):
            if count and pairing.entry.source.is_tflite:
                self._loaded = None  # the last offer has reached its variables, and not the file's
            self._load(pairing)
            whole = self._hidden(pairing) | pairing.for_source(feeds)
            whole |= pairing.filled(whole)
            whole = {name: whole[name] for name in pairing.signature.inputs}
            try:
                results = _run_source(self._reference, pairing, whole)
            except RunError as error:
                failure = str(error)
                if not self._reference.is_alive and (crashes := crashes + 1) == _MAX_CRASHES:
                    break
                continue
            if misuse := self._misuse(results):
                failure = misuse
                continue
            oddities = _oddities(results)
            shapes = [x.shape for x in whole.values()]
            # A file may trust the stated shapes where only values, such as axes, could change them.
            is_as_stated = shapes != self._usual_shapes or _are_as_stated(results, pairing)
            if is_odd and is_as_stated and oddities <= self._usual_oddities:
                return feeds, whole, results
            if not is_odd:
                self._usual_oddities, self._usual_shapes = oddities, shapes
                if not any(has_nan for _, has_nan in oddities):
                    return feeds, whole, results
                if fallback and count >= _MAX_NANS:
                    return feeds, whole, results
                fallback = feeds, whole, results
        if pairing.entry.source.is_tflite and fallback is None:
            self._loaded = None
        if fallback is None:
            raise Rejected(failure)
        return fallback
