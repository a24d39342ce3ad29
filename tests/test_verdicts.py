"""A file that is wrong anywhere fails its check, and a right one passes however it rounds."""

import jax
import numpy as np
import onnx
import pytest

import tflconv
from tests.support import normal, onnx_model
from tflconv.checking.compare import compare
from tflconv.checking.spill import Spill
from tflconv.checking.unknown_file import check_any
from tflconv.frontends.sources import open_sources

TABLE = normal(700, 2)
WEIGHTS = {
    "zero": np.float32(0),
    "one": np.float32(1),
    "six": np.float32(6),
    "table": TABLE,
    "short": np.concatenate([TABLE[:-1], TABLE[:1]]),
    "start": [0],
    "top": [20],
    "w": normal(64, 48),
    "off": normal(64, 48) * 0.93,
}
PLAIN = "(float[3,8] x) => (y) { y = $ }"
BRANCHES = """(float[2,5] x, {input}) => (y) {{ {test}
    y = If(flag) <then_branch = yes () => (float[2,5] a) {{ a = $(x) }},
                  else_branch = no () => (float[2,5] b) {{ b = Tanh(x) }}> }}"""
COUNTED = """(float[1,past,4] cache, float[1,n,4] x) => (all, y) {{ all = Concat<axis=1>(cache, x)
    size = Shape<start=1, end=2>({of}) count = Cast<to=1>(size) shift = $ y = Add(x, shift) }}"""
NOISY = "(float[8,40] x) => (y) { noise = RandomNormalLike<$>(x) y = Add(x, noise) }"

#: A graph, what is right and wrong for its `$`, and the trial that tells them apart.
NEAR_MISSES = {
    "flag": (BRANCHES.format(input="bool p", test="flag = Not(p)"), "Exp", "Abs", "p at 0"),
    "rate": (
        BRANCHES.format(
            input="int64 rate", test="k = Constant<value_int=8000>() flag = Equal(rate, k)"
        ),
        *("Exp", "Abs", "rate at 8000"),
    ),
    "level": (
        BRANCHES.format(input="float[9] z", test="m = ReduceMean(z) flag = Greater(m, six)"),
        *("Exp", "Abs", "z at 7"),
    ),
    "odd": (
        "(float[1,2,h,w] x) => (y) { y = MaxPool<kernel_shape=[2,2], strides=[2,2], $>(x) }",
        *("ceil_mode=1", "ceil_mode=0", "odd sizes"),
    ),
    "unequal": (
        "(float[1,h,w] x) => (y) { y = Shape<$>(x) }",
        *("start=1, end=2", "start=2", "odd sizes"),
    ),
    "empty": (COUNTED.format(of="cache"), "Identity(count)", "Max(count, one)", "a size of 0"),
    "single": (COUNTED.format(of="x"), "Identity(count)", "Max(count, six)", "sizes of 1"),
    "last_row": (
        """(float[1,n,2] x) => (y) { size = Shape<start=1, end=2>(x)
            rows = Slice($, start, size, start) y = Add(x, rows) }""",
        *("table", "short", "long sizes"),
    ),
    "large": (PLAIN, "Relu(x)", "Clip(x, zero, six)", "large values"),
    "negative": (
        "(float[3,40] x) => (y) { m = ReduceMax(x) y = $(m) }",
        *("Identity", "Relu", "negative values"),
    ),
    "beside_a_root": (
        "(float[3,8] x, float[3,8] v) => (y) { a = $(x) s = Sqrt(v) y = Div(a, s) }",
        *("Abs", "Relu", ""),
    ),
    "epsilon": (
        "(float[3,48] x) => (y) { g = ReduceMax<keepdims=0>(w, start) y = $(x, g) }",
        *("LayerNormalization<epsilon=1e-12>", "LayerNormalization", "small values"),
    ),
    "equal": ("(float[64] x) => (y) { y = $(x, one) }", "Less", "LessOrEqual", "halves"),
    "remainder": (
        "(int32[64] x) => (y) { k = Constant<value=int32 {7}>() y = Mod<fmod=$>(x, k) }",
        *("0", "1", "negative values"),
    ),
    "steps": (
        "(float[4] x, int64 n) => (y) { k = Cast<to=1>(n) s = $(k) y = Mul(x, s) }",
        *("Identity", "Sign", "n at 3"),
    ),
    "last_token": ("(int64[8] ids) => (y) { y = Gather($, ids) }", "table", "short", ""),
    "missing": (
        "(float[40] x) => (y) { gap = IsNaN(x) y = Where(gap, $, x) }",
        *("zero", "one", "missing values"),
    ),
    "overflowing_cast": (
        "(float[64] x) => (y) { a = $(x) b = Mul(a, six) y = Cast<to=3>(b) }",
        *("Abs", "Relu", ""),
    ),
    "more_noise": (NOISY, "scale=1.0", "scale=2.0", ""),
    "shifted_noise": (NOISY, "mean=0.0", "mean=1.0", ""),
    "ties": (
        """(float[1,400] x) => (best, which) { k = Constant<value_float=$>()
            logits = Mul(x, k) scores = Sigmoid(logits) best, which = TopK(scores, top) }""",
        *("10.0", "-10.0", "negative values"),
    ),
    "edges": (
        """(float[2000,64] x) => (y) { k = Constant<value_float=$>() a = MatMul(x, w)
            unit = Sigmoid(a) level = Mul(unit, k) whole = Round(level) y = Cast<to=2>(whole) }""",
        *("255.0", "254.0", ""),
    ),
    "phases": (
        """(float[300,64] x) => (y) { a = MatMul(x, w) b = Mul(a, a) axis = Squeeze(start)
            phase = CumSum(b, axis) y = $(phase) }""",
        *("Sin", "Cos", ""),
    ),
}


