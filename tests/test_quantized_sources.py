"""Quantized ONNX models."""

import numpy as np
import pytest

from tests.support import convert_and_compare, normal


def test_depthwise_convolution_runs_in_int8_at_open_sizes():
    file = convert_and_compare(
        """(float[N,4,6,6] x) => (float[N,4,6,6] y) {
            q = QuantizeLinear(x, s, z)
            c = QLinearConv<group=4, pads=[1,1,1,1]>(q, s, z, w, ws, wz, s, z)
            y = DequantizeLinear(c, s, z) }""",
        sizes={"N": [1, 3]},
        atol=0.051,
        s=np.float32(0.05),
        z=np.uint8(120),
        w=(normal(4, 1, 3, 3) * 30).astype(np.int8),
        ws=np.float32([0.01, 0.02, 0.005, 0.01]),
        wz=np.zeros(4, np.int8),
    )
    [layer] = [op for op, code in zip(file.operators, file.opcodes, strict=True) if "CONV" in code]
    assert file.tensors[layer["outputs"][0]]["type"] == "INT8"


def test_integer_product_is_exact_beyond_float32():
    convert_and_compare(
        "(uint8[2,999] a) => (int32[2,3] y) { y = MatMulInteger(a, b) }",
        inputs={"a": np.full((2, 999), 255)},
        b=np.full((999, 3), 253, np.uint8),
    )


def test_dead_channel_and_padded_pool_stay_int8():
    file = convert_and_compare(
        """(float[1,2,8,8] x) => (float[1,2,4,4] y) {
            q = QuantizeLinear(x, s, z)
            c = QLinearConv(q, s, z, w, ws, wz, s, z, b)
            d = DequantizeLinear(c, s, z)
            p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(d)
            r = QuantizeLinear(p, s, z)
            y = DequantizeLinear(r, s, z) }""",
        atol=0.051,
        s=np.float32(0.05),
        z=np.uint8(120),
        w=(normal(2, 2, 1, 1) * 30).astype(np.int8),
        ws=np.float32([0.01, 1e-10]),
        wz=np.zeros(2, np.int8),
        b=np.int32([9, 2**31 - 2**20]),
    )
    kernels = [code for code in file.opcodes[2:] if code != "TRANSPOSE"]
    assert file.opcodes[:2] == ["MAXIMUM", "MINIMUM"]
    assert kernels == ["QUANTIZE", "CONV_2D", "PADV2", "MAX_POOL_2D", "DEQUANTIZE"]


@pytest.mark.parametrize(
    "node",
    [
        "QLinearSoftmax<axis=1, opset=13>(q, s, z, unit, low)",
        "QLinearSoftmax<axis=2, opset=11>(q, s, z, unit, low)",
        "QLinearAveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(q, s, z, t, z)",
        "QLinearAveragePool<kernel_shape=[2,2], strides=[2,2], channels_last=1>(q, s, z, s, z)",
        "QLinearWhere(mask, q, s, z, q, t, z, s, z)",
    ],
)
def test_qlinear_ops(node):
    convert_and_compare(
        f"(float[2,4,6,6] x) => (y) {{ q = QuantizeLinear(x, s, z) y = com.microsoft.{node} }}",
        atol=1,
        s=np.float32(0.03),
        t=np.float32(0.017),
        unit=np.float32(1 / 256),
        z=np.uint8(120),
        low=np.uint8(0),
        mask=normal(6, 6) > 0,
    )


def test_quantized_attention():
    convert_and_compare(
        """(float[2,5,8] x, int32[2] ends) => (y) { q, s, z = DynamicQuantizeLinear(x)
            y = com.microsoft.QAttention<num_heads=2, scale=0.25>(q, w, b, s, ws, ends, z, wz) }""",
        inputs={"ends": [5, 3]},
        w=(normal(8, 24) * 15).astype(np.int8),
        b=normal(24),
        ws=abs(normal(24)) / 50,
        wz=np.zeros(24, np.int8),
    )


@pytest.mark.parametrize(("hidden", "each"), [(5, ()), (64, (256,))])
def test_dynamically_quantized_lstm(hidden, each):
    def stored(rows):
        return (normal(2, rows, 4 * hidden) * 20).clip(-63, 63).astype(np.int8)

    convert_and_compare(
        f"""(float[T,1,7] x) => (y, h, c) {{ y, h, c = com.microsoft.DynamicQuantizeLSTM<
            hidden_size={hidden}, direction="bidirectional">(x, w, r, b, "", "", "", "", s, z, s, z)
        }}""",
        sizes={"T": [3, 1]},
        w=stored(7),
        r=stored(hidden),
        b=normal(2, 8 * hidden),
        s=abs(normal(2, *each)) / 200 + np.float32(0.002),
        z=np.zeros((2, *each), np.int8),
    )


def test_moving_the_integers_of_a_qoperator_model_keeps_its_layers_in_int8():
    file = convert_and_compare(
        """(float[N,4,6,6] x) => (y) {
            q = QuantizeLinear(x, s, z)
            a, b = Split<axis=1, num_outputs=2>(q)
            p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(b)
            u = Resize(p, "", doubled)
            both = Concat<axis=1>(u, a)
            c = QLinearConv(both, s, z, w, ws, wz, s, z)
            y = DequantizeLinear(c, s, z) }""",
        sizes={"N": [1, 2]},
        atol=0.051,
        s=np.float32(0.05),
        z=np.uint8(120),
        doubled=np.float32([1, 1, 2, 2]),
        w=(normal(3, 4, 1, 1) * 30).astype(np.int8),
        ws=np.float32(0.01),
        wz=np.int8(0),
    )
    assert (file.opcodes.count("QUANTIZE"), file.opcodes.count("DEQUANTIZE")) == (1, 1)
    assert "CAST" not in file.opcodes
