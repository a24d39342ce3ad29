"""Normalization layers."""

from tflconv.ir.build import cast, flatten, reshape
from tflconv.ir.layers import inverse_deviation, moments
from tflconv.ir.node import Value, normal_axis
from tflconv.ir.types import f32
from tflconv.onnx.registry import lowers
from tflconv.onnx.tensors import element_type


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
    return [x * cast(gain, x.dtype) + cast(shift - centre * gain, x.dtype), *statistics]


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
