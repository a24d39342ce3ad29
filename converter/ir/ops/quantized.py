"""Float values that are known to lie on an 8-bit grid."""

from __future__ import annotations

import numpy as np

from tflconv.ir.node import Value
from tflconv.ir.ops.axiswise import AxisWise
from tflconv.ir.types import Array, Quantization, Type, f32


class Snap(AxisWise):
    """`x` quantized to int8 and dequantized again."""

    x: Value
    scale: float
    zero_point: int

    def infer(self) -> Type:
        return self.x.type

    def evaluate(self, x: Array) -> Array:
        steps: Array = np.rint(x / np.float32(self.scale))
        steps = steps.clip(-128 - self.zero_point, 127 - self.zero_point)
        return steps * np.float32(self.scale)


class Weights(Value):
    """The real values of an int8 constant, which stays int8 in the file."""

    stored: Value
    quantization: Quantization
    foldable = False

    def infer(self) -> Type:
        return Type(f32, self.stored.shape)
