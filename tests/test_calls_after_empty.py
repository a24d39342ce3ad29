"""One interpreter gives right results in the call after an empty one, on every runtime."""

import numpy as np
import pytest

import tflconv
from tests.runtime_support import assert_right_on
from tests.support import File, convert_and_compare, drawn_inputs, onnx_model

CONSTANTS = {"rows": [-1, 4], "column": [-1, 1], "zero": 0, "level": np.float32(0)}
#: XNNPACK leaves CumSum, so what follows is a second partition, with memory of its own.
LATER = "c = CumSum(copy, zero) a = Sigmoid(c) b = Mul(a, c) y = Add(a, b)"


def model_of(body):
    graph = f"(float[N,8] x, float[N,8] z) => (y) {{ {body} }}"
    return onnx_model(graph, **{k: v for k, v in CONSTANTS.items() if f" {k})" in graph})


@pytest.mark.parametrize("release", ["1.0.1", "1.4.0", "2.1.0"])
@pytest.mark.parametrize(
    "copy",
    [
        "copy = Reshape(x, rows)",
        "copy = Concat<axis=1>(x, z)",
        "copy = Concat<axis=0>(x, z)",
        """is_found = Greater(x, level) where = NonZero(is_found) at = Transpose(where)
        found = GatherND(x, at) copy = Reshape(found, column)""",
    ],
)
def test_a_copy_at_the_edge_of_a_partition_is_not_skipped(copy, release):
    model = model_of(f"{copy} {LATER}")
    calls = [drawn_inputs(model, {"N": n}, {}) for n in (1, 0, 40)]
    assert_right_on(f"ai-edge-litert=={release}", model, calls)


@pytest.mark.parametrize(
    "body", ["y = Concat<axis=1>(x, z)", f"t = Tanh(x) copy = Reshape(t, rows) {LATER}"]
)
def test_other_copies_stay_in_xnnpack(body):
    opcodes = File(bytes(tflconv.convert(model_of(body)))).opcodes
    assert "GATHER" not in opcodes and opcodes.count("MUL") == body.count("Mul")


def test_a_cache_is_not_copied_to_guard_against_no_tokens():
    graph = """(float[1,new,8] x, float[1,past,8] cache) => (y, keys) {
        keys = Concat<axis=1>(cache, x) turned = Transpose<perm=[0,2,1]>(keys)
        scores = MatMul(x, turned) shares = Softmax(scores) y = MatMul(shares, keys) }"""
    file = convert_and_compare(graph, sizes={"new": [3, 1], "past": [0, 3]})
    assert not {"PAD", "GATHER", "STRIDED_SLICE"} & set(file.opcodes)


def test_the_rest_of_a_guarded_batch_may_be_empty():
    graph = """(float[N,4,8] x, float[N,8,8] m) => (y) {
        all = MatMul(x, m) flat = Flatten<axis=2>(all)
        tail = Slice(flat, four, end) turned = Transpose(tail) gram = MatMul(turned, tail)
        y = MatMul(all, gram) }"""
    convert_and_compare(graph, sizes={"N": [2, 1, 0]}, four=[4], end=[2**31 - 1])


@pytest.mark.parametrize(
    "body",
    [
        "y = CumSum<reverse=1>(x, zero)",
        "y = Softmax(x)",
        "y = ReduceSum(x, last)",
        'y = Pad<mode="reflect">(x, sides)',
        "bits = Cast<to=6>(x) others = Neg(bits) y = BitwiseAnd(bits, others)",
    ],
)
def test_an_empty_axis_of_six(body):
    weights = {"zero": 0, "last": [-1], "sides": [1] + [0] * 11}
    used = {name: x for name, x in weights.items() if f" {name})" in body}
    model = onnx_model(f"(float[2,3,2,M,2,N] x) => (y) {{ {body} }}", **used)
    calls = [drawn_inputs(model, {"M": 2, "N": n}, {}) for n in (3, 0, 2)]
    assert_right_on("ai-edge-litert==1.4.0", model, calls)
