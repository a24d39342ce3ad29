"""Arithmetic, traffic and live memory, against counts made from the source's shapes."""

import pytest

import tflconv
from tests.support import normal, onnx_model
from tflconv import pipeline
from tflconv.frontends.sources import open_sources
from tflconv.ir.dims import symbol_of
from tflconv.legalize.targets.costs import function_cost, peak_memory
from tflconv.options import Options


def lowered(model):
    return (
        pipeline.run(open_sources(model), Options()).lowered.signatures["serving_default"].function
    )


@pytest.mark.parametrize(
    ("x", "node", "w", "macs"),
    [
        ("1,4,6,6", "Conv(x, w)", (8, 4, 3, 3), 8 * 4 * 4 * 4 * 9),
        ("1,4,6,6", "Conv<group=4>(x, w)", (8, 1, 3, 3), 8 * 4 * 4 * 9),
        ("1,4,6,6", "ConvTranspose<strides=[2,2]>(x, w)", (4, 8, 1, 1), 4 * 6 * 6 * 8),
        ("2,5,7", "MatMul(x, w)", (7, 3), 2 * 5 * 7 * 3),
        ("2,5,5", "MatMul(x, x)", (1,), 2 * 5 * 5 * 5),
    ],
)
def test_multiply_accumulates_are_the_same_for_a_file_as_for_its_source(x, node, w, macs):
    model = onnx_model(f"(float[{x}] x) => (y) {{ y = {node} }}", w=normal(*w))
    for source in (model, bytes(tflconv.convert(model))):
        assert function_cost(lowered(source), {}).macs == macs


def test_bytes_follow_the_sizes():
    graph = "(float[N,8] x) => (y) { a = Sin(x) b = Cos(a) y = Mul(b, x) }"
    function = lowered(onnx_model(graph))
    sizes, tensor = {symbol_of(function.params[0].shape[0]): 3}, 3 * 8 * 4
    assert function_cost(function, sizes) == (0, 7 * tensor)
    assert peak_memory(function, sizes) == 3 * tensor


def test_a_branch_costs_its_dearer_side():
    graph = """(bool c, float[2,4] x) => (y) { y = If(c) <
        then_branch = a () => (float[2,4] p) { p = MatMul(x, w) },
        else_branch = b () => (float[2,4] q) { t = MatMul(x, w) s = Sin(t) q = MatMul(s, w) }> }"""
    model = onnx_model(graph, w=normal(4, 4))
    for source in (model, bytes(tflconv.convert(model))):
        assert function_cost(lowered(source), {}).macs == 2 * 2 * 4 * 4
