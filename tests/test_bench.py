import json
import sys

import numpy as np
import onnx
import pytest
from flatbuffers.table import Table
from typer.testing import CliRunner

import tflconv
from benchmarks import speed
from benchmarks.converters import measure
from benchmarks.tables import table
from tests.support import ROOT, normal, onnx_model
from tflconv import cli
from tflconv.schema.fields import fields_of

pytestmark = pytest.mark.own_children

SPLIT = """(float[N, 256] x) => (y) {
    [first] a = MatMul(x, w) [middle] b = CumSum(a, axis) [last] y = MatMul(b, w) }"""


def written(folder, graph, options=None, **weights):
    onnx.save(onnx_model(graph, **weights), folder / "m.onnx")
    tflconv.convert(folder / "m.onnx", folder / "m.tflite", **options or {})
    return folder / "m.tflite"


@pytest.fixture
def split(tmp_path):
    return written(tmp_path, SPLIT, w=normal(256, 256), axis=1)


def bench(*arguments):
    return CliRunner().invoke(cli.app, ["bench", "--runs", "2", *map(str, arguments)])


def measured(*arguments):
    result = bench(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["signatures"]


def test_an_op_outside_splits_the_partition(split, tmp_path):
    result = bench(split, "--shape", "x=512,?", "--save", tmp_path / "times.json")
    assert "x: float32[512, 256]" in result.stdout
    assert "2 of 3 ops in 2 partitions" in result.stdout
    assert "1 CUMSUM at " in result.stdout
    saved = json.loads((tmp_path / "times.json").read_text())
    assert saved["format"] == 1
    report = saved["signatures"]["serving_default"]
    assert report["latency_ms"]["runs"] == 2
    # The profiler and the interpreter's list of nodes are two witnesses of the same thing.
    [left] = (op for op in report["ops"] if not op["xnnpack"])
    assert report["outside"] == [{key: left[key] for key in ("op", "subgraph", "index", "tensor")}]
    assert any(op["xnnpack"] for op in report["ops"])


def test_each_signature_is_described(tmp_path):
    options = {"signatures": {"one": {"N": 1}, "four": {"N": 4}}}
    file = written(tmp_path, SPLIT, options, w=normal(256, 256), axis=1)
    reports = measured(file)
    assert [r["inputs"][0]["shape"][0] for r in map(reports.get, ("one", "four"))] == [1, 4]
    assert {r["outside"][0]["subgraph"] for r in reports.values()} == {0, 1}
    assert [r["partitions"] for r in reports.values()] == [2, 2]
    assert list(measured(file, "--signature", "four")) == ["four"]


def test_the_ops_of_a_loop_count_once_for_each_step(tmp_path):
    graph = """(float[4, 8] x, int64 n) => (y) {
        y = Loop(n, "", x) <body = step (int64 i, bool go, float[4, 8] h) => (on, next) {
            on = Identity(go) t = Tanh(h) next = CumSum(t, axis) }> }"""
    np.savez(tmp_path / "in.npz", n=7)
    file = written(tmp_path, graph, axis=1)
    [report] = measured(file, "--ops", "--inputs", tmp_path / "in.npz").values()
    assert report["partitions"] == 1
    assert {"WHILE", "CUMSUM"} <= {op["op"] for op in report["outside"]}
    calls = {op["op"]: op["calls"] for op in report["ops"]}
    assert calls["CUMSUM"] == 7
    assert "WHILE" not in calls


def test_outputs_of_sizes_known_only_at_run_time_are_profiled(tmp_path):
    file = written(tmp_path, "(float[N] x) => (y) { y = NonZero(x) }")
    [report] = measured(file, "--ops", "--shape", "x=9").values()
    assert "WHERE" in {op["op"] for op in report["ops"]}


def test_seeded_indices_fit_a_table_of_one_row(tmp_path):
    file = written(tmp_path, "(float[N, 4] t, int64[3] i) => (y) { y = Gather(t, i) }")
    assert measured(file, "--shape", "t=1,4")["serving_default"]["latency_ms"]["runs"] == 2
    np.savez(tmp_path / "in.npz", i=[0, 1, 99])
    result = bench(file, "--inputs", tmp_path / "in.npz")
    assert result.exit_code == 1
    assert "LiteRT cannot run 'serving_default'" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--shape z=1", "no input named 'z'"),
        ("--shape x=1", "has 2 axes"),
        ("--shape x=1,3", "float32[?, 256]"),
        ("--signature other", "no signature 'other'"),
        ("--threads 0", "--threads is 0"),
    ],
)
def test_wrong_options_are_explained(split, arguments, message):
    result = bench(split, *arguments.split())
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_file_without_signatures_runs_its_first_subgraph(split):
    data = bytearray(split.read_bytes())
    model = Table(data, int.from_bytes(data[:4], "little"))
    start = model.Vector(model.Offset(4 + 2 * fields_of("Model")["signature_defs"].slot))
    data[start - 4 : start] = bytes(4)
    split.write_bytes(data)
    report = measured(split, "--ops")[""]
    assert (report["partitions"], report["profile_problem"]) == (2, "the file has no signature")


