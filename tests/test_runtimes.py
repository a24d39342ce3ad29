"""Files on the older runtimes that apps ship, and the forms that they have for them."""

import numpy as np
import pytest

import tflconv
from benchmarks import runtimes
from tests.quantized_support import samples_for
from tests.runtime_support import assert_right_on, results_on
from tests.support import (
    ROOT,
    convert_and_compare,
    drawn_inputs,
    normal,
    onnx_model,
)
from tflconv.legalize.builtins.releases import GATES, LITERT, Release, parse_release
from tflconv.legalize.builtins.versions import runtime_of

TFLITE_2_14 = "tflite-runtime==2.14.0"
LITERT_1_0, LITERT_1_2, LITERT_1_3 = (f"ai-edge-litert=={n}" for n in ("1.0.1", "1.2.0", "1.3.0"))
DENSE = "(float[A,B,64] x) => (y) { p = MatMul(x, w) y = Relu(p) }"


def assert_refused_by(runtime, file, calls):
    with pytest.raises(runtimes.Refused, match="Didn't find op for builtin opcode"):
        results_on(runtime, file, calls)


def feeds_for(model, **sizes):
    return drawn_inputs(model, sizes, {})


def operands(file, code):
    op = file.operators[file.opcodes.index(code)]
    return [file.tensors[index] if index >= 0 else None for index in op["inputs"]]


# ---- Releases --------------------------------------------------------------------------------


@pytest.mark.parametrize(
    ("text", "release"),
    [
        ("2.14", Release(2, 14)),
        ("2.1", Release(2, 1)),
        ("litert-2.1", Release(2, 21)),
        ("LiteRT 1.0.1", Release(2, 17)),
        ("1.4", Release(2, 20)),
        ("litert-9.0", max(LITERT.values())),
        ("0.9", None),
        ("new", None),
    ],
)
def test_both_numberings_are_read(text, release):
    assert parse_release(text) == release


def test_the_records_agree_with_the_gates():
    assert all(runtime_of(*gate) == (release, True) for release, gate in GATES.items())


def test_the_manual_has_the_table_of_schemes():
    assert runtimes.table() in (ROOT / "docs" / "runtimes.md").read_text(encoding="utf-8")


# ---- Gates -----------------------------------------------------------------------------------


def test_blocks_are_refused_by_the_runtimes_that_misread_them_and_no_other(tmp_path):
    model = onnx_model(DENSE, w=normal(64, 48))
    calls = [feeds_for(model, A=2, B=3)]
    file = tflconv.convert(model, quantize="int4")
    needs = file.summary["runtime"]
    assert needs == {"tflite": "2.20.0", "litert": "1.3", "needed_by": ["FULLY_CONNECTED"]}
    assert_refused_by(LITERT_1_2, file, calls)
    assert_right_on(LITERT_1_3, model, calls, 15, quantize="int4")
    file.save(tmp_path / "int4.tflite")
    assert_refused_by(LITERT_1_2, tflconv.convert(tmp_path / "int4.tflite"), calls)


@pytest.mark.parametrize(("release", "runtime"), [("2.14", TFLITE_2_14), ("1.2", LITERT_1_2)])
def test_an_older_runtime_gets_another_scheme(release, runtime):
    model = onnx_model(DENSE, w=normal(64, 48))
    calls = [feeds_for(model, A=2, B=3)]
    assert_right_on(runtime, model, calls, 30, quantize="int4", min_runtime=release)


def test_a_batch_may_grow_under_dynamic_range_convolutions():
    model, calls = runtimes.layer_model(runtimes.LAYERS["With an open batch"])
    assert_refused_by(LITERT_1_2, tflconv.convert(model, quantize="int8-dynamic"), calls)
    assert_right_on(LITERT_1_2, model, calls, 30, quantize="int8-dynamic", min_runtime="1.2")


# ---- Forms -----------------------------------------------------------------------------------


def test_a_table_in_blocks_needs_no_runtime_that_knows_them():
    model, calls = runtimes.layer_model(runtimes.LAYERS["Embedding"])
    file = assert_right_on(LITERT_1_3, model, calls[:1], 15, quantize="int4")
    assert operands(file, "EMBEDDING_LOOKUP")[1]["type"] == "INT4"


