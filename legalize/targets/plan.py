"""Choose a device for each core op, and write the op in the form that it has there.

A delegate takes whatever it can, so the choice is only open for ops that need another form to be
taken. The app is assumed to keep the inputs and outputs on the target.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from tflconv.ir.constants import fold
from tflconv.ir.function import Function, Module, Signature
from tflconv.ir.node import Param, Value
from tflconv.ir.ops.movement import Reshape
from tflconv.ir.rewrite import rewrite
from tflconv.ir.types import Type, f32, i8
from tflconv.legalize.copies import tensor_of
from tflconv.legalize.partition import cheapest_side, clusters
from tflconv.legalize.targets.alternatives import Kernels, Search, in_form, is_op, outline, reformed
from tflconv.legalize.targets.context import TargetContext
from tflconv.legalize.targets.operand_forms import out_of_reach
from tflconv.legalize.targets.target import inference_type
from tflconv.legalize.targets.times import Clock, Measured
from tflconv.passes.tidy import TIDY, is_weight
from tflconv.support.diagnostics import located, warn

#: Stands for the app among the ops that use a tensor.
APP = None


class Alternative(NamedTuple):
    #: None if the op stays as it is.
    form: Function | None
    kernels: list[Value]
    nanoseconds: int


class Partitioner:
    """`alternatives` has each op's on the target and on the fallback, or None where it has none."""

    def __init__(
        self, function: Function, context: TargetContext, measured: Measured | None = None
    ) -> None:
        self._function, self._context, self._kernels = function, context, Kernels()
        self._measured = measured
        target, fallback = context.target, context.target.fallback
        ops = [x for x in function.nodes if is_op(x)]
        plain = [context.as_run(k) for op in ops for k in self._kernels[op]]
        self._devices = [target, fallback] if fallback else [target]
        self._clocks = Clock(target, {}, None, ()), Clock(target.host, {}, measured, plain)
        self._searches = [Search(device, context, self._kernels) for device in self._devices]
        self.alternatives = {op: self._alternatives(op) for op in ops if not is_weight(op)}
        self.transfers = [*self._transfers()]
        self.costs: dict[Value | None, tuple[int | None, int | None]] = {APP: (0, None)}
        self.costs |= {op: self._open_costs(op) for op in self.alternatives}
        self.on_target = {*filter(None, cheapest_side(self.costs, self.transfers))}
        needs = {op: [*filter(None, map(self._writer, op.operands))] for op in self.alternatives}
        self.clusters = clusters(needs, self.on_target, first=False)
        if target.partitions and not context.strict:
            taken = sorted((c for c in self.clusters if c[0] in self.on_target), key=self._work)
            for left in taken[: -target.partitions]:
                self.on_target -= {op for op in left if self.alternatives[op][1]}

    def _work(self, cluster: list[Value]) -> float:
        """What the fallback would be spared."""
        return sum(self._clocks[1].work(k) for op in cluster for k in self._kernels[op])

    def _alternatives(self, op: Value) -> tuple[Alternative | None, Alternative | None]:
        there, here = self._alternative(op, 0), self._alternative(op, 1)
        if not here:
            return there, None
        traps = map(self._context.target.trap, map(self._context.as_run, here.kernels))
        if not (trap := next(filter(None, traps), None)):
            return there, here
        if there:  # the delegate would take it on either side
            return there, None
        rows = (row for each in (self._context.target.rows or {}).values() for row in each)
        rank = max(row.rank or 0 for row in rows) + 1
        if not (hidden := reformed(op, partial(out_of_reach, rank=rank))):
            return None, here
        with located(op.location):
            warn(f"{trap}, so the op gets rank {rank}, which keeps it on the CPU")
        return None, self._priced(op, hidden, 1)

    def _alternative(self, op: Value, side: int) -> Alternative | None:
        if side >= len(self._searches):
            return None
        if self._searches[side].runs(op):
            return self._priced(op, None, side)
        if isinstance(op, Reshape):  # if only its rank is at fault, it will merge with another
            is_movable = self._searches[side].runs(Reshape(Param(Type(op.dtype, (1,))), (1, 1)))
            return Alternative(None, [], 0) if is_movable else None
        form = self._searches[side].form(op)
        return self._priced(op, form, side) if form else None

    def _priced(self, op: Value, form: Function | None, side: int) -> Alternative:
        clock, seconds = self._clocks[side], 0.0
        kernels = [k for x in filter(is_op, form.nodes if form else [op]) for k in self._kernels[x]]
        for kernel in map(self._context.as_run, kernels):
            stays_float = self._context.preview and inference_type(kernel) == f32.name
            seconds += clock.seconds(kernel) + (clock.requantization(kernel) if stays_float else 0)
        return Alternative(form, kernels, round(seconds * 1e9))

    def _open_costs(self, op: Value) -> tuple[int | None, int | None]:
        there, here = self.alternatives[op]
        if not there:
            return None, here.nanoseconds if here else 0
        is_decided = self._context.strict or (not there.form and bool(there.kernels))
        return there.nanoseconds, here.nanoseconds if here and not is_decided else None

    def _writer(self, x: Value) -> Value | None:
        op, _ = tensor_of(x)
        return op if op in self.alternatives else None

    def _transfers(self) -> Iterator[tuple[list[Value | None], int]]:
        for x, users in self._function.users().items():
            ops = [op for op in users if op is APP or op in self.alternatives]
            if ops and ((writer := self._writer(x)) or isinstance(x, Param)):
                moved = Type(i8, x.shape) if self._context.preview and x.dtype is f32 else x.type
                yield [writer or APP, *ops], round(self._clocks[0].transfer(moved) * 1e9)

    def _forms(self, sides: Callable[[Value], int]) -> dict[Value, Function]:
        chosen = ((op, each[sides(op)]) for op, each in self.alternatives.items())
        return {op: each.form for op, each in chosen if each and each.form}

    def inlined(self) -> Function:
        """Twice over, since forms that meet can fold into ops that need a form themselves."""
        if (once := self._inlined()) is self._function:
            return once
        return Partitioner(once, self._context, self._measured)._inlined()

    def _inlined(self) -> Function:
        forms = self._forms(lambda op: op not in self.on_target)

        def inlined(old: Value, op: Value) -> Value:
            if old not in forms:
                return fold(op)
            return in_form(old, forms[old], dict(zip(old.operands, op.operands, strict=True)))

        new = self._function.map(inlined, lambda x: Partitioner(x, self._context).inlined())
        return new if new is self._function else rewrite(new, TIDY)

    def outlined(self) -> Iterator[tuple[str, Function]]:
        """Each cluster as a function for each device that can run it, with a title."""
        for number, ops in enumerate(self.clusters):
            inside = {*ops}
            nodes = [x for x in self._function.nodes if self._writer(x) in inside]
            used = {x for op in self.alternatives if op not in inside for x in op.operands}
            results = [x for x in nodes if x in used or x in self._function.results]
            for side, device in enumerate(self._devices):
                found = [each for op in ops if (each := self.alternatives[op][side])]
                if len(found) == len(ops):
                    kinds = {
                        inference_type(self._context.as_run(k)) for x in found for k in x.kernels
                    }
                    cost = sum(each.nanoseconds for each in found) / 1e6
                    mark = ", chosen" if (ops[0] not in self.on_target) == side else ""
                    title = f"{device.name}, {' '.join(sorted(kinds)) or '-'}, {cost:.4f} ms{mark}"
                    forms = self._forms(lambda _: side)  # noqa: B023
                    yield f"cluster {number} [{title}]", outline(nodes, results, forms)


def retarget(
    module: Module, context: TargetContext, show: Callable[[Module], object] | None = None
) -> Module:
    """`show` sees the alternatives."""
    plans = {
        k: Partitioner(s.function, context, context.times.get(k))
        for k, s in module.signatures.items()
    }
    if show:
        each = ((f"{k}, {title}", f) for k, plan in plans.items() for title, f in plan.outlined())
        show(Module({title: Signature(f, ("",) * len(f.results)) for title, f in each}))
    signatures = {k: s._replace(function=plans[k].inlined()) for k, s in module.signatures.items()}
    return module._replace(signatures=signatures)
