"""The inner values of one run of a file, on LiteRT's built-in kernels."""

from collections.abc import Iterator, Sequence

import numpy as np

from tflconv.checking.pairing import FileUnderTest
from tflconv.checking.side_by_side import Observation
from tflconv.checking.spill import BATCH_BYTES, Spill
from tflconv.frontends.tflite.load import entry_points
from tflconv.frontends.tflite.tensors import DTYPES
from tflconv.ir.types import Array
from tflconv.legalize.variables import other_meanings
from tflconv.runtime.probe import Probe
from tflconv.runtime.process import Runtime

#: Each batch takes a run, so it holds at least so many of the largest tensor, and of the weights.
_LARGEST_IN_BATCH, _WEIGHTS_IN_BATCH = 8, 1


class FileValues:
    def __init__(self, runtime: Runtime, file: FileUnderTest, key: str, seen: Observation) -> None:
        self._runtime, self._path, self._seen, model = runtime, file.path, seen, file.tables
        self._subgraph = entry_points(model)[key]["subgraph_index"]
        graph = model["subgraphs"][self._subgraph]
        self._tensors = graph["tensors"]
        #: For each tensor, how many ops it takes to write it.
        self._ready = dict.fromkeys(graph["inputs"], 1 if graph["operators"] else 0)
        for count, op in enumerate(graph["operators"], 1):
            self._ready |= dict.fromkeys(op["outputs"], count)
        assignments = (op for op in graph["operators"] if op["code"] == "ASSIGN_VARIABLE")
        self._assigned = {op["inputs"][1] for op in assignments}
        self._state_dtypes = {state.initial.dtype for state in file.state}
        tables = ((index, self._tensors[index]) for index in self._ready)
        #: By index, in the order in which they are written.
        self.names: dict[int, str] = {k: x["name"] for k, x in tables if _is_number(x["type"])}
        self._load([])
        self.outputs = runtime.call(key, seen.file_inputs, list(seen.file_outputs))
        self._stored = Spill[int]()
        for batch in self._batches(runtime.ask(Probe.sizes, list(self.names))):
            self._load(batch)
            arrays = runtime.ask(Probe.tensors, key, seen.file_inputs, batch)
            self._stored.add(dict(zip(batch, arrays, strict=True)))

    def _load(self, tensors: Sequence[int]) -> None:
        # Earlier calls need all the ops, since those write the state.
        count = max(map(self._ready.__getitem__, tensors), default=None)
        count = None if self._seen.history else count or None
        self._runtime.load(Probe, self._path, self._subgraph, tensors, count)
        for earlier, feeds in self._seen.history:
            self._runtime.call(earlier, feeds, [])

    def _batches(self, elements: Sequence[int]) -> Iterator[list[int]]:
        sizes = [4 * count for count in elements]
        weights = _WEIGHTS_IN_BATCH * self._path.stat().st_size
        most = max(BATCH_BYTES, _LARGEST_IN_BATCH * max(sizes, default=0), weights)
        batch, total = list[int](), 0
        for index, size in zip(self.names, sizes, strict=True):
            if total + size > most:
                yield batch
                batch, total = [], 0
            batch.append(index)
            total += size
        yield batch

    def real(self, index: int) -> Array:
        array, grid = self._stored[index], self._tensors[index]["quantization"]
        if not grid or grid["scale"] is None or len(grid["scale"]) != 1 or array.dtype.kind == "f":
            return array
        zero = 0 if grid["zero_point"] is None else int(grid["zero_point"][:1].sum())
        return (array.astype(np.float32) - zero) * np.float32(grid["scale"][0])

    def readings(self) -> Iterator[Array]:
        """Each tensor as real numbers; and a quantized one as integers too, as a source may."""
        for index in self.names:
            yield self.real(index)
            if self._tensors[index]["quantization"] and self._stored[index].dtype.kind != "f":
                yield self._stored[index]
            if index in self._assigned:
                yield from other_meanings(self._stored[index], self._state_dtypes)


def _is_number(kind: str) -> bool:
    dtype = DTYPES.get(kind)
    return dtype is not None and dtype.kind in "biuf" and dtype.numpy.name == dtype.name
