"""`tflconv check`: pairing any file with its source, and judging it."""

import json
import sys

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import tflconv
from tests.support import normal, onnx_model
from tflconv import cli
from tflconv.checking.compare import compare

TWO_WAYS = """(float[N,3,H,W] image, float[N,4] a, float[N,4] b) => (maps, sum, difference) {
    maps = Conv(image, w)
    sum = Add(a, b)
    difference = Sub(a, b)
}"""
CACHED = """(float[1,new,2] x, float[1,past,2] past_k) => (y, present_k) {
    present_k = Concat<axis=1>(past_k, x)
    total = ReduceSum(present_k, axes)
    y = Add(x, total)
}"""
W = normal(3, 3, 1, 1)


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Checks `source` against what `written`, or else `source` itself, converts to."""
    monkeypatch.chdir(tmp_path)

    def run(source, *words, written=None, **options):
        sources = source if isinstance(source, dict) else {"": source}
        for key, model in sources.items():
            onnx.save(model, f"{key}_.onnx")
        tflconv.convert(written or source, "f.tflite", **options)
        names = [f"{key}={key}_.onnx".lstrip("=") for key in sources]
        result = CliRunner().invoke(cli.app, ["check", *names, "f.tflite", "--json", *words])
        printed = json.loads(result.stdout)
        return result.exit_code, printed.get("check", printed)

    return run


def test_values_pair_what_names_and_sizes_cannot(check):
    foreign = """(float[1,4] p, float[1,3,3,3] "image:0", float[1,4] q) => (o0, o1, o2) {
        o0 = Sub(q, p)
        o1 = Add(q, p)
        o2 = Conv("image:0", w)
    }"""
    options = {"written": onnx_model(foreign, w=W), "channels_last": ["image:0", "o2"]}
    status, report = check(onnx_model(TWO_WAYS, w=W), **options)
    assert status == 0
    assert report["notes"] == [
        "the file's input for 'image' is 'image:0', channels-last",
        "the file's input for 'a' is 'q'",
        "the file's input for 'b' is 'p'",
        "the file's output for 'maps' is 'o2', channels-last",
        "the file's output for 'sum' is 'o1'",
        "the file's output for 'difference' is 'o0'",
    ]


def test_outputs_that_kept_their_names_cannot_trade_places(check):
    swapped = TWO_WAYS.replace("sum = Add", "sum = Sub").replace("ence = Sub", "ence = Add")
    status, report = check(onnx_model(TWO_WAYS, w=W), written=onnx_model(swapped, w=W))
    assert (status, [y["passed"] for y in report["runs"][0]["outputs"]]) == (3, [1, 0, 0])


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ("(float[3] x) => (y, z) { y = Relu(x) z = Neg(x) }", "the file takes x float32[3], and"),
        ("(float[2] x) => (y) { y = Relu(x) }", "no output for 'z'"),
    ],
)
def test_another_interface_is_a_mismatch(check, written, problem):
    source = onnx_model("(float[2] x) => (y, z) { y = Relu(x) z = Neg(x) }")
    status, report = check(source, written=onnx_model(written))
    assert (status, problem in report["runs"][0]["problem"]) == (3, True)


def test_state_and_signatures_are_read_off_the_file(check):
    sizes = {"prefill": {"new": 3, "past": 0}, "decode": {"new": 1}}
    source, options = onnx_model(CACHED, axes=[1]), {"state": {"past_k": "present_k"}}
    status, report = check(source, signatures=sizes, **options)
    assert (status, {run["signature"] for run in report["runs"]}) == (0, sizes.keys())
    forgetful = onnx_model(CACHED.replace("Sum(present_k", "Sum(x"), axes=[1])
    status, report = check(source, written=forgetful, **options)
    assert (status, [run["passed"] for run in report["runs"]]) == (3, [True, False])
    assert report["divergence"]["op"] == "ReduceSum"


def test_every_source_needs_its_signature(check):
    a, b = (onnx_model(f"(float[2] x) => (y) {{ y = {op}(x) }}") for op in ("Relu", "Neg"))
    assert check({"a": a, "b": b})[0] == 0
    status, report = check({"a": a, "b": b}, written={"a": a})
    assert (status, report["runs"][-1]["problem"]) == (3, "the file has no signature for it")


def test_bytes_and_inputs_in_the_layout_of_the_source(check):
    source = onnx_model("(float[1,3,4,5] x) => (y) { y = Conv(x, w) }", w=W)
    np.savez("in.npz", x=normal(1, 3, 4, 5))
    options = {"channels_last": "x", "input_types": {"x": "uint8"}, "mean": "90,120,130", "std": 50}
    assert check(source, "--mean=90,120,130", "--std=50", "--inputs=in.npz", **options)[0] == 0
    assert check(source, "--mean=130,120,90", "--std=50", **options)[0] == 3
    assert "give --mean and --std" in " ".join(check(source, **options)[1]["notes"])


def test_a_missing_runtime_is_no_failed_check(monkeypatch):
    source = onnx_model("(float[2] x) => (y) { y = Relu(x) }")
    model = tflconv.convert(source, target="micro")
    monkeypatch.setitem(sys.modules, "tflite_micro", None)
    with pytest.raises(tflconv.RunError, match="pip install tflite-micro"):
        model.check()


def test_each_part_of_a_quantized_output_must_keep_its_signal(check):
    graph = """(float[1,64] x) => (y) {
        large = MatMul(x, w)
        small = %s(x)
        y = Concat<axis=1>(large, small)
    }"""
    source, wrong = (onnx_model(graph % op, w=normal(64, 64) * 100) for op in ("Sigmoid", "Tanh"))
    status, report = check(source, written=wrong, quantize="int8-dynamic")
    verdicts = {y["name"]: y["passed"] for y in report["runs"][0]["outputs"]}
    assert (status, verdicts) == (3, {"y[:, :64]": True, "y[:, 64:]": False})


def test_a_quantized_file_is_held_to_min_snr(check):
    source = onnx_model("(float[4,64] x) => (y) { y = MatMul(x, w) }", w=normal(64, 64))
    assert check(source, quantize="int8-dynamic")[0] == 0
    assert check(source, "--min-snr=60", quantize="int8-dynamic")[0] == 3


def test_quantized_weights_alone_excuse_nothing(check):
    graph = "(float[4,64] x) => (y) { w = DequantizeLinear(codes, scale) y = MatMul(x, w) }"
    codes = (normal(64, 64) * 30).astype(np.int8)
    source, off = (onnx_model(graph, codes=codes, scale=np.float32(s)) for s in (0.1, 0.102))
    assert check(source)[0] == 0
    assert check(source, written=off)[0] == 3


def test_a_source_that_we_refuse_can_still_judge_a_file(check):
    graph = "(float[4] x) => (y) { text = Cast<to=8>(x) y = Cast<to=1>(text) }"
    with pytest.raises(tflconv.ConversionError):
        tflconv.convert(onnx_model(graph))
    same = onnx_model("(float[4] x) => (y) { y = Identity(x) }")
    assert check(onnx_model(graph), written=same)[0] == 0


def test_a_cut_file_is_checked_with_the_same_cut(check):
    source = onnx_model("(float[9] x) => (y) { a = Exp(x) b = Sin(a) y = Neg(b) }")
    assert check(source, "--from=a", "--to=b", from_tensors="a", to_tensors="b")[0] == 0
    assert tflconv.convert(source, to_tensors="b").check()


def test_a_nan_has_no_error_to_report():
    verdict = compare("y", np.float32([1, np.nan]), np.float32([1, 2]))
    assert (verdict.passed, verdict.max_error) == (False, None)


@pytest.mark.parametrize(
    "graph",
    [
        "(float[2,T] x, int64[2] sizes) => (a, b) { a, b = Split<axis=1>(x, sizes) }",
        """(float[3] x, int64 trips, int64 at) => (y) { none = SequenceEmpty()
            all = Loop(trips, "", none) <body = step (int64 i, bool go, seq(float[3]) some)
                => (bool on, seq(float[3]) more) {
                on = Identity(go) more = SequenceInsert(some, x) }>
            y = SequenceAt(all, at) }""",
    ],
)
def test_counts_that_must_suit_the_other_inputs_are_found(graph):
    assert tflconv.convert(onnx_model(graph)).check()
