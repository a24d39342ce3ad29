"""What rounding learns from samples, and what it does without them."""

import json

import numpy as np
import pytest

import tflconv
from tests.quantized_support import (
    as_asked,
    measured,
    network,
    quantized,
    samples_for,
    weight_types,
)
from tests.support import File, normal, onnx_model
from tflconv.ir.constants import const, evaluate
from tflconv.quant import moments, rounding, weight_only
from tflconv.quant.statistics import TensorStatistics, load_moments


def smooth(*shape, count=8):
    """Pictures whose channels are bright or dark all over, on a background that is not zero."""
    flat = (*shape[:2], 1, 1)
    return [{"x": 2 + normal(*flat, seed=i) + normal(*shape, seed=i) / 20} for i in range(count)]


def edges(*shape):
    weights = normal(*shape)
    return weights - weights.mean((2, 3), keepdims=True)


@pytest.mark.parametrize(
    ("groups", "attributes"),
    [
        (1, "pads=[1,1,1,1]"),
        (1, 'strides=[2,2], auto_pad="SAME_UPPER"'),
        (4, "dilations=[2,1]"),
        (64, "strides=[2,2]"),
    ],
)
def test_moments_are_those_of_the_rows_that_the_weights_multiply(tmp_path, groups, attributes):
    weights, saved = normal(128, 64 // groups, 3, 3), tmp_path / "statistics.npz"
    graph = f"(float[2,64,8,7] x) => (y) {{ y = Conv<group={groups}, {attributes}>(x, w) }}"
    model, samples = onnx_model(graph, w=weights), smooth(2, 64, 8, 7, count=3)
    tflconv.convert(model, quantize="int8-weights", calibration=samples, save_statistics=saved)
    [seen] = load_moments(saved).layers.values()
    exact = tflconv.convert(model)
    results = [exact(**each)["y"].swapaxes(0, 1).reshape(128, -1) for each in samples]
    results = np.concatenate([np.zeros((128, 1)), *results], 1)
    rows = weights.transpose(0, 2, 3, 1).reshape(groups, 128 // groups, -1)
    means = np.einsum("grc,gc->gr", rows, seen.mean).ravel()
    variances = ((rows @ seen.covariance) * rows).sum(2).ravel()
    np.testing.assert_allclose(means, results.mean(1), rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(variances, results.var(1), rtol=1e-2)


@pytest.mark.parametrize("scheme", ["int8-weights", "int8-dynamic"])
def test_samples_help_at_8_bits(scheme):
    model = onnx_model("(float[64,64] x) => (y) { y = MatMul(x, w) }", w=normal(64, 8 * 4) ** 3)
    samples = [{"x": normal(64, 4, seed=i) @ normal(4, 64)} for i in range(9)]
    plain = measured(model, samples, quantize=scheme, calibration=None)
    assert measured(model, samples, quantize=scheme) > plain + 3


def test_samples_help_a_depthwise_layer():
    graph = "(float[16,128,3,3] x) => (y) { y = Conv<group=128>(x, w) }"
    model = onnx_model(graph, w=normal(128, 1, 3, 3))
    pattern = normal(1, 128, 3, 3, seed=9)
    samples = [{"x": pattern * normal(16, 128, 1, 1, seed=i)} for i in range(8)]
    plain = measured(model, samples, quantize="int8-weights", calibration=None)
    assert measured(model, samples, quantize="int8-weights") > plain + 3


def test_without_samples_the_errors_of_each_window_and_row_cancel():
    weights = normal(40, 9 * 32)
    windows = np.arange(9 * 32).reshape(9, 32).T
    codes, scales, _ = rounding.round_matrix(const(weights), rounding.Format(8), alike=windows)
    errors = (weights / scales - evaluate(codes)).reshape(40, 9, 32)
    assert abs(errors).max() < 1 and abs(errors.sum(1)).max() < 1
    assert abs(errors.sum((1, 2))).max() < 0.501
    assert abs(evaluate(codes)).max() == 127


def test_a_very_wide_layer_has_its_bias_corrected(monkeypatch):
    monkeypatch.setattr(moments, "MAX_COLUMNS", 32)
    model = onnx_model("(float[16,64] x) => (y) { y = MatMul(x, w) }", w=normal(64, 64))
    samples = [{"x": normal(1, 64) + normal(16, 64, seed=i) / 20} for i in range(1, 9)]
    plain = measured(model, samples, quantize="int8-weights", calibration=None)
    assert measured(model, samples, quantize="int8-weights") > plain + 15


def test_int4_gives_a_convolution_4_bits_only_with_samples():
    model = onnx_model("(float[1,32,9,9] x) => (y) { y = Conv(x, w) }", w=edges(32, 32, 3, 3))
    samples = smooth(1, 32, 9, 9)
    file = quantized(model, 10, samples, quantize="int4", calibration=None)
    assert weight_types(file, "CONV_2D") == ["INT8"]
    file = File(bytes(as_asked(model, quantize="int4", calibration=samples)))
    [stored] = (each for each in file.tensors if each["type"] == "INT4")
    assert len(stored["quantization"]["scale"]) == 32


def residual_stack(rows="256"):
    steps = " ".join(f"m{i} = MatMul(x{i}, w{i}) x{i + 1} = Add(x{i}, m{i})" for i in range(5))
    weights = {f"w{i}": normal(48, 48, seed=i) / 10 for i in range(5)}
    return onnx_model(f"(float[{rows},48] x0) => (x5) {{ {steps} }}", **weights)


def test_later_layers_make_up_for_earlier_ones():
    model = residual_stack("N")
    # With each layer rounded by itself, it keeps 20 dB.
    assert measured(model, samples_for(model, N=256), quantize="int4") > 25


def test_a_stored_fit_is_not_used_for_another_recipe(tmp_path):
    model, saved = residual_stack(), tmp_path / "statistics.npz"
    samples = samples_for(model)
    tflconv.convert(model, quantize="int4", calibration=samples, save_statistics=saved)
    options = {"quantize": "int8-weights", "calibration": None}
    plain = measured(model, samples, **options)
    assert measured(model, samples, statistics=saved, **options) > plain - 1


def test_fitting_passes_sizes_branches_and_ops_with_several_results(tmp_path):
    graph = """(float[N,S,64] x, bool c) => (y) <int64[1] k = {32}> {
        a = MatMul(x, w) s = Shape(a) r = Reshape(a, s) v, i = TopK(r, k) b = MatMul(v, u)
        t = If(c) <then_branch = p () => (float[N,S,64] o) { o = Neg(b) },
                   else_branch = q () => (float[N,S,64] e) { e = Tanh(b) }>
        y = MatMul(t, z) }"""
    model = onnx_model(graph, w=normal(64, 64) / 8, u=normal(32, 64) / 8, z=normal(64, 64, seed=1))
    samples = [{"x": normal(2, 20 + i, 64, seed=i), "c": np.array(i % 2 == 0)} for i in range(8)]
    saved = tmp_path / "statistics.npz"
    tflconv.convert(model, quantize="int4", calibration=samples, save_statistics=saved)
    assert load_moments(saved).recipe
    quantized(model, 15, samples, quantize="int4")


def test_a_stored_gram_matrix_still_guides_4_bits(tmp_path):
    model = onnx_model("(float[16,64] x) => (y) { y = MatMul(x, w) }", w=normal(64, 64))
    samples = [{"x": normal(16, 6, seed=i) @ normal(6, 64)} for i in range(9)]
    saved, rows = tmp_path / "statistics.npz", np.concatenate([each["x"] for each in samples])
    seen = TensorStatistics(64)
    seen.add(rows)
    arrays = {f"0.{field}": getattr(seen, field) for field in seen.FIELDS}
    header = json.dumps({"format": 1, "tensors": ["0.serving_default/x/Param/64/0/rows"]}).encode()
    arrays |= {"0.gram": rows.T @ rows, "statistics": np.frombuffer(header, np.uint8)}
    np.savez(saved, **arrays)
    options = {"quantize": "int4", "calibration": None}
    plain = measured(model, samples, **options)
    assert measured(model, samples, statistics=saved, **options) > plain + 6


@pytest.mark.parametrize("scheme", ["int8-weights", "int8-dynamic"])
def test_saved_moments_give_the_same_file(tmp_path, scheme):
    saved, samples = tmp_path / "statistics.npz", samples_for(network(), 3)
    first = tflconv.convert(network(), quantize=scheme, calibration=samples, save_statistics=saved)
    assert bytes(tflconv.convert(network(), quantize=scheme, statistics=saved)) == bytes(first)
    other = tflconv.convert(residual_stack(), quantize=scheme, statistics=saved)
    assert "calibrate again" in other.summary["warnings"][0]


@pytest.mark.parametrize("has_samples", [False, True])
def test_signatures_share_one_rounding(monkeypatch, has_samples):
    calls = []

    def counted(*arguments):
        calls.append(arguments)
        return rounding.round_matrix(*arguments)

    monkeypatch.setattr(weight_only, "round_matrix", counted)
    signatures = {"one": {"N": 1}, "many": {"N": 32}}
    samples = {key: [normal(sizes["N"], 48)] for key, sizes in signatures.items()}
    options = {"signatures": signatures, "calibration": samples if has_samples else None}
    tflconv.convert(residual_stack("N"), quantize="int4", **options)
    assert len(calls) == 5


def outlier_model(shape):
    """Two layers read a normalization that has a few large gains, as in a transformer."""
    gains = np.where(np.arange(256) % 100 == 0, 40, 1).astype(np.float32)
    graph = f"""(float[{shape},256] x) => (y) {{
        n = LayerNormalization(x, gains) a = MatMul(n, v) b = MatMul(n, w) y = Mul(a, b) }}"""
    v, w = (normal(256, 256, seed=seed) / np.sqrt(gains[:, None]) for seed in (0, 1))
    return onnx_model(graph, gains=gains, v=v, w=w)


@pytest.mark.parametrize("shape", ["2,8", "2,S", "N,S"])
def test_layers_with_the_same_data_share_a_rotation(shape):
    feeds = [{"x": normal(2, 8, 256)}, {"x": normal(2, 3, 256)}][: 2 if "S" in shape else 1]
    file = quantized(outlier_model(shape), 30, feeds, quantize="int8-dynamic", calibration=None)
    assert weight_types(file, "FULLY_CONNECTED") == ["FLOAT32", "INT8", "INT8"]


@pytest.mark.parametrize(("scheme", "least_db"), [("int8-dynamic", 35), ("int8", 26)])
def test_rotation_pays(scheme, least_db):
    """Without it, they keep 19 and 25 dB."""
    model = outlier_model("2,32")
    assert measured(model, samples_for(model), quantize=scheme) > least_db


def test_a_gpu_gets_no_rotation():
    converted = tflconv.convert(outlier_model("2,8"), quantize="int8-dynamic", target="gpu")
    assert "FLOAT32" not in weight_types(File(bytes(converted)), "FULLY_CONNECTED")


@pytest.mark.parametrize("scheme", ["int8-weights", "int8-dynamic"])
def test_a_table_with_a_few_large_columns_keeps_the_others(scheme):
    gains = np.where(np.arange(128) == 5, 50, 1).astype(np.float32)
    graph = "(int64[N,S] ids) => (y) { e = Gather(w, ids) y = Div(e, gains) }"
    model = onnx_model(graph, w=normal(2048, 128) * gains, gains=gains)
    quantized(model, 36, samples_for(model, N=2, S=3), quantize=scheme, calibration=None)


@pytest.mark.parametrize("length", ["1200", "T"])
def test_quiet_parts_of_a_waveform_survive(length):
    graph = f"""(float[1,1,{length}] x) => (y) {{
        a = Conv<strides=[5]>(x, first) r = Relu(a) b = Conv<strides=[2]>(r, second)
        y = LpNormalization<axis=1>(b) }}"""
    model = onnx_model(graph, first=normal(128, 1, 10), second=normal(128, 128, 7))
    samples = [{"x": normal(1, 1, 1200) * np.logspace(0, -3, 1200, dtype=np.float32)}]
    quantized(model, 30, samples, quantize="int8-dynamic", calibration=None)


def test_without_samples_errors_cancel_among_channels_of_like_bias():
    graph = """(float[1,128,4,4] x) => (y) {
        d = Conv<group=128>(x, depth, bias) h = HardSwish(d) y = Conv(h, point) }"""
    weights = {"depth": normal(128, 1, 2, 2) / 50, "bias": normal(128) * 3}
    model = onnx_model(graph, point=normal(64, 128, 1, 1), **weights)
    options = {"quantize": "int8-weights", "calibration": None}
    assert measured(model, samples_for(model, 1), **options) > 50  # and 44 if they do not


def test_rows_of_4_bits_mean_the_same_to_the_built_in_kernel():
    """It misreads -8."""
    model = onnx_model("(float[64,64] x) => (y) { y = MatMul(x, w) }", w=normal(64, 64))
    assert weight_types(quantized(model, 18, quantize="int4"), "FULLY_CONNECTED") == ["INT4"]
