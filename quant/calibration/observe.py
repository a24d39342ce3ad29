"""Run the float model on samples, and keep statistics of what passes through it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from tflconv.ir.dims import Symbol, evaluate_dim, symbol_of, symbols_in
from tflconv.ir.examples import Assignment
from tflconv.ir.function import Module
from tflconv.ir.node import Param, Value
from tflconv.ir.types import Array
from tflconv.legalize.builtins.op import shape_of
from tflconv.legalize.targets.costs import function_cost
from tflconv.quant.calibration.instrumented import InstrumentedModel, has_state, with_outputs
from tflconv.quant.calibration.samples import Samples
from tflconv.quant.layers import layer_of
from tflconv.quant.statistics import Statistics, TensorStatistics, channels_of, tensor_keys
from tflconv.support.diagnostics import bad_option
from tflconv.support.progress import Progress

#: One pass over the samples may hold this many elements, or this many of its largest tensor.
_LEAST_HELD, _LARGEST_HELD = 1 << 24, 8


class Workload(NamedTuple):
    """A float module, and what it takes to run it."""

    module: Module
    example: Assignment
    samples: Mapping[str, Samples]
    #: By signature, the sizes that the first sample's values decide, as the length of a sound.
    computed: Mapping[str, Assignment] = {}

    def sizes(self, key: str) -> Assignment:
        """What the open sizes of a signature are for its first sample."""
        sizes: Assignment = {s: n for s, n in self.example.items() if isinstance(s, Symbol)}
        for name, array in next(iter(self.samples[key])).items():
            axes = zip(self.module.signatures[key].inputs[name].shape, array.shape, strict=True)
            sizes |= {symbol: size for dim, size in axes if (symbol := symbol_of(dim))}
        return sizes | self.computed.get(key, {})

    def macs(self) -> int:
        """The multiply-accumulates of one sample for each signature."""
        functions = {key: self.module.signatures[key].function for key in self.samples}
        return sum(function_cost(each, self.sizes(key)).macs for key, each in functions.items())


def with_computed_sizes(work: Workload) -> Workload:
    """Layers of such sizes would otherwise seem to take no time and no memory."""
    computed: dict[str, Assignment] = {}
    for key in work.samples:
        function, places = work.module.signatures[key].function, dict[Value, tuple[Symbol, int]]()
        unknown = symbols_in(size for op in function.nodes if layer_of(op) for size in op.shape)
        unknown -= symbols_in(size for x in function.params for size in x.shape)
        for x in (x for x in function.nodes if unknown and len(x.types) == 1):
            for axis, symbol in enumerate(map(symbol_of, x.shape)):
                if symbol and symbol in unknown:
                    places[shape_of(x)], unknown = (symbol, axis), unknown - {symbol}
        if places:
            shapes = watch(
                work._replace(samples={key: work.samples[key]}), {key: places}, {key: [0]}
            )
            computed[key] = {places[x][0]: int(shape[places[x][1]]) for x, shape in shapes}
    return work._replace(computed=computed)


class Probe(NamedTuple):
    """A tensor that calibration watches, and the key of its statistics in a file."""

    signature: str
    tensor: Value
    key: str


def activation_probes(module: Module, families: Mapping[str, str]) -> dict[Value, Probe]:
    """Signatures of one family share their statistics, so that they share their weights."""
    return {
        x: Probe(name, x, key)
        for name, signature in module.signatures.items()
        for x, key in tensor_keys(signature.function, families[name]).items()
    }


def calibrate(
    work: Workload, probes: Collection[Probe], chosen: Mapping[str, Sequence[int]]
) -> Statistics:
    """From the chosen samples of each signature."""
    statistics = {p.key: TensorStatistics(channels_of(p.tensor)) for p in probes}
    tensors = {key: [p.tensor for p in probes if p.signature == key] for key in work.samples}
    sinks: dict[Value, list[TensorStatistics]] = {p.tensor: [] for p in probes}
    for probe in probes:
        sinks[probe.tensor].append(statistics[probe.key])
    for x, array in watch(work, tensors, chosen):
        for sink in dict.fromkeys(sinks[x]):
            sink.add(array)
    return statistics


def watch(
    work: Workload, tensors: Mapping[str, Collection[Value]], chosen: Mapping[str, Sequence[int]]
) -> Iterator[tuple[Value, Array]]:
    """Each signature's `tensors`, for each of its chosen samples.

    A run keeps all that is to be read, so they are taken in several passes. Give them in the
    order of the graph: a pass ends at its last tensor.
    """
    groups = {key: _groups(work, key, each) for key, each in tensors.items()}
    # State must go on as it would.
    kept = None if has_state(work.module) else ()
    passes = max(map(len, groups.values()), default=0)
    with Progress("calibrating", passes * sum(map(len, chosen.values()))) as bar:
        for number in range(passes):
            signatures, watched = dict(work.module.signatures), {}
            for key in work.samples:
                group = groups[key][number] if number < len(groups.get(key, ())) else []
                if group or kept is None:
                    signatures[key], names = with_outputs(signatures[key], group, kept)
                    watched[key] = dict(zip(names, group, strict=True))
            module = work.module._replace(signatures=signatures)
            with InstrumentedModel(module, work.example, work.samples) as model:
                for key, outputs in watched.items():
                    for _ in model.calls(key, work.samples[key], chosen[key]):
                        yield from zip(outputs.values(), model.outputs(key, outputs), strict=True)
                        bar.advance()


def _groups(work: Workload, key: str, tensors: Collection[Value]) -> list[list[Value]]:
    """Each takes about the memory that a plain run needs, for its weights or its activations."""
    sizes = work.sizes(key)
    elements = {x: evaluate_dim(x.type.size, sizes) for x in tensors}
    layers = filter(None, map(layer_of, work.module.signatures[key].function.nodes))
    weights = sum(layer.size for layer in layers)
    most = max(_LEAST_HELD, _LARGEST_HELD * max(elements.values(), default=0), weights)
    groups: list[list[Value]] = []
    room = 0
    for x, count in elements.items():
        if count > room or not groups:
            groups.append([])
            room = most
        groups[-1].append(x)
        room -= count
    return groups


def matched(statistics: Statistics, probes: Mapping[Value, Probe]) -> dict[Value, TensorStatistics]:
    """Lowering may change between releases, so only inputs and layers must have an entry."""
    for x, probe in probes.items():
        is_needed = probe.tensor is x and (isinstance(x, Param) or layer_of(x))
        if is_needed and probe.key not in statistics:
            raise bad_option(
                f"the statistics have nothing for a tensor of '{probe.tensor.location.name}'",
                "they are for another model, scheme or options: calibrate again",
            )
    return {x: seen for x, p in probes.items() if (seen := statistics.get(p.key)) and seen.rows}
