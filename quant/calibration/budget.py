"""Raise the precision of as little as it takes for the outputs to meet an error budget.

Each layer's noise is measured in each scheme. Steps to a more exact scheme are ordered by the noise
that they remove for the bytes and the time that they add, and real files decide how many are taken.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tflconv.ir.dims import static
from tflconv.ir.node import Value
from tflconv.legalize.targets.costs import op_cost
from tflconv.quant.calibration.instrumented import has_state
from tflconv.quant.calibration.judge import Chosen, Judge
from tflconv.quant.calibration.observe import Workload
from tflconv.quant.calibration.sensitivity import Shares, Unit, sensitivities
from tflconv.quant.delicate import code_of
from tflconv.quant.layers import Layer, layer_of
from tflconv.quant.patches import has_patches
from tflconv.quant.quantizer import QuantizationPlan, tied_layers
from tflconv.quant.recipe import Recipe, Rule
from tflconv.quant.schemes import FLOAT32, Scheme, at_least
from tflconv.quant.weight_only import stored_bytes
from tflconv.support.diagnostics import refusal

#: Standard errors of noise that are added, since other samples will differ from ours.
_CAUTION = 1.0
#: All of the float file's time counts as much as this share of its bytes.
_TIME_WEIGHT = 0.1
#: No step costs less than this share of an average float layer.
_LEAST_COST = 0.005
#: A convolution takes this much longer as a dense layer on its patches.
_PATCHES_TIME = 1.8
#: An integer convolution spends as long on finishing each sum as on this many of its terms.
_RESCALING_MACS = 64
#: A scheme that is slower than this on a CPU is meant for another device.
_SLOWEST = 2
#: The search ends with this many decibels to spare, or after this many files.
_SPARE_DB, _TRIALS = 0.3, 6
#: The share of the layers that are few, and how many decibels below the best is near it.
_FEW, _NEAR_DB = 0.25, 3


class Trial(NamedTuple):
    plan: QuantizationPlan
    #: The worst output's ratio less the doubt of few samples, its name, and its plain ratio.
    db: float
    worst: str
    plain_db: float


class _Choice(NamedTuple):
    scheme: Scheme
    cost: float
    lag: float
    shares: Shares


class _Step(NamedTuple):
    unit: Unit
    scheme: Scheme
    #: What it is expected to remove of each.
    noise: float
    lag: float


def split_samples(work: Workload) -> tuple[Chosen, Chosen]:
    """Those that set the ranges, and a third that judges. With state, the last third."""
    ranging, judging = {}, {}
    for key, samples in work.samples.items():
        count = len(samples)
        if count < 2:
            cause = "--min-snr judges on samples that set no ranges, and there is only one"
            raise refusal(cause, "give more samples: a few dozen, if you can")
        is_ordered = has_state(work.module)
        order = range(count) if is_ordered else np.random.default_rng(0).permutation(count)
        cut = count - math.ceil(count / 3)
        ranging[key], judging[key] = sorted(map(int, order[:cut])), sorted(map(int, order[cut:]))
    return ranging, judging


class PrecisionSearch:
    """`ladder` has the schemes that an op may be raised to, from the least exact.

    To raise a layer costs `toll` beyond its bytes and time, as a share of an average float layer.
    With `keeps_pace`, layers are also raised until the file should be no slower than the float one.
    """

    def __init__(
        self,
        base: QuantizationPlan,
        judge: Judge,
        ladder: Sequence[Scheme],
        toll: float,
        keeps_pace: bool = False,
    ) -> None:
        self._base, self._judge = base, judge
        used = {base.recipe.default, *(rule.scheme for rule in base.recipe.rules)}
        self._ladder = [s for s in ladder if any(at_least(each, s) != each for each in used)]
        self._toll, self._keeps_pace = toll, keeps_pace
        self._units, work = _units(base), judge.work
        self._macs: dict[Value, int] = {}
        for key in work.samples:
            sizes, function = work.sizes(key), work.module.signatures[key].function
            self._macs |= {op: op_cost(op, sizes).macs for op in function.nodes if layer_of(op)}
        self._trials: dict[tuple[tuple[Value, Scheme], ...], Trial] = {}
        layers = filter(None, (layer_of(unit[0]) for unit in self._units))
        self._float_bytes = max(sum(stored_bytes(layer, FLOAT32) for layer in layers), 1)

    def measure(self, plan: QuantizationPlan) -> Trial:
        if (key := tuple(plan.schemes.items())) not in self._trials:
            meter = self._judge.measure(plan)
            db, worst = meter.worst(_CAUTION)
            self._trials[key] = Trial(plan, db, worst, meter.ratios().get(worst, db))
        return self._trials[key]

    def meet(self, least: float) -> Trial:
        """The cheapest plan that keeps `least` dB, or else the most exact."""
        *_, uniform = climbed = self._climb(least)
        if len(climbed) == 1 or uniform.db < least:
            return uniform
        return self._cheaper(self._mixed(self._ordered_steps(len(climbed), least), least), uniform)

    def mend(self, good: float, fair: float) -> Trial:
        """A plan that keeps `good` dB if a few layers are at fault, and else `fair` dB.

        Where no plan does, as with a coarse output, it need only come near the most exact.
        """
        climbed = self._climb(good)
        if (top := max(trial.db for trial in climbed)) < good:
            good = fair = min(fair, top - _NEAR_DB)
        if climbed[0].db >= good:
            return climbed[0]
        steps = self._ordered_steps(len(climbed), good)
        few = _first_units(steps, math.ceil(_FEW * len(self._units)))
        if (best := self._taking(few)).db >= good:
            return self._mixed(few, good) or best
        if best.db >= fair:
            return (
                best if best.db > climbed[0].db + _SPARE_DB or climbed[0].db < fair else climbed[0]
            )
        uniform = next(trial for trial in climbed if trial.db >= fair)
        return self._cheaper(self._mixed(steps, fair), uniform)

    def _climb(self, least: float) -> list[Trial]:
        """Ever more exact uniform plans, up to the first that passes."""
        trials = [self.measure(self._base)]
        for floor in self._ladder:
            if trials[-1].db < least or self._lag(trials[-1].plan) > 0:
                trials.append(self.measure(self._plan(_with_floor(self._base.recipe, floor))))
        return trials

    def _cheaper(self, mixed: Trial | None, uniform: Trial) -> Trial:
        if mixed is None or self._bytes(mixed.plan) > self._bytes(uniform.plan):
            return uniform
        return min(mixed, uniform, key=lambda trial: self._cost(self._units, trial.plan))

    def raised(self, plan: QuantizationPlan) -> list[Unit]:
        return [unit for unit in self._units if _scheme(plan, unit) != _scheme(self._base, unit)]

    def _mixed(self, steps: list[_Step], least: float) -> Trial | None:
        """The fewest first steps that pass, found by interpolating the noise that they remove."""
        removed = [0.0, *accumulate(step.noise for step in steps)]
        low, high, allowed = 0, len(steps), _noise(least + _SPARE_DB / 2)
        if (failed := self._taking([], steps)).db >= least:
            return failed
        passed = None
        for number in range(_TRIALS):
            if high - low <= 1 or (passed and passed.db < least + _SPARE_DB):
                break
            worse, better = _noise(failed.db), _noise(passed.db) if passed else 0
            # Where predictions mislead, every third trial still halves what is left.
            share = (worse - allowed) / (worse - better)
            count = int(
                np.searchsorted(removed, removed[low] + share * (removed[high] - removed[low]))
            )
            count = (low + high) // 2 if number % 3 == 2 else min(max(count, low + 1), high - 1)
            if (trial := self._taking(steps[:count], steps)).db >= least:
                high, passed = count, trial
            else:
                low, failed = count, trial
        passed = passed or self._taking(steps)
        return self._pruned(steps[:high], steps, passed, least) if passed.db >= least else None

    def _pruned(self, taken: list[_Step], steps: list[_Step], passed: Trial, least: float) -> Trial:
        """The step that tips the scale may be so large that some before it are needless."""
        gained = _noise(self.measure(self._base).db) - _noise(passed.db)
        if passed.db < least + _SPARE_DB or gained <= 0:
            return passed
        spare = (_noise(least) - _noise(passed.db)) / gained * sum(step.noise for step in taken)
        kept, spare = [], spare / 2
        for step in reversed(taken):
            if step.noise < spare:
                spare -= step.noise
            else:
                kept.append(step)
        trial = self._taking(kept[::-1], steps)
        return trial if trial.db >= least else passed

    def _taking(self, taken: Sequence[_Step], others: Sequence[_Step] = ()) -> Trial:
        """And as many of the `others` that save time as it takes to keep pace."""
        schemes = {step.unit: step.scheme for step in taken}
        lag = self._lag(self._base) - sum(step.lag for step in taken)
        for step in others:
            if self._keeps_pace and lag > 0 and step.lag > 0 and step.unit not in schemes:
                schemes[step.unit], lag = step.scheme, lag - step.lag
        return self.measure(self._plan(_raising(self._base.recipe, schemes)))

    def _ordered_steps(self, count: int, least: float) -> list[_Step]:
        """Up to `count` schemes above the base: one more than it takes for all layers at once."""
        recipes = (_with_floor(self._base.recipe, floor) for floor in self._ladder[:count])
        # Weights that were fitted to undo earlier errors would seem noisy on exact operands.
        unfitted = self._base.small_weights.for_recipe("")
        settings = self._base.settings._replace(small_weights=unfitted)
        levels = [
            QuantizationPlan(self._base.module, r, settings) for r in (self._base.recipe, *recipes)
        ]
        choices: dict[Unit, list[_Choice]] = {}
        measured = sensitivities(levels, self._units, self._judge)
        for unit, shares in zip(self._units, measured, strict=True):
            by_scheme = {
                _scheme(plan, unit): _Choice(
                    _scheme(plan, unit), self._cost([unit], plan), self._time([unit], plan), each
                )
                for plan, each in zip(levels, shares, strict=True)
            }
            choices[unit] = list(by_scheme.values())
        return _steps(choices, _noise(least))

    def _plan(self, recipe: Recipe) -> QuantizationPlan:
        return QuantizationPlan(self._base.module, recipe, self._base.settings)

    def _bytes(self, plan: QuantizationPlan, units: Sequence[Unit] | None = None) -> float:
        layers = filter(None, (layer_of(unit[0]) for unit in units or self._units))
        return sum(stored_bytes(layer, plan.schemes.get(layer.op, FLOAT32)) for layer in layers)

    def _time(self, units: Sequence[Unit], plan: QuantizationPlan) -> float:
        """How much longer they should take than in float, as a share of all layers' time."""
        time = 0.0
        for layer in filter(None, (layer_of(op) for unit in units for op in unit)):
            scheme = plan.schemes.get(layer.op, FLOAT32)
            time += self._macs.get(layer.op, 0) * (min(_pace(layer, scheme), _SLOWEST) - 1)
        return time / max(sum(self._macs.values()), 1)

    def _lag(self, plan: QuantizationPlan) -> float:
        return self._time(self._units, plan) if self._keeps_pace else 0

    def _cost(self, units: Sequence[Unit], plan: QuantizationPlan) -> float:
        raised = sum(_scheme(plan, unit) != _scheme(self._base, unit) for unit in units)
        size, tolls = self._bytes(plan, units) / self._float_bytes, self._toll * raised
        return size + tolls / len(self._units) + _TIME_WEIGHT * self._time(units, plan)