@pytest.mark.parametrize("bias", [normal(32), normal(32) * 1e5])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [("Conv", (32, 32, 3, 3)), ("Conv<group=32>", (32, 1, 7, 7))],
)
def test_float16_weights_have_a_float16_bias(layer, shape, bias):
    graph = f"(float[1,32,8,8] x) => (y) {{ c = {layer}(x, w, b) y = Relu(c) }}"
    model = onnx_model(graph, w=normal(*shape), b=bias)
    assert_right_on(LITERT_1_2, model, [feeds_for(model)], 55, quantize="float16")


def test_int16_dense_layers_give_matrices():
    model = onnx_model(DENSE, w=normal(64, 48))
    samples = samples_for(model, A=2, B=3)
    assert_right_on(TFLITE_2_14, model, samples[:1], 30, quantize="int16x8", calibration=samples)


@pytest.mark.parametrize(
    ("op", "a", "b"),
    [
        ("Mul", "float[2,3,4,5,6]", "float[1,3,1,5,1]"),
        ("Mul", "float[N,3,4,5,6]", "float[1,3,1,5,1]"),
        ("Mul", "int32[2,3,4,5,6]", "int32[6]"),
        ("Sub", "float[2,2,3,4,5,6]", "float[2,1,3,1,5,1]"),
    ],
)
def test_broadcasts_of_high_rank(op, a, b):
    model = onnx_model(f"({a} a, {b} b) => (y) {{ y = {op}(a, b) }}")
    assert_right_on(TFLITE_2_14, model, [feeds_for(model, N=2)])


def test_a_simple_broadcast_of_high_rank_stays_one_op():
    graph = "(float[N,3,4,5,6] a, float[N,1,1,5,6] b) => (y) { y = Mul(a, b) }"
    assert convert_and_compare(graph, sizes={"N": [2]}).opcodes == ["MUL"]


@pytest.mark.parametrize(("tokens", "is_turned"), [(13, True), ("T", True), (16, False)])
def test_a_product_whose_terms_come_not_in_fours_reads_them_from_rows(tokens, is_turned):
    """The fault needs one of AMD's first Zen cores, so only the form is tested."""
    graph = f"""(float[2,5,{tokens}] p, float[{tokens},2,8] v) => (y) {{
        heads = Transpose<perm=[1,0,2]>(v) y = MatMul(p, heads) }}"""
    file = convert_and_compare(graph, sizes={"T": [7]})
    _, options = file.operators[file.opcodes.index("BATCH_MATMUL")]["builtin_options"]
    assert bool(options["adj_y"]) == is_turned and file.opcodes.count("TRANSPOSE") == 1


def quantized_product(codes, step):
    graph = f"""(float[8,64] x) => (y)
        <float xs = {{0.03}}, float ys = {{{step}}}, int8 z = {{0}}> {{
        q = QuantizeLinear(x, xs, z) d = DequantizeLinear(q, xs, z)
        wd = DequantizeLinear<axis=0>(w, ws) p = Gemm<transB=1>(d, wd)
        r = QuantizeLinear(p, ys, z) y = DequantizeLinear(r, ys, z) }}"""
    scales = np.linspace(0.005, 0.01, 32, dtype=np.float32)
    return convert_and_compare(graph, atol=1.01 * step, w=codes.astype(np.int8), ws=scales)


def test_int8_layers_have_a_bias_and_no_weight_of_minus_128():
    """Either would go wrong on ARM."""
    codes = (normal(32, 64) * 60).clip(-128, 127)
    file = quantized_product(codes, 0.3)
    _, weights, bias = operands(file, "FULLY_CONNECTED")
    assert file.tables["buffers"][weights["buffer"]]["data"].view(np.int8).min() == -127
    assert bias["type"] == "INT32"


def test_weights_are_not_clipped_where_it_would_show():
    file = quantized_product(np.full((32, 64), -128), 0.3)
    assert operands(file, "FULLY_CONNECTED")[1]["type"] == "FLOAT32"


