"""Full-integer schemes."""

import numpy as np
import pytest

import tflconv
from tests import test_int8_kernels as kernels
from tests.quantized_support import measured, network, quantized, real, samples_for
from tests.support import File, normal, onnx_model, run_onnx, snr
from tflconv.legalize.builtins.registry import CONSTRAINTS
from tflconv.quant import equalization, integer, rounding

SCHEMES = {"int8": ("INT8", 24), "int16x8": ("INT16", 34)}
MORE_CASES = [
    ("MEAN", "r = GlobalAveragePool(a)", None),
    ("ADD", "u = Unsqueeze(a, i1) v = Unsqueeze(b, i2) r = Add(u, v)", None),
    (
        "DEPTH_TO_SPACE",
        "k = DequantizeLinear(w, step) r = ConvTranspose<strides=[3,3]>(a, k)",
        None,
    ),
]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("code", "body"), [case[:2] for case in kernels.CASES + MORE_CASES])
def test_every_kernel_runs_on_both_paths(code, body, scheme, tmp_path):
    # Multiplying by one makes plain float weights of what the cases dequantize.
    weights = kernels.STORED | {
        name: x.astype(np.float32) / 100 for name, x in kernels.STORED.items() if x.dtype == np.int8
    }
    for call in ("DequantizeLinear<axis=0>", "DequantizeLinear<axis=1>", "DequantizeLinear"):
        body = body.replace(call, "Mul").replace(", steps)", ", one)")
    graph = f"(float[N,4,6,6] x, float[N,4,6,6] z) => (r) {{ a = Add(x, z) b = Sub(x, z) {body} }}"
    model, (stored, least_db) = onnx_model(graph, opset=20, **weights), SCHEMES[scheme]
    recipe = tmp_path / "recipe.toml"  # an op that a rule names gets its kernel, however slow
    recipe.write_text(f'default = "{scheme}"\n[[rule]]\nnodes = "*"\nscheme = "{scheme}"')
    file = quantized(model, least_db, samples_for(model, 4, N=2), recipe=recipe)
    if code != "HARD_SWISH" and (scheme == "int8" or CONSTRAINTS[code].has_int16):
        assert kernels.result_types(file, code) <= {stored, "INT32"}
        assert stored in {tensor["type"] for tensor in file.tensors}


@pytest.mark.parametrize(
    ("scheme", "io_type"), [("int8", "int8"), ("int8", "uint8"), ("int16x8", "int16")]
)
def test_integer_inputs_and_outputs_leave_no_float(scheme, io_type):
    model, samples = network(), samples_for(network())
    converted = tflconv.convert(model, quantize=scheme, io_type=io_type, calibration=samples)
    assert "FLOAT32" not in {tensor["type"] for tensor in File(bytes(converted)).tensors}
    [slot] = converted.summary["signatures"]["serving_default"]["outputs"]
    y = converted(**samples[0])["y"]
    assert y.dtype == io_type
    assert snr(real(y, slot), run_onnx(model, samples[0])[0]) > 25
    assert converted.check()


def test_camera_bytes_reach_the_integer_kernels():
    model = network()
    pixels = [{"x": np.uint8((each["x"] * 40 + 128).clip(0, 255))} for each in samples_for(model)]
    options = {"input_types": {"x": "uint8"}, "mean": 128, "std": 40}
    converted = tflconv.convert(model, quantize="int8", calibration=pixels, **options)
    assert converted.summary["ops"]["DEQUANTIZE"] == 1
    [want] = run_onnx(model, {"x": (pixels[0]["x"] - np.float32(128)) / 40})
    assert snr(converted(**pixels[0])["y"], want) > 25
    assert converted.check()


def uneven(activation):
    """Its middle channels differ a hundredfold, and the second layer evens them out again."""
    spread = np.geomspace(1, 100, 16, dtype=np.float32).reshape(16, 1, 1, 1)
    return onnx_model(
        f"""(float[1,16,8,8] x) => (y) {{
            a = Conv(x, w) h = {activation}(a) y = Conv<group=16, pads=[1,1,1,1]>(h, d) }}""",
        w=normal(16, 16, 1, 1) * spread,
        d=normal(16, 1, 3, 3) / spread,
    )


@pytest.mark.parametrize("activation", ["Relu", "HardSwish", "LeakyRelu<alpha=0.2>"])
def test_equalization_pays(activation, monkeypatch):
    model, samples = uneven(activation), samples_for(uneven(activation))
    file = quantized(model, 25, samples, quantize="int8")
    assert not {"HARD_SWISH", "MAXIMUM", "MINIMUM"} & set(file.opcodes)
    even = measured(model, samples, quantize="int8")
    monkeypatch.setattr(equalization, "_LEAST_SPREAD", np.inf)
    assert even > measured(model, samples, quantize="int8") + 8