def _pace(layer: Layer, scheme: Scheme) -> float:
    """Its time as a share of float's."""
    if scheme.kernels == "float" or not has_patches(layer):
        return scheme.time
    if scheme.has_blocks:
        return scheme.time * _PATCHES_TIME
    return scheme.time * (1 + _RESCALING_MACS / static(layer.matrix.shape)[1])


def _first_units(steps: list[_Step], count: int) -> list[_Step]:
    """The steps before the one that would raise more than `count` units."""
    units = set()
    for index, step in enumerate(steps):
        units.add(step.unit)
        if len(units) > count:
            return steps[:index]
    return steps


def _noise(db: float) -> float:
    return float(10 ** (-db / 10))


def _steps(choices: Mapping[Unit, list[_Choice]], allowed: float) -> list[_Step]:
    """Each raises a unit to a scheme. Those that buy the most for their cost come first."""
    totals = defaultdict[str, float](float)
    for label, share in (item for each in choices.values() for item in each[0].shares.items()):
        totals[label] += share
    worst = max(allowed, *totals.values(), 0)
    least_cost = _LEAST_COST / len(choices)

    def noise(choice: _Choice) -> float:
        """The outputs that are furthest over the budget count the most."""
        return sum(share * totals[k] / worst for k, share in choice.shares.items())

    def climb(unit: Unit, each: list[_Choice]) -> Iterator[tuple[float, _Step]]:
        ceiling = math.inf
        while each[1:]:
            here, *above = each
            worths = [(noise(here) - noise(c)) / max(c.cost - here.cost, least_cost) for c in above]
            each, ceiling = above[int(np.argmax(worths)) :], min(max(worths), ceiling)
            gain = max(noise(here) - noise(each[0]), 0)
            yield ceiling, _Step(unit, each[0].scheme, gain, here.lag - each[0].lag)

    steps = (step for unit, each in choices.items() for step in climb(unit, each))
    return [step for _, step in sorted(steps, key=lambda step: -step[0])]


