"""The passes from core ops to TFL ops that can be written, in order."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from tflconv.ir.function import Function, Module
from tflconv.ir.rewrite import Rule, Rules, rewrite
from tflconv.ir.verify import verify
from tflconv.legalize.builtins.op import is_tfl
from tflconv.legalize.composites import legalize_composites
from tflconv.legalize.halves import keep_half_weights
from tflconv.legalize.input_types import select_added
from tflconv.legalize.passes import LEGAL, avoid_traps, fuse_kernels, legalize, select
from tflconv.legalize.targets.slow_kernels import warn_of_slow_kernels
from tflconv.legalize.variables import make_variables
from tflconv.legalize.workarounds.broadcasts import keep_repeated_operands
from tflconv.legalize.workarounds.empties import guard_empty_tensors
from tflconv.legalize.workarounds.faults import avoid_faults
from tflconv.legalize.workarounds.nonfinite import guard_nonfinite
from tflconv.legalize.workarounds.saturation import saturate_quantization
from tflconv.legalize.xnnpack import FASTER
from tflconv.passes.affine import (
    AFFINE,
    into_following_convolution,
    into_integer_convolution,
    into_rounded_convolution,
)
from tflconv.passes.attention import ATTENTION
from tflconv.passes.block_weights import use_blockwise_kernel
from tflconv.passes.fusion import DENSE_LAYERS, FUSE
from tflconv.passes.layout import choose_layout
from tflconv.passes.probing import PROBE
from tflconv.passes.raising import RAISE
from tflconv.passes.ranges import use_ranges
from tflconv.passes.regions import HOIST, INLINE, PRUNE_REGIONS
from tflconv.passes.sharing import share_constants
from tflconv.passes.simplify import SIMPLIFY
from tflconv.passes.tidy import TIDY
from tflconv.passes.top_k import TOP_K
from tflconv.passes.unfolding import NARROW_WEIGHTS, unfold_swollen_constants
from tflconv.passes.upsampling import UPSAMPLING
from tflconv.quant.absorb import absorb_quantization
from tflconv.quant.dynamic import raise_dynamic_layers
from tflconv.support.progress import progress

if TYPE_CHECKING:
    from tflconv.legalize.targets.context import TargetContext


class Goal(NamedTuple):
    """What the passes must know of where the module goes."""

    #: None for a plain conversion.
    context: "TargetContext | None" = None
    #: Whether activations will be quantized.
    is_integer: bool = False
    #: Whether weights will be.
    is_rounded: bool = False
    #: Whether an app can see a NaN in the outputs. One that gets only tokens cannot.
    shows_nan: bool = True


PLAIN = Goal()
Transform = Callable[[Module, Goal], Module]
#: Sees the module after each pass, by its name, and gives the one to go on with.
Hook = Callable[[str, Module], Module]


class Pass(NamedTuple):
    name: str
    run: Transform
    when: Callable[[Goal], bool] = lambda goal: True


def _whole(transform: Callable[[Module], Module]) -> Transform:
    return lambda module, goal: transform(module)


def _each(transform: Callable[[Function], Function]) -> Transform:
    return lambda module, goal: module.map(transform)


def _applying(*rules: Rules | Rule) -> Transform:
    return _each(partial(rewrite, rules=Rules(*rules)))


def _is_retargeted(goal: Goal) -> bool:
    return goal.context is not None and goal.context.rewrites


def _plans_ahead(goal: Goal) -> bool:
    return goal.context is not None and goal.context.target.host.plans_ahead


def _limits_interface(goal: Goal) -> bool:
    return goal.context is not None and bool(goal.context.target.interface_types)


def _has_xnnpack(goal: Goal) -> bool:
    return goal.context is None or goal.context.target.xnnpack


def _has_newest_xnnpack(goal: Goal) -> bool:
    is_pinned = goal.context is not None and goal.context.target.min_runtime is not None
    return _is_float_on_xnnpack(goal) and not is_pinned


def _is_float_on_xnnpack(goal: Goal) -> bool:
    return _has_xnnpack(goal) and not goal.is_integer


def _lacks_xnnpack(goal: Goal) -> bool:
    return not _has_xnnpack(goal)


def _may_grow(goal: Goal) -> bool:
    """Winograd's form would hide a convolution from the quantizer."""
    return goal.context is not None and goal.context.target.growth > 0 and not goal.is_rounded


def _fuse(module: Module, goal: Goal) -> Module:
    folding = into_rounded_convolution if goal.is_rounded else into_following_convolution
    folding = into_integer_convolution if goal.is_integer else folding
    return _applying(SIMPLIFY, RAISE, FUSE, folding, AFFINE, UPSAMPLING)(module, goal)


def _guard(module: Module, goal: Goal) -> Module:
    only_tested = (_lacks_xnnpack(goal) and not goal.is_integer) or not goal.shows_nan
    return module.map(lambda function: guard_nonfinite(function, only_tested, goal.is_integer))


def _guard_empty_tensors(module: Module, goal: Goal) -> Module:
    return guard_empty_tensors(module, goal.context.target.min_runtime if goal.context else None)


def _saturate(module: Module, goal: Goal) -> Module:
    return module if module.original else module.map(saturate_quantization)


def _avoid_faults(module: Module, goal: Goal) -> Module:
    keeps_ops = module.original is not None and not (goal.is_rounded or _is_retargeted(goal))
    if not goal.context:
        return avoid_faults(module, keeps_ops=keeps_ops)
    target = goal.context.target
    if target.host.runtime == "micro":  # its kernels are its own
        return module
    return avoid_faults(module, [target.runs, target.host.runs], target.min_runtime, keeps_ops)


