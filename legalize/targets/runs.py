"""The runs of ops that a runtime makes of one subgraph, and what they cost."""

from collections.abc import Iterator
from typing import Self

from tflconv.ir.function import Function
from tflconv.ir.node import Param, Value
from tflconv.ir.types import f16
from tflconv.legalize.builtins.op import Builtin
from tflconv.legalize.builtins.registry import spec_of
from tflconv.legalize.copies import copy_of, tensor_of
from tflconv.legalize.partition import clusters
from tflconv.legalize.targets.checks import is_sized_late, is_stored
from tflconv.legalize.targets.costs import (
    AS_BUILT,
    Order,
    Sizes,
    bytes_of,
    function_cost,
    live_bytes,
    op_cost,
    operator_code,
    operators_of,
)
from tflconv.legalize.targets.report import NamedOp, Partition, PlacedOp, SignaturePlan
from tflconv.legalize.targets.target import Target, inference_type
from tflconv.legalize.targets.times import Clock, Measured


class Placement:
    """What the runtime will make of one subgraph. `left` has the reason for each fallback."""

    def __init__(
        self,
        function: Function,
        target: Target,
        sizes: Sizes,
        measured: Measured | None = None,
        order: Order = AS_BUILT,
        by_work: bool = False,
    ) -> None:
        """A runtime takes the runs with the most ops. `by_work` gives those that it ought to."""
        self._weight = self._work if by_work else len
        self.function, self.order, self._target, self._sizes = function, order, target, sizes
        ops = operators_of(function, order)
        here = Clock(target.host, sizes, measured if target.host.xnnpack else None, ops)
        self._clocks = Clock(target, sizes, None, ()) if target.fallback else here, here
        self.left = {op: reason for op in ops if (reason := target.why_not(op))}
        self._needs = _needs(ops)
        self._outside = set(self.left)
        self._apart = f"runs only {target.partitions} of the runs of ops that it takes"
        if target.static and target.partitions and any(map(is_sized_late, ops)):
            self._outside = set(ops)
            self._apart = "takes nothing of a graph in which sizes depend on data"
        if self.left and target.partitions:
            # Unless it takes all, LiteRT's delegate reads such weights without their op.
            self._outside.update(filter(_widens_weights, ops))
        self.runs = clusters(self._needs, self._outside, bool(ops) and ops[0] in self._outside)

    def reordered(self) -> Self:
        """The runtime begins its runs on the side of the first op, which changes their number."""
        if len(self.runs) > 1:
            both = (clusters(self._needs, self._outside, first) for first in (True, False))
            self.runs = min(both, key=lambda runs: (self._lost(runs), sum(self._seconds(runs))))
            self.order = {self.function: [op for run in self.runs for op in run]}
        return self

    def _taken(self, runs: list[list[Value]]) -> list[list[Value]]:
        found = [run for run in runs if run[0] not in self._outside]
        largest = sorted(found, key=self._weight, reverse=True)[: self._target.partitions]
        return [run for run in found if any(run is each for each in largest)]

    def _work(self, run: list[Value]) -> float:
        return sum(map(self._clocks[1].work, run))

    def _lost(self, runs: list[list[Value]]) -> float:
        """The work that the target could do, and is not given."""
        taken = self.inside(runs)
        return self._work([op for op in self._needs if not (op in taken or op in self._outside)])

    def shortfalls(self) -> Iterator[tuple[Value, int]]:
        """For each run that the runtime might pass over: an op of it, and how many ops it lacks."""
        taken = self._taken(self.runs)
        others = (run for run in self.runs if run[0] not in self._outside and run not in taken)
        needed = max(map(len, others), default=0) + 1
        for run in taken:
            ops = (op for op in run if len(op.types) == 1 and op.rank and not is_stored(op))
            copied = [op for op in ops if self._target.runs(copy_of(op))]
            if len(run) < needed and copied:
                yield min(copied, key=lambda op: bytes_of(op.type, self._sizes)), needed - len(run)

    def inside(self, runs: list[list[Value]] | None = None) -> dict[Value, None]:
        """The ops that the target runs, in order."""
        return {op: None for run in self._taken(runs or self.runs) for op in run}

    def _seconds(self, runs: list[list[Value]]) -> tuple[float, float]:
        """Of the ops, and of the transfers."""
        inside = self.inside(runs)
        sides: dict[tuple[Value, int], set[bool]] = {}
        for x, is_inside in [
            *((x, op in inside) for op in self._needs for x in op.operands),
            *((x, True) for x in self.function.results if x.types),
        ]:
            tensor = writer, _ = tensor_of(x)
            if isinstance(writer, Param) or (writer in self._needs and not is_stored(writer)):
                sides.setdefault(tensor, {writer in inside or isinstance(writer, Param)})
                sides[tensor].add(is_inside)
        moved = (op.types[index] for (op, index), seen in sides.items() if len(seen) > 1)
        running = sum(self._clocks[op not in inside].seconds(op) for op in self._needs)
        return running, sum(map(self._clocks[0].transfer, moved))

    def fallbacks(self) -> dict[Value, str]:
        inside = self.inside()
        return {
            op: self.left.get(op, f"{self._target.name} {self._apart}")
            for op in self._needs
            if op not in inside and (op in self.left or not _widens_weights(op))
        }

    def report(self) -> SignaturePlan:
        inside, live = self.inside(), live_bytes(self.function, self._sizes, self.order)
        rows = {op: self._row(op, op in inside, memory) for op, memory in live.items()}
        partitions: list[Partition] = []
        for run in self.runs:
            device, on_target = rows[run[0]]["device"], run[0] in inside
            if on_target or not partitions or partitions[-1]["on_target"]:
                partitions.append(
                    Partition(device=device, on_target=on_target, ops=0, macs=0, seconds=0.0)
                )
            partitions[-1]["ops"] += len(run)
            partitions[-1]["macs"] += sum(rows[op]["macs"] for op in run)
            partitions[-1]["seconds"] += sum(rows[op]["seconds"] for op in run)
        running, moving = self._seconds(self.runs)
        macs, moved = function_cost(self.function, self._sizes)
        return {
            "partitions": partitions,
            "macs": macs,
            "bytes_moved": moved,
            "peak_memory": max(live.values(), default=0),
            "seconds": running + moving,
            "transfer_seconds": moving,
            "ops": [*rows.values()],
        }

    def _row(self, op: Value, on_target: bool, memory: int) -> PlacedOp:
        cost = op_cost(op, self._sizes)
        return {
            **named(op),
            "device": (self._target if on_target else self._target.host).name,
            "on_target": on_target,
            "type": inference_type(op),
            "macs": cost.macs,
            "bytes_moved": cost.moved,
            "memory": memory,
            "seconds": self._clocks[not on_target].seconds(op),
        }


def named(op: Value) -> NamedOp:
    return {"node": op.location.name, "op": op.location.op, "builtin": operator_code(op)}


def _widens_weights(op: Value) -> bool:
    return isinstance(op, Builtin) and is_stored(op) and op.operands[0].dtype is f16


def _needs(ops: list[Value]) -> dict[Value, list[Value]]:
    needs: dict[Value, list[Value]] = {}
    effect: list[Value] = []
    for op in ops:
        needs[op] = [writer for writer, _ in map(tensor_of, op.operands) if writer in needs]
        if spec_of(operator_code(op)).is_barrier:
            needs[op] += effect
            effect = [op]
    return needs
