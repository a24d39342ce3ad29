"""Changes of type."""

from tflconv.ir.build import cast
from tflconv.ir.node import Value
from tflconv.onnx.registry import lowers
from tflconv.onnx.tensors import element_type


@lowers("Cast", since=6)
def cast_to(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast(x, element_type(to))


@lowers("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast(x, like.dtype)
