"""The arena that TensorFlow Lite Micro needs for a file, by doing what its allocator does.

Sizes are those of a 64-bit build with the reference kernels. Pointers make up much of the
bookkeeping, so a 32-bit device needs a little less.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tflconv.export.kernel_memory import DESCRIPTION, GRID, Kernel, scale_count, size_of
from tflconv.export.summary import Summary
from tflconv.frontends.tflite.tables import read_tables
from tflconv.ir.function import RESET_SIGNATURE
from tflconv.legalize.targets.ordering import Buffer, aligned, packed_size
from tflconv.schema.fields import Table
from tflconv.support.files import map_file

#: The bookkeeping that stays: once, and for each subgraph, tensor and op.
_BASE, _SUBGRAPH, _TENSOR, _OP = 496, 16, 24, 64
#: Only while the arena is planned: for each tensor, and for each buffer to be placed.
_PLANNED_TENSOR, _PLANNED_BUFFER = 32, 40
#: For gaps where allocations of different alignments take turns.
_SLACK = 64


class Arena(NamedTuple):
    #: What the activations and the kernels' scratch share.
    activations: int
    #: What stays: bookkeeping, kernels' tables and state.
    persistent: int
    #: What loading the model takes for a moment, in the place of the activations.
    loading: int

    @property
    def used(self) -> int:
        """What `arena_used_bytes` reports."""
        return self.activations + self.persistent

    @property
    def size(self) -> int:
        """What the model loads in."""
        return aligned(max(self.activations, self.loading) + self.persistent) + _SLACK


def predict_arena(model: Table) -> Arena:
    """`model` is what `read_tables` gives."""
    graphs, buffers = model["subgraphs"], _Timeline(model["subgraphs"]).buffers()
    ops = [Kernel(op, graph) for graph in graphs for op in graph["operators"]]
    tensors = [tensor for graph in graphs for tensor in graph["tensors"]]
    variables = {name: size for graph in graphs for name, size in _variables(graph)}
    edges = [tensors[index] for index in graphs[0]["inputs"] + graphs[0]["outputs"]]
    persistent = (
        _BASE
        + _SUBGRAPH * len(graphs)
        + _TENSOR * len(tensors)
        + sum(DESCRIPTION + GRID if scale_count(tensor) else DESCRIPTION for tensor in edges)
        + sum(_OP + op.persistent() + 8 * len(op.scratch()) for op in ops)
        + sum(aligned(size) + 64 for size in variables.values())
        + sum(aligned(size_of(tensor)) for tensor in tensors if tensor["is_variable"])
    )
    scratch = sum(len(op.scratch()) for op in ops)
    planning = _PLANNED_TENSOR * (len(tensors) + scratch) + _PLANNED_BUFFER * len(buffers)
    preparing = max((op.preparing() for op in ops), default=0)
    return Arena(packed_size(buffers), persistent, 256 + 12 * scratch + max(planning, preparing))


def add_arena(summary: Summary, file: Path) -> None:
    """What the summary says of a file for `micro` alone."""
    arena = predict_arena(read_tables(map_file(file)))
    summary["arena"] = {"size": arena.size, "used": arena.used}
    first, *others = summary["signatures"]
    if set(others) - {RESET_SIGNATURE}:
        summary["warnings"].append(f"TensorFlow Lite Micro runs only the signature '{first}'")


def _variables(graph: Table) -> Iterator[tuple[str, int]]:
    """The name and the size of each that the subgraph assigns."""
    ops = graph["operators"]
    handles = {op["outputs"][0]: op["options"] for op in ops if op["code"] == "VAR_HANDLE"}
    for op in ops:
        if op["code"] == "ASSIGN_VARIABLE" and (handle := handles.get(op["inputs"][0])):
            yield handle["shared_name"], size_of(graph["tensors"][op["inputs"][1]])


class _Timeline:
    """When each tensor is alive. A subgraph runs within the time of the op that calls it."""

    def __init__(self, graphs: list[Table]) -> None:
        self._graphs, self._now = graphs, 0
        self._spans: dict[tuple[int, int], tuple[int, int]] = {}
        self._scratch: list[Buffer] = []
        self._run(0)

    def _touch(self, graph: int, tensors: list[int]) -> None:
        for tensor in tensors:
            first, _ = self._spans.get((graph, tensor), (self._now, 0))
            self._spans[graph, tensor] = first, self._now

    def _run(self, index: int) -> None:
        graph = self._graphs[index]
        self._touch(index, graph["inputs"])
        for table in graph["operators"]:
            self._now += 1
            self._touch(index, table["outputs"])
            for callee in table["subgraphs"]:
                self._now += 1
                self._run(callee)
            self._touch(index, table["inputs"] + table["outputs"])
            scratch = Kernel(table, graph).scratch()
            self._scratch += [Buffer(aligned(size), self._now, self._now) for size in scratch]
        self._touch(index, graph["outputs"])

    def buffers(self) -> list[Buffer]:
        found = []
        for index, graph in enumerate(self._graphs):
            for position, tensor in enumerate(graph["tensors"]):
                is_stored = tensor["data"] is not None
                if not (is_stored or tensor["is_variable"] or tensor["type"] == "RESOURCE"):
                    span = self._spans.get((index, position), (-1, -1))
                    found.append(Buffer(aligned(size_of(tensor)), *span))
        return found + self._scratch
