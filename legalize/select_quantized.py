"""Kernels for values on an 8-bit grid."""

from __future__ import annotations

from tflconv.ir.node import Const, Value
from tflconv.ir.ops.quantized import Snap, Weights
from tflconv.ir.types import Array, Quantization, Type, f32, i8
from tflconv.legalize.builtin import builtin
from tflconv.legalize.select import selects


class _Annotated(Value):
    x: Value
    quantization: Quantization

    def infer(self) -> Type:
        return self.x.type._replace(quantization=self.quantization)

    def evaluate(self, x: Array) -> Array:
        return x


def stored_as(integers: Value, quantization: Quantization) -> Const:
    return Const(_Annotated(integers, quantization))


def dequantized(x: Value) -> Value:
    return builtin("DEQUANTIZE", [x], Type(f32, x.shape))


@selects("QUANTIZE")
def snap(op: Snap) -> Value:
    grid = Quantization((op.scale,), (op.zero_point,))
    return dequantized(builtin("QUANTIZE", [op.x], Type(i8, op.shape, grid)))


@selects("RESHAPE")  # for its limits: any rank, and the stored dtype as it is
def weights(op: Weights) -> Value:
    return dequantized(stored_as(op.stored, op.quantization))
