"""Calibration, recipes, budgets and the debugger, as users meet them."""

import json
import tracemalloc

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import tflconv
from tests.quantized_support import as_asked, network, quantized, samples_for, weight_types
from tests.support import (
    EXAMPLE,
    ROOT,
    File,
    assert_file_gives,
    assert_matches,
    keeping,
    normal,
    onnx_model,
    run_onnx,
    snr,
)
from tflconv import cli
from tflconv.quant.calibration import observe
from tflconv.quant.statistics import load_statistics, save_statistics

SAMPLES = samples_for(network())


def chain():
    """Three dense layers, of which the middle one rounds badly."""
    middle = normal(64, 64, seed=1) / 8
    middle[0] *= 300
    first = normal(64, 64) / 8
    first[:, 0] = 0
    model = onnx_model(
        """(float[8,64] x) => (y) {
            a = MatMul(x, w1) r = Relu(a) b = MatMul(r, w2) s = Tanh(b) y = MatMul(s, w3) }""",
        w1=first,
        w2=middle,
        w3=normal(64, 64, seed=2) / 8,
    )
    for node, name in zip(
        model.graph.node, ("first", "relu", "middle", "tanh", "last"), strict=True
    ):
        node.name = f"/net/{name}"
    return model


def with_recipe(tmp_path, text, **options):
    (tmp_path / "recipe.toml").write_text(text)
    return tflconv.convert(chain(), recipe=tmp_path / "recipe.toml", **options)


