"""The passes, in order."""

from collections.abc import Callable
from functools import partial

from tflconv.ir.function import Function, Module
from tflconv.ir.rewrite import Rules, rewrite
from tflconv.ir.verify import verify
from tflconv.legalize.builtin import is_tfl
from tflconv.legalize.halves import keep_half_weights
from tflconv.legalize.passes import avoid_traps, fuse_kernels, legalize, select
from tflconv.passes.fusion import DENSE_LAYERS, FUSE
from tflconv.passes.layout import choose_layout
from tflconv.passes.probing import PROBE
from tflconv.passes.raising import RAISE
from tflconv.passes.regions import INLINE, PRUNE_REGIONS
from tflconv.passes.simplify import SIMPLIFY
from tflconv.quant.absorb import absorb_quantization

Pass = Callable[[Function], Function]
Observer = Callable[[str, Module], None]


def _applying(*rules: Rules) -> Pass:
    return partial(rewrite, rules=Rules(*rules))


PASSES: list[tuple[str, Pass]] = [
    ("simplify", _applying(INLINE, PRUNE_REGIONS, SIMPLIFY, RAISE, PROBE, DENSE_LAYERS)),
    ("layout", choose_layout),
    ("fuse", _applying(SIMPLIFY, RAISE, FUSE)),
    ("legalize", legalize),
    ("select", select),
    ("fuse-kernels", fuse_kernels),
    ("absorb-quantization", absorb_quantization),
    ("keep-half-weights", keep_half_weights),
    ("avoid-traps", avoid_traps),
]


def lower(module: Module, observe: Observer) -> Module:
    """From core ops to TFL ops. `observe` sees the module after each pass."""
    for name, transform in PASSES:
        module = module.map(transform)
        observe(name, module)
    verify(module, is_tfl)
    return module
