"""Run a file in LiteRT beside its source."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tflconv.ir.diagnostics import OptionError
from tflconv.ir.dims import static
from tflconv.ir.function import DEFAULT_SIGNATURE, Signature
from tflconv.ir.ops.quantized import Snap, Weights
from tflconv.ir.types import Array
from tflconv.sources import Source
from tflconv.tools.compare import CheckReport, Run, compare, compare_noise
from tflconv.tools.feeds import bind_inputs, load_feeds, seeded_feeds, trial_count
from tflconv.tools.origin import Origin
from tflconv.tools.runtime import Feeds, RunError, Runtime, require
from tflconv.tools.summary import Summary
from tflconv.tools.trial import to_real, to_stored


def require_runtimes(sources: Iterable[Source]) -> None:
    references = ("jax" if s.is_stablehlo else "onnxruntime" for s in sources if not s.is_tflite)
    require("ai_edge_litert", *dict.fromkeys(references))


def check_file(
    path: Path,
    origin: Origin,
    summary: Summary,
    inputs: Mapping[str, Any] | str | os.PathLike[str] | None,
) -> CheckReport:
    """`inputs` are laid out as the file takes them. Each signature that they fit runs on them."""
    require_runtimes(entry.source for entry in origin.entries.values())
    given: dict[str, Feeds] = {}
    if inputs is not None:
        arrays = inputs if isinstance(inputs, Mapping) else load_feeds(Path(inputs))
        given = _bound({key: summary["signatures"][key] for key in origin.entries}, arrays)
    checker = _Checker(path, origin, _target_of(summary))
    try:
        return CheckReport([r for key in origin.entries for r in checker.runs(key, given.get(key))])
    finally:
        checker.close()


def _target_of(summary: Summary) -> str | None:
    """What `worker.file_runner` chooses the runtime by."""
    target = summary.get("target")
    return target.get("name") if isinstance(target, dict) else target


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


class _Checker:
    """Runs signatures in order, and keeps for the source the state that the file keeps itself."""

    def __init__(self, path: Path, origin: Origin, target: str | None) -> None:
        self._path, self._origin, self._target = path, origin, target
        self._reference, self._litert = Runtime(), Runtime()
        self._is_loaded = False
        #: The inputs of the latest run, and who is at fault if the step under way fails.
        self._shapes: dict[str, list[int]] = {}
        self._culprit = ""
        self._state = {
            state.input: np.zeros(static(state.initial.shape), state.initial.dtype.numpy)
            for state in origin.module.state
        }

    def close(self) -> None:
        self._reference.close()
        self._litert.close()

    def _turned(self, arrays: Mapping[str, Array], old: int, new: int) -> Feeds:
        moved = self._origin.channels_last
        return {k: np.moveaxis(x, old, new) if k in moved else x for k, x in arrays.items()}

    def runs(self, key: str, given: Feeds | None) -> Iterator[Run]:
        function, quantized = self._origin.module.signatures[key].function, self._origin.quantized
        is_rounded = any(isinstance(node, Snap | Weights) for node in function.nodes)
        self._shapes = {}
        try:
            self._load(key)
            pairs = self._pairs(key, given)
            if quantized:
                errors = compare_noise(pairs, quantized.parts[key], quantized.least_db)
                yield Run(self._shapes, errors, signature=key)
                return
            for got, wanted in pairs:
                errors = [compare(name, got[name], wanted[name], is_rounded) for name in wanted]
                yield Run(self._shapes, errors, signature=key)
        except RunError as error:
            yield Run(self._shapes, [], f"{self._culprit}: {' '.join(str(error).split())}", key)

    def _judge(self, key: str) -> str:
        source = self._origin.entries[key].source
        return "XLA" if source.is_stablehlo else "LiteRT" if source.is_tflite else "ONNX Runtime"

    def _load(self, key: str) -> None:
        source, name = self._origin.entries[key]
        self._culprit = f"{self._judge(key)} cannot load the source"
        if source.is_stablehlo:
            self._reference.load_xla(source.data, "main" if name == DEFAULT_SIGNATURE else name)
        elif source.is_tflite:
            outputs = [*filter(None, self._origin.module.signatures[key].output_names)]
            self._reference.load_signature(source.path, source.data, name, outputs)
            self._is_loaded = False  # so that the variables of both start anew
        else:
            self._reference.load_onnx(source.path, source.data)
        self._culprit = "LiteRT cannot load the file"
        if not self._is_loaded:
            self._litert.load_file(self._path, self._target)
            self._is_loaded = True

    def _pairs(self, key: str, given: Feeds | None) -> Iterator[tuple[Feeds, Feeds]]:
        """The file's outputs and the source's, for `given`, the samples, or seeded inputs."""
        function, quantized = self._origin.module.signatures[key].function, self._origin.quantized
        if given is not None:
            yield self._pair(key, [given], "these inputs")
        elif quantized and key in quantized.work.samples:
            chosen = quantized.judging[key]
            for index, sample in zip(
                range(max(chosen) + 1), quantized.work.samples[key], strict=False
            ):
                if index in chosen:
                    yield self._pair(key, [sample], f"sample {index}")
                elif self._state:
                    self._pair(key, [sample], f"sample {index}")
        else:
            for trial in range(trial_count(function, bool(self._state))):
                state = self._turned(self._state_for(self._origin.module.signatures[key]), -1, 1)
                seeded = (self._for_file(key, x) for x in seeded_feeds(function, trial, state))
                yield self._pair(key, seeded, "the seeded inputs, so give --inputs")

    def _for_file(self, key: str, feeds: Feeds) -> Feeds:
        changes, turned = self._origin.retyped.get(key, {}), self._turned(feeds, 1, -1)
        return {k: changes[k].as_file_input(x) if k in changes else x for k, x in turned.items()}

    def _for_source(self, key: str, feeds: Feeds) -> Feeds:
        """`feeds` are the file's, except that real numbers may stand for quantized ones."""
        signature, changes = self._origin.module.signatures[key], self._origin.retyped.get(key, {})
        stored, whole = self._origin.lowered.signatures[key].inputs, self._state_for(signature)
        for name, x in feeds.items():
            whole[name] = changes[name].as_source_input(x) if name in changes else x
            if signature.inputs[name].dtype.is_float:
                whole[name] = to_real(whole[name], stored[name].type)
        return self._turned({name: whole[name] for name in signature.inputs}, -1, 1)

    def _pair(self, key: str, candidates: Iterable[Feeds], subject: str) -> tuple[Feeds, Feeds]:
        self._shapes, self._culprit = {}, f"{self._judge(key)} cannot run the source on {subject}"
        feeds, results = _first_accepted(
            self._reference, candidates, partial(self._for_source, key)
        )
        outputs = filter(None, self._origin.module.signatures[key].output_names)
        wanted = self._without_state(self._turned(dict(zip(outputs, results, strict=True)), 1, -1))
        self._shapes = {name: list(array.shape) for name, array in feeds.items()}
        self._culprit = "LiteRT cannot run the file"
        stored = self._origin.lowered.signatures[key]
        feeds = {name: to_stored(x, stored.inputs[name].type) for name, x in feeds.items()}
        got = self._litert.call(key, feeds, list(wanted))
        floats = (name for name, x in wanted.items() if x.dtype.kind == "f")
        return got | {k: to_real(got[k], stored.outputs[k].type) for k in floats}, wanted

    def _state_for(self, signature: Signature) -> Feeds:
        read = {name: x for name, x in signature.inputs.items() if name in self._state}
        return {
            name: np.zeros(static(x.shape), x.dtype.numpy) if 0 in x.shape else self._state[name]
            for name, x in read.items()
        }

    def _without_state(self, outputs: Feeds) -> Feeds:
        """Takes the next state out of `outputs`: its newest entries, where its size is fixed."""
        states = [state for state in self._origin.module.state if state.output in outputs]
        for state in states:
            newest = tuple(slice(-size, None) for size in static(state.initial.shape))
            self._state[state.input] = outputs[state.output][newest]
        hidden = {state.output for state in states}
        return {name: array for name, array in outputs.items() if name not in hidden}


def _first_accepted(
    reference: Runtime, candidates: Iterable[Feeds], prepare: Callable[[Feeds], Feeds]
) -> tuple[Feeds, list[Array]]:
    """The first inputs that give numbers, or else the first that run at all."""
    fallback, failure = None, RunError("no sizes fit the model")
    for feeds in candidates:
        try:
            results = reference.run(prepare(feeds))
        except RunError as error:
            failure = error
            if not reference.is_alive:
                break
            continue
        if fallback or not any(r.dtype.kind == "f" and np.isnan(r).any() for r in results):
            return feeds, results
        fallback = feeds, results
    if fallback is None:
        raise failure
    return fallback
