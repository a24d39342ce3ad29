"""What rules keep off a coarse grid."""

import numpy as np
import pytest

import tflconv
from tests.quantized_support import quantized, samples_for, weight_types
from tests.support import File, normal, onnx_model, run_onnx, snr
from tflconv.quant.calibration.observe import Workload


def by_rule(model, scheme, least_db, samples=None, **options):
    return quantized(model, least_db, samples, quantize=scheme, **options)


def test_open_sizes_stay_exact_beyond_the_samples():
    model = onnx_model(
        """(float[n,64] x) => (y) <float half = {0.5}> {
            a = MatMul(x, w) size = Shape<end=1>(x) real = Cast<to=1>(size)
            factor = Mul(real, half) y = Mul(a, factor) }""",
        w=normal(64, 64) / 8,
    )
    file = by_rule(model, "int8", 30, samples_for(model, n=6), feeds=[{"x": normal(40, 64)}])
    assert weight_types(file, "FULLY_CONNECTED") == ["INT8"]


def test_an_index_picks_the_same_row():
    model = onnx_model(
        """(float[20] x) => (y) <float bins = {60}, float middle = {400}> {
            scaled = Mul(x, bins) place = Add(scaled, middle) index = Cast<to=7>(place)
            rows = Gather(table, index) y = MatMul(rows, w) }""",
        table=normal(800, 32),
        w=normal(32, 48),
    )
    by_rule(model, "int8", 30)


@pytest.mark.parametrize("scheme", ["int4", "int8-weights", "int8"])
def test_angles_are_not_rounded(scheme):
    model = onnx_model(
        """(float[40,32] x) => (y) {
            t = MatMul(x, frequencies) s = Sin(t) c = Cos(t) b = Add(s, c) y = MatMul(b, w) }""",
        frequencies=normal(32, 64) * 20,
        w=normal(64, 64),
    )
    file = by_rule(model, scheme, 17)
    assert weight_types(file, "FULLY_CONNECTED")[0] == "FLOAT32"
    assert "is an angle" in " ".join(file.warnings)


@pytest.mark.parametrize("scheme", ["int8-dynamic", "int8"])
@pytest.mark.parametrize(
    ("middle", "first"),
    [("Mul(a, a)", "FLOAT32"), ("Max(magnitudes, least)", "FLOAT32"), ("Sigmoid(a)", "INT8")],
)
def test_a_formula_before_a_logarithm_stays_float_and_a_network_does_not(scheme, middle, first):
    model = onnx_model(
        f"""(float[40,64] x) => (y) {{
            a = MatMul(x, w) magnitudes = Abs(a) p = {middle} l = Log(p) y = MatMul(l, v) }}""",
        w=normal(64, 64) / 3,
        v=normal(64, 64, seed=1),
        least=np.float32(1e-5),
    )
    file = by_rule(model, scheme, 30)
    assert weight_types(file, "FULLY_CONNECTED")[0] == first


def test_a_magnified_tail_is_not_clipped():
    model = onnx_model(
        """(float[300,16] x) => (y) <float least = {0.001}> {
            a = Gemm(x, w, b) s = Sigmoid(a) d = Add(s, least) y = Reciprocal(d) }""",
        w=normal(16, 1) / 2,
        b=np.float32([-4]),
    )
    by_rule(model, "int8", 28)


def test_faint_scores_survive():
    graph = "(float[20,32] x) => (y) { a = Gemm(x, w, b) y = Sigmoid(a) }"
    by_rule(onnx_model(graph, w=normal(32, 40) / 8, b=np.full(40, -9, np.float32)), "int8", 25)


def attention(tokens):
    return onnx_model(
        f"""(float[{tokens},32] x) => (y) {{
            q = MatMul(x, w) t = Transpose(x) s = MatMul(q, t) p = Softmax(s)
            v = Gemm(x, u, b) m = MatMul(p, v) y = MatMul(m, u) }}""",
        w=normal(32, 32) / 60,
        u=normal(32, 32, seed=1) / 6,
        b=normal(32),
    )


def result_type(file, code):
    op = file.operators[file.opcodes.index(code)]
    return file.tensors[op["outputs"][0]]["type"]


def test_attention_stays_in_xnnpack():
    file = by_rule(attention(8), "int8", 28)
    assert result_type(file, "SOFTMAX") == result_type(file, "BATCH_MATMUL") == "FLOAT32"


@pytest.mark.parametrize(("tokens", "stored"), [(8, "INT8"), (200, "FLOAT32")])
def test_only_a_short_softmax_has_integers(tokens, stored):
    model = attention(tokens)
    converted = tflconv.convert(
        model, quantize="int8", io_type="int8", calibration=samples_for(model, 4)
    )
    assert result_type(File(bytes(converted)), "SOFTMAX") == stored
    assert converted.summary["quantization"]["measured"]["first_db"] > 25


def test_a_mean_does_not_overflow():
    model = onnx_model(
        """(float[1,1,400,400] x) => (y) {
            a = Conv(x, w, b) s = Sigmoid(a) m = GlobalAveragePool(s) y = Conv(m, v) }""",
        w=normal(2, 1, 1, 1),
        b=np.float32([2, 3]),
        v=normal(4, 2, 1, 1),
    )
    by_rule(model, "int16x8", 35, samples_for(model, 2))


