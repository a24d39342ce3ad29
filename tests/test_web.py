"""Files for `--target web`, in LiteRT.js."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tflconv
from tests.support import EXAMPLE, ROOT, assert_close, normal, onnx_model, require_tool, run_onnx

LOOKUP = """(int64[1,N] ids, bool[1,N] kept, double[4] shift)
    => (float[1,N,4] y, int64[1,N] best, bool[1,N] is_large) <int64[1] last = {-1}> {
    rows = Gather(table, ids)
    wide = Unsqueeze(kept, last)
    offset = Cast<to=1>(shift)
    y = Where(wide, rows, offset)
    best = ArgMax<axis=2, keepdims=0>(y)
    peak = ReduceMax<keepdims=0>(y, last)
    is_large = Greater(peak, one)
}"""
WEIGHTS = {"table": normal(9, 4), "one": np.float32(1)}
FEEDS = {
    "ids": np.int64([[8, 0, -2]]),
    "kept": np.array([[True, False, True]]),
    "shift": np.float64([0.5, -1, 2, 0]),
}


@pytest.fixture(scope="module")
def in_litert_js():
    """The outputs of a file by name, for feeds by name."""
    prefix = Path(os.environ.get("LITERT_JS", ROOT / "build" / "litert-js"))
    package = prefix.absolute() / "node_modules" / "@litertjs" / "core"
    how = "Node.js and LiteRT.js: npm install --prefix build/litert-js @litertjs/core"
    require_tool(shutil.which("node") and package.exists(), how)

    def run(file, feeds):
        given = {k: {"shape": x.shape, "data": x.ravel().tolist()} for k, x in feeds.items()}
        command = ["node", Path(__file__).with_name("litert_js.mjs"), package, file]
        done = subprocess.run(command, input=json.dumps(given), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        outputs = json.loads(done.stdout.splitlines()[-1])
        return {k: np.array(y["data"], y["dtype"]).reshape(y["shape"]) for k, y in outputs.items()}

    return run


def types_of(model):
    [signature] = model.summary["signatures"].values()
    return [slot["dtype"] for side in ("inputs", "outputs") for slot in signature[side]]


def test_litert_js_runs_a_model_whose_types_it_lacks(in_litert_js, tmp_path):
    source = onnx_model(LOOKUP, **WEIGHTS)
    tflconv.convert(source, tmp_path / "web.tflite", target="web", dim={"N": 3})
    got = in_litert_js(tmp_path / "web.tflite", FEEDS)
    for y, want in zip(source.graph.output, run_onnx(source, FEEDS), strict=True):
        assert_close(got[y.name].astype(want.dtype), want)


@pytest.mark.parametrize("is_tflite", [False, True])
def test_the_summary_names_each_change_of_type_and_the_check_follows_it(tmp_path, is_tflite):
    source = onnx_model(LOOKUP.replace("double", "float"), **WEIGHTS)
    if is_tflite:
        source.graph.output.pop(1)  # of TFL ops, no range is known
        tflconv.convert(source, tmp_path / "plain.tflite", dim={"N": 3})
        model = tflconv.convert(tmp_path / "plain.tflite", target="web")
    else:
        model = tflconv.convert(source, target="web", dim={"N": 3})
    feeds = FEEDS | {"shift": np.float32(FEEDS["shift"])}
    for got, want in zip(model(**feeds).values(), run_onnx(source, feeds), strict=True):
        assert_close(got.astype(want.dtype), want)
    assert types_of(model)[:4] == ["int32", "uint8", "float32", "float32"]
    assert types_of(model)[-1] == "uint8"
    assert any("'ids' is int32" in warning for warning in model.summary["warnings"])
    assert model.check().passed


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        ("(float[N] x) => (y) { y = Sin(x) }", "--dim N=SIZE"),
        ("(float[6] x) => (y) { i = NonZero(x) y = Cast<to=1>(i) }", "'y' depends on data"),
        ("(int64[6] x) => (y) { y = Mul(x, x) }", "cannot pass the output 'y', which is int64"),
    ],
)
def test_what_litert_js_would_reject_or_cut_is_refused(graph, words):
    with pytest.raises(tflconv.ConversionError, match=words):
        tflconv.convert(onnx_model(graph), target="web")


def test_a_size_inside_may_depend_on_data():
    graph = "(float[6] x) => (y) { i = NonZero(x) f = Cast<to=1>(i) y = ReduceSum(f) }"
    assert "WHERE" in tflconv.convert(onnx_model(graph), target="web").summary["ops"]


def test_int8_at_the_edges_is_refused():
    options = {"quantize": "int8", "calibration": EXAMPLE.with_name("digits-samples.npz")}
    with pytest.raises(tflconv.ConversionError, match="--io-type"):
        tflconv.convert(EXAMPLE, target="web", dim={"batch": 1}, io_type="int8", **options)
