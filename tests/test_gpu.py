"""The table of the GPU against LiteRT's real accelerator, which a software driver can run."""

import re
from contextlib import closing

import numpy as np
import onnx
import pytest

import tflconv
from tests.random_cases.generate import random_graph
from tests.support import (
    EXAMPLE,
    assert_close,
    drawn_inputs,
    normal,
    onnx_model,
    require_tool,
    run_onnx,
)
from tflconv.runtime.devices import has_gpu
from tflconv.runtime.gpu_runner import Gpu
from tflconv.runtime.process import RunError, Runtime

pytestmark = [pytest.mark.xdist_group("gpu"), pytest.mark.own_children]


@pytest.fixture(scope="module")
def gpu():
    require_tool(has_gpu(), "a GPU driver: apt install libvulkan1 chromium-common")
    with closing(Runtime()) as runtime:
        yield runtime


def judged(gpu, folder, model, feeds, atol=1e-4):
    """The plan, once the accelerator has agreed with it and given ONNX Runtime's values."""
    shapes = {name: x.shape for name, x in feeds.items() if x.ndim}
    converted = tflconv.convert(model, folder / "model.tflite", target="gpu", shape=shapes)
    plan = converted.summary["target"]
    try:
        gpu.load(Gpu, folder / "model.tflite", alone=True)
    except RunError:
        assert not plan["fully_accelerated"]
        gpu.load(Gpu, folder / "model.tflite")
    else:
        assert plan["fully_accelerated"]
    got = gpu.call("serving_default", feeds, [y.name for y in model.graph.output])
    for each, want in zip(got.values(), run_onnx(model, feeds), strict=True):
        assert_close(each, want, atol if want.dtype.kind == "f" else 0)
    return plan


WEIGHTS = {
    "w32": normal(3, 2),
    "w3": normal(3),
    "w5": normal(5),
    "w45": normal(4, 5),
    "kernel": normal(4, 4, 3, 3),
    "doubling": normal(8, 1, 2, 2),
    "three": np.float32(3),
    "zero": np.int64(0),
    "long": np.int32(2**24 + 1),
    "numbers": np.int32([5, -7, 9]),
    "pads": np.int64([0, 0, 1, 1, 0, 0, 1, 1]),
    "batch_pads": np.int64([1, 0, 0, 0, 2, 0, 0, 0]),
    "last": np.int64([-1]),
    "far": np.int64([-100]),
    "mask": np.float32([-np.inf] * 5 + [0] * 3),
    "picks": np.int64([[2, 0], [1, 1]]),
    "wide": np.int64([2, 3, 5]),
    "scale": np.float32(1 / 32),
    "origin": np.int8(0),
    "taps": (normal(4, 4, 1) * 8).astype(np.int8),
    "codes": (normal(4, 4, 1, 1) * 8).astype(np.int8),
}
ROUNDED = "{0}q = QuantizeLinear({0}, scale, origin) {1} = DequantizeLinear({0}q, scale, origin)"
#: The accelerator leaves the plain form of each, or goes wrong on it.
CASES = [
    ("float[3,2] x", "y = Add(x, w32)"),
    ("float[3] x", "y = Mul(x, w3)"),
    ("float x, float[2,3] z", "y = Div(z, x)"),
    ("float[2,3] x", "y = ReduceSum<keepdims=0>(x)"),
    ("int32[3] x", "i = Sub(numbers, x) y = Cast<to=1>(i)"),
    ("int32[3] x", "i = Add(x, long) j = Mod(i, numbers) y = Cast<to=1>(j)"),
    ("float[2,3] x", "y = Pow(x, three)"),
    ("float[2,3] x", "y = LeakyRelu<alpha=2.0>(x)"),
    ("float[5] x", "y = Softmax(x)"),
    ("float[2,8] x", "s = Add(x, mask) y = Softmax(s)"),
    ("float[5] x", "y = CumSum(x, zero)"),
    ("float[8,3] x", "a = Abs(x) i = ArgMin<axis=1>(a) y = Gather(w3, i)"),
    ("float[2,5] x", "y = Slice(x, last, far, last, last)"),
    ("float[3,4] x", "y = Gather<axis=1>(x, picks)"),
    ("float[2,1] x, float[1,3] z, bool[2,3] c", "y = Where(c, x, z)"),
    ("float[5] x", "y = Expand(x, wide)"),
    ("float[5,3] x", "y = MatMul(w45, x)"),
    ("float[2,3,4] x, float[1,4,2] z", "y = MatMul(x, z)"),
    ("float[2,3,4] x", "t = Transpose<perm=[0,2,1]>(x) y = MatMul(x, t)"),
    ("float[2,4] x, float[5] b", "y = Gemm(x, w45, b)"),
    ("float[2,4,5,5] x", "y = Conv<group=4, dilations=[2,2]>(x, doubling)"),
    ("float[1,4,3,3] x", 'y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, kernel)'),
    ("float[1,4,3,3] x", "p = Pad(x, pads, three) y = Conv(p, kernel)"),
    ("float[1,4,3,3] x", "y = Pad(x, batch_pads)"),
    ("float[1,4,5,5] x", "y = MaxPool<kernel_shape=[3,3], pads=[2,0,0,0]>(x)"),
    ("float[1,4,5,5] x", "y = AveragePool<kernel_shape=[3,3], pads=[2,0,0,0]>(x)"),
    ("float[3,5] x", "n, y = LayerNormalization(x, w5) z = Neg(n)"),
    (
        "float[1,4,4,4] x",
        f"{ROUNDED.format('x', 'a')} w = DequantizeLinear(codes, scale) "
        f"c = Conv<strides=[2,2]>(a, w) {ROUNDED.format('c', 'y')}",
    ),
    (
        "float[1,4,6] x",
        f"{ROUNDED.format('x', 'a')} w = DequantizeLinear(taps, scale) c = Conv(a, w) "
        f"{ROUNDED.format('c', 'd')} s = Add(d, a) {ROUNDED.format('s', 'y')}",
    ),
]


