"""Normalization layers."""

from collections.abc import Sequence

from tflconv.formulas.layers import inverse_deviation, moments, standardize
from tflconv.frontends.onnx.registry import choice, lowers
from tflconv.frontends.onnx.tensors import element_type
from tflconv.ir.build import cast, equal, flatten, narrow, pad, reshape, total, where
from tflconv.ir.build import mean as average
from tflconv.ir.constants import constant
from tflconv.ir.limits import written_out
from tflconv.ir.node import Value, normal_axis
from tflconv.ir.ops.elementwise import Abs, Sqrt
from tflconv.ir.types import f32
from tflconv.support.diagnostics import Invalid

#: In standard deviations of the result.
_MAX_CANCELLED = 8


def at_least_float32(x: Value) -> Value:
    return cast(x, f32) if x.dtype.bits < 32 else x


def from_channels(parameter: Value, x: Value) -> Value:
    """`parameter`, shaped to line up with `x` from its channel axis on."""
    shape = (*parameter.shape, *[1] * (x.rank - 1 - parameter.rank))
    return reshape(cast(parameter, x.dtype), shape)


@lowers("BatchNormalization")
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
    outputs: int,
) -> list[Value]:
    wide = at_least_float32(x)
    gain, shift, centre, spread = (from_channels(p, wide) for p in (scale, bias, mean, variance))
    statistics = []
    if training_mode or outputs > 1:
        centre, spread = moments(wide, (axis for axis in range(x.rank) if axis != 1))
        for old, new in ((mean, centre), (variance, spread)):
            statistics.append(old * momentum + cast(flatten(new), old.dtype) * (1 - momentum))
    gain = gain * inverse_deviation(spread, epsilon)
    offset = shift - centre * gain
    if wide is x or _fits_in_16_bits(gain, centre):
        return [x * cast(gain, x.dtype) + cast(offset, x.dtype), *statistics]
    return [cast(wide * gain + offset, x.dtype), *statistics]


def _fits_in_16_bits(gain: Value, centre: Value) -> bool:
    """Whether `gain` is in range, and no large product has to cancel against a rounded offset."""
    gains, products = constant(Abs(gain)), constant(Abs(gain * centre))
    if gains is None or products is None:
        return False
    is_in_range = (gains == 0) | ((gains >= 2.0**-14) & (gains < 2.0**15))
    return bool(is_in_range.all() and (products <= _MAX_CANCELLED).all())


@lowers("LayerNormalization")
def layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    wide = at_least_float32(x)
    centre, variance = moments(wide, range(normal_axis(axis, x.rank), x.rank))
    inverse = inverse_deviation(variance, epsilon)
    scaled = cast((wide - centre) * inverse, scale.dtype) * scale
    statistics = (cast(each, element_type(stash_type)) for each in (centre, inverse))
    return [scaled + bias if bias else scaled, *statistics]


@lowers("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    y = standardize(at_least_float32(x), range(2, x.rank), epsilon)
    return cast(y * from_channels(scale, y) + from_channels(bias, y), x.dtype)


@lowers("GroupNormalization")
def group_norm(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int,
) -> Value:
    if x.rank < 2 or num_groups < 1:
        raise Invalid(f"{x.type} cannot be cut into {num_groups} groups of channels")
    shape = (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:])
    y = standardize(reshape(at_least_float32(x), shape), range(2, len(shape)), epsilon)
    if opset >= 21:  # from here on, scale and bias are for each channel instead of each group
        y = reshape(y, x.shape)
    return cast(reshape(y * from_channels(scale, y) + from_channels(bias, y), x.shape), x.dtype)


@lowers("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    """Only the latter, which is ONNX Runtime's, has the second result."""
    wide = at_least_float32(x)
    power = average(wide * wide, range(normal_axis(axis, x.rank), x.rank))
    inverse = inverse_deviation(power, epsilon)
    return [cast(wide * inverse, scale.dtype) * scale, cast(inverse, f32)]


@lowers("MeanVarianceNormalization")
def mean_variance_norm(
    x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    wide = at_least_float32(x)
    centre, variance = moments(wide, axes or range(x.rank))
    return cast((wide - centre) / (Sqrt(variance) + epsilon), x.dtype)


@lowers("LpNormalization")
def lp_norm(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    choice(p, (1, 2), "p")
    norm = total(Abs(x), [axis]) if p == 1 else Sqrt(total(x * x, [axis]))
    return x / where(equal(norm, 0), 1, norm)


@lowers("LRN")
def local_response_norm(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if x.rank < 2 or size < 1:
        raise Invalid(f"{x.type} has no window of {size} channels")
    squares = pad(x * x, [1], [(size - 1) // 2], [size // 2])
    first, *rest = (narrow(squares, 1, start, x.shape[1]) for start in written_out(size))
    return x * (sum(rest, first) * (alpha / size) + bias) ** -beta