def test_equalization_leaves_alone_what_others_read():
    model = uneven("Relu")
    model.graph.output.add().name = "h"
    quantized(model, 12, quantize="int8")


def test_outliers_move_into_the_weights(monkeypatch):
    gains = np.where(np.arange(64) < 2, 60, 1).astype(np.float32)
    graph = "(float[8,64] x) => (y) { n = LayerNormalization(x, gains) y = MatMul(n, w) }"
    model = onnx_model(graph, gains=gains, w=normal(64, 64) / gains[:, None])
    moved = measured(model, samples_for(model), quantize="int8")
    monkeypatch.setattr(integer, "_INPUT_BALANCE", 0)
    assert moved > measured(model, samples_for(model), quantize="int8") + 8


def test_the_bias_makes_up_for_rounded_weights(monkeypatch):
    model = onnx_model("(float[8,256] x) => (y) { y = MatMul(x, w) }", w=normal(256, 8) ** 5)
    samples = [{"x": each["x"] / 10 + 3} for each in samples_for(model)]
    corrected = measured(model, samples, quantize="int16x8")
    monkeypatch.setattr(rounding, "mean_error", lambda *_: 0)
    assert corrected > measured(model, samples, quantize="int16x8") + 10


@pytest.mark.parametrize("method", ["least-error", "percentile"])
def test_ranges_give_up_rare_outliers_that_do_not_matter(method):
    graph = "(float[4000,8] x) => (y) { a = MatMul(x, w) y = Tanh(a) }"
    model = onnx_model(graph, w=normal(8, 8) / 3)
    samples = samples_for(model, 4)
    samples[0]["x"][0] *= 25
    widest = measured(model, samples, quantize="int8", ranges="min-max")
    assert measured(model, samples, quantize="int8", ranges=method) > widest + 1.5


def detector():
    return onnx_model(
        """(float[20,32] x) => (y) {
            b = MatMul(x, wb) s = MatMul(x, ws) p = Sigmoid(s) y = Concat<axis=1>(b, p) }""",
        wb=normal(32, 4) * 50,
        ws=normal(32, 40) / 4,
    )


def test_boxes_do_not_drown_the_scores():
    model, samples = detector(), samples_for(detector())
    converted = tflconv.convert(model, quantize="int8", calibration=samples)
    got, [want] = converted(**samples[0])["y"], run_onnx(model, samples[0])
    assert snr(got[:, 4:], want[:, 4:]) > 30
    assert any("very different ranges" in warning for warning in converted.summary["warnings"])


def test_scores_beside_boxes_never_share_a_grid():
    options = {"quantize": "int8", "calibration": samples_for(detector())}
    with pytest.raises(tflconv.ConversionError, match="'y' joins very different ranges"):
        tflconv.convert(detector(), io_type="int8", **options)
    converted = tflconv.convert(detector(), target="ethos-u55", **options)
    slots = converted.summary["signatures"]["serving_default"]
    assert [slots[side][0]["dtype"] for side in ("inputs", "outputs")] == ["int8", "float32"]


@pytest.mark.parametrize("never", [-1e4, -3.4e38, -np.inf])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_mask_does_not_ruin_attention(never, scheme):
    model = onnx_model(
        """(float[6,32] x) => (y) {
            q = MatMul(x, w) t = Transpose(x) s = MatMul(q, t) m = Add(s, mask)
            p = Softmax(m) v = MatMul(p, x) y = MatMul(v, w) }""",
        w=normal(32, 32) / 30,
        mask=np.triu(np.full((6, 6), never, np.float32), 1),
    )
    quantized(model, 25, quantize=scheme)


def test_dead_channels_and_constant_tensors_load():
    weights = normal(8, 8)
    weights[:, 0], weights[:, 1] = 0, 1e-20
    graph = "(float[4,8] x) => (y, z) { y = Gemm(x, w, b) a = Gemm(x, w, low) z = Relu(a) }"
    model = onnx_model(graph, w=weights, b=normal(8), low=np.full(8, -1e3, np.float32))
    samples = samples_for(model)
    converted = tflconv.convert(model, quantize="int8", calibration=samples)
    for feeds in samples:
        got = converted(**feeds)
        assert snr(got["y"], run_onnx(model, feeds)[0]) > 30
        assert not got["z"].any()


def test_a_product_with_extreme_outliers_stays_float():
    graph = """(float[64,64] x) => (y) {
        a = MatMul(x, w) s = Sigmoid(a) p = Mul(s, gains) y = MatMul(p, v) }"""
    gains = np.ones((64, 64), np.float32)
    gains[0, 0] = 3000
    model = onnx_model(
        graph, w=normal(64, 64) / 8, gains=gains, v=normal(64, 64) / gains[0, :, None]
    )
    [warning] = quantized(model, 14, quantize="int8").warnings
    assert "dwarf the rest" in warning
