"""From the user's options to a quantized module: samples, calibration, recipe and budget."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tflconv.export.summary import describe_tensor
from tflconv.ir.examples import Assignment
from tflconv.ir.function import Module
from tflconv.ir.node import Value
from tflconv.ir.normalization import Normalization
from tflconv.ir.types import f32, f64
from tflconv.legalize.targets.target import Target
from tflconv.quant.calibration.budget import split_samples
from tflconv.quant.calibration.fitting import learned, recall, rotated_probes, to_store
from tflconv.quant.calibration.judge import Chosen
from tflconv.quant.calibration.noise import Parts, output_parts
from tflconv.quant.calibration.observe import (
    Probe,
    Workload,
    activation_probes,
    calibrate,
    matched,
    with_computed_sizes,
)
from tflconv.quant.calibration.raising import ladder_for, measured, within_budget
from tflconv.quant.calibration.samples import Samples, by_signature, open_samples
from tflconv.quant.equalization import EQUALIZED, equalize
from tflconv.quant.grids import DTYPES
from tflconv.quant.islands import has_kernel, surroundings
from tflconv.quant.options import NEEDS_SAMPLES, RANGE_METHODS, QuantizationOptions
from tflconv.quant.preview import preview
from tflconv.quant.quantizer import QuantizationPlan, Settings, integer_ops, never_rounded
from tflconv.quant.recipe import Recipe, load_recipe
from tflconv.quant.schemes import FLOAT32, SCHEMES
from tflconv.quant.statistics import (
    TensorStatistics,
    load_moments,
    load_statistics,
    save_statistics,
)
from tflconv.quant.weight_only import SmallWeights
from tflconv.runtime.litert_runner import LiteRT
from tflconv.runtime.process import require
from tflconv.support.diagnostics import bad_option, located, warn

_CHECKED_SAMPLES, _SHOWN_CAUSES = 16, 4
_FITTED_MACS = 3e9


class Quantized(NamedTuple):
    plan: QuantizationPlan
    work: Workload
    summary: dict[str, Any]
    #: By signature and output.
    parts: dict[str, dict[str, Parts]]
    #: By signature, the samples to check it on.
    judging: Chosen


class Quantizer:
    """Checks the options at once, so that a mistake does not wait for the conversion."""

    def __init__(
        self, options: QuantizationOptions, scaling: Normalization | None, target: Target | None
    ) -> None:
        self._options, self._scaling = options, scaling
        self._method = options.ranges or RANGE_METHODS[0]
        scheme = SCHEMES[options.quantize] if options.quantize else None
        self._recipe = Recipe(scheme or ladder_for(target)[0])
        if options.recipe:
            self._recipe = load_recipe(Path(options.recipe), scheme)
        default = self._recipe.default
        self._schemes = {default, *(rule.scheme for rule in self._recipe.rules)}
        dtype = DTYPES[default.activations]
        self.preview = partial(preview, dtype=dtype) if default.is_integer else None
        self.is_integer = any(scheme.is_integer for scheme in self._schemes)
        self._target, self._device = target, target and target.host
        if target and (refused := {x.name for x in self._schemes} & {*target.refused_schemes}):
            left = [x for x in SCHEMES if SCHEMES[x].rounds and x not in target.refused_schemes]
            cause = f"{target.name} cannot load a file with {min(refused)}"
            raise bad_option(cause, f"choose another scheme: {', '.join(left)}")
        others = [each.name for each in self._schemes if each.rounds and not each.is_integer]
        if self._device and others and not has_kernel(self._device, "FULLY_CONNECTED", "hybrid"):
            cause = f"{self._device.name} has no kernels for {min(others)}"
            raise bad_option(cause, "use --quantize int8 or int16x8, with --calibration")
        # Where the target computes no floats, its edges would otherwise fall back.
        edges = f32 if has_kernel(target, "CONV_2D", f32.name) else dtype
        edges = DTYPES[options.io_type] if options.io_type else edges
        self._io_type = None if edges is f32 else edges
        needed = [s for s in SCHEMES.values() if DTYPES[s.activations].bits == edges.bits]
        if self._io_type and self._schemes.isdisjoint(needed):
            cause = f"--io-type {edges} needs integer kernels"
            raise bad_option(cause, f"add --quantize {needed[0].name}")
        if options.calibration is not None:
            require(LiteRT)
        elif self.is_integer and not options.statistics:
            hint = f"{NEEDS_SAMPLES}. Or use int8-dynamic"
            raise bad_option("integer activations need calibration", hint)

    def run(
        self,
        module: Module,
        example: Assignment,
        families: Mapping[str, str],
        samples: Mapping[str, Samples] | None = None,
        for_app: bool = False,
    ) -> Quantized:
        """`families` names the source of each signature. `samples` stand for the option's."""
        options = self._options
        work = Workload(module, example, samples) if samples else self._workload(module, example)
        work = with_computed_sizes(work)
        chosen: Chosen = {key: list(range(len(samples))) for key, samples in work.samples.items()}
        chosen, judging = split_samples(work) if options.min_snr else (chosen, {})
        work, settings = self._calibrated(work, families, chosen)
        module = work.module
        plan = QuantizationPlan(module, self._recipe, settings)
        schemes, found = ladder_for(self._target), dict[str, Any]()
        if options.min_snr:
            keeps_pace = not (options.quantize or options.recipe)
            plan, found = within_budget(plan, work, judging, schemes, options.min_snr, keeps_pace)
        elif work.samples:  # a recipe is followed to the letter
            plan, found = measured(plan, work, chosen, [] if options.recipe else schemes, for_app)
        _warn_of_floats(plan)
        parts = {key: output_parts(signature) for key, signature in module.signatures.items()}
        judging = judging or {key: each[:_CHECKED_SAMPLES] for key, each in chosen.items()}
        return Quantized(plan, work, _summary(plan) | found, parts, judging)

    def _calibrated(
        self, work: Workload, families: Mapping[str, str], chosen: Chosen
    ) -> tuple[Workload, Settings]:
        """From the samples or the stored statistics. The module's channels may be equalized."""
        options = self._options
        stored = Path(options.statistics) if options.statistics else None
        statistics = load_statistics(stored) if stored else {}

        def observe(probes: Mapping[Value, Probe]) -> dict[Value, TensorStatistics]:
            if probes and not stored:
                statistics.update(calibrate(work, probes.values(), chosen))
            return matched(statistics, probes)

        around = surroundings(self._target, self._io_type)

        def needed(module: Module, families: Mapping[str, str]) -> dict[Value, Probe]:
            """In a transformer, most tensors stay float anyway. Stored ones may meet any recipe."""
            probes = activation_probes(module, families)
            if not self.is_integer or stored or options.save_statistics or self._recipe.rules:
                return probes
            each = (never_rounded(s.function, around) for s in module.signatures.values())
            idle = set[Value]().union(*each)
            return {x: probe for x, probe in probes.items() if x not in idle}

        probes = needed(work.module, families)
        seen = observe(probes) if self.is_integer else {}
        has_ranges = not stored or any(key.startswith(EQUALIZED) for key in statistics)
        if self._recipe.default.is_integer and has_ranges:
            module = work.module.map(lambda f: equalize(f, integer_ops(f, seen, around), seen))
            if module != work.module:
                work = work._replace(module=module)
                probes = needed(module, {k: EQUALIZED + v for k, v in families.items()})
                seen = observe(probes)
        functions = [signature.function for signature in work.module.signatures.values()]
        small = SmallWeights(functions, self._target)
        settings = Settings(
            seen, self._method, self._io_type, small, self._target, bool(options.io_type)
        )
        if stored:
            recall(small, probes, load_moments(stored), self._schemes)
        elif any(DTYPES[scheme.weights].is_integer for scheme in self._schemes):
            # A fit holds for one recipe, and a budget that tries others would round all twice.
            is_dear = options.min_snr and work.macs() > _FITTED_MACS
            small = learned(work, Recipe(FLOAT32) if is_dear else self._recipe, settings, chosen)
        if self.is_integer and small.fitted_recipe is None:
            integer = {op for function in functions for op in integer_ops(function, seen, around)}
            small.rotated = observe(rotated_probes(small, probes, integer))
        if options.save_statistics:
            save_statistics(statistics, Path(options.save_statistics), to_store(small, probes))
        return work, settings._replace(small_weights=small)

    def _workload(self, module: Module, example: Assignment) -> Workload:
        options, samples = self._options, {}
        if options.calibration is not None:
            state = [each.input for each in module.state]
            # One without inputs, such as a reset, needs none.
            keys = [key for key, each in module.signatures.items() if each.inputs]
            for key, given in by_signature(options.calibration, keys or module.signatures).items():
                slots = [describe_tensor(*pair) for pair in module.signatures[key].inputs.items()]
                fixed = [p.names[0] for p in module.ports.values() if p.fixed is not None]
                samples[key] = open_samples(
                    given, slots, scaling=self._scaling, ignore=[*state, *fixed]
                )
        return Workload(module, example, samples)