@pytest.mark.parametrize(
    ("rules", "types"),
    [
        ('nodes = "*/middle"', "8 32 8"),
        ('nodes = "/net/relu"', "32 8 8"),
        ('ops = "matmul"', "32 32 32"),
        ('ops = "FULLY_CONNECTED"\nnodes = ["*first", "*last"]', "32 8 32"),
        ('from = "r"', "8 32 32"),
        ('from = "r"\nto = "s"', "8 32 8"),
        ('nodes = "*"\nscheme = "int4"\n[[rule]]\nto = "r"', "32 4 4"),
    ],
)
def test_a_recipe_picks_ops_and_later_rules_win(tmp_path, rules, types):
    text = f'format = 1\ndefault = "int8-dynamic"\n[[rule]]\n{rules}\nscheme = "float32"'
    found = weight_types(File(bytes(with_recipe(tmp_path, text))), "FULLY_CONNECTED")
    assert found == [f"INT{n}" if n != "32" else "FLOAT32" for n in types.split()]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ('nodes = "/net/midle"\nscheme = "int4"', "did you mean '/net/middle'"),
        ('ops = "Conv"\nscheme = "int4"', "no op is of the type 'Conv'"),
        ('ops = "Tanh"\nnodes = "*last"\nscheme = "int4"', "rule 1 of the recipe matches no op"),
        ('from = "nowhere"\nscheme = "int4"', "no tensor named 'nowhere'"),
        ('node = "*"\nscheme = "int4"', "did you mean 'nodes'"),
        ('nodes = "*"\nscheme = "int3"', "cannot be 'int3'"),
        ('scheme = "int4"', "names no ops"),
    ],
)
def test_a_wrong_rule_is_an_error(tmp_path, rule, message):
    with pytest.raises(tflconv.ConversionError, match=message):
        with_recipe(tmp_path, f"[[rule]]\n{rule}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int8"}, "need calibration"),
        ({"quantize": "int9"}, "cannot be 'int9'"),
        ({"min_snr": 20}, "needs samples"),
        ({"min_snr": 20, "calibration": SAMPLES[:1]}, "only one"),
        ({"calibration": SAMPLES}, "no scheme"),
        ({"quantize": "int4", "io_type": "int8"}, "needs integer kernels"),
        ({"quantize": "int8", "calibration": []}, "no samples"),
        ({"quantize": "int8", "statistics": ROOT / "README.md"}, "holds no statistics"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(tflconv.ConversionError, match=message):
        tflconv.convert(network(), **options)


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_saved_statistics_give_the_same_file(tmp_path, scheme):
    saved = tmp_path / "statistics.npz"
    first = tflconv.convert(network(), quantize=scheme, calibration=SAMPLES, save_statistics=saved)
    assert bytes(tflconv.convert(network(), quantize=scheme, statistics=saved)) == bytes(first)
    with pytest.raises(tflconv.ConversionError, match="calibrate again"):
        tflconv.convert(chain(), quantize=scheme, statistics=saved)


def test_statistics_of_the_first_format_still_open():
    stored = ROOT / "tests" / "formats" / "statistics-1.npz"
    converted = tflconv.convert(EXAMPLE, quantize="int8", statistics=stored)
    digits = dict(np.load(ROOT / "models" / "digits-samples.npz"))
    assert_matches(converted, onnx.load(EXAMPLE), [digits], keeping(30))


@pytest.mark.parametrize(("lacking", "adds"), [("/ADD/", "FLOAT32"), ("equalized ", "INT8")])
def test_statistics_need_only_the_inputs_and_layers(tmp_path, lacking, adds):
    model, saved = network(), tmp_path / "statistics.npz"
    tflconv.convert(model, quantize="int8", calibration=SAMPLES, save_statistics=saved)
    whole = load_statistics(saved)
    assert any(lacking in key for key in whole)
    save_statistics({key: x for key, x in whole.items() if lacking not in key}, saved)
    file = quantized(model, 20, quantize="int8", statistics=saved, calibration=None)
    assert weight_types(file, "ADD") == [adds]


def test_a_recipe_of_the_first_format_still_opens():
    converted = tflconv.convert(chain(), recipe=ROOT / "tests" / "formats" / "recipe-1.toml")
    assert weight_types(File(bytes(converted)), "FULLY_CONNECTED") == ["INT4", "INT8", "FLOAT32"]


def test_a_layer_gets_the_nearest_scheme_that_the_release_has():
    file = quantized(network(), 25, quantize="int8-dynamic", min_runtime="2.14")
    assert weight_types(file, "CONV_2D") == ["INT8", "FLOAT32"]
    assert set(weight_types(file, "DEQUANTIZE")) == {"INT8"}


def test_memory_does_not_grow_with_the_samples():
    model = onnx_model("(float[256,256] x) => (y) { y = MatMul(x, w) }", w=normal(256, 256))

    def peak(count):
        tracemalloc.start()
        samples = (normal(256, 256, seed=seed) for seed in range(count))
        tflconv.convert(model, quantize="int8", calibration=samples)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    peak(1)
    assert peak(40)[0] < peak(4)[0] + 2 * 256 * 256 * 4


def test_calibration_in_several_passes_sees_the_same(monkeypatch):
    whole = tflconv.convert(network(), quantize="int8", calibration=SAMPLES)
    monkeypatch.setattr(observe, "_LEAST_HELD", 0)
    monkeypatch.setattr(observe, "_LARGEST_HELD", 0)
    assert bytes(tflconv.convert(network(), quantize="int8", calibration=SAMPLES)) == bytes(whole)


def test_the_debugger_finds_the_guilty_layer():
    converted = as_asked(chain(), quantize="int8-dynamic", calibration=samples_for(chain()))
    worst, *others = converted.layer_errors()
    assert (worst["node"], worst["alone_db"] < 15) == ("/net/middle", True)
    last = next(row for row in others if row["node"] == "/net/last")
    assert last["alone_db"] > 35 > 15 > last["accumulated_db"]


@pytest.mark.parametrize("scheme", ["int8-dynamic", "int8"])
def test_a_budget_raises_only_the_guilty_layer(tmp_path, scheme):
    samples = samples_for(chain())
    converted = tflconv.convert(chain(), quantize=scheme, min_snr=25, calibration=samples)
    summary = converted.summary["quantization"]
    assert [op["node"] for op in summary["budget"]["raised"]] == ["/net/middle"]
    unseen = samples_for(chain(), 1)[0]
    assert snr(converted(**unseen)["y"], run_onnx(chain(), unseen)[0]) > 24
    again = with_recipe(tmp_path, summary["recipe"], calibration=samples)
    assert again.summary["quantization"]["schemes"] == summary["schemes"]


def test_a_budget_mixes_schemes_for_the_smallest_file():
    graph = "(float[8,64] x) => (y) { a = MatMul(x, loud) b = MatMul(x, quiet) y = Add(a, b) }"
    model = onnx_model(graph, loud=normal(64, 64), quiet=normal(64, 64, seed=1) / 30)
    assert weight_types(quantized(model, 29, min_snr=30), "FULLY_CONNECTED") == ["INT8", "INT4"]


def test_a_budget_out_of_reach_fails(tmp_path):
    with pytest.raises(tflconv.ConversionError, match="150 dB cannot be met"):
        tflconv.convert(network(), tmp_path / "out.tflite", min_snr=150, calibration=SAMPLES)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_signatures_have_their_own_samples_and_share_weights(scheme):
    model = onnx_model("(float[S,256] x) => (y) { y = MatMul(x, w) }", w=normal(256, 256))
    samples = {"long": samples_for(model, S=4), "short": [{"x": 5 * normal(1, 256)}]}
    sizes = {"long": {"S": 4}, "short": {"S": 1}}
    converted = tflconv.convert(model, quantize=scheme, signatures=sizes, calibration=samples)
    for key, [feeds, *_] in samples.items():
        got = converted.signature(key)(**feeds)["y"]
        assert snr(got, run_onnx(model, feeds)[0]) > (25 if scheme == "int8" else 18)
    assert converted.check()
    assert converted.summary["bytes"] < 256 * 256 * (1.2 if scheme == "int8" else 0.65)


def test_a_stateful_model_takes_its_samples_in_order():
    graph = """(float[1,64] x, float[1,64] h) => (y, next) {
        next = Add(h, x) y = MatMul(next, w) }"""
    model, samples = onnx_model(graph, w=normal(64, 64)), [np.ones((1, 64))] * 20
    converted = tflconv.convert(model, quantize="int8", state={"h": "next"}, calibration=samples)
    got = np.concatenate([converted(x)["y"] for x in samples])
    wanted = np.outer(range(1, 21), normal(64, 64).sum(0))
    assert snr(got, wanted) > 22 and snr(got[-1], wanted[-1]) > 20
    assert converted.check()


@pytest.mark.parametrize("scheme", ["float16", "int8-dynamic", "int4", "int8", "int16x8"])
def test_a_float_tflite_file_is_quantized_and_keeps_the_rest(scheme):
    source = bytes(tflconv.convert({"a": network(), "b": chain()}, description="kept"))
    samples = {"a": SAMPLES, "b": samples_for(chain())}
    converted = tflconv.convert(source, quantize=scheme, calibration=samples)
    old, new = File(source).tables, File(bytes(converted)).tables
    assert list(converted.summary["signatures"]) == ["a", "b"]
    assert [m["name"] for m in new["metadata"]] == [m["name"] for m in old["metadata"]]
    assert converted.summary["bytes"] < 0.62 * len(source)
    [want] = run_onnx(network(), SAMPLES[0])
    assert snr(converted(**SAMPLES[0])["y"], want) > 13


def test_the_command_writes_the_recipe_and_shows_the_layers(tmp_path, monkeypatch):
    onnx.save(chain(), tmp_path / "chain.onnx")
    np.save(tmp_path / "samples.npy", [each["x"] for each in samples_for(chain())])
    words = "convert chain.onnx --min-snr 25 --calibration samples.npy --layer-errors --check"
    monkeypatch.chdir(tmp_path)
    text = CliRunner().invoke(cli.app, words).stdout
    assert "raised    /net/middle" in text and "worst first" in text
    result = json.loads(CliRunner().invoke(cli.app, f"{words} --json").stdout)
    assert (tmp_path / "chain.recipe.toml").read_text().startswith(result["quantization"]["recipe"])
    assert result["check"]["runs"][0]["outputs"][0]["snr_db"] >= 25
    cases = [(feeds, run_onnx(chain(), feeds)) for feeds in samples_for(chain())[:2]]
    assert_file_gives((tmp_path / "chain.tflite").read_bytes(), cases, judge=keeping(25))


@pytest.mark.parametrize(("scheme", "stored"), [("int8", "INT8"), ("int4", "INT4")])
def test_stablehlo_is_quantized_too(scheme, stored):
    weights = normal(64, 64)
    text = f"""func.func @main(%x: tensor<8x64xf32>) -> tensor<8x64xf32> {{
      %w = stablehlo.constant dense<"0x{weights.tobytes().hex()}"> : tensor<64x64xf32>
      %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
        : (tensor<8x64xf32>, tensor<64x64xf32>) -> tensor<8x64xf32>
      return %y : tensor<8x64xf32>
    }}"""
    samples = [normal(8, 64, seed=seed) for seed in range(8)]
    converted = tflconv.convert(text, quantize=scheme, calibration=samples)
    assert weight_types(File(bytes(converted)), "FULLY_CONNECTED") == [stored]
    [y] = converted(samples[0]).values()
    assert snr(y, samples[0] @ weights) > 18
