"""Give each op of a float module its scheme."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from tflconv.ir.function import Function, Module, Signature, map_regions, rebuild
from tflconv.ir.node import SMALL, Param, Value
from tflconv.ir.rewrite import Rules, rewrite
from tflconv.ir.types import DType, Quantization, Type, f32, i8, i16, u8
from tflconv.legalize.builtins.op import Builtin
from tflconv.legalize.targets.target import Target
from tflconv.quant.delicate import code_of, exact_ops, joined_in
from tflconv.quant.grids import DTYPES, grid_of, on_grid
from tflconv.quant.integer import IntegerGraph, reads_only_shape
from tflconv.quant.islands import (
    ActivationStatistics,
    Surroundings,
    drowns_a_part,
    float_ops,
    has_kernel,
    surroundings,
    thin_stems,
    without_kernels,
)
from tflconv.quant.layers import is_lookup, layer_of
from tflconv.quant.recipe import Recipe
from tflconv.quant.schemes import FLOAT32, Scheme
from tflconv.quant.weight_only import SmallWeights
from tflconv.support.diagnostics import located, refusal


class Settings(NamedTuple):
    """All but the recipe, which an error budget varies."""

    seen: ActivationStatistics
    method: str
    io_type: DType | None
    small_weights: SmallWeights
    target: Target | None = None
    #: Whether `io_type` is the user's wish, and not only the target's.
    insists_on_io_type: bool = False

    @property
    def device(self) -> Target | None:
        """What must be able to run every op."""
        return self.target and self.target.quantized_for


class QuantizationPlan:
    """The scheme that each op really gets: the nearest to the recipe's that it can have."""

    def __init__(self, module: Module, recipe: Recipe, settings: Settings) -> None:
        self.module, self.recipe, self.settings = module, recipe, settings
        self.small_weights = settings.small_weights.for_recipe(recipe.as_toml())
        functions = [signature.function for signature in module.signatures.values()]
        named = recipe.named_schemes(functions)
        self.schemes: dict[Value, Scheme] = {}
        #: Why ops stay float that were to be integer kernels.
        self.obstacles: dict[Value, str] = {}
        #: The ops that stay float in every scheme.
        self.exact: set[Value] = set()
        self._graphs: dict[Value, IntegerGraph] = {}
        self._tied = tied_layers(functions)
        for function in functions:
            asked = {op: named.get(op, recipe.default) for op in function.walk() if _computes(op)}
            for op, why in exact_ops(function).items():
                if op in asked and op not in named:
                    layer, scheme, asked[op] = layer_of(op), asked[op], FLOAT32
                    self.exact.add(op)
                    if scheme.is_integer or (scheme.rounds and layer and layer.size > SMALL):
                        self.obstacles[op] = why
            self._plan(function, asked, named)

    def _plan(
        self, function: Function, asked: dict[Value, Scheme], named: Collection[Value]
    ) -> None:
        seen, around = self.settings.seen, surroundings(self.settings.target, self.settings.io_type)
        top = {op: asked[op] for op in function.nodes if op in asked}
        wanted = {op: DTYPES[scheme.activations] for op, scheme in top.items() if scheme.is_integer}
        floats = float_ops(function, wanted, named, seen, around)
        self.obstacles |= {op: why for op, why in floats.items() if why}
        dtypes = {op: dtype for op, dtype in wanted.items() if op not in floats}
        graph = IntegerGraph(
            function,
            dtypes,
            seen,
            self.settings.method,
            not self.settings.io_type,
            self.small_weights,
        )
        self._graphs |= dict.fromkeys(function.nodes, graph)
        for op, scheme in asked.items():
            if op in dtypes and op not in self._tied:
                self.schemes[op] = scheme
            elif layer := layer_of(op):
                self.schemes[op] = self.small_weights.nearest_scheme(layer, scheme, op in named)
                dtypes.pop(op, None)

    def alone(self, op: Value, real: Mapping[Value, Value]) -> Value | None:
        """The float result of `op` in its scheme, if its operands have these float values."""
        with located(op.location):
            if (integers := self._integer_kernel(op, real)) is not None:
                return self._graphs[op].real(op, integers)
            return self._small_layer(op, real)

    def _integer_kernel(self, op: Value, given: Mapping[Value, Value]) -> Value | None:
        if not self.schemes.get(op, FLOAT32).is_integer or not isinstance(op, Builtin):
            return None
        kernel, device = self._graphs[op].kernel(op, given), self.settings.device
        is_limited = device and (device.rows or device.min_runtime)
        return None if kernel and device and is_limited and not device.runs(kernel) else kernel

    def _small_layer(self, op: Value, real: Mapping[Value, Value]) -> Value | None:
        layer, scheme = layer_of(op), self.schemes.get(op, FLOAT32)
        if layer is None or scheme.is_integer:
            return None
        operands = [real[x] for x in op.operands]
        return self.small_weights.kernels(layer, scheme, operands, self.recipe.default.has_blocks)

    def values(
        self, function: Function, integers: dict[Value, Value] | None = None
    ) -> dict[Value, Value]:
        """The float counterpart of each value. `integers` gains those that are quantized."""
        integers = {} if integers is None else integers
        real: dict[Value, Value] = {}
        for op in function.nodes:
            with located(op.location):
                if op not in integers:
                    given = {x: integers.get(x) or real[x] for x in op.operands}
                    if (kernel := self._integer_kernel(op, given)) is not None:
                        integers[op] = kernel
                    elif reads_only_shape(op):
                        real[op] = rebuild(op, list(given.values()))
                        continue
                if op in integers:
                    real[op] = self._graphs[op].real(op, integers[op])
                    continue
                regions = map_regions(op, self._region)
                real[op] = self._small_layer(op, real) or rebuild(
                    op, [real[x] for x in op.operands], **regions
                )
                if isinstance(op, Builtin) and op.code == "DEQUANTIZE":
                    [stored] = real[op].operands
                    if not stored.is_constant and stored.dtype.bits == 8:
                        integers[op] = stored
        return real

    def _region(self, region: Function) -> Function:
        return region.derive(self.values(region).__getitem__)

    def apply(self, inner: Mapping[str, Mapping[str, Value]] = {}) -> Module:
        """`inner` names, by signature, float values whose counterparts become outputs too."""
        signatures = {
            key: self._signature(key, s, inner.get(key, {}))
            for key, s in self.module.signatures.items()
        }
        return self.module._replace(signatures=signatures)

    def _signature(self, key: str, signature: Signature, inner: Mapping[str, Value]) -> Signature:
        function, io_type, state = signature.function, self.settings.io_type, self.module.state
        integers: dict[Value, Value] = {}
        seen, carried = self.settings.seen, {each.input for each in state}
        for param in function.params:
            if io_type and param in seen and param.name not in carried:
                with located(param.location):
                    edge = self._edge_type(param, None, io_type)
                    if span := self.module.port(key, "inputs", param.name).span:
                        edge = edge._replace(quantization=_spanning(*span, io_type))
                    integers[param] = Param(edge, param.name)
        params = [integers.get(param, param) for param in function.params]
        real = self.values(function, integers)
        results = []
        for name, x in zip(signature.output_names, function.results, strict=True):
            results.append(real[x])
            if (
                io_type
                and x in seen
                and all(s.output != name for s in state)
                and self._suits_one_grid(name, x, io_type)
            ):
                edge = self._edge_type(x, integers.get(x), io_type)
                assert edge.quantization
                with located(x.location):
                    results[-1] = on_grid(integers.get(x) or real[x], io_type, edge.quantization)
        results += [real[x] for x in inner.values()]
        quantized = function.derive(real.__getitem__, params, results)  # type: ignore[arg-type]
        # Each reader has quantized its operands for itself, and a sweep merges the duplicates.
        has_floats = has_kernel(self.settings.target, "CONV_2D", f32.name)
        rules = Rules() if has_floats else Rules(_change_width)
        return Signature(rewrite(quantized, rules, once=True), (*signature.output_names, *inner))

    def _suits_one_grid(self, name: str, x: Value, io_type: DType) -> bool:
        """Whether an output can be integers. If not, it stays float, unless the user asked."""
        joined, seen = joined_in(x), self.settings.seen
        if not math.isfinite(seen[x].magnitudes.max()):
            cause = f"'{name}' is NaN or infinite on some samples, which no integer stands for"
            hint = "use --io-type float32, or leave those samples out"
        elif joined and joined in seen and drowns_a_part(joined, io_type, seen, is_output=True):
            cause = f"'{name}' joins very different ranges, and one grid would ruin the least"
            hint = "use --io-type float32, or cut the model before the join with --to"
        else:
            return True
        if self.settings.insists_on_io_type:
            raise refusal(cause, hint)
        return False

    def _edge_type(self, x: Value, integers: Value | None, io_type: DType) -> Type:
        inner = i8 if io_type is u8 else io_type
        has_grid = integers is not None and integers.dtype is inner
        grid = grid_of(integers) if integers and has_grid else self._graphs[x].grid(x, inner)
        zero = grid.zero_points[0] + 128 * (io_type is u8)
        return Type(io_type, x.shape, Quantization(grid.scales, (zero,)))


