"""Full-integer kernels: a grid for each tensor, and each kernel's operands brought onto theirs."""

import math
from collections.abc import Mapping

import numpy as np

from tflconv.ir.constants import const, evaluate, scalar
from tflconv.ir.dims import static
from tflconv.ir.function import Function
from tflconv.ir.node import Param, Value
from tflconv.ir.ops import elementwise
from tflconv.ir.types import Array, Attributes, DType, Quantization, Type, f32, i8, i16, i32, i64
from tflconv.legalize.builtins.op import Builtin
from tflconv.legalize.builtins.quantized import Constraint, stored_as
from tflconv.legalize.builtins.registry import CONSTRAINTS
from tflconv.legalize.select.quantized import dequantized
from tflconv.quant.delicate import magnified_tails, scores
from tflconv.quant.grids import grid_of, on_grid, step_of, symmetric, with_numbers
from tflconv.quant.islands import ActivationStatistics
from tflconv.quant.layers import Layer, is_homogeneous, layer_of, with_inputs
from tflconv.quant.moments import Moments
from tflconv.quant.ranges import Curve, grid_for, range_of
from tflconv.quant.rotation import Basis
from tflconv.quant.rounding import Format
from tflconv.quant.weight_only import SmallWeights

#: How much of the spread between channels moves from activations into weights, as an exponent.
_INPUT_BALANCE, _OUTPUT_BALANCE = 0.6, 1.0
_HEADROOM = 2
#: Channels are balanced if the largest is this many times the median one.
_LEAST_SPREAD = 1.5
#: So many scores may be for classes, which no samples make differ by more than this factor.
_MANY_CLASSES, _CLASS_SPREAD = 8, 16
_FIXED_16 = Quantization((2.0**-15,), (0,))


def _sigmoid(x: Array) -> Array:
    return np.asarray((np.tanh(x / 2) + 1) / 2)


_CURVES: dict[tuple[str, ...], Curve] = {
    ("HARD_SWISH",): elementwise.HardSwish.apply,
    ("GELU",): lambda x: x * _sigmoid(1.702 * x),
    ("LOGISTIC",): _sigmoid,
    ("LOGISTIC", "MUL"): lambda x: x * _sigmoid(x),
    ("TANH",): np.tanh,
    ("RELU",): lambda x: x.clip(0),
    ("RELU6",): lambda x: x.clip(0, 6),
}


def reads_only_shape(op: Value) -> bool:
    return isinstance(op, Builtin) and op.code == "SHAPE"


def _is_saturation(op: Builtin, grid: Quantization, dtype: DType) -> bool:
    """Whether `op` clamps where its grid ends anyway."""
    if op.code not in ("MAXIMUM", "MINIMUM") or (bound := scalar(op.operands[1])) is None:
        return False
    level, (low, high) = bound / grid.scales[0] + grid.zero_points[0], dtype.limits
    is_idle = level < low + 1 if op.code == "MAXIMUM" else level > high - 1
    return is_idle and op.operands[0].shape == op.shape


def _operands(op: Builtin, new: Mapping[Value, Value]) -> dict[int, Value]:
    return {place: new[x] for place, x in enumerate(op.inputs) if x}


def _within_reach(grid: Quantization, step: float, ratio: float) -> Quantization:
    """`grid`, made coarser if `step` is not below `ratio` of its own steps."""
    if step / grid.scales[0] >= ratio:
        return grid._replace(scales=(float(np.float32(1.01 * step / ratio)),))
    return grid


