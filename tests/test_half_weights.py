"""float16 and bfloat16 weights stay 16-bit in the file."""

import numpy as np
import pytest

from tests.support import compile_and_compare, convert_and_compare, normal
from tflconv.ir import build as b
from tflconv.ir.constants import const
from tflconv.ir.ops.indexing import Gather
from tflconv.ir.types import bf16, f16, f32


def half(*shape, scale=1.0):
    return (normal(*shape) * scale).astype(np.float16)


def test_a_float16_network_keeps_its_size_and_its_fusions():
    weights = {
        "w": half(128, 16, 3, 3, scale=0.1),
        "d": half(128, 1, 5, 5, scale=0.2),
        "m": half(128, 300, scale=0.1),
        "c": half(300),
        "s": half(128),
        "v": abs(half(128)) + 1,
    }
    file = convert_and_compare(
        """(float16[n,16,8,8] x) => (float16[n,300] y) {
            a = Conv(x, w)
            normed = BatchNormalization(a, s, s, s, v)
            r = Relu(normed)
            deep = Conv<group=128>(r, d)
            pooled = GlobalAveragePool(deep)
            flat = Flatten(pooled)
            product = MatMul(flat, m)
            y = Add(product, c)
        }""",
        sizes={"n": [1, 3, 2]},
        **weights,
    )
    assert len(file.data) < 1.06 * sum(w.nbytes for w in weights.values())
    assert file.opcodes.count("DEQUANTIZE") == 5
    assert file.opcodes.count("CAST") == 2
    pairs = zip(file.opcodes, file.operators, strict=True)
    on_floats = {code for code, op in pairs if file.tensors[op["outputs"][0]]["type"] == "FLOAT32"}
    assert "CONV_2D" in on_floats and not {"MUL", "ADD", "RELU"} & on_floats


@pytest.mark.parametrize("dtype", [f16, bf16], ids=str)
def test_weights_that_a_float32_model_widens(dtype):
    w, v = (b.cast(const(normal(*shape), dtype), f32) for shape in ((64, 64), (2, 32, 64)))

    def formula(x, rows):
        shifted = b.unsqueeze(x, 1, 2) + v
        return [x @ w, shifted, shifted @ b.transpose(v, (0, 2, 1)), Gather(w, rows, 0), w]

    runs = [[normal(n, 64), np.arange(n, dtype=np.int32)[::-1]] for n in (2, 40, 3)]
    file = compile_and_compare(lambda x, rows: [*formula(x, rows), b.concat([x, w], 0)], *runs)
    stored = [t["type"] for t in file.tensors if t["buffer"] and np.prod(t["shape"]) > 1024]
    assert stored.count("FLOAT32") == 1  # the output that is a constant


@pytest.mark.parametrize(("scale", "widening"), [(1, "DEQUANTIZE"), (1e-6, "CAST"), (1e6, "CAST")])
def test_a_layer_has_bfloat16_weights_as_float16_where_they_fit(scale, widening):
    w = b.cast(const(normal(64, 64) * scale, bf16), f32)
    file = compile_and_compare(lambda x: x @ w, [normal(2, 64) / np.float32(scale)])
    assert file.opcodes == [widening, "FULLY_CONNECTED"]