def _scheme(plan: QuantizationPlan, unit: Unit) -> Scheme:
    return plan.schemes.get(unit[0], FLOAT32)


def _with_floor(recipe: Recipe, floor: Scheme) -> Recipe:
    rules = [rule._replace(scheme=at_least(rule.scheme, floor)) for rule in recipe.rules]
    return Recipe(at_least(recipe.default, floor), rules)


def identity(op: Value) -> tuple[str, str]:
    """All that a recipe knows of an op."""
    return op.location.name, code_of(op)


def _units(plan: QuantizationPlan) -> list[Unit]:
    """A layer leads its unit, and the integer kernels that follow it go with it.

    So do the ops that a recipe cannot tell apart from it, or that share its weights.
    """
    tied = tied_layers([signature.function for signature in plan.module.signatures.values()])
    keys: dict[tuple[str, str], object] = {identity(op): key for op, key in tied.items()}
    groups: defaultdict[object, list[Value]] = defaultdict(list)
    for op, scheme in plan.schemes.items():
        if scheme.rounds:
            before = [
                keys[identity(x)] for x in op.operands if identity(x) in keys and x in plan.schemes
            ]
            leader = before[-1] if before and not layer_of(op) else identity(op)
            groups[keys.setdefault(identity(op), leader)].append(op)
    return list(map(tuple, groups.values()))


def _raising(recipe: Recipe, schemes: Mapping[Unit, Scheme]) -> Recipe:
    nodes: defaultdict[tuple[Scheme, str], dict[str, None]] = defaultdict(dict)
    for unit, scheme in schemes.items():
        for name, code in map(identity, unit):
            nodes[scheme, code][name] = None
    rules = (Rule(scheme, list(names), [code]) for (scheme, code), names in nodes.items())
    return recipe._replace(rules=[*recipe.rules, *rules])
