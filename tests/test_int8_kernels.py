"""Each op between QuantizeLinear and DequantizeLinear, on its int8 kernel."""

import numpy as np
import pytest

import tflconv
from tests.support import File, assert_file_gives, normal, onnx_model, run_onnx

#: The scale and zero point of the inputs `a` and `b`, and of results.
A, B, OTHER, UNIT = (0.023, 131), (0.031, 110), (0.037, 101), (1 / 255, 0)
STORED = {
    "w": (normal(4, 4, 3, 3) * 30).astype(np.int8),
    "depthwise": (normal(4, 1, 3, 3) * 30).astype(np.int8),
    "matrix": (normal(6, 4) * 30).astype(np.int8),
    "extremes": np.where(normal(6, 32) > 0, 127, -128).astype(np.int8),
    "steps": np.float32([0.002, 0.004, 0.001, 0.003]),
    "bias": normal(4),
    "row": np.int8([-90, 3, 17, 100, -5, 64]),
    "slopes": np.int8([10, -20, 50, 3]).reshape(4, 1, 1),
    "step": np.float32(0.011),
    "six": np.float32(6),
    "one": np.float32(1),
    "zero": np.float32(0),
    "doubled": np.float32([1, 1, 2, 2]),
    "pads": np.int64([0, 0, 1, 2, 0, 0, 2, 1]),
    "picks": np.int64([3, 0, 1]),
    "counts": np.int64([1, 2, 1, 2]),
    "grown": np.int64([3, 1, 4, 6, 6]),
    "mask": normal(6, 6) > 0,
    **{f"i{n}": np.int64([n]) for n in (1, 2, 5)},
    "back": np.int64([-1]),
    "end": np.int64([-99]),
}
CASES = [
    ("CONV_2D", "k = DequantizeLinear<axis=0>(w, steps) r = Conv(a, k, bias)", OTHER),
    (
        "DEPTHWISE_CONV_2D",
        "k = DequantizeLinear<axis=0>(depthwise, steps) r = Conv<group=4>(a, k)",
        OTHER,
    ),
    (
        "TRANSPOSE_CONV",
        "k = DequantizeLinear<axis=1>(w, steps) r = ConvTranspose<strides=[2,2]>(a, k, bias)",
        OTHER,
    ),
    ("TRANSPOSE_CONV", "k = DequantizeLinear(w, step) r = ConvTranspose(a, k)", (0.1, 128)),
    ("FULLY_CONNECTED", "k = DequantizeLinear<axis=1>(matrix, steps) r = MatMul(a, k)", OTHER),
    ("FULLY_CONNECTED", "k = DequantizeLinear(extremes, step) r = MatMul(a, k)", (0.1, 128)),
    ("BATCH_MATMUL", "r = MatMul(a, b)", (0.07, 120)),
    ("ADD", "r = Add(a, b)", OTHER),
    ("ADD", "k = DequantizeLinear(row, step) r = Add(a, k)", OTHER),
    ("SUB", "r = Sub(a, b)", OTHER),
    ("MUL", "r = Mul(a, b)", OTHER),
    ("MUL", "r = Mul(a, step)", (0.0003, 128)),
    ("MAXIMUM", "r = Max(a, b)", OTHER),
    ("MINIMUM", "r = Min(a, b)", OTHER),
    ("RELU", "r = Relu(a)", (0.011, 7)),
    ("RELU6", "r = Clip(a, zero, six)", (0.011, 7)),
    ("RELU_N1_TO_1", "m = Neg(one) r = Clip(a, m, one)", (0.011, 120)),
    ("LEAKY_RELU", "r = LeakyRelu<alpha=0.1>(a)", (0.013, 30)),
    ("LEAKY_RELU", "r = LeakyRelu<alpha=-0.3>(a)", (0.013, 30)),
    ("PRELU", "k = DequantizeLinear(slopes, step) r = PRelu(a, k)", (0.02, 100)),
    ("HARD_SWISH", "r = HardSwish(a)", (0.013, 30)),
    ("GELU", "r = Gelu(a)", (0.013, 30)),
    ("ELU", "r = Elu(a)", (0.016, 64)),
    ("LOGISTIC", "r = Sigmoid(a)", UNIT),
    ("SOFTMAX", "r = Softmax(a)", UNIT),
    ("TANH", "r = Tanh(a)", (2 / 255, 128)),
    ("MAX_POOL_2D", "r = MaxPool<kernel_shape=[2,2]>(a)", OTHER),
    ("AVERAGE_POOL_2D", "r = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)", A),
    ("RESIZE_NEAREST_NEIGHBOR", 'r = Resize(a, "", doubled)', A),
    ("RESIZE_BILINEAR", 'r = Resize<mode="linear">(a, "", doubled)', A),
    ("REDUCE_MAX", "r = ReduceMax(a, i2)", A),
    ("REDUCE_MIN", "r = ReduceMin(a, i2)", OTHER),
    ("RESHAPE", "r = Flatten(a)", A),
    ("TRANSPOSE", "r = Transpose<perm=[0,3,1,2]>(a)", A),
    ("STRIDED_SLICE", "r = Slice(a, i1, i5, i2, i2)", A),
    ("GATHER", "r = Gather<axis=1>(a, picks)", A),
    ("PAD", "r = Pad(a, pads)", A),
    ("PADV2", "r = Pad(a, pads, one)", A),
    ("MIRROR_PAD", 'r = Pad<mode="reflect">(a, pads)', A),
    ("TILE", "r = Expand(a, grown)", A),
    ("REVERSE_V2", "r = Slice(a, back, end, i2, back)", A),
    ("TILE", "r = Tile(a, counts)", A),
    ("CONCATENATION", "r = Concat<axis=1>(a, b, a)", OTHER),
    ("SELECT_V2", "r = Where(mask, a, b)", OTHER),
]


