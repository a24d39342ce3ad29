"""What each part of a model adds to the outputs' noise, in each scheme.

One run gives the noise that every op makes where it stands. How much of that reaches the outputs
takes a run for each part, of a file with a switch for each. A large model has too many parts for
that, so there neighbours are switched together, and taken to pass on their noise alike.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import numpy as np

from tflconv.ir.constants import const
from tflconv.ir.function import Signature
from tflconv.ir.node import Param, Value
from tflconv.ir.types import Array, Type, f32, i32
from tflconv.legalize.builtins.op import builtin
from tflconv.quant.calibration.judge import Judge, Results, affordable
from tflconv.quant.calibration.layer_errors import energies
from tflconv.quant.calibration.spool import Spool
from tflconv.quant.layers import layer_of
from tflconv.quant.quantizer import QuantizationPlan
from tflconv.support.progress import progress

#: Ops that change their scheme together.
Unit = tuple[Value, ...]
#: Noise over signal, for each output or part of one.
Shares = dict[str, float]

#: The multiply-accumulates that the switched file may take, within these numbers of runs.
_EFFORT, _LEAST_RUNS, _MOST_RUNS = 1.5e11, 16, 256
_MOST_SAMPLES = 4
#: Noise beyond this share of the signal is no worse.
_SATURATED = 4
_SWITCHES = "tflconv switches"


def sensitivities(
    plans: Sequence[QuantizationPlan], units: Sequence[Unit], judge: Judge
) -> Sequence[Sequence[Shares]]:
    """For each unit and plan, if it alone is quantized. Ops in loops and branches show no noise."""
    # A layer and the integer kernels after it may pass on their noise quite differently.
    parts = [tuple(op for op in unit if layer_of(op)) for unit in units]
    parts += [tuple(op for op in unit if not layer_of(op)) for unit in units]
    own = _own_noise(plans, parts, judge)
    # The switched file computes each op twice.
    runs = int(np.clip(_EFFORT / max(2 * judge.work.macs(), 1), _LEAST_RUNS, _MOST_RUNS))
    groups = _grouped(own[:, 0], runs)
    members = [[op for index in group for op in parts[index]] for group in groups]
    found = [[defaultdict[str, float](float) for _ in plans] for _ in units]
    for group, shares in zip(groups, _passed_on(plans[0], members, judge), strict=True):
        for index, (label, share) in product(group, shares.items()):
            gain = min(share, _SATURATED) / own[group, 0].sum()
            for total, noise in zip(found[index % len(units)], own[index], strict=True):
                total[label] += gain * noise
    return found


def _own_noise(plans: Sequence[QuantizationPlan], units: Sequence[Unit], judge: Judge) -> Array:
    """By unit and plan, the noise of its ops over their own signals."""
    work, rounded = judge.work, {}
    numbers = {op: index for index, unit in enumerate(units) for op in unit}
    for key in work.samples:
        exact = {x: x for x in work.module.signatures[key].function.nodes}
        for op in filter(numbers.__contains__, exact):
            by_scheme = {plan.schemes.get(op): plan for plan in reversed(plans)}
            rounded[op] = {s: y for s, plan in by_scheme.items() if (y := plan.alone(op, exact))}
    chosen = affordable(work, judge.chosen, _EFFORT / 8 / len(plans), _MOST_SAMPLES)
    versions = {op: list(each.values()) for op, each in rounded.items() if each}
    noise = np.zeros((len(units), len(plans)))
    for op, (signal, *errors) in energies(work, versions, chosen).items():
        if 0 < signal < np.inf:
            by_scheme_errors = dict(zip(rounded[op], errors, strict=True))
            found = [by_scheme_errors.get(plan.schemes.get(op), 0) / signal for plan in plans]
            noise[numbers[op]] += np.nan_to_num(found, nan=1).clip(max=1)
    return noise


def _grouped(noise: Array, count: int) -> list[list[int]]:
    """The noisy units, in about `count` stretches. The noisiest stand alone."""
    noisy = np.flatnonzero(noise)
    if len(noisy) <= count:
        return [[index] for index in noisy.tolist()]
    weights = (noise[noisy] / noise.sum() + 1 / len(noisy)) * count / 2
    middles = (weights.cumsum() - weights / 2).astype(int)
    return [noisy[middles == number].tolist() for number in np.unique(middles)]


def _passed_on(plan: QuantizationPlan, groups: list[list[Value]], judge: Judge) -> list[Shares]:
    if not groups:
        return []
    work, module = judge.work, judge.module
    switched = {key: _switched(module.signatures[key], plan, groups) for key in work.samples}
    module = module._replace(signatures=module.signatures | switched)
    chosen = affordable(work, judge.chosen, _EFFORT / 2 / len(groups), _MOST_SAMPLES)
    with judge.load(module) as model:

        def results(number: int) -> Results:
            model.reset()
            switches = np.arange(len(groups)) == number
            return judge.results(model, chosen, {_SWITCHES: switches.astype(np.float32)})

        exact = Spool(results(-1))
        numbers = progress(range(len(groups)), "sensitivity")
        return [judge.compare(results(number), iter(exact)).shares() for number in numbers]


def _switched(signature: Signature, plan: QuantizationPlan, groups: list[list[Value]]) -> Signature:
    """With one more input, whose elements say how much of each group's error is let through."""
    switches = Param(Type(f32, (len(groups),)), _SWITCHES)
    numbers = {op: index for index, group in enumerate(groups) for op in group}

    def switched(op: Value, exact: Value) -> Value:
        operands = dict(zip(op.operands, exact.operands, strict=True))
        if op not in numbers or not (rough := plan.alone(op, operands)):
            return exact
        where = const([numbers[op]], i32), const([1], i32)
        switch = builtin("SLICE", [switches, *where], Type(f32, (1,)))
        switch = switch if op.rank else builtin("RESHAPE", [switch, const((), i32)], op.type)
        error = builtin("MUL", [builtin("SUB", [rough, exact], op.type), switch], op.type)
        return builtin("ADD", [exact, error], op.type)

    function = signature.function.map(switched)
    return signature._replace(function=function.derive(lambda x: x, [*function.params, switches]))