def model_of(inputs, body):
    outputs = "float[] y" + ", float[] z" * (" z =" in body)
    used = {k: v for k, v in WEIGHTS.items() if re.search(rf"\b{k}\b", body)}
    return onnx_model(f"({inputs}) => ({outputs}) {{ {body} }}", **used)


@pytest.mark.parametrize(("inputs", "body"), CASES, ids=[body[:40] for _, body in CASES])
def test_the_accelerator_takes_the_rewritten_op_and_gets_it_right(gpu, tmp_path, inputs, body):
    model, step = model_of(inputs, body), 1 / 32 if "Quantize" in body else 1e-4
    assert judged(gpu, tmp_path, model, drawn_inputs(model, {}, {}), step)["fully_accelerated"]


@pytest.mark.parametrize(
    ("inputs", "body", "left"),
    [
        ("int64[2,3] x", "y = Gather(w45, x)", ["CAST"]),
        ("float[2,5] x", "e = Exp(x) y, i = TopK(e, two)", ["RESHAPE", "TOPK_V2", "RESHAPE"]),
    ],
)
def test_what_falls_back_is_predicted(gpu, tmp_path, inputs, body, left):
    weights = {"w45": WEIGHTS["w45"], "two": [2]}
    model = onnx_model(f"({inputs}) => (float[] y) {{ {body} }}", **weights)
    feeds = drawn_inputs(model, {}, {"x": [[0, -1, 2], [3, -4, 1]]} if "int64" in inputs else {})
    assert [op["builtin"] for op in judged(gpu, tmp_path, model, feeds)["fallbacks"]] == left


def convolving(body, inputs="", outputs="float[] y"):
    graph = f"(float[1,4,12,12] x{inputs}) => ({outputs}) {{ {body} }}"
    return onnx_model(graph, kernel=WEIGHTS["kernel"], two=[2], zero=[0])


