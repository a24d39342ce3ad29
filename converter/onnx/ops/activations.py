"""Activation functions."""

from tflconv.ir.build import as_matrix, cast, clip, on_axis, relu, reshape
from tflconv.ir.node import Value, normal_axis
from tflconv.ir.ops.elementwise import Gelu, HardSwish, Sigmoid
from tflconv.ir.ops.reduction import Softmax
from tflconv.onnx.registry import choice, lowers

lowers("Relu")(lambda x: relu(x))
lowers("Sigmoid")(lambda x: Sigmoid(x))
lowers("HardSwish")(lambda x: HardSwish(x))


@lowers("Clip")
def clip_between(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    low, high = (bound and reshape(cast(bound, x.dtype), ()) for bound in (min, max))
    return clip(x, low, high)


@lowers("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return clip(alpha * x + beta, 0, 1)


@lowers("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    choice(approximate, ("none", "tanh"), "approximation")
    return Gelu(x, approximate == "tanh")


@lowers("Softmax", since=13)
def softmax(x: Value, *, axis: int = -1) -> Value:
    return on_axis(x, axis, Softmax)


@lowers("Softmax", until=12)
def softmax_over_trailing_axes(x: Value, *, axis: int = 1) -> Value:
    axis = normal_axis(axis, x.rank)
    return Softmax(x) if axis == x.rank - 1 else reshape(Softmax(as_matrix(x, axis)), x.shape)
