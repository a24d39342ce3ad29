"""Run a file in LiteRT beside its source."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tflconv.ir.ops.quantized import Snap, Weights
from tflconv.ir.types import Array
from tflconv.tools.compare import CheckReport, Run, compare
from tflconv.tools.feeds import Feeds, bind_inputs, load_feeds, seeded_trials
from tflconv.tools.origin import Origin
from tflconv.tools.runtime import RunError, Runtime, require
from tflconv.tools.summary import Summary


def require_runtimes() -> None:
    require("ai_edge_litert", "onnxruntime")


def check_file(
    path: Path,
    origin: Origin,
    summary: Summary,
    inputs: Mapping[str, Any] | str | os.PathLike[str] | None,
) -> CheckReport:
    """`inputs` are laid out as the file takes them."""
    require_runtimes()
    [(key, (function, names))] = origin.module.signatures.items()
    quantized = any(isinstance(node, Snap | Weights) for node in function.nodes)

    def turned(arrays: Iterable[tuple[str, Array]], old: int, new: int) -> Feeds:
        return {k: np.moveaxis(x, old, new) if k in origin.channels_last else x for k, x in arrays}

    trials: Iterable[Iterable[Feeds]]
    if inputs is None:
        trials = seeded_trials(function)
    else:
        given = inputs if isinstance(inputs, Mapping) else load_feeds(Path(inputs))
        feeds = bind_inputs(summary["signatures"][key]["inputs"], (), given)
        trials = [[turned(feeds.items(), -1, 1)]]

    reference, litert = Runtime(), Runtime()
    runs: list[Run] = []
    shapes: dict[str, list[int]] = {}
    culprit = "ONNX Runtime cannot load the source"
    try:
        reference.load_onnx(origin.source.path, origin.source.data)
        culprit = "LiteRT cannot load the file"
        litert.load_litert(path)
        for candidates in trials:
            shapes, culprit = {}, "ONNX Runtime cannot run the source on these inputs"
            if inputs is None:
                culprit = "ONNX Runtime takes none of the seeded inputs, so give --inputs"
            feeds, results = _first_accepted(reference, candidates)
            feeds = turned(feeds.items(), 1, -1)
            wanted = turned(zip(names, results, strict=True), 1, -1)
            shapes = {name: list(array.shape) for name, array in feeds.items()}
            culprit = "LiteRT cannot run the file"
            outputs = zip(names, litert.run(feeds), strict=True)
            runs.append(
                Run(shapes, [compare(name, got, wanted[name], quantized) for name, got in outputs])
            )
    except RunError as error:
        runs.append(Run(shapes, [], f"{culprit}: {' '.join(str(error).split())}"))
    finally:
        reference.close()
        litert.close()
    return CheckReport(runs)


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
