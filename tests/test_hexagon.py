"""The table of the Hexagon NPU against Qualcomm's compiler and emulator."""

import os

import numpy as np
import pytest

import tflconv
from tests.support import (
    EXAMPLE,
    ROOT,
    assert_matches,
    drawn_inputs,
    normal,
    onnx_model,
    require_tool,
    run_onnx,
    snr,
)
from tflconv.runtime.devices import why_not_loaded
from tflconv.runtime.hexagon_runner import FOLDER_VARIABLE, Hexagon
from tflconv.runtime.process import Runtime

pytestmark = [pytest.mark.xdist_group("hexagon"), pytest.mark.own_children]

WEIGHTS = {
    "table": normal(9, 4),
    "gain": normal(64),
    "large": np.float32(3e4),
    "half": np.float32(0.5),
    "last": [-1],
}
#: The NPU leaves the plain form of each, or goes wrong on it.
CASES = [
    ("int64[2,3] x", "y = Gather(table, x)"),
    ("float[2,64] x", "a = Mul(x, large) b = Div(a, large) y = Tanh(b)"),
    ("float[2,5] x", "b = Cast<to=9>(x) y = Cast<to=1>(b)"),
    ("float[2,5] x", "y = ReduceProd(x, last)"),
    ("float[1,4,6,6] x", "y = AveragePool<kernel_shape=[2,2], pads=[0,0,1,1]>(x)"),
    (
        "float[1,4,6,6] x",
        "y = AveragePool<kernel_shape=[2,2], pads=[0,0,1,1], count_include_pad=1>(x)",
    ),
    ("float[2,64] x", "a = Add(x, gain) y = Mul(a, half)"),
]


@pytest.fixture(scope="module")
def npu():
    with pytest.MonkeyPatch.context() as patch:
        folder = os.environ.get(FOLDER_VARIABLE, str(ROOT / "build" / "qualcomm"))
        patch.setenv(FOLDER_VARIABLE, folder)
        require_tool(not why_not_loaded(Hexagon), "Qualcomm's tools, as .ci/run installs them")
        with Runtime() as runtime:
            yield runtime


def converted(inputs, body, **options):
    model = onnx_model(f"({inputs}) => (float[] y) {{ {body} }}", **WEIGHTS)
    return model, tflconv.convert(model, target="hexagon", **options)


def on_npu(npu, folder, model, x):
    model.save(folder / "model.tflite")
    [slot] = model.summary["signatures"]["serving_default"]["inputs"]
    npu.load(Hexagon, folder / "model.tflite")
    return npu.call("serving_default", {"x": x.astype(slot["dtype"])}, ["y"])["y"]


@pytest.mark.parametrize(("inputs", "body"), CASES, ids=[body for _, body in CASES])
def test_the_npu_takes_the_rewritten_op_and_gets_it_right(npu, tmp_path, inputs, body):
    source, model = converted(inputs, body, strict=True)
    x = drawn_inputs(source, {}, {})["x"].clip(-2, 2)
    got, [want] = on_npu(npu, tmp_path, model, x), run_onnx(source, {"x": x})
    np.testing.assert_allclose(got, want, rtol=0.02, atol=0.005)


def test_a_norm_of_thousands_is_right_in_the_emulator_and_passes_the_check(npu, tmp_path):
    source, model = converted("float[1,4,64] x", "y = LayerNormalization(x, gain)")
    x = normal(1, 4, 64) * 3000
    assert snr(on_npu(npu, tmp_path, model, x), *run_onnx(source, {"x": x})) > 40
    report = model.check({"x": x})
    assert report.passed
    assert "checked on the CPU, and in Qualcomm's emulator" in report.to_dict()["notes"]


def test_the_check_fails_what_overflows_only_on_the_npu(npu):
    _, model = converted("float[1,64] x", "e = Exp(x) a = Add(e, e) y = Sqrt(a)")
    report = model.check({"x": normal(1, 64) + 14})
    assert [run["passed"] for run in report.to_dict()["runs"]] == [True, False]


def test_the_check_says_when_it_stays_on_the_cpu():
    source, model = converted("float[2,5] x", "y = Mod<fmod=1>(x, large)")
    assert_matches(model, source, [{"x": normal(2, 5)}])
    report = model.check()
    assert report.passed
    assert any("ops that fall back" in note for note in report.to_dict()["notes"])


@pytest.mark.parametrize("scheme", ["int8-weights", "int4", "bfloat16"])
def test_schemes_that_break_the_compiler_are_refused(scheme):
    with pytest.raises(tflconv.ConversionError, match="choose another scheme"):
        tflconv.convert(EXAMPLE, target="hexagon", dim={"batch": 1}, quantize=scheme)


def test_an_op_without_an_integer_kernel_stays_float_on_the_npu(npu, tmp_path):
    graph = "(float[1,8,6,6] x) => (y) { a = Conv(x, w) b = Conv<group=8>(a, d) y = Conv(b, w) }"
    source = onnx_model(graph, w=normal(8, 8, 1, 1), d=normal(8, 1, 3, 3))
    options = {"quantize": "int16x8", "calibration": {"x": normal(8, 8, 6, 6)}, "strict": True}
    model = tflconv.convert(source, target="hexagon", **options)
    assert (model.summary["ops"]["CONV_2D"], model.summary["ops"]["DEPTHWISE_CONV_2D"]) == (2, 1)
    assert "int16x8" in model.summary["quantization"]["schemes"]
    x = normal(8, 8, 6, 6)[:1]
    assert snr(on_npu(npu, tmp_path, model, x), *run_onnx(source, {"x": x})) > 30
    assert model.check().passed


def test_only_the_op_whose_size_depends_on_data_is_refused():
    with pytest.raises(tflconv.ConversionError) as error:
        converted("float[6] x", "i = NonZero(x) f = Cast<to=1>(i) y = Sin(f)")
    assert [problem.node for problem in error.value.problems] == ["i"]
