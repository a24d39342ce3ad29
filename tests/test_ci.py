"""`tflconv ci`."""

import json
import shutil
from xml.etree import ElementTree

import onnx
import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from tests.support import ROOT, normal, onnx_model
from tflconv import cli
from tflconv.cli.ci import convert_options
from tflconv.cli.project.file import load_project
from tflconv.cli.project.jobs import Outcome
from tflconv.cli.project.reports import as_junit, as_markdown, as_text

PROJECT = """
[project]
name = "app"

[tool.tflconv]
format = 1
defaults = { dim = { N = 2 }, check = false, budget = { max-size = "1 MB" } }
model = [
    { name = "hangs", source = "m.onnx", plugin = "hang.py", timeout = 1 },
    { name = "crashes", source = "m.onnx", plugin = "crash.py" },
    { source = "missing.onnx" },
    { name = "custom", source = "c.onnx", allow-custom-ops = true, budget.no-custom-ops = true },
    { name = "coarse", source = "m.onnx", quantize = "int8-dynamic", check = true, budget = {X} },
    { name = "good", source = "m.onnx", output = 'o\\m.tflite', check = true, budget.min-snr = 90 },
]
""".replace("X", "max-error = 1e-4, min-snr = 80, max-size = 100")


def ci(*words):
    return CliRunner().invoke(cli.app, ["ci", *map(str, words)])


def test_each_model_gets_its_own_verdict(tmp_path):
    layer = onnx_model("(float[N,64] x) => (y) { y = MatMul(x, w) }", w=normal(64, 64))
    onnx.save(layer, tmp_path / "m.onnx")
    onnx.save(onnx_model("(float[N] x) => (float[N] y) { y = acme.Odd(x) }"), tmp_path / "c.onnx")
    (tmp_path / "hang.py").write_text("import time; time.sleep(600)")
    (tmp_path / "crash.py").write_text("import os; os._exit(9)")
    (tmp_path / "pyproject.toml").write_text(PROJECT, encoding="utf-16")
    result = ci(tmp_path, "--junit", tmp_path / "j.xml", "--markdown", tmp_path / "s.md", "--json")
    models = {model["name"]: model for model in json.loads(result.stdout)["models"]}
    verdicts = {name: (m["status"], " ".join(m["problems"])) for name, m in models.items()}
    assert result.exit_code == 1
    assert verdicts["hangs"] == ("error", "it did not end within 1 seconds")
    assert verdicts["crashes"] == ("error", "the conversion crashed with status 9")
    assert verdicts["missing.onnx"][0] == "error"
    assert verdicts["custom"] == ("failed", "it has custom ops: 'acme.Odd'")
    assert (verdicts["coarse"][0], len(models["coarse"]["problems"])) == ("failed", 3)
    assert verdicts["good"] == ("passed", "")
    assert (tmp_path / "o" / "m.tflite").stat().st_size == models["good"]["result"]["bytes"]
    suite = ElementTree.parse(tmp_path / "j.xml").getroot()[0]
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["6", "2", "3"]
    assert "1 passed, 2 failed, 3 not converted" in (tmp_path / "s.md").read_text()
    assert ci(tmp_path, "--only", "custom").exit_code == 3


def test_a_project_of_format_1_still_runs(tmp_path):
    shutil.copy(ROOT / "tests" / "formats" / "project-1.toml", tmp_path / "tflconv.toml")
    shutil.copytree(ROOT / "models", tmp_path / "models")
    result = ci(tmp_path, "--json", "--jobs", 1)
    floats, integers = json.loads(result.stdout)["models"]
    assert (result.exit_code, floats["name"]) == (0, "models/digits.onnx")
    [image] = floats["result"]["signatures"]["one"]["inputs"]
    assert image["shape"] == [1, 8, 8, 1]
    assert "int8" in integers["result"]["quantization"]["schemes"]
    assert (tmp_path / "build" / "digits.tflite").stat().st_size == integers["result"]["bytes"]