@pytest.mark.parametrize(
    ("scheme", "spreads", "mean", "least_db"),
    [
        ("int8-weights", np.logspace(-2, 2, 32), 0, 38),
        ("int8", np.logspace(-2, 2, 32), 0, 30),
        ("int8-weights", np.ones(32), 30, 38),
        ("float16", np.full(32, 32768), 0, 65),
    ],
)
def test_standardizing_costs_the_next_weights_nothing(scheme, spreads, mean, least_db):
    model = onnx_model(
        """(float[1,32,6,5] x) => (y) {
            even = BatchNormalization<epsilon=1e-12>(x, one, zero, mean, variance)
            y = Conv(even, w) }""",
        one=np.ones(32, np.float32),
        zero=np.zeros(32, np.float32),
        mean=np.full(32, mean, np.float32),
        variance=np.float32(spreads) ** 2,
        w=normal(24, 32, 3, 3) / 20,
    )
    scale = np.float32(spreads)[:, None, None]
    samples = [{"x": each["x"] * scale + mean} for each in samples_for(model)]
    given = samples if scheme == "int8" else None
    by_rule(model, scheme, least_db, samples, calibration=given)


def test_a_state_turns_its_channels_on_both_sides():
    model = onnx_model(
        """(float[1,4,4,4] x, float[1,4,4,4] h) => (y, next) {
            before = Conv<pads=[1,1,1,1]>(h, w) y = Add(before, x) next = Tanh(y) }""",
        w=normal(4, 4, 3, 3) / 5,
    )
    converted = tflconv.convert(model, state={"h": "next"}, channels_last=["h"])
    x, h = normal(1, 4, 4, 4), np.zeros((1, 4, 4, 4), np.float32)
    for _ in range(3):
        want, h = run_onnx(model, {"x": x, "h": h})
        assert snr(converted(x)["y"], want) > 80


def test_a_class_that_no_sample_has_is_not_clipped():
    model = onnx_model(
        "(float[1,64] x) => (y) { z = MatMul(x, w) y = Softmax(z) }",
        w=np.eye(64, dtype="f") + normal(64, 64) / 64,
    )

    def of_class(index):
        return {"x": normal(1, 64, seed=index) / 2 + 7 * np.eye(64, dtype="f")[index]}

    samples = [of_class(index) for index in range(12)]
    file = by_rule(model, "int8", 30, samples, feeds=[of_class(40), of_class(50)])
    assert weight_types(file, "FULLY_CONNECTED") == ["INT8"]


def speaker(width):
    """Each token lasts as long as a network says, and a network of `width` gives the sound."""
    return onnx_model(
        """(float[40,32] x) => (y) <float zero = {0}, float one = {1}, int64[1] last = {1}> {
            a = MatMul(x, timing) r = Sigmoid(a) m = ReduceSum(r, last) durations = Ceil(m)
            total = ReduceSum<keepdims=0>(durations) steps = Range(zero, total, one)
            column = Unsqueeze(steps, last) times = Div(column, total) b = Mul(times, tones)
            t = Tanh(b) noise = RandomNormalLike(t) n = Add(t, noise) y = MatMul(n, voice) }""",
        timing=normal(32, 256),
        tones=normal(64),
        voice=normal(64, width) / 8,
    )


@pytest.mark.parametrize("scheme", ["int4", "int8-dynamic", "int8"])
def test_a_network_that_gives_a_length_stays_float_and_the_output_is_measured(scheme):
    model = speaker(256)
    samples = samples_for(model, 6)
    converted = tflconv.convert(model, quantize=scheme, calibration=samples)
    for each in samples:
        assert converted(**each)["y"].shape == run_onnx(model, each)[0].shape
    assert "the length of an output" in " ".join(converted.summary["warnings"])
    measured = converted.summary["quantization"]["measured"]
    assert measured["output"] == "y" and 15 < measured["first_db"] < 50


def test_the_work_of_a_computed_length_is_counted(monkeypatch):
    counted = []
    macs = Workload.macs
    monkeypatch.setattr(Workload, "macs", lambda work: counted.append(macs(work)) or counted[-1])
    model = speaker(256)
    samples = samples_for(model, 2)
    tflconv.convert(model, quantize="int8-dynamic", calibration=samples)
    [steps, _] = run_onnx(model, samples[0])[0].shape
    assert counted[0] == pytest.approx(40 * 32 * 256 + steps * 64 * 256, rel=0.01)


def test_a_length_does_not_keep_most_of_a_model_in_float():
    file = File(bytes(tflconv.convert(speaker(32), quantize="int8-dynamic")))
    assert weight_types(file, "FULLY_CONNECTED").count("INT8") == 2


@pytest.mark.parametrize(
    ("side", "options", "first"),
    [(130, {}, "FLOAT32"), (32, {}, "INT8"), (130, {"io_type": "int8"}, "INT8")],
)
def test_a_large_picture_is_first_convolved_in_float(side, options, first):
    model = onnx_model(
        f"""(float[1,3,{side},{side}] x) => (y) {{
            a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, stem) r = Relu(a) y = Conv(r, w) }}""",
        stem=normal(16, 3, 3, 3),
        w=normal(16, 16, 3, 3),
    )
    samples = samples_for(model, 2)
    converted = tflconv.convert(model, quantize="int8", calibration=samples, **options)
    file = File(bytes(converted))
    assert weight_types(file, "CONV_2D") == [first, "INT8"]
    assert file.opcodes.count("QUANTIZE") <= 1
    assert converted.summary["quantization"]["measured"]["first_db"] > 28


def test_a_tiny_layer_amid_floats_stays_float():
    model = onnx_model(
        """(float[20,64] x) => (y) {
            a = MatMul(x, w) e = Exp(a) b = MatMul(e, tiny) y = Sigmoid(b) }""",
        w=normal(64, 32) / 32,
        tiny=normal(32, 4) / 8,
    )
    assert weight_types(by_rule(model, "int8", 30), "FULLY_CONNECTED") == ["INT8", "FLOAT32"]
