"""Sizes of 0: fixed, given by the caller, or decided by data."""

import jax
import numpy as np
import onnx
import pytest

import tflconv
from tests.jax_support import export_and_compare
from tests.support import (
    assert_file_gives,
    compile_and_compare,
    convert_and_compare,
    normal,
    onnx_model,
    run_onnx,
)
from tflconv.ir.ops.reduction import ReduceMax, ReduceMin

WEIGHTS = {
    "w": normal(4, 4, 3, 3),
    "deep": normal(4, 1, 3, 3),
    "up": normal(4, 3, 2, 2),
    "zero": np.array([0]),
    "one": np.array([1]),
    "level": np.float32(0),
    "sides": np.array([0, 1, 0, 2]),
}
IMAGE_OPS = [
    "a = Conv<pads=[1,1,1,1]>(x, w) b = Add(a, x) y = Conv(b, w)",
    "y = Conv<group=4>(x, deep)",
    "y = ConvTranspose<strides=[2,2]>(x, up)",
    "y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)",
    "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",
]


def at_zero(inputs, body, size, outputs="float[] y", **others):
    """One interpreter goes from `size` at 0 to some elements, to 0 again and back."""
    sizes = {name: [n] for name, n in others.items()} | {size: [0, 3, 0, 1]}
    weights = {name: array for name, array in WEIGHTS.items() if name in body}
    return convert_and_compare(f"({inputs}) => ({outputs}) {{ {body} }}", sizes=sizes, **weights)


@pytest.mark.parametrize("body", IMAGE_OPS)
@pytest.mark.parametrize("image", ["6,8", "H,W"])
def test_a_batch_of_no_images(body, image):
    file = at_zero(f"float[N,4,{image}] x", body, "N", H=6, W=8)
    assert len(file.tables["subgraphs"]) == 1


def test_images_of_fixed_size_are_guarded_once_for_all_layers():
    opcodes = at_zero("float[N,4,6,8] x", IMAGE_OPS[0], "N").opcodes
    assert opcodes.count("PAD") == 1 and "RESHAPE" not in opcodes


def test_open_images_are_guarded_once_for_all_layers():
    assert at_zero("float[N,4,H,W] x", IMAGE_OPS[0], "N", H=6, W=8).opcodes.count("PAD") == 1


@pytest.mark.parametrize("size", "BMKN")
@pytest.mark.parametrize("right", ["B,K,N", "K,N"])
def test_products(size, right):
    """The sum keeps an output from being empty along with the product."""
    body = "y = MatMul(a, b) total = ReduceSum(y)"
    inputs, outputs = f"float[B,M,K] a, float[{right}] b", "float[] y, float[] total"
    at_zero(inputs, body, size, outputs, B=2, M=3, K=4, N=5)


@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("y = Softmax(x)", "B"),
        ("p = Softmax(x) y = ReduceSum(p, one)", "B"),
        ("y = ReduceMax(x, one)", "B"),
        ("y = ReduceMin(x)", "A"),
        ("y = ReduceLogSumExp(x, one)", "B"),
        ('y = Pad<mode="reflect">(x, sides)', "A"),
        ("y = CumSum<reverse=1>(x, zero)", "B"),
        ("t = Tanh(x) y = Slice(t, zero, zero, one)", "A"),
        ("t = Transpose(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)", "A"),
    ],
)
def test_an_empty_axis(body, size):
    at_zero("float[A,B] x", body, size, A=3, B=4)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[0,K] x, float[K,K] b", "y = MatMul(x, b)"),
        ("float[3,K] x, float[K,0] b", "y = MatMul(x, b)"),
        ("float[K,0] x", "y = Softmax(x)"),
        ("float[K,0] x, int64[K,0] i", "y = GatherElements(x, i)"),
        ("float[0,4,K,K] x", IMAGE_OPS[3]),
    ],
)
def test_a_fixed_zero_beside_an_open_size(inputs, body):
    convert_and_compare(f"({inputs}) => (float[] y) {{ {body} }}", sizes={"K": [4, 2]})


def test_the_integer_mean_of_nothing():
    at_zero("int32[3,B] x", "y = ReduceMean(x, one)", "B", "int32[] y")


def test_extremes_of_nothing_are_infinite():
    def extremes(x):
        return ReduceMax(x, (0, 1)), ReduceMin(x, (1,))

    compile_and_compare(extremes, [normal(2, 0)], [normal(3, 4)], [normal(0, 2)])


