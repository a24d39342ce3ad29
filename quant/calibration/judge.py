"""Measure quantized files against the float model, on samples."""

import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

from tflconv.ir.constants import const
from tflconv.ir.function import Function, Module, Signature
from tflconv.ir.node import Param, Value
from tflconv.ir.types import Array, Attributes, f32, i32
from tflconv.legalize.builtins.op import Builtin
from tflconv.legalize.builtins.registry import spec_of
from tflconv.legalize.workarounds.seeds import hashed_draw
from tflconv.quant.calibration.instrumented import InstrumentedModel, with_outputs
from tflconv.quant.calibration.noise import NoiseMeter, output_parts
from tflconv.quant.calibration.observe import Workload
from tflconv.quant.calibration.spool import Spool
from tflconv.quant.delicate import after_layers, code_of, is_step
from tflconv.quant.quantizer import QuantizationPlan
from tflconv.runtime.process import Feeds
from tflconv.support.progress import progress

#: By signature, the numbers of some samples.
Chosen = Mapping[str, Sequence[int]]
#: For each of those samples, its signature and the judged tensors.
Results = Iterator[tuple[str, Feeds]]

_CHOICES = {"ARG_MAX", "ARG_MIN", "TOPK_V2", "WHERE", "UNIQUE"}
_CHOICES |= {"NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"}
_DRAWS = {"RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"}
_MAX_INNER = 16


class Judge:
    """No plan rounds the ops in `exact`.

    With `every_output`, it also judges those of which a ratio says little.
    """

    def __init__(
        self, work: Workload, chosen: Chosen, exact: Collection[Value], every_output: bool
    ) -> None:
        self.work, self.chosen = work, chosen
        signatures = work.module.signatures
        #: By signature and name, the tensors of the float model that are judged.
        self._tensors = {
            key: _judged(work.module, key, exact, every_output) for key in work.samples
        }
        self._inner = {
            key: {name: x for name, x in each.items() if name not in signatures[key].output_names}
            for key, each in self._tensors.items()
        }
        wider = {key: _showing(signatures[key], each) for key, each in self._inner.items()}
        #: The float model, with all of those among its outputs.
        self.module = work.module._replace(signatures=signatures | wider)
        self._parts = {key: output_parts(signature) for key, signature in wider.items()}

    def measure(self, plan: QuantizationPlan) -> NoiseMeter:
        exact = self._exact  # first, so that two models are never loaded at once
        count = sum(map(len, self.chosen.values()))
        results = progress(self._run(plan.apply(self._inner)), "measuring", count)
        return self.compare(results, iter(exact))

    def compare(self, results: Results, exact: Results) -> NoiseMeter:
        meter = NoiseMeter()
        for (key, got), (_, want) in zip(results, exact, strict=True):
            meter.add(got, want, self._parts[key], f"{key}: " if len(self._parts) > 1 else "")
        return meter

    def results(
        self, model: InstrumentedModel, chosen: Chosen, extra: Mapping[str, Array] = {}
    ) -> Results:
        for key, samples in self.work.samples.items():
            for _ in model.calls(key, samples, chosen[key], extra):
                names = self._tensors[key]
                yield key, dict(zip(names, model.outputs(key, names), strict=True))

    @cached_property
    def _exact(self) -> Spool[tuple[str, Feeds]]:
        return Spool(self._run(self.module))

    def load(self, module: Module) -> InstrumentedModel:
        return InstrumentedModel(
            module.map(_with_fixed_draws), self.work.example, self.work.samples
        )

    def _run(self, module: Module) -> Results:
        with self.load(module) as model:
            yield from self.results(model, self.chosen)


def _with_fixed_draws(function: Function) -> Function:
    """Random numbers are the same in every file and run, so that they do not count as noise."""

    def fixed(_: Value, op: Value) -> Value:
        if not (isinstance(op, Builtin) and op.code in _DRAWS):
            return op
        seed = zlib.crc32(op.location.name.encode(errors="replace"))
        return hashed_draw(op.replace(options=Attributes(seed=seed)), const(0, i32))

    return function.map(fixed)


def affordable(work: Workload, chosen: Chosen, macs: float, most: int) -> Chosen:
    """Evenly spread among `chosen`: as many as this many multiply-accumulates allow, or one."""
    count = min(max(int(macs / max(work.macs(), 1)), 1), most)
    spread = {key: range(min(count, len(each))) for key, each in chosen.items()}
    return {
        key: [each[n * len(each) // len(spread[key])] for n in spread[key]]
        for key, each in chosen.items()
    }


def _showing(signature: Signature, inner: Mapping[str, Value]) -> Signature:
    wider, _ = with_outputs(signature, list(inner.values()))
    return wider._replace(output_names=(*signature.output_names, *inner))


def _judged(
    module: Module, key: str, exact: Collection[Value], every_output: bool
) -> dict[str, Value]:
    """The least error changes a choice, such as of the best boxes, and with it all that follows.

    So what a choice is made from, and among, is judged in place of what comes after it.
    """
    function, hidden = module.signatures[key].function, {"", *(s.output for s in module.state)}
    layered, drawn, after = after_layers(function, exact), set[Value](), set[Value]()
    inner: dict[Value, None] = {}
    for op in function.nodes:
        sources = [x for x in op.operands if x in layered and x.dtype is f32]
        if code_of(op) == "MULTINOMIAL" or not drawn.isdisjoint(op.operands):
            drawn.add(op)
        is_choice = bool(sources) and (code_of(op) in _CHOICES or is_step(op))
        if is_choice or op in drawn or not after.isdisjoint(op.operands):
            after.add(op)
            inner |= dict.fromkeys(x for x in sources if x not in after and len(x.types) == 1)
    outputs = {k: x for k, x in module.signatures[key].outputs.items() if k not in hidden}
    floats = {name: x for name, x in outputs.items() if x.dtype.is_float and x not in drawn}
    if not every_output:
        steady = {name: x for name, x in floats.items() if x not in after}
        floats = {name: x for name, x in steady.items() if not _is_cache(x)} or steady
    others = [x for x in inner if x not in floats.values()][-_MAX_INNER:]
    return floats | {f"{x.location.name} (inner {n})": x for n, x in enumerate(others, 1)}


def _is_cache(x: Value) -> bool:
    """An input that is handed on with some more rows. It matters only through other outputs."""
    needs = spec_of(code_of(x)).quantized
    moves = code_of(x) == "DYNAMIC_UPDATE_SLICE" or (needs and needs.output == "picked")
    return bool(moves) and any(isinstance(y, Param) and y.dtype is x.dtype for y in x.operands)
