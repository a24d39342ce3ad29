"""Several entry points in one file, and state that the file keeps."""

import json
import subprocess
import sys

import numpy as np
import pytest

import tflconv
from tests.support import File, assert_close, assert_file_gives, normal, onnx_model, run_onnx
from tflconv.ir.types import f16, f32, i32
from tflconv.legalize.variables import other_meanings

WEIGHTS = normal(64, 64)
LAYER = onnx_model("(float[seq,64] x) => (float[seq,64] y) { y = MatMul(x, w) }", w=WEIGHTS)
SUM = onnx_model("(float[N,64] x) => (float[N,64] z) { h = MatMul(x, w) z = Relu(h) }", w=WEIGHTS)
COUNTER = onnx_model("""(float[N,2] x, float[N,2] h) => (float[N,2] y, float[N,2] next) {
    next = Add(h, x)
    y = Mul(h, next)
}""")
CACHED = onnx_model("""(float[1,new,2] x, float[1,past,2] past_k, float[1,past,2] past_v)
    => (float[1,new,2] y, float[1,all,2] present_k, float[1,all,2] present_v) {
    present_k = Concat <axis = 1> (past_k, x)
    v = Sin(x)
    present_v = Concat <axis = 1> (past_v, v)
    keys = Transpose <perm = [0, 2, 1]> (present_k)
    scores = MatMul(x, keys)
    weights = Softmax(scores)
    y = MatMul(weights, present_v)
}""")
CACHE = {"past_*": "present_*"}


def shapes(model, kind="inputs"):
    signatures = model.summary["signatures"].items()
    return {key: {t["name"]: t["shape"] for t in s[kind]} for key, s in signatures}


def test_one_source_at_several_sizes_stores_its_weights_once():
    model = tflconv.convert(LAYER, signatures={"prefill": {"seq": 8}, "decode": {"x": (1, 64)}})
    assert shapes(model) == {"prefill": {"x": [8, 64]}, "decode": {"x": [1, 64]}}
    assert WEIGHTS.nbytes < len(bytes(model)) < 1.2 * WEIGHTS.nbytes
    for key, x in (("prefill", normal(8, 64)), ("decode", normal(1, 64))):
        assert_close(model.signature(key)(x)["y"], x @ WEIGHTS)


def test_several_sources_share_weights_and_take_the_sizes_that_they_have():
    model = tflconv.convert({"encode": LAYER, "decode": SUM}, dim={"seq": 3})
    assert shapes(model) == {"encode": {"x": [3, 64]}, "decode": {"x": ["N", 64]}}
    assert len(bytes(model)) < 1.2 * WEIGHTS.nbytes
    assert_close(model.signature("encode")(normal(3, 64))["y"], normal(3, 64) @ WEIGHTS)
    for x in (normal(1, 64), normal(37, 64)):
        assert_close(model.signature("decode")(x)["z"], np.maximum(x @ WEIGHTS, 0))


def test_one_of_several_sources_at_several_sizes():
    signatures = {"one=decode": {"N": 1}, "two=decode": {"N": 2}}
    model = tflconv.convert({"encode": LAYER, "decode": SUM}, signatures=signatures)
    wanted = {"encode": {"x": ["seq", 64]}, "one": {"x": [1, 64]}, "two": {"x": [2, 64]}}
    assert shapes(model) == wanted


def test_public_functions_are_signatures_and_may_share_a_function():
    t = "tensor<2xf32>"
    model = tflconv.convert(
        f"""func.func private @twice(%x: {t}) -> {t} {{
            %y = stablehlo.add %x, %x : {t}
            return %y : {t}
        }}
        func.func public @a(%x: {t}) -> {t} {{
            %y = call @twice(%x) : ({t}) -> {t}
            return %y : {t}
        }}
        func.func public @b(%x: {t}) -> {t} {{
            %y = call @a(%x) : ({t}) -> {t}
            %z = call @twice(%y) : ({t}) -> {t}
            return %z : {t}
        }}""".encode()
    )
    assert [model.signature(key)([1, 2])["output0"].tolist() for key in "ab"] == [[2, 4], [4, 8]]
    assert {(run["signature"], run["passed"]) for run in model.check().to_dict()["runs"]} == {
        ("a", True),
        ("b", True),
    }


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (LAYER, {"signatures": {"a": {"sq": 1}}}, "did you mean 'seq'"),
        ({"a": LAYER, "b": SUM}, {"dim": {"sq": 1}}, "did you mean 'seq'"),
        ({"a": LAYER, "b": SUM}, {"signatures": {"b": {"seq": 1}}}, "no input has a dimension"),
        ({"a": LAYER, "b": SUM}, {"signatures": {"c": {}}}, "no entry point named 'c'"),
        (COUNTER, {"state": {"h": "next"}}, "--dim N=1"),
        (COUNTER, {"state": {"h": "nxt"}}, "did you mean 'next'"),
        (COUNTER, {"state": {"h*": "next"}}, r"number of '\*'"),
        (CACHED, {"state": {"past_k": "y"}, "dim": {"past": 2, "new": 1}}, "cannot be one"),
    ],
)
def test_options_that_do_not_fit_say_why(source, options, message):
    with pytest.raises(tflconv.ConversionError, match=message):
        tflconv.convert(source, **options)


