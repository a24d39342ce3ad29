"""Run the float model on samples, and keep statistics of what passes through it."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tflconv.ir.diagnostics import bad_option
from tflconv.ir.examples import Assignment
from tflconv.ir.function import Module
from tflconv.ir.node import Value
from tflconv.ir.progress import progress
from tflconv.quant.layers import layer_of
from tflconv.quant.schemes import INT4
from tflconv.quant.statistics import Statistics, TensorStatistics, channels_of, tensor_keys
from tflconv.quant.weight_only import nearest_scheme
from tflconv.tools.samples import Samples
from tflconv.tools.trial import Trial, with_outputs

#: A Gram matrix of more channels than this would take more memory than its layer.
_MAX_GRAM = 4096


class Workload(NamedTuple):
    """A float module, and what it takes to run it."""

    module: Module
    example: Assignment
    samples: Mapping[str, Samples]


def keys_of(module: Module, families: Mapping[str, str]) -> dict[Value, str]:
    """Signatures of one family share their statistics, so that they share their weights."""
    signatures = module.signatures.items()
    return {
        x: k for key, s in signatures for x, k in tensor_keys(s.function, families[key]).items()
    }


def blockwise_inputs(module: Module) -> set[Value]:
    """The tensors that 4-bit rounding can learn from."""
    nodes = (op for signature in module.signatures.values() for op in signature.function.nodes)
    layers = (layer for layer in map(layer_of, nodes) if layer and layer.is_dense)
    inputs = {layer.x for layer in layers if nearest_scheme(layer, INT4) == INT4}
    return {x for x in inputs if channels_of(x) <= _MAX_GRAM}


def calibrate(
    work: Workload,
    keys: Mapping[Value, str],
    grams: Collection[Value],
    chosen: Mapping[str, Sequence[int]],
) -> Statistics:
    """Statistics for the tensors of `keys`, from the chosen samples of each signature."""
    statistics = {key: TensorStatistics(channels_of(x), x in grams) for x, key in keys.items()}
    signatures, watched = {}, {}
    for key, signature in work.module.signatures.items():
        tensors = [x for x in signature.function.nodes if x in keys]
        signatures[key], names = with_outputs(signature, tensors)
        watched[key] = dict(zip(names, (statistics[keys[x]] for x in tensors), strict=True))
    with Trial(work.module._replace(signatures=signatures), work.example) as trial:
        for key, samples in work.samples.items():
            runs = trial.runs(key, samples, chosen[key])
            for outputs in progress(runs, "calibrating", len(chosen[key])):
                for name, tensor in watched[key].items():
                    tensor.add(outputs.pop(name))
    return statistics


def matched(statistics: Statistics, keys: Mapping[Value, str]) -> dict[Value, TensorStatistics]:
    for x, key in keys.items():
        if key not in statistics or len(statistics[key].low) != channels_of(x):
            raise bad_option(
                f"the statistics have nothing for a tensor of '{x.location.name}'",
                "they are for another model, scheme or options: calibrate again",
            )
    return {x: statistics[key] for x, key in keys.items() if statistics[key].rows}