@pytest.mark.parametrize("rows", [3, 400])
@pytest.mark.parametrize("reduction", ["none", "max", "min", "mul"])
def test_a_scatter_does_not_cost_the_gpu(gpu, tmp_path, reduction, rows):
    model = onnx_model(
        f"""(float[{2 * rows},4] x, int32[{rows},4] i, float[{rows},4] u) => (float[] y) {{
            s = ScatterElements<reduction="{reduction}">(x, i, u)  t = MatMul(s, w)
            h = Tanh(t)  y = MatMul(h, v) }}""",
        w=normal(4, 256),
        v=normal(256, 256) / 16,
    )
    places = np.random.default_rng(0).integers(0, rows, (rows, 4))
    plan = judged(gpu, tmp_path, model, drawn_inputs(model, {}, {"i": places}))
    assert plan["fully_accelerated"] == (rows == 3)
    assert "FULLY_CONNECTED" not in [op["builtin"] for op in plan["fallbacks"]]


def test_the_one_partition_goes_to_the_work(gpu, tmp_path):
    cheap = " ".join(f"s{i + 1} = Sin(s{i})" for i in range(12))
    model = convolving(f"c = Conv(x, kernel) s0, i = TopK(c, two) {cheap} y = Cos(s12)")
    model.graph.input[0].type.tensor_type.shape.dim[3].dim_value = 200
    plan = judged(gpu, tmp_path, model, drawn_inputs(model, {}, {}))
    [taken] = [x for x in plan["signatures"]["serving_default"]["partitions"] if x["on_target"]]
    assert taken["macs"] > 0
    assert taken["ops"] > len(plan["fallbacks"]) - 4  # or the accelerator would take the others


def test_a_size_that_depends_on_data_is_refused():
    with pytest.raises(tflconv.ConversionError, match="WHERE sizes its result as it runs"):
        tflconv.convert(convolving("c = Conv(x, kernel) y = NonZero(c)", outputs="y"), target="gpu")


@pytest.mark.parametrize(
    ("body", "inputs", "outputs", "options"),
    [
        ("y = Conv(x, kernel) e = Slice(x, zero, zero)", "", "y, e", {}),
        ("y = Conv(x, kernel) e = Relu(z)", ", float[3,0] z", "y, e", {}),
        ("n = Cos(h) y = Add(x, n)", ", float h", "y, n", {"state": {"h": "n"}}),
    ],
)
def test_empty_outputs_and_scalar_state_load(gpu, tmp_path, body, inputs, outputs, options):
    path = tmp_path / "model.tflite"
    tflconv.convert(convolving(body, inputs, outputs), path, target="gpu", **options)
    gpu.load(Gpu, path)
    assert gpu.is_alive


def test_random_graphs(gpu, tmp_path):
    for seed in range(12):
        model, [feeds, *_] = random_graph(seed)
        judged(gpu, tmp_path, model, feeds, 1e-3)


def test_the_example_runs_on_the_gpu_and_is_checked_there(gpu, tmp_path):
    judged(gpu, tmp_path, onnx.load(EXAMPLE), {"image": normal(1, 1, 8, 8)})
    report = tflconv.convert(EXAMPLE, dim={"batch": 1}, target="gpu").check()
    assert report.passed and report.to_dict()["notes"] == []


def test_the_check_names_what_overflows_float16():
    graph = """(float[1,4] x) => (float[1,4] y) {
        [small] a = Abs(x)  [large] b = Exp(a)  [back] y = Log(b) }"""
    model, x = tflconv.convert(onnx_model(graph), target="gpu"), np.float32([[1, 2, -12, 0]])
    assert_close(model(x)["y"], abs(x))
    report = model.check({"x": x})
    notes = [note for note in report.to_dict()["notes"] if "overflows" in note]
    assert report.passed
    assert notes == ["node 'large' (Exp, opset 18) overflows float16: it reaches 1.63e+05"]