def test_state_starts_as_zeros_carries_on_and_is_reset(load):
    model = tflconv.convert(COUNTER, dim={"N": 1}, state={"h": "next"})
    assert shapes(model) == {"serving_default": {"x": [1, 2]}, "reset": {}}
    runtime, feeds = load(model), {"x": np.float32([[1, 2]])}
    for _ in range(2):
        steps = [runtime.call("serving_default", feeds, ["y"])["y"].tolist() for _ in range(3)]
        assert steps == [[[0, 0]], [[2, 8]], [[6, 24]]]
        runtime.call("reset", {}, [])


def test_state_is_read_before_it_is_overwritten(load):
    graph = """(float[2] x, float[2] a, float[2] b) => (float[2] a2, float[2] b2, float[2] y) {
        a2 = Identity(x)
        b2 = Identity(a)
        y = Identity(b)
    }"""
    runtime = load(tflconv.convert(onnx_model(graph), state={"a": "a2", "b": "b2"}))
    calls = (runtime.call("serving_default", {"x": np.float32([n, n])}, ["y"]) for n in range(1, 5))
    assert [call["y"][0] for call in calls] == [0, 0, 1, 2]


def test_a_growing_state_is_shared_by_signatures(load):
    sizes = {"prefill": {"new": 3}, "decode": {"new": 1}}
    model = tflconv.convert(CACHED, signatures=sizes, state=CACHE)
    runtime = load(model)
    for _ in range(2):
        keys = values = np.zeros((1, 0, 2), np.float32)
        for step, key in enumerate(["prefill", "decode", "decode", "prefill", "decode"]):
            x = normal(1, sizes[key]["new"], 2, seed=step)
            want, keys, values = run_onnx(CACHED, {"x": x, "past_k": keys, "past_v": values})
            assert_close(runtime.call(key, {"x": x}, ["y"])["y"], want)
        runtime.call("reset", {}, [])
    assert model.check()


def test_a_signature_with_an_empty_state_starts_anew(load):
    sizes = {"prefill": {"new": 3, "past": 0}, "decode": {"new": 1}}
    model = tflconv.convert(CACHED, signatures=sizes, state=CACHE)
    runtime = load(model)
    for _ in range(2):
        keys = values = np.zeros((1, 0, 2), np.float32)
        for key, x in (("prefill", normal(1, 3, 2)), ("decode", normal(1, 1, 2))):
            want, keys, values = run_onnx(CACHED, {"x": x, "past_k": keys, "past_v": values})
            assert_close(runtime.call(key, {"x": x}, ["y"])["y"], want)
    assert model.check()


def test_a_fixed_state_keeps_its_newest_entries(load):
    model = tflconv.convert(CACHED, dim={"new": 1, "past": 2}, state=CACHE)
    assert "newest 2" in model.summary["warnings"][0]
    runtime = load(model)
    keys = values = np.zeros((1, 2, 2), np.float32)
    for step in range(4):
        feeds = {"x": normal(1, 1, 2, seed=step)}
        past = {"past_k": keys[:, -2:], "past_v": values[:, -2:]}
        want, keys, values = run_onnx(CACHED, feeds | past)
        assert_close(runtime.call("serving_default", feeds, ["y"])["y"], want)
    assert model.check()


@pytest.mark.parametrize(("dtype", "bits"), [(f32, np.int32), (f16, np.int16)])
def test_the_bits_of_a_growing_state_can_be_read_as_its_floats(dtype, bits):
    values = normal(5).astype(dtype.numpy)
    [meaning] = other_meanings(values.view(bits), [f32, f16, i32])
    assert_close(meaning, values)
    assert other_meanings(values, [f32, f16, i32]) == []


def test_one_signature_writes_what_another_reads(load):
    reader = onnx_model(
        "(float[n,64] memory, float[1,64] q) => (float[n,64] r) {r = Mul(memory, q)}"
    )
    model = tflconv.convert({"encode": LAYER, "decode": reader}, state={"memory": "y"})
    runtime = load(model)
    for count in (2, 5):
        runtime.call("encode", {"x": normal(count, 64)}, [])
        got = runtime.call("decode", {"q": normal(1, 64)}, ["r"])["r"]
        assert_close(got, normal(count, 64) @ WEIGHTS * normal(1, 64))


def test_the_command_takes_sources_signatures_and_state(tmp_path):
    for name, model in (("a", LAYER), ("b", CACHED)):
        (tmp_path / f"{name}.onnx").write_bytes(model.SerializeToString())
    words = "encode=a.onnx decode=b.onnx -o both.tflite --signature encode:x=2x64 --check --json"
    command = [
        sys.executable,
        "-m",
        "tflconv",
        "convert",
        *words.split(),
        "--state=past_*=present_*",
    ]
    printed = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout
    assert json.loads(printed)["check"]["passed"]
    file = File((tmp_path / "both.tflite").read_bytes())
    keys = [s["signature_key"] for s in file.tables["signature_defs"]]
    assert keys == ["encode", "decode", "reset"]
    assert_file_gives(file.data, [({"x": normal(2, 64)}, [normal(2, 64) @ WEIGHTS])])
