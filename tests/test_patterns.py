"""Fusion, raising and folding: right values, and the ops that should be left."""

import numpy as np
import pytest

from tests.support import File, convert_and_compare, normal, onnx_model
from tflconv import convert

NORM = {"g": normal(4, seed=1), "b": normal(4, seed=2), "m": normal(4), "v": normal(4) ** 2 + 1}


def inner(file):
    return [code for code in file.opcodes if code not in ("TRANSPOSE", "RESHAPE")]


@pytest.mark.parametrize(
    ("layer", "shape", "weights", "code"),
    [
        ("Conv<pads=[1,1,1,1]>", "2,4,5,6", (4, 4, 3, 3), "CONV_2D"),
        ("Conv<group=4>", "2,4,5,6", (4, 1, 3, 3), "DEPTHWISE_CONV_2D"),
        ("Conv", "2,3,9", (4, 3, 2), "CONV_2D"),
        ("ConvTranspose<strides=[2,2]>", "2,3,5,6", (3, 4, 1, 1), "TRANSPOSE_CONV"),
        ("Gemm", "2,7", (7, 4), "FULLY_CONNECTED"),
    ],
)
def test_batch_norm_and_relu_fold_into_the_layer(layer, shape, weights, code):
    graph = f"""(float[{shape}] x) => (y) {{
        h = {layer}(x, w)
        n = BatchNormalization(h, g, b, m, v)
        y = Relu(n)
    }}"""
    assert inner(convert_and_compare(graph, w=normal(*weights), **NORM)) == [code]


def test_a_layer_with_two_users_is_not_computed_twice():
    graph = "(float[2,7] x) => (h, y) { h = Gemm(x, w) s = Mul(h, g) y = Relu(s) }"
    assert convert_and_compare(graph, w=normal(7, 4), g=normal(4)).opcodes == [
        "FULLY_CONNECTED",
        "MUL",
    ]


NUMBERS = {"one": 1, "half": 0.5, "root2": 2**0.5, "three": 3, "six": 6, "zero": 0, "sixth": 1 / 6}


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("a = Div(x, root2) e = Erf(a) s = Add(e, one) p = Mul(x, s) y = Mul(p, half)", "GELU"),
        ("a = Div(x, root2) e = Erf(a) s = Add(one, e) p = Mul(half, x) y = Mul(p, s)", "GELU"),
        ("a = Div(x, root2) e = Erf(a) s = Add(e, one) p = Mul(s, half) y = Mul(x, p)", "GELU"),
        ("a = Add(x, three) c = Clip(a, zero, six) p = Mul(x, c) y = Div(p, six)", "HARD_SWISH"),
        ("a = Add(x, three) c = Clip(a, zero, six) p = Mul(c, sixth) y = Mul(p, x)", "HARD_SWISH"),
        ("g = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, g)", "HARD_SWISH"),
        ("y = Clip(x, zero, six)", "RELU6"),
    ],
)
def test_spelled_out_activations_become_their_kernels(body, code):
    numbers = {name: np.float32(number) for name, number in NUMBERS.items()}
    assert convert_and_compare(f"(float[3,50] x) => (y) {{ {body} }}", **numbers).opcodes == [code]


def test_a_gate_with_another_slope_is_not_hard_swish():
    graph = "(float[3,50] x) => (y) { g = HardSigmoid(x) y = Mul(x, g) }"
    assert "HARD_SWISH" not in convert_and_compare(graph).opcodes


def test_shape_arithmetic_folds_to_one_constant_reshape():
    graph = """(float[N,6,4] x) => (y)
        <int64 first = {0}, int64[1] at = {0}, int64[2] rest = {3,8}> {
        shape = Shape(x)
        n = Gather(shape, first)
        lead = Unsqueeze(n, at)
        to = Concat<axis=0>(lead, rest)
        y = Reshape(x, to)
    }"""
    assert convert_and_compare(graph, sizes={"N": (1, 5)}).opcodes == ["RESHAPE"]


def test_dead_and_duplicate_nodes_go():
    graph = """(float[3] x) => (y) {
        dead = acme.Mystery(x)
        a = Sigmoid(x)
        b = Sigmoid(x)
        y = Add(a, b)
    }"""
    assert File(bytes(convert(onnx_model(graph)))).opcodes == ["LOGISTIC", "ADD"]


def test_a_large_fill_stays_out_of_the_file():
    graph = """(float[1,1] x) => (y) <int64[2] n = {1500,1000}> {
        ones = ConstantOfShape<value = float[1] {2}>(n)
        y = Add(ones, x)
    }"""
    assert len(convert_and_compare(graph).data) < 10_000


def test_masks_of_minus_infinity():
    graph = """(float[2,5] x, bool[2,5] keep, float[2,5] bias) => (a, b) {
        hidden = Where(keep, x, never)
        a = Softmax(hidden)
        shifted = Add(x, bias)
        b = Softmax(shifted)
    }"""
    keep = np.tri(2, 5, 1, dtype=bool)
    inputs = {"keep": keep, "bias": np.where(keep, 0, -np.inf)}
    convert_and_compare(graph, inputs=inputs, never=np.float32(-np.inf))