def test_an_empty_constant_has_data():
    """MediaPipe's verifier takes an operand without any for one that nothing writes."""
    file = convert_and_compare("(float[1,1] x) => (float y) { t = Tanh(x) y = Squeeze(t) }")
    index = operands(file, "RESHAPE")[1]["buffer"]
    assert index and file.tables["buffers"][index]["data"].size == 0
    assert file.tables["buffers"][0]["data"] is None


# ---- Empty tensors, NaN and infinity ---------------------------------------------------------

FOUND = "(float[N,4,6,8] all, bool[N] keep) => (y) { x = Compress<axis=0>(all, keep) "
CONSTANTS = {"w": normal(4, 4, 3, 3), "one": [1], "two": [2], "rest": [4, 6]}


@pytest.mark.parametrize(
    ("runtime", "graph"),
    [
        (TFLITE_2_14, "(float[N,4,6,8] x) => (y) { y = Conv(x, w) }"),
        (TFLITE_2_14, FOUND + "y = Conv(x, w) }"),
        (LITERT_1_0, "(float[N,4,8] a, float[N,8,4] b) => (y) { y = MatMul(a, b) }"),
        (LITERT_1_2, "(float[N,4,6] x) => (y) { y = Slice(x, one, two, one) }"),
        (LITERT_1_2, FOUND + "y = Slice(x, one, two, one) }"),
        (
            LITERT_1_3,
            """(float[N] x, float[1,4,1] row) => (y) {
                n = Shape(x) shape = Concat<axis=0>(n, rest) y = Expand(row, shape) }""",
        ),
    ],
)
def test_a_batch_of_nothing(runtime, graph):
    model = onnx_model(graph, **{k: v for k, v in CONSTANTS.items() if f" {k}" in graph})
    assert_right_on(runtime, model, [feeds_for(model, N=n) for n in (5, 0, 3)])


def test_a_newer_runtime_is_spared_the_guards_for_older_ones():
    graph = "(float[N,4,8] a) => (y) { y = Transpose<perm=[0,2,1]>(a) }"
    file = convert_and_compare(graph, sizes={"N": [2, 0]}, options={"min_runtime": "litert-1.3"})
    assert file.opcodes == ["TRANSPOSE"]


@pytest.mark.parametrize(
    "body",
    [
        "y = Max(x, half)",
        "y = Min(x, half)",
        "y = Sign(x)",
        "r = Sqrt(x) y = IsNaN(r)",
    ],
)
def test_nan_is_neither_lost_nor_made(body):
    model = onnx_model(f"(float[2,6] x) => (y) <float half = {{0.5}}> {{ {body} }}")
    x = np.array([[np.nan, 1, np.inf, -1, 0, 4]] * 2, np.float32)
    assert_right_on(LITERT_1_2, model, [{"x": x}])


def test_the_least_integer_over_minus_one():
    """ONNX Runtime may trap on it too."""
    file = tflconv.convert(onnx_model("(int32[2] x) => (y) { y = Div(x, m) }", m=np.int32(-1)))
    for [y] in results_on(LITERT_1_3, file, [{"x": np.int32([-(2**31), 3])}]):
        assert y.tolist() == [-(2**31), -3]


def test_resizing_an_open_number_of_channels_is_kept_from_older_runtimes():
    graph = '(float[2,C,8,4] x) => (y) { y = Resize<mode="linear">(x, "", scales) }'
    model = onnx_model(graph, scales=np.float32([1, 1, 2, 2]))
    calls = [feeds_for(model, C=n) for n in (1, 9)]
    assert_refused_by(LITERT_1_2, tflconv.convert(model), calls)
    assert_right_on(LITERT_1_3, model, calls)


@pytest.mark.parametrize("runtime", [LITERT_1_0, LITERT_1_3])
@pytest.mark.parametrize("op", ["Sub", "Max"])
def test_an_axis_that_grows_from_one_as_another_shrinks(runtime, op):
    model = onnx_model(
        f"(float[A,C,4] x, float[A,1,4] z) => (y) {{ t = Tanh(z) d = {op}(x, t) y = Sigmoid(d) }}"
    )
    assert_right_on(runtime, model, [feeds_for(model, A=90, C=1), feeds_for(model, A=2, C=9)])
