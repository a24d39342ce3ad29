"""Run a file in LiteRT beside its source."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tflconv.ir.diagnostics import OptionError
from tflconv.ir.dims import static
from tflconv.ir.function import DEFAULT_SIGNATURE, Signature
from tflconv.ir.ops.quantized import Snap, Weights
from tflconv.ir.types import Array
from tflconv.sources import Source
from tflconv.tools.compare import CheckReport, Run, compare
from tflconv.tools.feeds import bind_inputs, load_feeds, seeded_feeds, trial_count
from tflconv.tools.origin import Origin
from tflconv.tools.runtime import Feeds, RunError, Runtime, require
from tflconv.tools.summary import Summary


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
    checker = _Checker(path, origin)
    try:
        return CheckReport([r for key in origin.entries for r in checker.runs(key, given.get(key))])
    finally:
        checker.close()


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

    def __init__(self, path: Path, origin: Origin) -> None:
        self._path, self._origin = path, origin
        self._reference, self._litert = Runtime(), Runtime()
        self._is_loaded = False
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
        signature, (source, name) = self._origin.module.signatures[key], self._origin.entries[key]
        function = signature.function
        quantized = any(isinstance(node, Snap | Weights) for node in function.nodes)
        judge = "XLA" if source.is_stablehlo else "LiteRT" if source.is_tflite else "ONNX Runtime"
        outputs = [*filter(None, signature.output_names)]
        shapes: dict[str, list[int]] = {}
        try:
            culprit = f"{judge} cannot load the source"
            if source.is_stablehlo:
                self._reference.load_xla(source.data, "main" if name == DEFAULT_SIGNATURE else name)
            elif source.is_tflite:
                self._reference.load_signature(source.path, source.data, name, outputs)
                self._is_loaded = False  # so that the variables of both start anew
            else:
                self._reference.load_onnx(source.path, source.data)
            culprit = "LiteRT cannot load the file"
            if not self._is_loaded:
                self._litert.load_litert(self._path)
                self._is_loaded = True
            for trial in range(trial_count(function, bool(self._state)) if given is None else 1):
                state = self._turned(self._state_for(signature), -1, 1)
                shapes, culprit = {}, f"{judge} takes none of the seeded inputs, so give --inputs"
                candidates: Iterable[Feeds] = seeded_feeds(function, trial, state)
                if given is not None:
                    culprit = f"{judge} cannot run the source on these inputs"
                    candidates = [self._turned(given, -1, 1)]
                whole = ({k: (each | state)[k] for k in signature.inputs} for each in candidates)
                feeds, results = _first_accepted(self._reference, whole)
                feeds = self._turned({k: x for k, x in feeds.items() if k not in state}, 1, -1)
                wanted = self._turned(dict(zip(outputs, results, strict=True)), 1, -1)
                wanted = self._without_state(wanted)
                shapes = {name: list(array.shape) for name, array in feeds.items()}
                culprit = "LiteRT cannot run the file"
                got = self._litert.call(key, feeds, list(wanted))
                errors = [compare(name, got[name], wanted[name], quantized) for name in wanted]
                yield Run(shapes, errors, signature=key)
        except RunError as error:
            yield Run(shapes, [], f"{culprit}: {' '.join(str(error).split())}", key)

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


def _first_accepted(reference: Runtime, candidates: Iterable[Feeds]) -> tuple[Feeds, list[Array]]:
    """The first inputs that give numbers, or else the first that run at all."""
    fallback, failure = None, RunError("no sizes fit the model")
    for feeds in candidates:
        try:
            results = reference.run(feeds)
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
