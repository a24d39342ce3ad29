"""Schemes that shrink the weights and leave the activations float."""

import numpy as np
import pytest

import tflconv
from tests.quantized_support import measured, network, quantized, samples_for, weight_types
from tests.support import File, normal, onnx_model, snr


@pytest.mark.parametrize(
    ("scheme", "least_db", "share"),
    [
        ("float16", 60, 0.56),
        ("bfloat16", 42, 0.56),
        ("int8-weights", 36, 0.38),
        ("int8-dynamic", 30, 0.38),
    ],
)
def test_a_scheme_shrinks_the_file_and_holds_at_other_sizes(scheme, least_db, share):
    model = network("N,32,H,W", window=3)
    feeds = [{"x": normal(1, 32, 5, 9)}, {"x": normal(3, 32, 8, 8)}]
    file = quantized(model, least_db, feeds, feeds, quantize=scheme, calibration=None)
    assert len(file.data) < share * len(bytes(tflconv.convert(model)))


@pytest.mark.parametrize(
    ("has_samples", "least_db", "convolution_bits", "dense_bits", "other_bytes"),
    [(False, 19, 8, 4.5, 6_500), (True, 15, 4, 4, 20_000)],
)
def test_int4_gives_convolutions_4_bits_only_with_samples(
    has_samples, least_db, convolution_bits, dense_bits, other_bytes
):
    """Without samples, each 32 weights of a dense layer also have a float16 scale."""
    window, dense = normal(128, 128, 3, 3) / 32, normal(512, 128) / 8
    model = onnx_model(
        """(float[N,128,H,W] x) => (y) {
            a = Conv<pads=[1,1,1,1]>(x, window) r = Relu(a) m = GlobalMaxPool(r) f = Flatten(m)
            y = Gemm<transB=1>(f, dense) }""",
        window=window,
        dense=dense,
    )
    samples = samples_for(model, N=4, H=6, W=6)
    feeds = [{"x": normal(1, 128, 5, 9)}, {"x": normal(3, 128, 8, 8)}]
    calibration = samples if has_samples else None
    file = quantized(model, least_db, samples, feeds, quantize="int4", calibration=calibration)
    types = weight_types(file, "CONV_2D") + weight_types(file, "FULLY_CONNECTED")
    rounded = [each for each in types if each != "FLOAT32"]  # a rotation is float
    assert rounded == [f"INT{convolution_bits}", "INT4"]
    weight_bytes = (window.size * convolution_bits + dense.size * dense_bits) / 8
    # With samples, each row has a scale, a zero point and a bias.
    assert 0 < len(file.data) - weight_bytes < other_bytes


@pytest.mark.parametrize("shape", ["1,32,9,8", "N,32,H,W"])
@pytest.mark.parametrize(
    ("window", "attributes"),
    [
        ((3, 3), "pads=[1,1,1,1]"),
        ((3, 3), "strides=[2,2], pads=[1,1,1,1]"),
        ((3, 2), "strides=[2,3], pads=[0,0,1,0]"),
        ((1, 1), "strides=[2,2]"),
        ((2, 3), "dilations=[2,3], pads=[1,3,1,3]"),
        ((5, 1), "pads=[2,0,2,0]"),
        ((1, 7), "pads=[0,3,0,3]"),
    ],
)
def test_a_convolution_becomes_a_4_bit_dense_layer(tmp_path, shape, window, attributes):
    # Weights on the grid leave only the rounding of the data.
    weights = np.random.default_rng(0).integers(-8, 8, (40, 32, *window)).astype(np.float32)
    model = onnx_model(f"(float[{shape}] x) => (y) {{ y = Conv<{attributes}>(x, w) }}", w=weights)
    feeds = [{"x": normal(1, 32, 9, 8)}, {"x": normal(2, 32, 12, 7)}][: 1 + ("N" in shape)]
    recipe = tmp_path / "recipe.toml"
    recipe.write_text('format = 1\ndefault = "int4"\n[[rule]]\nops = "Conv"\nscheme = "int4"\n')
    file = quantized(model, 30, feeds, feeds, recipe=recipe, calibration=None)
    assert weight_types(file, "FULLY_CONNECTED") == ["INT4"]


@pytest.mark.parametrize("scheme", ["float16", "bfloat16", "int8-dynamic", "int4", "int8"])
def test_tied_weights_are_stored_once(scheme):
    model = onnx_model(
        "(int64[N,S] ids) => (y) { e = Gather(w, ids) t = Transpose(w) y = MatMul(e, t) }",
        w=normal(2048, 128),
    )
    file = quantized(model, 30, samples_for(model, N=2, S=3), quantize=scheme)
    assert len(file.data) < 2048 * 128 * (2 if "float" in scheme else 1) * 1.3


