"""Measure a quantized file on its samples, and mend it if it falls short."""

from collections.abc import Sequence
from typing import Any

from tflconv.legalize.targets.target import Target
from tflconv.quant.calibration.budget import PrecisionSearch, Trial, identity
from tflconv.quant.calibration.judge import Chosen, Judge, affordable
from tflconv.quant.calibration.observe import Workload
from tflconv.quant.islands import has_kernel
from tflconv.quant.quantizer import QuantizationPlan
from tflconv.quant.schemes import FLOAT32, INT4, INT8, INT16X8, Scheme, ladder
from tflconv.support.diagnostics import refusal

Summary = dict[str, Any]

#: Unless a budget is given, measuring may take this many multiply-accumulates, or samples.
_EFFORT, _MOST_SAMPLES = 6e10, 64
#: A budget wants a small file. Otherwise the user wants the scheme, in as many layers as can be.
_BUDGET_TOLL, _TOLL = 0.005, 0.5
#: Below this, in dB, an output is noise.
_NOISE_DB = 10
#: An app shows each score, and holds it against a threshold, where an error is not averaged out.
_APP_MARGIN_DB = 3


def ladder_for(target: Target | None) -> list[Scheme]:
    """What an op may be raised to without leaving the target, from the least exact."""

    def is_taken(scheme: Scheme) -> bool:
        is_plain = scheme.is_integer or not scheme.rounds
        return has_kernel(target, "FULLY_CONNECTED", scheme.activations if is_plain else "hybrid")

    if is_taken(INT4):
        return ladder(INT4)
    return list(filter(is_taken, (INT8, INT16X8, FLOAT32))) or [FLOAT32]


def within_budget(
    plan: QuantizationPlan,
    work: Workload,
    chosen: Chosen,
    schemes: Sequence[Scheme],
    least: float,
    keeps_pace: bool,
) -> tuple[QuantizationPlan, Summary]:
    judge = Judge(work, chosen, plan.exact, every_output=True)
    search = PrecisionSearch(plan, judge, schemes, _BUDGET_TOLL, keeps_pace)
    best = search.meet(least)
    reason = None
    if best.db < least:
        reason = f"even with every op in {schemes[-1].name}, '{best.worst}' has {best.db:.1f} dB"
    elif search.raised(best.plan) and not any(s.rounds for s in best.plan.schemes.values()):
        reason = "only the float model reaches it"
    if reason:
        hint = "ask for less, or convert without --io-type or without quantization"
        raise refusal(f"the budget of {least:g} dB cannot be met: {reason}", hint)
    budget = {"min_snr": least, "snr_db": round(best.db, 1), "raised": _raised(search, best)}
    return best.plan, {"budget": budget}


def measured(
    plan: QuantizationPlan, work: Workload, chosen: Chosen, schemes: Sequence[Scheme], for_app: bool
) -> tuple[QuantizationPlan, Summary]:
    """The plan, with the layers at fault raised to `schemes` if it is poor for its own."""
    scheme = plan.recipe.default
    chosen = affordable(work, chosen, _EFFORT / scheme.time, _MOST_SAMPLES)
    judge = Judge(work, chosen, plan.exact, every_output=False)
    search = PrecisionSearch(plan, judge, schemes, _TOLL)
    good, fair = scheme.aims
    if for_app and scheme.is_integer:
        good += _APP_MARGIN_DB
    first, best = search.measure(plan), search.mend(good, fair)
    if not best.worst:  # no output is a float that samples can tell of
        return plan, {}
    found = {
        "output": best.worst,
        "snr_db": round(best.plain_db, 1),
        "first_db": round(first.plain_db, 1),
        "raised": _raised(search, best),
        "passed": best.plain_db >= _NOISE_DB,
    }
    return best.plan, {"measured": found}


def _raised(search: PrecisionSearch, trial: Trial) -> list[dict[str, str]]:
    leaders = [unit[0] for unit in search.raised(trial.plan)]
    names = {identity(op): trial.plan.schemes.get(op, FLOAT32).name for op in leaders}
    return [{"node": node, "op": code, "scheme": name} for (node, code), name in names.items()]
