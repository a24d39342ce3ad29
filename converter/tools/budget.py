"""Raise the precision of as little as it takes for the outputs to meet an error budget.

Uniform schemes are tried first, to find two neighbours of which one fails and one passes. One file
then measures what each op adds to the outputs' noise, through a switch for each. Ops are raised in
the order of that noise over their cost, and real files decide how many, by bisection.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tflconv.ir.constants import const
from tflconv.ir.diagnostics import refusal
from tflconv.ir.dims import Symbol, evaluate_dim, symbol_of
from tflconv.ir.examples import Assignment
from tflconv.ir.function import Signature, rebuild
from tflconv.ir.node import Param, Value
from tflconv.ir.progress import Progress, progress
from tflconv.ir.types import Type, f32, i32
from tflconv.legalize.builtin import Builtin, builtin
from tflconv.quant.layers import is_lookup, layer_of
from tflconv.quant.quantizer import Plan, Settings, tied_layers
from tflconv.quant.recipe import Recipe, Rule
from tflconv.quant.schemes import FLOAT32, INT4, LADDER, SCHEMES, at_least
from tflconv.quant.weight_only import stored_bytes
from tflconv.tools.calibration import Workload
from tflconv.tools.noise import NoiseMeter, output_parts
from tflconv.tools.runtime import Feeds
from tflconv.tools.trial import Trial

#: Standard errors of noise that are added, since other samples will differ from ours.
_CAUTION = 1.0
#: To raise few ops, they go to a scheme whose own noise is this far inside the budget.
_MARGIN_DB = 6
#: Multiply-accumulates that measuring all sensitivities may take, if one sample allows.
_EFFORT = 1e12
_SWITCHES = "tflconv switches"

#: Ops that a recipe cannot tell apart, or that share their weights.
Unit = tuple[Value, ...]


class Outcome(NamedTuple):
    plan: Plan
    snr_db: float | None
    raised: list[dict[str, str]]


def split_samples(work: Workload) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """Those that set the ranges, and a third that judges. With state, the last third."""
    ranging, judging = {}, {}
    for key, samples in work.samples.items():
        count = len(samples)
        if count < 2:
            cause = "--min-snr judges on samples that set no ranges, and there is only one"
            raise refusal(cause, "give more samples: a few dozen, if you can")
        order = range(count) if work.module.state else np.random.default_rng(0).permutation(count)
        cut = count - math.ceil(count / 3)
        ranging[key], judging[key] = sorted(map(int, order[:cut])), sorted(map(int, order[cut:]))
    return ranging, judging


class Budget:
    def __init__(
        self,
        work: Workload,
        settings: Settings,
        chosen: Mapping[str, Sequence[int]],
        least_db: float,
    ) -> None:
        self._work, self._settings, self._chosen, self._least = work, settings, chosen, least_db
        self._parts = {key: output_parts(s) for key, s in work.module.signatures.items()}
        self._exact = Trial(work.module, work.example)

    def meet(self, base: Recipe | None) -> Outcome:
        """From `base`, raising the fewest ops; without one, toward the smallest file."""
        with self._exact, Progress("budget"):
            return self._search(base or Recipe(INT4), counts_ops=base is not None)

    def _search(self, base: Recipe, counts_ops: bool) -> Outcome:
        low = self._plan(base)
        ratio, part = self._measure(low)
        if ratio >= self._least:
            return Outcome(low, ratio, [])
        lowest = min(low.schemes.values(), key=SCHEMES.index, default=FLOAT32)
        for floor in LADDER[
            1 + sum(SCHEMES.index(s) <= SCHEMES.index(lowest) for s in LADDER[1:]) :
        ]:
            high = self._plan(_with_floor(base, floor))
            ratio, part = self._measure(high)
            if ratio >= self._least + _MARGIN_DB * (counts_ops and floor != FLOAT32):
                break
            low = low if counts_ops else high
        else:
            raise self._failure(f"even with every op in float32, '{part}' has {ratio:.1f} dB")
        units = self._ranked(low, high, counts_ops)
        failing, passing, best = 0, len(units), Outcome(high, ratio, _described(units, high))
        while passing - failing > 1:
            count = (failing + passing) // 2
            plan = self._plan(_raising(low.recipe, units[:count], floor))
            ratio, _ = self._measure(plan)
            if ratio >= self._least:
                passing, best = count, Outcome(plan, ratio, _described(units[:count], plan))
            else:
                failing = count
        if set(best.plan.schemes.values()) <= {FLOAT32}:
            raise self._failure("only the float model reaches it")
        return best

    def _failure(self, reason: str) -> Exception:
        hint = "ask for less, or convert without --io-type or without quantization"
        return refusal(f"the budget of {self._least:g} dB cannot be met: {reason}", hint)

    def _plan(self, recipe: Recipe) -> Plan:
        return Plan(self._work.module, recipe, self._settings)

    def _measure(self, plan: Plan) -> tuple[float, str]:
        meter = NoiseMeter()
        self._exact.reset()
        with Trial(plan.apply(), self._work.example) as trial:
            for key, samples in self._work.samples.items():
                runs = (each.runs(key, samples, self._chosen[key]) for each in (trial, self._exact))
                for got, want in progress(
                    zip(*runs, strict=True), "judging", len(self._chosen[key])
                ):
                    meter.add(got, want, self._parts[key], self._prefix(key))
        return meter.worst(_CAUTION)

    def _prefix(self, key: str) -> str:
        return f"{key}: " * (len(self._parts) > 1)

    def _ranked(self, low: Plan, high: Plan, counts_ops: bool) -> list[Unit]:
        """The ops that `high` treats better, those first that buy the most for their cost."""
        units = _units(
            [op for op, s in low.schemes.items() if s != high.schemes.get(op, FLOAT32)], low
        )
        shares = list(self._sensitivities(low, units))
        allowed = 10 ** (-self._least / 10)
        totals: defaultdict[str, float] = defaultdict(float)
        for label, share in (item for each in shares for item in each.items()):
            totals[label] += min(share, 1)

        def worth(unit: Unit, each: dict[str, float]) -> float:
            # An output counts for as much as it is over the budget.
            noise = sum(
                min(share, 1) * min(totals[k] / allowed, 10) ** 2 for k, share in each.items()
            )
            layer = layer_of(unit[0])
            if counts_ops or not layer:
                return noise
            old, new = (stored_bytes(layer, plan.schemes[unit[0]]) for plan in (low, high))
            return noise / max(new - old, layer.size / 100)

        worths = dict(zip(units, map(worth, units, shares), strict=True))
        return sorted(units, key=lambda unit: -worths[unit])

    def _sensitivities(self, plan: Plan, units: list[Unit]) -> Iterator[dict[str, float]]:
        """For each unit, the noise over the signal of each output if it alone is quantized."""
        work, numbers = self._work, {op: index for index, unit in enumerate(units) for op in unit}
        signatures = {
            k: _switched(s, plan, numbers, len(units)) for k, s in work.module.signatures.items()
        }
        count = max(1, int(_EFFORT / max(len(units) * self._effort(), 1)))
        with Trial(work.module._replace(signatures=signatures), work.example) as trial:

            def outputs(switches: np.ndarray) -> Iterator[tuple[str, Feeds]]:
                trial.reset()
                for key, samples in work.samples.items():
                    runs = trial.runs(
                        key, samples, self._chosen[key][:count], {_SWITCHES: switches}
                    )
                    yield from ((key, each) for each in runs)

            exact = list(outputs(np.zeros(len(units), np.float32)))
            for index in progress(range(len(units)), "sensitivity"):
                meter, switches = NoiseMeter(), (np.arange(len(units)) == index).astype(np.float32)
                for (key, got), (_, want) in zip(outputs(switches), exact, strict=True):
                    meter.add(got, want, self._parts[key], self._prefix(key))
                yield meter.shares()

    def _effort(self) -> float:
        """The multiply-accumulates of one sample for each signature."""
        total = 0
        for key, signature in self._work.module.signatures.items():
            sample = next(iter(self._work.samples[key]))
            sizes: Assignment = {
                s: n for s, n in self._work.example.items() if isinstance(s, Symbol)
            }
            for name, array in sample.items():
                axes = zip(signature.inputs[name].shape, array.shape, strict=True)
                sizes |= {s: n for dim, n in axes if (s := symbol_of(dim))}
            for layer in filter(None, map(layer_of, signature.function.nodes)):
                depth = 1 if is_lookup(layer) else layer.matrix.shape[1]
                total += evaluate_dim(layer.op.type.size * depth, sizes)
        return total


def _with_floor(recipe: Recipe, floor: str) -> Recipe:
    rules = [rule._replace(scheme=at_least(rule.scheme, floor)) for rule in recipe.rules]
    return Recipe(at_least(recipe.default, floor), rules)


def _identity(op: Value) -> tuple[str, str]:
    return op.location.name, op.code if isinstance(op, Builtin) else ""


def _units(ops: list[Value], plan: Plan) -> list[Unit]:
    tied = tied_layers([signature.function for signature in plan.module.signatures.values()])
    ties = {_identity(op): key for op, key in tied.items()}
    groups: defaultdict[object, list[Value]] = defaultdict(list)
    for op in ops:
        groups[ties.get(_identity(op), _identity(op))].append(op)
    return list(map(tuple, groups.values()))


def _raising(recipe: Recipe, units: list[Unit], scheme: str) -> Recipe:
    nodes: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for name, code in (_identity(op) for unit in units for op in unit):
        nodes[code][name] = None
    rules = (Rule(scheme, list(names), [code]) for code, names in nodes.items())
    return recipe._replace(rules=[*recipe.rules, *rules])


def _described(units: list[Unit], plan: Plan) -> list[dict[str, str]]:
    schemes = {_identity(op): plan.schemes.get(op, FLOAT32) for unit in units for op in unit}
    return [{"node": name, "op": code, "scheme": s} for (name, code), s in schemes.items()]


def _switched(
    signature: Signature, plan: Plan, numbers: Mapping[Value, int], count: int
) -> Signature:
    """With one more input, whose elements say how much of each unit's error is let through."""
    function, switches = signature.function, Param(Type(f32, (count,)), _SWITCHES)
    new: dict[Value, Value] = {}
    for op in function.nodes:
        exact = new[op] = rebuild(op, [new[x] for x in op.operands])
        if op in numbers and (rough := plan.alone(op, new)):
            where = const([numbers[op]], i32), const([1], i32)
            switch = builtin("SLICE", [switches, *where], Type(f32, (1,)))
            switch = switch if op.rank else builtin("RESHAPE", [switch, const((), i32)], op.type)
            error = builtin("MUL", [builtin("SUB", [rough, exact], op.type), switch], op.type)
            new[op] = builtin("ADD", [exact, error], op.type)
    return signature._replace(
        function=function.derive(new.__getitem__, [*function.params, switches])
    )
