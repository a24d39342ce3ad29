"""The commands and the Python API."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import tflconv
from tests.support import EXAMPLE, ROOT, assert_close, assert_matches, normal, onnx_model, run_onnx
from tflconv import cli
from tflconv.lowering import instrumenting
from tflconv.runtime.litert_runner import LiteRT
from tflconv.runtime.process import Runtime

WRONG_RULE = """
from tflconv import plugin

@plugin.rule("Relu")
def doubled(x):
    return x + x
"""


def convert(*arguments):
    return CliRunner().invoke(cli.convert_app, [str(argument) for argument in arguments])


@pytest.fixture
def model(tmp_path):
    return shutil.copy(EXAMPLE, tmp_path)


@pytest.fixture
def saved(tmp_path):
    def save(graph, **weights):
        onnx.save(onnx_model(graph, **weights), tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return save


def test_the_example_reads_digits():
    samples = np.load(ROOT / "models" / "digits-samples.npz")["image"]
    scores = tflconv.convert(EXAMPLE)(samples)["probabilities"]
    assert scores.argmax(1).tolist() == list(range(10))


def test_the_summary_and_the_default_output(model, tmp_path):
    result = convert(model, "--check")
    assert result.exit_code == 0
    assert "image: float32[batch, 1, 8, 8]" in result.stdout
    assert "check     passed" in result.stdout
    assert (tmp_path / "digits.tflite").read_bytes() == bytes(tflconv.convert(EXAMPLE))


@pytest.mark.parametrize("flags", [("--dim", "batch=3"), ("--shape", "image=3,1,?,8")])
def test_json_with_fixed_sizes(model, flags):
    result = json.loads(
        CliRunner().invoke(cli.app, ["convert", model, "--json", "--check", *flags]).stdout
    )
    assert result["signatures"]["serving_default"]["outputs"][0]["shape"] == [3, 10]
    assert result["check"]["passed"] is True


def test_dump_ir_shows_each_pass(model, tmp_path):
    convert(model, "--dump-ir", tmp_path / "ir")
    first, *_, last = sorted((tmp_path / "ir").iterdir())
    assert "Conv(" in first.read_text()
    assert "CONV_2D" in last.read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--shape", "imgae=1,1,8,8"), "did you mean 'image'?"),
        (("--shape", "image=1,3,8,8"), "does not fit"),
        (("--shape", "image"), "has no '='"),
        (("--dim", "batch=two"), "not a size"),
        (("--dim", "bach=2"), "did you mean 'batch'?"),
        (("--channels-last", "probabilities"), "no image"),
        (("--inputs", "missing.npz"), "cannot be read"),
        (("--colour",), "No such option"),
    ],
)
def test_usage_errors(model, tmp_path, flags, message):
    result = convert(model, *flags)
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert not (tmp_path / "digits.tflite").exists()


def test_the_input_is_never_overwritten(model):
    assert convert(model, "-o", model).exit_code == 2
    with pytest.raises(tflconv.ConversionError):
        tflconv.convert(model).save(model)
    assert Path(model).read_bytes() == EXAMPLE.read_bytes()


def test_a_refusal_lists_every_node_and_keeps_the_old_output(saved, tmp_path):
    path = saved("(float[2] x) => (y) { a = acme.One(x) b = Relu(a) y = acme.Two(b) }")
    (tmp_path / "m.tflite").write_text("old")
    result = convert(path, "--json", "-o", tmp_path / "m.tflite")
    assert result.exit_code == 1
    assert [e["node"] for e in json.loads(result.stdout)["errors"]] == ["a", "y"]
    assert result.stderr.count("hint:") == 2
    assert (tmp_path / "m.tflite").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("data", [b"", b"<html>", EXAMPLE.read_bytes()[:1000], None], ids=range(4))
def test_unreadable_models(tmp_path, data):
    if data is not None:
        (tmp_path / "m.onnx").write_bytes(data)
    result = convert(tmp_path / "m.onnx")
    assert (result.exit_code, "hint:" in result.stderr) == (1, True)


def test_names_cannot_drive_the_terminal(saved):
    result = convert(saved('(float[2] "\x1b[2J") => (y) { y = Relu("\x1b[2J") }'), "--check")
    assert "\x1b" not in result.output
    assert "\\x1b[2J" in result.stdout


def test_a_wrong_file_fails_the_check(saved, tmp_path):
    (wrong := tmp_path / "wrong.py").write_text(WRONG_RULE)
    result = convert(saved("(float[50] x) => (y) { y = Relu(x) }"), "--check", "--plugin", wrong)
    assert (result.exit_code, "values differ" in result.stdout) == (3, True)


def test_our_own_bug_says_what_to_report(model):
    with instrumenting(lambda name, module: 1 / 0):
        result = convert(model)
    assert (result.exit_code, "please report" in result.stderr) == (70, True)


def test_a_missing_runtime_names_the_install_command(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    result = convert(model, "--check")
    assert (result.exit_code, "pip install ai-edge-litert" in result.stderr) == (2, True)


def test_the_check_takes_given_inputs(model):
    result = convert(model, "--inputs", ROOT / "models" / "digits-samples.npz")
    assert (result.exit_code, "image [10, 1, 8, 8]" in result.stdout) == (0, True)


def test_seeded_inputs_suit_the_model():
    graph = """(int64[B,new] ids, float[B,past,4] cache, float[B,total,4] mask) => (y) {
        rows = Gather(table, ids)
        joined = Concat<axis=1>(cache, rows)
        y = Mul(joined, mask)
    }"""
    converted = tflconv.convert(source := onnx_model(graph, table=normal(7, 4)))
    feeds = {"ids": np.int64([[6, 0]]), "cache": normal(1, 3, 4), "mask": normal(1, 5, 4)}
    assert_matches(converted, source, [feeds])
    report = converted.check()
    first, second, *_ = (run["input_shapes"] for run in report.to_dict()["runs"])
    assert report.passed
    assert first["mask"][1] == first["ids"][1] + first["cache"][1]
    assert first != second


def test_the_api_takes_three_kinds_of_source_and_prints_nothing(capfd, tmp_path):
    sources = str(EXAMPLE), EXAMPLE.read_bytes(), onnx.load(EXAMPLE)
    first, *others = (tflconv.convert(source) for source in sources)
    first.save(tmp_path / "a.tflite")
    assert [bytes(other) for other in others] == [(tmp_path / "a.tflite").read_bytes()] * 2
    assert others[0].check()
    [want] = run_onnx(onnx.load(EXAMPLE), {"image": normal(2, 1, 8, 8)})
    assert_close(first(image=normal(2, 1, 8, 8))["probabilities"], want)
    assert capfd.readouterr() == ("", "")


def test_calls_with_wrong_inputs_say_what_is_wanted():
    with pytest.raises(tflconv.ConversionError, match=r"float32\[batch, 1, 8, 8\]"):
        tflconv.convert(EXAMPLE)(np.zeros((8, 8)))


@pytest.fixture
def children(monkeypatch):
    """The processes that the test starts."""
    started, start = [], subprocess.Popen

    def recorded(*arguments, **keywords):
        started.append(start(*arguments, **keywords))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", recorded)
    return started


@pytest.mark.own_children
def test_a_crash_of_the_runtime_is_an_exception(children):
    with Runtime() as runtime:
        runtime.load(LiteRT, bytes(tflconv.convert(EXAMPLE)))
        children[-1].kill()
        with pytest.raises(tflconv.RunError, match="crashed"):
            runtime.run({"image": normal(1, 1, 8, 8)})


@pytest.mark.own_children
def test_the_call_after_a_crash_works(children):
    converted, image = tflconv.convert(EXAMPLE), normal(1, 1, 8, 8)
    before = converted(image)["probabilities"]
    children[-1].kill()
    children[-1].wait()
    assert_close(converted(image)["probabilities"], before)


def test_processes_give_the_same_bytes_and_import_nothing_heavy(tmp_path):
    script = """if True:
        import sys, tflconv
        tflconv.convert(*sys.argv[1:])
        heavy = {"onnx", "onnxruntime", "ai_edge_litert", "ml_dtypes", "typer"}
        assert not heavy & set(sys.modules)
    """
    for name in "ab":
        subprocess.run([sys.executable, "-P", "-c", script, EXAMPLE, tmp_path / name], check=True)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
