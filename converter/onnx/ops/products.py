"""Matrix products."""

from tflconv.ir.build import cast, matmul, move_axis
from tflconv.ir.node import Value
from tflconv.ir.types import f32
from tflconv.onnx.registry import lowers

lowers("MatMul")(lambda a, b: matmul(a, b))


def _scaled(x: Value, factor: float) -> Value:
    if x.dtype.is_float or float(factor).is_integer():
        return x if factor == 1 else x * factor
    return cast(cast(x, f32) * factor, x.dtype)


@lowers("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Value:
    a = move_axis(a, -1, -2) if transA and a.rank > 1 else a
    b = move_axis(b, -1, -2) if transB else b
    product = _scaled(matmul(a, b), alpha)
    return product + _scaled(c, beta) if c and beta else product