# A plain conversion does not wait for the targets to be imported.


def _retype_inputs(module: Module, goal: Goal) -> Module:
    from tflconv.legalize.targets.interface import retype_inputs_for

    assert goal.context
    return retype_inputs_for(module, goal.context.target)


def _retype_outputs(module: Module, goal: Goal) -> Module:
    from tflconv.legalize.targets.interface import retype_outputs_for

    assert goal.context
    return retype_outputs_for(module, goal.context.target)


def _tune_for_device(module: Module, goal: Goal) -> Module:
    from tflconv.legalize.targets.float16 import SURVIVE_FLOAT16
    from tflconv.legalize.targets.operand_forms import short_fix_up

    halves = [SURVIVE_FLOAT16] if goal.context and goal.context.target.float16 else []
    return _applying(TIDY, HOIST, PRUNE_REGIONS, short_fix_up, *halves)(module, goal)


def _use_winograd(module: Module, goal: Goal) -> Module:
    from tflconv.legalize.targets.fast_convolution import use_winograd

    assert goal.context
    return use_winograd(module, goal.context.target)


def _retarget(module: Module, goal: Goal) -> Module:
    from tflconv.legalize.targets.plan import retarget

    assert goal.context
    show = partial(after_pass, "alternatives") if goal.context.shows_alternatives else None
    return retarget(module, goal.context, show)


def _repair(module: Module, goal: Goal, is_final: bool = False) -> Module:
    from tflconv.legalize.targets.repairs import repair

    assert goal.context
    context = goal.context._replace(preview=None) if is_final else goal.context
    return module.map(partial(repair, context=context, is_final=is_final))


TO_KERNELS: list[Pass] = [
    Pass("inputs", _retype_inputs, _limits_interface),
    Pass("composites", _whole(legalize_composites)),
    Pass("dynamic-layers", _each(raise_dynamic_layers)),
    Pass(
        "simplify",
        _applying(
            INLINE,
            PRUNE_REGIONS,
            SIMPLIFY,
            RAISE,
            PROBE,
            TOP_K,
            ATTENTION,
            NARROW_WEIGHTS,
            DENSE_LAYERS,
        ),
    ),
    Pass("block-weights", _each(use_blockwise_kernel), _has_newest_xnnpack),
    Pass("ranges", _each(use_ranges)),
    Pass("outputs", _retype_outputs, lambda goal: _is_retargeted(goal) or _limits_interface(goal)),
    Pass("layout", _each(choose_layout)),
    Pass("fuse", _fuse),
    Pass("unfold", _each(unfold_swollen_constants), _has_xnnpack),
    Pass("tune", _applying(TIDY, HOIST, PRUNE_REGIONS, FASTER), _has_xnnpack),
    Pass("tune", _tune_for_device, _lacks_xnnpack),
    Pass("winograd", _use_winograd, _may_grow),
    Pass("guard", _guard),
    Pass("legalize", _each(legalize), _has_xnnpack),
    Pass("legalize", _applying(LEGAL), _lacks_xnnpack),
    Pass("retarget", _retarget, _is_retargeted),
    Pass("select", _each(select)),
    Pass("fuse-kernels", _each(fuse_kernels)),
    Pass("absorb-quantization", _each(absorb_quantization)),
    Pass("repair", _repair, _is_retargeted),
]
#: A `.tflite` source is in TFL ops already, but for what these add.
_FROM_TFLITE: list[Pass] = [
    Pass("inputs", _retype_inputs, _limits_interface),
    Pass("outputs", _retype_outputs, _limits_interface),
    Pass("select", _each(select_added), _limits_interface),
    Pass("share-constants", _whole(share_constants)),
]
#: Quantization comes between the two lists.
FINISH: list[Pass] = [
    Pass("keep-half-weights", _each(keep_half_weights)),
    Pass("repair", partial(_repair, is_final=True), _is_retargeted),
    Pass("saturate", _saturate, lambda goal: _has_xnnpack(goal) and not goal.is_rounded),
    Pass("avoid-faults", _avoid_faults),
    Pass("variables", _whole(make_variables)),
    Pass("repair-variables", partial(_repair, is_final=True), _plans_ahead),
    Pass("guard-empty-tensors", _guard_empty_tensors),
    Pass("slow-kernels", _each(warn_of_slow_kernels), _is_float_on_xnnpack),
    Pass("avoid-traps", _each(avoid_traps)),
    Pass("keep-repeated-operands", _each(keep_repeated_operands), _has_xnnpack),
]


_hooks: ContextVar[tuple[Hook, ...]] = ContextVar("hooks", default=())


@contextmanager
def instrumenting(hook: Hook) -> Iterator[None]:
    token = _hooks.set((*_hooks.get(), hook))
    try:
        yield
    finally:
        _hooks.reset(token)


def after_pass(name: str, module: Module) -> Module:
    for hook in _hooks.get():
        module = hook(name, module)
    return module


def _run(passes: list[Pass], module: Module, goal: Goal) -> Module:
    for name, run, _ in progress([each for each in passes if each.when(goal)], "optimizing"):
        module = after_pass(name, run(module, goal))
    return module


def to_kernels(module: Module, goal: Goal = PLAIN) -> Module:
    if goal.context:
        goal.context.require_sizes(module)
    return _run(_FROM_TFLITE if module.original else TO_KERNELS, module, goal)


def finish(module: Module, goal: Goal = PLAIN) -> Module:
    module = _run(FINISH, module, goal)
    verify(module, is_tfl)
    return module