def report_on(folder, source, written, **options):
    tflconv.convert(written, folder / "f.tflite", **options)
    return check_any(open_sources(source), folder / "f.tflite").to_dict()


def model_of(graph, filling):
    text = graph.replace("$", filling)
    return onnx_model(text, **{name: x for name, x in WEIGHTS.items() if name in text})


@pytest.fixture(autouse=True)
def no_search(monkeypatch):
    """Finding the node has tests of its own, and takes longer than the verdict."""
    monkeypatch.setattr("tflconv.checking.divergence.find", lambda *_: None)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_fails_where_the_right_file_passes(tmp_path, name):
    graph, right, wrong, trial = NEAR_MISSES[name]
    source = model_of(graph, right)
    assert report_on(tmp_path, source, source)["passed"]
    last = report_on(tmp_path, source, model_of(graph, wrong))["runs"][-1]
    assert (last["passed"], last["trial"]) == (False, trial)


@pytest.mark.parametrize(
    ("want", "wrong"),
    [
        (np.float32([320, 200, 600, 90, 0.5]), 4),
        (np.float32([[640, 100, 20, 4, 0.8, 0.1]] * 8), (3, 5)),
        (np.float32([*[-1e9] * 90, 1, 2, -1]), 91),
        (np.float32([1e-12, 3e-12, -2e-12]), 0),
    ],
)
def test_a_value_is_judged_at_the_scale_of_its_kind(want, wrong):
    got = want * np.float32(1.0002)
    assert compare("y", got, want).passed
    got[wrong] *= 1.02
    assert compare("y", got, want).problem.startswith("1 of ")


def test_rounding_noise_is_told_from_wrong_results():
    want = normal(100)
    assert compare("y", want * 1.02, want, quantized=True).passed
    assert not compare("y", want * 1.02, want).passed
    assert not compare("y", want * 1.5, want, quantized=True).passed


def test_a_quantized_file_must_reach_what_its_scheme_can(tmp_path):
    graph = "(float[4,64] x) => (y) { y = MatMul(x, $) }"
    source, near = model_of(graph, "w"), model_of(graph, "off")
    assert report_on(tmp_path, source, source, quantize="int8-weights")["passed"]
    [run] = report_on(tmp_path, source, near, quantize="int8-weights")["runs"]
    assert run["outputs"][0]["snr_db"] > 20 and "should be at least" in run["outputs"][0]["problem"]


def test_masks_do_not_drown_the_noise_of_a_quantized_file(tmp_path):
    graph = "(float[4,64] x) => (y) { a = MatMul(x, w) b = $(a) y = Add(b, mask) }"
    weights = {"w": WEIGHTS["w"], "mask": np.float32([-1e9, *[0] * 47])}
    source, near = (onnx_model(graph.replace("$", op), **weights) for op in ("Identity", "Neg"))
    assert report_on(tmp_path, source, source, quantize="int8-weights")["passed"]
    assert not report_on(tmp_path, source, near, quantize="int8-weights")["passed"]


def test_a_source_that_magnifies_noise_lowers_the_bar(tmp_path):
    source = model_of("(float[40,64] x) => (y) { a = MatMul(x, w) r = Relu(a) y = $(r) }", "Sin")
    report = report_on(tmp_path, source, source, quantize="int8-dynamic")
    assert report["passed"] and report["runs"][0]["outputs"][0]["snr_db"] < 26


def test_an_input_that_scales_the_noise_turns_it_off(tmp_path):
    graph = """(float[4] x, float[2] scales) => (y) { axis = Squeeze(start)
        gain = Gather(scales, axis) noise = RandomNormalLike(x) a = Mul(noise, gain)
        b = $(x) y = Add(a, b) }"""
    source = model_of(graph, "Tanh")
    report = report_on(tmp_path, source, source)
    assert report["passed"] and report["runs"][0]["outputs"][0]["snr_db"] > 100
    assert not report_on(tmp_path, source, model_of(graph, "Softsign"))["passed"]


def test_stablehlo_is_shaken_too(tmp_path):
    def wave(last):
        def run(x):
            return last(jax.numpy.cumsum((x @ WEIGHTS["w"]) ** 2, 0))

        return jax.jit(run).lower(normal(300, 64)).as_text().encode()

    source = wave(jax.numpy.sin)
    report = report_on(tmp_path, source, source)
    assert report["passed"] and "rounding moves" in report["notes"][0]
    assert not report_on(tmp_path, source, wave(jax.numpy.cos))["passed"]


def test_weights_beside_the_source_are_found_when_it_is_shaken(tmp_path):
    graph, right, *_ = NEAR_MISSES["phases"]
    onnx.save(model_of(graph, right), tmp_path / "m.onnx", save_as_external_data=True)
    assert tflconv.convert(tmp_path / "m.onnx").check()


def test_spilled_arrays_come_back():
    arrays, spill = {"a": normal(3, 2).T, "b": np.array(True), "c": np.zeros((0, 2))}, Spill()
    spill.add(arrays)
    for name in reversed(arrays):
        np.testing.assert_array_equal(spill[name], arrays[name], strict=True)