def test_an_empty_input_beside_one_of_the_same_name_that_is_not():
    graph = """(float[2,S] a, float[2,S] b) => (float[] y) {
        joined = Concat<axis=1>(a, b)
        y = Softmax(joined)
    }"""
    runs = [{"a": normal(2, m), "b": normal(2, n)} for m, n in [(0, 3), (0, 0), (2, 0)]]
    convert_and_compare(graph, inputs=runs)


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ("4,6,8", IMAGE_OPS[0]),
        ("4,H,W", IMAGE_OPS[0]),
        ("H", "t = Transpose(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)"),
        ("H", "y = ReduceMax(x, zero)"),
    ],
)
def test_nothing_is_found(shape, body):
    graph = f"""(float[5,{shape}] all, float[5] scores) => (float[] y) {{
        keep = Greater(scores, level)
        x = Compress<axis=0>(all, keep)
        {body}
    }}"""
    runs = [{"scores": np.arange(5) - least} for least in (9, 2, 9, -1)]
    weights = {name: array for name, array in WEIGHTS.items() if name in graph}
    convert_and_compare(graph, inputs=runs, sizes={"H": [6], "W": [8]}, **weights)


def test_a_product_that_starts_empty_in_a_loop():
    graph = """(float[K,4] x, int64 steps) => (float[] rows, float[] y) {
        rows, y = Loop<body = step(int64 i, bool c, float[R,4] old)
            => (bool d, float[S,4] new, float[4,4] gram) {
            d = Identity(c)
            t = Transpose(old)
            gram = MatMul(t, old)
            new = Concat<axis=0>(old, row)
        }>(steps, , x)
    }"""
    convert_and_compare(graph, sizes={"K": [0, 2, 0]}, inputs={"steps": 3}, row=normal(1, 4))


@pytest.mark.parametrize("scheme", ["int8", "int16x8", "int8-dynamic"])
@pytest.mark.parametrize("image", ["6,8", "H,W"])
def test_quantized_files(scheme, image):
    model = onnx_model(
        f"(float[N,4,{image}] x) => (float[] y) {{ {IMAGE_OPS[0]} }}", w=normal(4, 4, 3, 3)
    )
    runs = [{"x": normal(n, 4, 6, 8)} for n in (0, 2, 0)]
    samples = {} if "dynamic" in scheme else {"calibration": runs[1:2]}
    data = bytes(tflconv.convert(model, quantize=scheme, **samples))
    assert_file_gives(data, [(feeds, run_onnx(model, feeds)) for feeds in runs], atol=4)


def test_a_large_dynamically_quantized_layer():
    graph = """(float[N,1024] x) => (float[N,1025] y) <float step = {0.002}> {
        codes, scale, offset = DynamicQuantizeLinear(x)
        sums = MatMulInteger(codes, w, offset)
        wide = Cast<to=1>(sums)
        both = Mul(scale, step)
        y = Mul(wide, both)
    }"""
    w = (normal(1024, 1025) * 10).astype(np.int8)
    assert (
        "FULLY_CONNECTED" in convert_and_compare(graph, sizes={"N": [2, 0]}, atol=0.02, w=w).opcodes
    )


def _convolution(x):
    layouts = "NHWC", "OIHW", "NHWC"
    return jax.lax.conv_general_dilated(x, WEIGHTS["w"], (1, 1), "SAME", dimension_numbers=layouts)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: _convolution(x[1:]),
        lambda x: x[1:, 0, 0].T @ x[1:, 1, 0],
        lambda x: x[1:, 0, 0] @ x[0, 0].T,
        lambda x: x[1:].max(0, initial=-np.inf),
        lambda x: jax.numpy.tanh(x)[:, :0],
        lambda x: x[1:, 0, 0].T[::-1],
    ],
)
def test_jax_programs_in_which_a_size_comes_to_zero(function):
    runs = [[normal(n, 3, 5, 4)] for n in (1, 3, 1)]
    export_and_compare(function, *runs, shapes=["b, 3, 5, 4"])


@pytest.mark.parametrize("scheme", ["int8-dynamic", "int8-weights"])
@pytest.mark.parametrize(
    "graph",
    [
        "(float[n,32,4,4] x) => (y) { y = Conv(x, filters) }",
        "(float[n,64] x) => (y) { y = MatMul(x, matrix) }",
    ],
)
def test_an_empty_batch_of_a_quantized_layer(graph, scheme):
    weights = {"filters": normal(16, 32, 3, 3) / 64, "matrix": normal(64, 64) / 32}
    options = {"quantize": scheme}
    convert_and_compare(graph, sizes={"n": [0, 2, 0]}, options=options, atol=0.05, **weights)


@pytest.mark.parametrize("dtype", ["uint8", "bool", "float16", "uint32", "double"])
def test_a_batch_of_no_images_of_any_type(dtype):
    to = getattr(onnx.TensorProto, dtype.upper())
    graph = f"""({dtype}[N,4,H,W] x) => (y) {{
        real = Cast<to=1>(x) picked = MaxPool<kernel_shape=[2,2]>(real)
        y = Cast<to={to}>(picked) }}"""
    convert_and_compare(graph, sizes={"N": [2, 0, 1], "H": [5, 4], "W": [6, 3]})