def test_tables_and_lists_become_the_words_of_the_command(tmp_path):
    (tmp_path / "t.toml").write_text("""
        defaults = { unroll = true, quantize = "int8" }
        [[model]]
        source = { a = "a.onnx", b = "b.onnx" }
        Shape = { x = [1, "?"] }
        signature = { "d=a" = { seq = 1, x = [8] } }
        channels_last = "auto"
        mean = [1, 2.5]
        quantize = false
        budget = { max-size = "1.5 KiB", target = "gpu" }
    """)
    [job] = load_project(tmp_path / "t.toml", convert_options())
    assert (job.sources, job.budget.max_size) == (["a=a.onnx", "b=b.onnx"], 1536)
    assert {word for words in job.options.values() for word in words} == {
        *("--check", "--unroll", "--shape=x=1,?", "--signature=d=a:seq=1,x=8x"),
        *("--channels-last=auto", "--mean=1,2.5", "--target=gpu", "--strict"),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('model = { source = "m", quantise = "int8" }', "did you mean 'quantize'"),
        ('model = { source = "m", budget.max-eror = 1 }', "did you mean 'max-error'"),
        ('model = { sorce = "m" }', "'sorce' a misspelling"),
        ('model = { source = "m", budget.max-size = "big" }', "2.5 MB"),
        ('model = { source = "m", budget.max-error = 1, check = false }', "needs the check"),
        ('model = [{ source = "m", output = "n" }, { source = "./n" }]', "one of the inputs"),
        ("format = 2", "upgrade tflconv"),
        ("format = 1", "lists no model"),
    ],
)
def test_a_mistake_in_the_project_says_what_to_do(tmp_path, text, message):
    (tmp_path / "tflconv.toml").write_text(text)
    result = ci(tmp_path)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_names_stay_text():
    name = "<b>&amp;\"' ]]> `x`` | [a](http://b) *c* \x1b[2J\0\ufffe\ud800\r# d"
    shown = "<b>&amp;\"' ]]> `x`` | [a](http://b) *c* \\x1b[2J\\x00\\ufffe\\ud800\\r# d"
    outcomes = [Outcome(name, "failed", [f"{name}\n```\n{name}"], 1, {"warnings": [name]})]
    case = ElementTree.fromstring(as_junit(outcomes))[0][0]
    assert [case.get("name"), case[0].get("message"), case[1].text] == [shown] * 3
    blocks = MarkdownIt().enable("table").parse(as_markdown(outcomes).decode())
    spans = [span for block in blocks for span in block.children or ()]
    assert [span.content for span in spans if span.type == "code_inline"] == [shown] * 2
    assert blocks[-1].content == f"{shown}\n```\n{shown}\n"
    assert as_text(outcomes[0]).count(shown) == 3


def test_default_dims_where_they_apply_and_a_budget_of_latency(tmp_path):
    for name in ("N", "M"):
        layer = onnx_model(f"(float[{name},8] x) => (y) {{ y = MatMul(x, w) }}", w=normal(8, 8))
        onnx.save(layer, tmp_path / f"{name}.onnx")
    (tmp_path / "tflconv.toml").write_text("""format = 1
        defaults = { dim = { N = 2 }, check = false }
        model = [
            { source = "N.onnx", budget.max-latency = 1e9 },
            { source = "M.onnx", budget.max-latency = 0 },
            { name = "typo", source = "M.onnx", dim = { N = 2 } },
        ]""")
    named, other, typo = json.loads(ci(tmp_path, "--json").stdout)["models"]
    assert [each["status"] for each in (named, other, typo)] == ["passed", "failed", "error"]
    shapes = [
        each["result"]["signatures"]["serving_default"]["inputs"][0]["shape"]
        for each in (named, other)
    ]
    assert shapes == [[2, 8], ["M", 8]]
    assert "times as long as its source" in other["problems"][0]