@pytest.mark.parametrize(("scheme", "stored"), [("int8-dynamic", "INT8"), ("int4", "INT4")])
def test_embeddings_are_quantized_by_row(scheme, stored):
    table = normal(100, 64) * np.float32(10.0) ** np.arange(-3, 2).repeat(20)[:, None].astype("f")
    model = onnx_model("(int64[N,S] ids) => (y) { y = Gather(w, ids) }", w=table)
    feeds = [{"ids": np.int64([[0, 5, -99]])}, {"ids": np.int64([[99], [-1]])}]
    file = quantized(model, 18, feeds, feeds, quantize=scheme, calibration=None)
    assert weight_types(file, "EMBEDDING_LOOKUP") == [stored]


@pytest.mark.parametrize("scheme", ["float16", "int8-dynamic", "int4"])
def test_zero_rows_load_and_huge_weights_stay_float(scheme):
    quiet, huge = normal(64, 64), normal(64, 64, seed=1)
    quiet[:, :8], huge[0, 0] = 0, 1e6
    graph = "(float[2,64] x) => (y, z) { y = MatMul(x, quiet) z = MatMul(x, huge) }"
    file = quantized(onnx_model(graph, quiet=quiet, huge=huge), 17, quantize=scheme)
    assert weight_types(file, "FULLY_CONNECTED")[-1] == "FLOAT32"


def dense():
    return onnx_model("(float[16,64] x) => (y) { y = MatMul(x, w) }", w=normal(64, 64))


def test_samples_let_4_bit_errors_cancel():
    mixing = normal(6, 64)
    samples = [
        {"x": normal(16, 6, seed=i) @ mixing + normal(16, 64, seed=i) / 20} for i in range(9)
    ]
    plain = measured(dense(), samples, quantize="int4", calibration=None)
    assert measured(dense(), samples, quantize="int4") > plain + 6


def test_the_search_for_4_bit_scales_pays():
    samples, blocks = samples_for(dense()), normal(64, 64).reshape(2, 32, 64)
    unclipped = np.maximum(blocks.max(1) / 7, blocks.min(1) / -8)[:, None]
    rounded = (np.rint(blocks / unclipped) * unclipped).reshape(64, 64)
    x = np.array([each["x"] for each in samples])
    plain = snr(x @ rounded, x @ normal(64, 64))
    assert measured(dense(), samples, quantize="int4", calibration=None) > plain + 0.3


def test_small_dense_layers_keep_8_bits_under_int4():
    graph = "(float[2,512] x) => (y, z) { y = MatMul(x, large) z = MatMul(x, small) }"
    model = onnx_model(graph, large=normal(512, 512), small=normal(512, 16))
    file = File(bytes(tflconv.convert(model, quantize="int4")))
    assert weight_types(file, "FULLY_CONNECTED") == ["INT4", "INT8"]


def test_layers_in_loops_are_quantized():
    graph = "(float[S,1,64] x) => (y) { y = GRU<hidden_size=64>(x, w, r) }"
    model = onnx_model(graph, w=normal(1, 192, 64) / 8, r=normal(1, 192, 64, seed=1) / 8)
    for scheme in ("int8-dynamic", "int8"):
        file = quantized(model, 25, samples_for(model, S=5), quantize=scheme)
        assert len(file.data) < 0.45 * len(bytes(tflconv.convert(model)))


def test_a_model_without_weights_says_so():
    model = onnx_model("(float[4] x) => (y) { y = Relu(x) }")
    [warning] = tflconv.convert(model, quantize="int4").summary["warnings"]
    assert "nothing was quantized" in warning


@pytest.mark.parametrize("activation", ["Identity(a)", "Relu(a)", "Clip(a, zero, six)"])
@pytest.mark.parametrize(
    ("scheme", "least_db", "scale"),
    [("bfloat16", 45, 1), ("bfloat16", 45, 1e-8), ("bfloat16", 45, 1e7), ("float16", 60, 1e-8)],
)
def test_16_bit_weights_of_any_size_are_stored_as_float16(scheme, least_db, scale, activation):
    graph = f"""(float[1,32,5,4] x) => (y) <float zero = {{0}}, float six = {{6}}> {{
        a = Conv(x, w, b) y = {activation} }}"""
    model = onnx_model(graph, w=normal(24, 32, 3, 3) * scale / 16, b=normal(24) * min(scale, 1))
    samples = [{"x": normal(1, 32, 5, 4) / max(scale, 1)}]
    file = quantized(model, least_db, samples, quantize=scheme, calibration=None)
    assert set(weight_types(file, "DEQUANTIZE")) == {"FLOAT16"} and "CAST" not in file.opcodes
    assert ("MUL" in file.opcodes) == (scale != 1)


def test_bfloat16_keeps_a_range_that_no_factor_brings_into_float16():
    scales = np.float32(10.0) ** np.linspace(-9, 9, 64, dtype=np.float32)
    model = onnx_model("(float[2,64] x) => (y) { y = MatMul(x, w) }", w=(normal(64, 64) * scales).T)
    samples = [{"x": normal(2, 64) / scales}]
    file = quantized(model, 45, samples, quantize="bfloat16", calibration=None)
    assert weight_types(file, "CAST") == ["BFLOAT16"]
