"""A quantized file is measured on its samples, and mended if it falls short."""

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import tflconv
from tests.quantized_support import network, real, samples_for
from tests.support import normal, onnx_model, run_onnx, snr
from tflconv import cli
from tflconv.quant.calibration import sensitivity


def cancelling(gap, then="y = MatMul(s, u)", depth=4):
    """Two layers give almost the same, and their difference counts. The others are harmless."""
    steps = " ".join(f"m{n} = MatMul(x{n}, k{n}) x{n + 1} = Tanh(m{n})" for n in range(depth))
    w = normal(64, 64) / 8
    return onnx_model(
        f"""(float[32,64] x0) => (y) {{ {steps}
            a = MatMul(x{depth}, w) b = MatMul(x{depth}, v) s = Sub(a, b) {then} }}""",
        w=w,
        v=w + normal(64, 64, seed=1) * np.float32(gap / 8),
        u=normal(64, 64, seed=2),
        **{f"k{n}": normal(64, 64, seed=3 + n) / 8 for n in range(depth)},
    )


def measured(model, scheme, **options):
    converted = tflconv.convert(model, quantize=scheme, calibration=samples_for(model), **options)
    return converted, converted.summary["quantization"]["measured"]


def unseen_db(converted, model):
    [sample] = samples_for(model, 1)
    [slot] = converted.summary["signatures"]["serving_default"]["outputs"]
    return snr(real(converted(**sample)["y"], slot), run_onnx(model, sample)[0])


def test_a_good_file_is_only_measured():
    converted, found = measured(network(), "int8")
    assert (found["raised"], found["output"]) == ([], "y")
    assert found["snr_db"] == pytest.approx(unseen_db(converted, network()), abs=3)
    assert f"measured  {found['snr_db']} dB" in str(converted)


@pytest.mark.parametrize("scheme", ["int8", "int8-dynamic", "int8-weights", "int16x8"])
def test_only_the_layers_at_fault_are_raised(scheme):
    model = cancelling(0.01)
    converted, found = measured(model, scheme)
    assert {op["node"] for op in found["raised"]} == {"a", "b"}
    assert found["first_db"] < 10 < 20 < unseen_db(converted, model)


def test_neighbours_that_are_switched_together_are_still_told_apart(monkeypatch):
    monkeypatch.setattr(sensitivity, "_MOST_RUNS", 5)
    model = cancelling(0.01, depth=12)
    converted, found = measured(model, "int8-weights")
    assert {"a", "b"} <= {op["node"] for op in found["raised"]}
    assert len(found["raised"]) <= 4 and unseen_db(converted, model) > 20


def test_scores_are_judged_in_place_of_the_choice_among_them():
    _, found = measured(cancelling(0.01, "y = ArgMax<axis=1>(s)"), "int8-dynamic")
    assert {op["node"] for op in found["raised"]} == {"a", "b"}
    best = "k = Constant<value_ints=[3]>() t, i = TopK(s, k) y = GatherElements<axis=1>(x0, i)"
    assert measured(cancelling(1, best), "int8-dynamic")[1]["raised"] == []


def test_noise_that_the_target_cannot_mend_ends_with_status_3(tmp_path, monkeypatch):
    model = cancelling(0.0005)
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "samples.npy", [each["x0"] for each in samples_for(model)])
    monkeypatch.chdir(tmp_path)
    words = "convert model.onnx --quantize int8 --calibration samples.npy --target"
    result = CliRunner().invoke(cli.app, f"{words} ethos-u55")
    assert (result.exit_code, "'y' comes out as noise" in result.stderr) == (3, True)
    assert CliRunner().invoke(cli.app, f"{words} micro").exit_code == 0
    with pytest.raises(tflconv.ConversionError, match="comes out as noise") as caught:
        measured(model, "int8", target="ethos-u55")
    assert caught.value.model.layer_errors()[0]["node"] == "s"


def test_an_npu_gets_16_bits_where_8_fail():
    graph = """(float[32,64] x) => (y) {
        k = MatMul(x, u) a = Gemm(k, w, far) r = Relu(a) b = Gemm(r, w, back) y = Tanh(b) }"""
    w, far = normal(64, 64) / 8, np.full(64, 150, np.float32)
    model = onnx_model(graph, u=w, w=np.sign(w) / 8, far=far, back=-far @ np.sign(w) / 8)
    converted, found = measured(model, "int8", target="ethos-u55", strict=True)
    assert {op["scheme"] for op in found["raised"]} == {"int16x8"}
    assert found["first_db"] < 18 < found["snr_db"]
    assert unseen_db(converted, model) > 18


def test_a_budget_for_a_microcontroller_starts_from_int8():
    converted = tflconv.convert(
        network(), target="micro", min_snr=20, calibration=samples_for(network())
    )
    assert list(converted.summary["quantization"]["schemes"]) == ["int8"]


def test_a_budget_counts_time():
    graph = "(float[1,32,12,12] x) => (y) { a = Conv(x, w) r = Relu(a) y = Conv(r, v) }"
    model = onnx_model(graph, w=normal(32, 32, 3, 3), v=normal(32, 32, 3, 3, seed=1))
    options = {"min_snr": 8, "calibration": samples_for(model)}
    schemes = tflconv.convert(model, **options).summary["quantization"]["schemes"]
    assert "int8-dynamic" in schemes
    asked = tflconv.convert(model, quantize="int4", **options)
    assert asked.summary["quantization"]["schemes"] == {"int4": 2}


def test_a_tflite_source_with_state_needs_no_samples_for_its_reset():
    graph = "(float[1,64] x, float[1,64] h) => (y, next) { next = Add(h, x) y = MatMul(next, w) }"
    source = bytes(tflconv.convert(onnx_model(graph, w=normal(64, 64)), state={"h": "next"}))
    samples = [np.ones((1, 64), np.float32)] * 20
    converted = tflconv.convert(source, quantize="int8", calibration=samples)
    *_, last = (converted(x)["y"] for x in samples)
    assert snr(last, 20 * normal(64, 64).sum(0)) > 20


def test_an_app_gets_a_more_exact_file():
    graph = """(float[1,3,8,8] x) => (y) {
        row = Flatten(x) a = MatMul(row, w) b = MatMul(row, v) y = Sub(a, b) }"""
    w = normal(192, 256) / 8
    model = onnx_model(graph, w=w, v=w + normal(192, 256, seed=1) * np.float32(0.16 / 8))
    _, plain = measured(model, "int8")
    _, in_app = measured(model, "int8", app="image-embedder", mean=127.5, std=127.5)
    assert plain["raised"] == [] and in_app["raised"]
    assert in_app["snr_db"] > 24 > plain["snr_db"]