def test_variables_inside_xnnpack_are_not_listed_as_outside(tmp_path):
    graph = "(float[2, 8] x, float[2, 8] h) => (y, next) { next = Add(x, h) y = Tanh(next) }"
    file = written(tmp_path, graph, {"state": {"h": "next"}})
    report = measured(file, "--ops")["serving_default"]
    ran = {op["op"] for op in report["ops"] if not op["xnnpack"]}
    left = {op["op"] for op in report["outside"] if op["subgraph"] == 0}
    assert left - {"CALL_ONCE"} == ran - {"CALL_ONCE"}


def test_bad_files_are_refused_and_none_is_overwritten(split):
    for file in (split.with_suffix(".onnx"), split.with_suffix(".missing"), split.parent):
        result = bench(file)
        assert result.exit_code == 1
        assert "Traceback" not in result.stderr
    before = split.read_bytes()
    assert bench(split, "--save", split).exit_code != 0
    assert split.read_bytes() == before


@pytest.mark.skipif(sys.platform == "win32", reason="the benchmark needs wait4")
@pytest.mark.parametrize("op", ["Tanh", "Sigmoid"])
def test_the_benchmark_races_only_files_that_are_right(tmp_path, capsys, monkeypatch, op):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (kept := tmp_path / "work" / "m").mkdir(parents=True)
    written(kept, f"(float[2, 8] x) => (y) {{ y = {op}(x) }}").rename(kept / "onnx2tf-fixed.tflite")
    (kept / "onnx2tf-fixed.json").write_text("[3.0, 1000000, null]")
    onnx.save(onnx_model("(float[2, 8] x) => (y) { y = Tanh(x) }"), tmp_path / "m.onnx")
    words = [tmp_path, "--work", kept.parent, "--json", tmp_path / "all.json", "--reuse-peers"]
    assert speed.main([*map(str, words), "--repeats", "1", "--seconds", "0"]) == 0
    [result] = json.loads((tmp_path / "all.json").read_text())
    assert {"tflconv", "ONNX Runtime"} <= result["milliseconds"].keys()
    assert ("onnx2tf" in result["milliseconds"]) == (op == "Tanh")
    assert ("y is wrong" in capsys.readouterr().out) == (op != "Tanh")


@pytest.mark.skipif(sys.platform == "win32", reason="the benchmark needs wait4")
def test_the_meter_sees_the_peak_of_the_command_alone(tmp_path):
    small, large = (
        measure(
            [sys.executable, "-S", "-c", f"b'x' * {size}; raise SystemExit('no')"], tmp_path, 60
        )
        for size in (1, 100_000_000)
    )
    assert small.peak_bytes < 40e6 < 100e6 < large.peak_bytes
    assert small.problem == "status 1: no"


def test_ratios_get_a_geometric_mean_of_the_rows_that_have_them():
    text = table(["Model", "s", "a / b"], [["x|y", 1.0, 2.0], ["z", 1.0, 8.0], ["w", 1.0, None]])
    assert text.splitlines()[2] == "| x\\|y | 1.00 | 2.00 |"
    assert text.splitlines()[-1] == "| **geometric mean** |  | **4.00** |"