def converted(body, grid):
    """The file, once it is within a step of the float op on both paths."""
    grids = {"a": A, "b": B, "y": grid}
    weights = {f"{k}s": np.float32(scale) for k, (scale, _) in grids.items()}
    weights |= {f"{k}z": np.uint8(zero) for k, (_, zero) in grids.items()}
    model = onnx_model(
        f"""(float[N,4,6,6] x, float[N,4,6,6] v) => (y) {{
            xq = QuantizeLinear(x, as, az) a = DequantizeLinear(xq, as, az)
            vq = QuantizeLinear(v, bs, bz) b = DequantizeLinear(vq, bs, bz)
            {body}
            rq = QuantizeLinear(r, ys, yz) y = DequantizeLinear(rq, ys, yz) }}""",
        opset=20,
        **weights | STORED,
    )
    data = bytes(tflconv.convert(model))
    runs = [{"x": normal(n, 4, 6, 6), "v": normal(n, 4, 6, 6, seed=1)} for n in (1, 2)]
    assert_file_gives(data, [(feeds, run_onnx(model, feeds)) for feeds in runs], grid[0] * 1.01)
    return File(data)


def result_types(file, code):
    pairs = zip(file.operators, file.opcodes, strict=True)
    return {file.tensors[op["outputs"][0]]["type"] for op, each in pairs if each == code}


@pytest.mark.parametrize(("code", "body", "grid"), CASES, ids=[case[0] for case in CASES])
def test_op_runs_in_int8(code, body, grid):
    assert "INT8" in result_types(converted(body, grid), code)


@pytest.mark.parametrize(
    ("code", "body", "grid"),
    [
        ("MEAN", "r = GlobalAveragePool(a)", (0.004, 128)),
        ("SOFTMAX", "r = Softmax(a)", (0.001, 0)),
        ("AVERAGE_POOL_2D", "r = AveragePool<kernel_shape=[3,3]>(a)", (0.01, 128)),
        ("ADD", "r = Add(a, b)", (0.00005, 128)),
        ("CONV_2D", "k = DequantizeLinear(w, step) r = Conv(a, k, bias)", (0.00001, 128)),
        ("LEAKY_RELU", "r = LeakyRelu<alpha=0.0001>(a)", OTHER),
    ],
)
def test_op_stays_float_where_int8_would_be_off_or_refused(code, body, grid):
    assert result_types(converted(body, grid), code) == {"FLOAT32"}