def _warn_of_floats(plan: QuantizationPlan) -> None:
    counts = Counter(plan.obstacles.values())
    firsts: dict[str, Value] = {}
    for op, reason in plan.obstacles.items():
        firsts.setdefault(reason, op)
    for reason, count in counts.most_common(_SHOWN_CAUSES):
        with located(firsts[reason].location):
            warn(f"{'1 op stays' if count == 1 else f'{count} ops stay'} float, because {reason}")
    if others := counts.most_common()[_SHOWN_CAUSES:]:
        warn(f"{sum(count for _, count in others)} more stay float for other causes")
    functions = [signature.function for signature in plan.module.signatures.values()]
    outer = {op for function in functions for op in function.nodes}
    schemes = {scheme for op, scheme in plan.schemes.items() if op not in outer}
    if plan.recipe.default.is_integer and schemes:
        coarsest = min(schemes, key=list(SCHEMES.values()).index)
        scheme = coarsest.name if coarsest.rounds else "float32; --unroll may help"
        warn(f"calibration cannot see into loops and branches, so layers there are {scheme}")
    if plan.recipe.default.rounds and not any(scheme.rounds for scheme in plan.schemes.values()):
        has_doubles = any(op.dtype is f64 for f in functions for op in f.walk())
        hint = "; --float64 float32 makes float64 ones so" if has_doubles else ""
        warn(f"nothing was quantized: the model has no large float32 weights{hint}")


def _summary(plan: QuantizationPlan) -> dict[str, Any]:
    nodes = dict.fromkeys((op.location.name, s) for op, s in plan.schemes.items())
    schemes = Counter(scheme.name for _, scheme in nodes if scheme.rounds)
    return {"schemes": dict(schemes.most_common()), "recipe": plan.recipe.as_toml()}