class IntegerGraph:
    """`dtypes` has the ops that become integer kernels. All values are of the float function."""

    def __init__(
        self,
        function: Function,
        dtypes: Mapping[Value, DType],
        seen: ActivationStatistics,
        method: str,
        is_float_at_edges: bool,
        small: SmallWeights,
    ) -> None:
        self._small = small
        self._dtypes, self._seen, self._method = dtypes, seen, method
        self._users = {
            x: [user for user in dict.fromkeys(users) if not (user and reads_only_shape(user))]
            for x, users in function.users().items()
        }
        self._scores = {x for x in scores(function) if dtypes.keys().isdisjoint(self._users[x])}
        self._unclipped = magnified_tails(function) | self._scores | set(function.results)
        self._is_float_at_edges = is_float_at_edges
        self._grids: dict[tuple[Value, DType], Quantization] = {}

    # ---- Grids -----------------------------------------------------------------------------

    def _last_pick(self, x: Value) -> Value:
        """Rounding commutes with picking elements, so `x` may as well have that tensor's grid."""
        while len(users := self._users[x]) == 1 and isinstance(user := users[0], Builtin):
            if user not in self._dtypes or CONSTRAINTS[user.code].output != "picked":
                break
            x = user
        return x

    def grid(self, x: Value, dtype: DType) -> Quantization:
        """The best grid for `x`, where nothing dictates one."""
        x = self._last_pick(x)
        if (x, dtype) not in self._grids:
            method = self._method if dtype is i8 and x not in self._unclipped else "min-max"
            self._grids[x, dtype] = grid_for(
                *range_of(self._seen[x], method, self._curve(x)), dtype
            )
        return self._grids[x, dtype]

    def _curve(self, x: Value) -> Curve | None:
        users = [user for user in self._users[x] if isinstance(user, Builtin)]
        is_gated = len(users) == 2 and users[1].operands in ((x, users[0]), (users[0], x))
        is_alone = len(users) == len(self._users[x]) and (len(users) == 1 or is_gated)
        return _CURVES.get(tuple(user.code for user in users)) if is_alone else None

    def _balance(self, x: Value, exponent: float) -> Array | None:
        """Divisors that even out the channels. One that was quiet so far may not stay so."""
        magnitudes = self._seen[x].magnitudes
        floor = max(float(np.median(magnitudes)), float(magnitudes.max()) / 4096, 1e-20)
        divisors = np.asarray((magnitudes.clip(floor) / floor) ** exponent, np.float32)
        is_worth = divisors.max() > _LEAST_SPREAD and len(divisors) == x.shape[-1]
        return divisors if is_worth else None

    def _balanced_grid(self, x: Value, divisors: Array, dtype: DType) -> Quantization:
        seen = self._seen[x]
        low, high = (seen.low / divisors).min(), (seen.high / divisors).max()
        # All channels now reach the grid's end, and the fewer rows were seen, the likelier beyond.
        headroom = 1 + _HEADROOM / math.sqrt(seen.rows)
        return grid_for(low * headroom, high * headroom, dtype)

    def _input_basis(self, layer: Layer, dtype: DType) -> tuple[Basis, Quantization] | None:
        """Where a dense layer reads floats anyway, its weights take over their outliers."""
        x, is_given = layer.x, isinstance(layer.x, Param) or not layer.x.operands
        if x in self._dtypes or is_given or not layer.is_dense:
            return None
        weights = self._small.shared[layer.op]
        if (
            dtype is i8
            and (rotated := self._small.rotated.get(x))
            and weights in self._small.rotations
        ):
            return self._small.basis(weights), grid_for(
                *range_of(rotated, self._method, None), dtype
            )
        if (divisors := self._balance(x, _INPUT_BALANCE)) is None:
            return None
        return Basis(1, 1 / divisors), self._balanced_grid(x, divisors, dtype)

    def output_divisors(self, op: Value) -> Array | None:
        """Where a layer's result becomes float anyway, each channel gets a scale of its own."""
        layer, users = layer_of(op), self._users[op]
        if not layer or layer.bias is None or any(user in self._dtypes for user in users):
            return None
        if not is_homogeneous(layer.op) or (None in users and not self._is_float_at_edges):
            return None
        divisors = self._balance(op, _OUTPUT_BALANCE)
        if divisors is not None and op in self._scores and len(divisors) >= _MANY_CLASSES:
            # A class that no sample has is quiet, and its own range would clip it when it comes.
            return divisors if divisors.max() > _CLASS_SPREAD else None
        return divisors

    def real(self, op: Value, integers: Value) -> Value:
        """The float value of `op`, from its kernel's result."""
        divisors, floats = self.output_divisors(op), dequantized(integers)
        return floats if divisors is None else with_numbers("MUL", floats, divisors)

    # ---- Kernels ---------------------------------------------------------------------------

    def kernel(self, op: Builtin, given: Mapping[Value, Value]) -> Value | None:
        """`op` on integers, unless its scales are out of the kernel's reach.

        `given` has the new value of each operand: integers if there are such, else floats.
        """
        dtype, needs = self._dtypes[op], CONSTRAINTS[op.code]
        if (layer := layer_of(op)) and layer.bias is not None:
            return self._layer(layer, given, dtype)
        data = {index: x for index in needs.data_indices(op) if (x := op.inputs[index])}
        if needs.output in ("picked", "same"):
            grid = self._shared_grid(op, {x: given[x] for x in data.values()}, dtype)
            integers = {index: on_grid(given[x], dtype, grid) for index, x in data.items()}
            if _is_saturation(op, grid, dtype):
                return integers[0]
        else:
            integers = {index: self._integers(x, given[x], dtype) for index, x in data.items()}
            steps = [step_of(x) for x in integers.values()]
            if (fitted := self._output_grid(op, needs, steps, dtype)) is None:
                return None
            grid = fitted
        kernel = with_inputs(op, _operands(op, given) | integers, Type(dtype, op.shape, grid))
        if dtype is i16 and op.code in ("ADD", "SUB"):
            return kernel.replace(options=Attributes(op.options, pot_scale_int16=False))
        return kernel

    def _integers(self, x: Value, given: Value, dtype: DType) -> Value:
        if given.dtype is dtype:
            return given
        if x.is_constant:
            values = evaluate(x)
            return on_grid(x, dtype, grid_for(values.min(initial=0), values.max(initial=0), dtype))
        return on_grid(given, dtype, self._grid_of_given(x, given, dtype))

    def _grid_of_given(self, x: Value, given: Value, dtype: DType) -> Quantization:
        """Bytes become int8 exactly."""
        if given.dtype.kind == "u" and dtype is i8:
            return grid_of(given)._replace(zero_points=(grid_of(given).zero_points[0] - 128,))
        return grid_of(given) if given.dtype is dtype else self.grid(x, dtype)

    def _shared_grid(self, op: Value, data: Mapping[Value, Value], dtype: DType) -> Quantization:
        if len(data) == 1 and not (x := next(iter(data))).is_constant:
            return self._grid_of_given(x, data[x], dtype)
        return self.grid(op, dtype)

    def _output_grid(
        self, op: Builtin, needs: Constraint, steps: list[float], dtype: DType
    ) -> Quantization | None:
        if isinstance(needs.output, Quantization):
            return needs.output if dtype is i8 else _FIXED_16
        steps, (low, high) = needs.rescaled_steps(op, steps), needs.ratios
        grid = _within_reach(self.grid(op, dtype), max(steps), high)
        return grid if dtype is i16 or min(steps) / grid.scales[0] >= low else None

    def _layer(self, layer: Layer, new: Mapping[Value, Value], dtype: DType) -> Value | None:
        op, given, weights = layer.op, new[layer.x], self._small.shared[layer.op]
        assert layer.bias is not None
        bias = evaluate(layer.biases).astype(np.float64) if layer.biases else np.zeros(1)
        if not (math.isfinite(weights.peak) and np.isfinite(bias).all()):
            return None
        if given.dtype is f32 and (changed := self._input_basis(layer, dtype)):
            basis, x = changed[0], on_grid(changed[0].of_data(given), dtype, changed[1])
        else:
            basis, x = None, self._integers(layer.x, given, dtype)
        if (divisors := self.output_divisors(op)) is None:
            divisors, grid = np.ones(1, np.float32), self.grid(op, dtype)
        else:
            grid = self._balanced_grid(op, divisors, dtype)
        means = self._means(layer)
        rounded = self._small.rounded(weights, Format(8), basis, means)
        # A nearly dead channel's own scale is too small for XNNPACK, or for its bias to fit.
        low, high = CONSTRAINTS[op.code].ratios
        least = np.maximum(2 * low * grid.scales[0] * divisors, abs(bias) / 2**30) / step_of(x)
        if (rounded.scales.ravel() < least).any():
            least = np.broadcast_to(least, len(rounded.scales))
            rounded = self._small.rounded(weights, Format(8), basis, means, least)
        codes, scales = rounded.codes, rounded.scales.ravel() / divisors
        bias = (bias if rounded.correction is None else bias + rounded.correction) / divisors
        products = np.float32(step_of(x)) * scales
        grid = _within_reach(grid, products.max(), high)
        inputs = _operands(op, new) | {layer.data: x}
        inputs[layer.weights] = stored_as(layer.as_stored(codes), symmetric(scales, layer.axis))
        levels = const(np.rint(bias / products), i32 if dtype is i8 else i64)
        inputs[layer.bias] = stored_as(levels, symmetric(products))
        return with_inputs(op, inputs, Type(dtype, op.shape, grid))

    def _means(self, layer: Layer) -> Moments | None:
        """For statistics that have no moments: enough to correct the bias."""
        seen = self._seen.get(layer.x)  # a constant is not observed
        if seen is None or self._small.shared[layer.op] in self._small.moments:
            return None
        if (spread := layer.by_input(seen.mean)) is None:
            return None
        means = np.broadcast_to(spread, (len(spread), *static(layer.matrix.shape[1:])))
        return Moments(int(seen.rows), means, np.zeros_like(means), None)
