"""Ops on the bits of integers."""

from tflconv.ir.node import Value
from tflconv.onnx.registry import lowers


@lowers("BitwiseNot")
def bitwise_not(x: Value) -> Value:
    """In two's complement, a subtraction from all ones, which never overflows."""
    return (-1 if x.dtype.kind == "i" else x.dtype.limits[1]) - x