def _change_width(op: Builtin) -> Value | None:
    """An NPU goes between 8 and 16 bits in one step, as older releases of LiteRT cannot."""
    if op.code != "QUANTIZE" or code_of(op.operands[0]) != "DEQUANTIZE":
        return None
    [x] = op.operands[0].operands
    return op.with_operands([x]) if {x.dtype, op.dtype} == {i8, i16} else None


def _spanning(low: float, high: float, dtype: DType) -> Quantization:
    least, most = dtype.limits
    if dtype.bits > 8:  # Such kernels have no zero point.
        return Quantization((max(-low, high) / most,), (0,))
    step = (high - low) / (most - least)
    return Quantization((step,), (round(least - low / step),))


def never_rounded(function: Function, around: Surroundings) -> set[Value]:
    """The tensors that only float ops give and read, unless a recipe names one of those."""
    exact = exact_ops(function)
    wanted = {op: i8 for op in function.nodes if _computes(op) and op not in exact}
    floats = exact.keys() | {op for op in without_kernels(wanted, (), around) if not layer_of(op)}
    return {x for x, users in function.users().items() if floats.issuperset([x, *users])}


def integer_ops(function: Function, seen: ActivationStatistics, around: Surroundings) -> set[Value]:
    """Those whose results are rounded to a grid if all are to be int8."""
    exact = exact_ops(function)
    wanted = {op: i8 for op in function.nodes if _computes(op) and op not in exact}
    floats = float_ops(function, wanted, (), seen, around).keys() - thin_stems(function, around)
    return wanted.keys() - floats - tied_layers([function]).keys()


def _computes(op: Value) -> bool:
    is_float = any(result.dtype is f32 for result in op.types)
    is_widening = isinstance(op, Builtin) and op.code == "DEQUANTIZE"
    return is_float and bool(op.operands) and not op.is_constant and not is_widening


def tied_layers(functions: Collection[Function]) -> dict[Value, object]:
    """Ops whose weights a lookup shares with another layer, and a key that is equal for those."""
    tied: dict[Value, object] = {}
    for function in functions:
        layers = [layer for layer in map(layer_of, function.walk()) if layer]
        shapes = {layer.matrix.shape for layer in layers if is_lookup(layer)}
        keys = {layer.op: layer.fingerprint for layer in layers if layer.matrix.shape in shapes}
        counts = Counter(keys.values())
        tied |= {op: key for op, key in keys.items() if counts[key] > 1}
    return tied
