"""`.litertlm` files, run in the real engine beside ONNX Runtime."""

import json
import os
import pickle
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from typer.testing import CliRunner

import tflconv
from tests.language_models import FUSED, SPECIAL, SPELLED_OUT, WORDS, decoder, publish, tokenizer
from tests.support import EXAMPLE, File, normal, require_tool, run_onnx
from tflconv import cli, plugin
from tflconv.language.template import ChatTemplate
from tflconv.schema import writer
from tflconv.schema.litertlm import model_section

DRIVER = "/usr/lib/chromium/vk_swiftshader_icd.json"
LONG = "The quick brown fox jumps over the lazy dog. " * 4


@pytest.fixture(autouse=True)
def engine(tmp_path, monkeypatch):
    require_tool(find_spec("litert_lm") and find_spec("tokenizers"), "the extra `language`")
    monkeypatch.chdir(tmp_path)


def run(*words, app=cli.convert_app):
    return CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)


def ids_of(text):
    return [WORDS.index(letter) for letter in text]


def next_scores(model, ids):
    """Without a cache: each step reads all that came before."""
    kind = helper.tensor_dtype_to_np_dtype(model.graph.input[-1].type.tensor_type.elem_type)
    feeds = {"input_ids": np.int64([ids]), "attention_mask": np.ones((1, len(ids)), np.int64)}
    feeds |= {f"past_key_values.0.{x}": np.zeros((1, 2, 0, 16), kind) for x in ("key", "value")}
    return run_onnx(model, feeds)[0][0, -1]


def source_answer(model, ids, count=12):
    ids = list(ids)
    for _ in range(count):
        ids.append(int(next_scores(model, ids).argmax()))
    assert len(set(ids[-count:])) > 2
    return "".join(WORDS[token] for token in ids[-count:])


def in_chat(text):
    return [0, 2, *ids_of(text.strip()), 5, *ids_of("\n"), 3]


def assert_answers_likely(model, source, prompt="Hello there"):
    """Rounding may tip a close choice, so the source says what each token loses against its own."""
    ids, losses = in_chat(prompt), []
    for token in ids_of(model.generate(prompt, 16)):
        scores = next_scores(source, ids)
        losses.append(scores.max() - scores[token])
        ids.append(token)
    assert len(losses) == 16 and np.mean(losses) < 0.25


@pytest.mark.parametrize("attention", [SPELLED_OUT, FUSED], ids=["spelled out", "fused"])
def test_the_engine_gives_the_tokens_of_the_source(tmp_path, attention):
    source = decoder(attention)
    model = tflconv.convert(publish(tmp_path, source, name="onnx/model.onnx"), "a.litertlm")
    for prompt in (LONG, "Hi"):  # the second finds the cache as the first left it
        assert model.generate(prompt, 12) == source_answer(source, in_chat(prompt))
    assert list(model.summary["signatures"]) == ["decode", "prefill_128", "prefill_8"]


def test_weights_beyond_a_flatbuffer_count_from_their_section(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "FLATBUFFER_LIMIT", 1000)
    model = tflconv.convert(publish(tmp_path), format="litertlm")
    buffers = File(model_section(memoryview(bytes(model)))).tables["buffers"]
    assert any(buffer["offset"] > 1 for buffer in buffers)
    assert model.generate("Hi", 12) == source_answer(decoder(), in_chat("Hi"))


def test_plain_text_gets_the_start_token_and_is_not_cut(tmp_path):
    pieces = [
        {"SpecialToken": {"id": "<s>", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ]
    start = {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}
    words = tokenizer(
        post_processor={
            "type": "TemplateProcessing",
            "single": pieces,
            "pair": pieces,
            "special_tokens": start,
        },
        truncation={"max_length": 2, "strategy": "LongestFirst", "stride": 0},
    )
    model = tflconv.convert(publish(tmp_path, template=None, tokenizer=words), "a.litertlm")
    assert model.generate("Hey", 12) == source_answer(decoder(), [0, *ids_of("Hey")])
    chat = tflconv.convert(publish(tmp_path, tokenizer=words), "b.litertlm")
    assert chat.summary["language"]["start_tokens"] == []


def test_an_answer_ends_at_any_stop_token(tmp_path):
    whole = source_answer(decoder(), in_chat("Hi"))
    last = next(letter for letter in whole if letter != whole[0])
    settings = {"eos_token_id": [1, WORDS.index(last)]}
    model = tflconv.convert(publish(tmp_path, generation_config=settings), "a.litertlm")
    assert model.generate("Hi", 12) == whole.partition(last)[0]


@pytest.mark.parametrize("scheme", ["float16", "bfloat16", "int8-weights", "int8-dynamic", "int4"])
def test_each_scheme_runs_and_stores_its_weights_once(tmp_path, scheme):
    model = tflconv.convert(publish(tmp_path), "a.litertlm", quantize=scheme)
    assert_answers_likely(model, decoder())
    report = model.check(["Hello there"])
    assert report, report
    tensors = File(model_section(memoryview(bytes(model)))).tables["buffers"]
    large = [x["data"] for x in tensors if x["data"] is not None and x["data"].size > 1000]
    assert len({x.ctypes.data for x in large}) == len({x.tobytes() for x in large}) < 16


@pytest.mark.parametrize("kind", ["QInt8", "QUInt8"])
def test_an_export_with_dynamic_int8_keeps_its_weights(tmp_path, kind):
    from onnxruntime import quantization

    source = publish(tmp_path)
    quantization.quantize_dynamic(source, "int8.onnx", weight_type=quantization.QuantType[kind])
    model = tflconv.convert("int8.onnx", "a.litertlm")
    assert_answers_likely(model, onnx.load("int8.onnx"))
    assert model.check(["Hello there"])
    assert model.summary["ops"]["FULLY_CONNECTED"] == 8  # prefill needs only keys and values
    assert "REDUCE_MIN" not in model.summary["ops"]


@pytest.mark.parametrize("scheme", [None, "int4"])
def test_an_export_with_four_bits_runs(tmp_path, scheme):
    source = decoder()
    [head] = (node for node in source.graph.node if node.output == ["logits"])
    codes = np.random.default_rng(0).integers(0, 256, (len(WORDS), 2, 16), np.uint8)
    scales = normal(len(WORDS), 2) / 32
    scales[: len(SPECIAL)] = 1e-4
    stored = {"codes": codes, "scales": scales}
    source.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in stored.items())
    sizes = {"domain": "com.microsoft", "K": 64, "N": len(WORDS), "block_size": 32}
    head.CopyFrom(helper.make_node("MatMulNBits", ["y", *stored], ["logits"], **sizes))
    source.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model = tflconv.convert(publish(tmp_path, source), "a.litertlm", quantize=scheme)
    assert_answers_likely(model, source)
    if scheme:  # one kernel, and no second pass for exactness
        assert "ROUND" not in model.summary["ops"] and "ABS" not in model.summary["ops"]
    else:
        assert model.generate("Hi", 12) == source_answer(source, in_chat("Hi"))


def test_a_float16_export_casts_no_cache(tmp_path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    source = convert_float_to_float16(decoder(), op_block_list=[])
    model = tflconv.convert(publish(tmp_path, source), "a.litertlm")
    assert_answers_likely(model, source)
    assert model.check(["Hello there"])
    tensors = File(model_section(memoryview(bytes(model)))).tensors
    caches = [x for x in tensors if sorted(x["shape"]) == [1, 2, 16, 256]]
    assert [x["type"] for x in caches] == ["FLOAT32"] * 4


@pytest.mark.parametrize(
    "options",
    [{"quantize": "int4"}, {"quantize": "int8"}, {"quantize": "int16x8"}, {"min_snr": 25}],
)
def test_calibration_reads_plain_text(tmp_path, options):
    (tmp_path / "text.txt").write_text(LONG * 8, encoding="utf-16")
    model = tflconv.convert(publish(tmp_path), "a.litertlm", calibration="text.txt", **options)
    assert list(model.summary["signatures"]) == ["decode", "prefill_128", "prefill_8"]
    assert {x["dtype"] for x in model.summary["signatures"]["decode"]["outputs"]} == {"float32"}
    assert model.summary["quantization"]["schemes"] and model.layer_errors()
    assert_answers_likely(model, decoder(), "The lazy fox")


def test_the_gpu_takes_every_signature_whole(tmp_path):
    plan = tflconv.convert(publish(tmp_path), "a.litertlm", target="gpu").summary["target"]
    assert (len(plan["signatures"]), plan["fallbacks"]) == (3, [])


def test_the_engine_answers_on_its_gpu_in_float16(tmp_path):
    require_tool(os.path.exists(DRIVER), "Chromium's software GPU")
    tflconv.convert(publish(tmp_path, template=None), "a.litertlm", target="gpu", context=64)
    program = """import litert_lm as lm
engine = lm.Engine("a.litertlm", lm.Backend.GPU(), cache_dir=":nocache")
greedy = {"sampler_config": lm.SamplerConfig(top_k=1), "max_output_tokens": 8}
session = engine.create_session(apply_prompt_template=False, **greedy)
session.run_prefill(["Hello th"])
print(session.run_decode().texts[0], flush=True)"""
    env = os.environ | {"VK_ICD_FILENAMES": DRIVER, "XDG_RUNTIME_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == source_answer(decoder(), ids_of("Hello th"), 8)


def test_the_check_fails_on_another_model_or_template(tmp_path, monkeypatch):
    good = tflconv.convert(publish(tmp_path / "a"), "a.litertlm")
    assert good.generate("Hi", 12) == source_answer(decoder(), in_chat("Hi"))
    report = good.check()
    assert report and [len(run["outputs"]) for run in report.to_dict()["runs"]] == [2, 2, 2]

    def failed(**options):
        runs = tflconv.convert(tmp_path / "a" / "model.onnx", "b.litertlm", **options).check()
        return {
            y["name"] for run in runs.to_dict()["runs"] for y in run["outputs"] if not y["passed"]
        }

    assert "answer" in failed(rules=[plugin.rule("Softmax")(lambda x: x * 0)])
    monkeypatch.setattr(ChatTemplate, "for_engine", lambda self: "{{ messages }}")
    assert "template" in failed()


def test_the_commands(tmp_path):
    settings = {"eos_token_id": 1, "do_sample": True, "temperature": 0.7}
    source = publish(tmp_path, generation_config=settings)
    (tmp_path / "prompts.txt").write_text("One\n\nTwo\n")
    for _ in range(2):  # it may replace its own file
        done = run(source, "--format=litertlm", "--context=64", "--inputs=prompts.txt", "--json")
        assert done.exit_code == 0, done.output
    assert len(json.loads(done.stdout)["check"]["runs"]) == 2
    facts = json.loads(run("inspect", "model.litertlm", "--json", app=cli.app).stdout)
    assert facts["language"].items() >= json.loads(done.stdout)["language"].items()
    assert facts["language"]["sampler"] == {"top_k": 50, "top_p": 1, "temperature": 0.7}
    assert facts["signatures"]["decode"]["inputs"][2]["shape"] == [1, 2, 64, 16]
    assert "64 tokens" in run("inspect", "model.litertlm", app=cli.app).stdout
    assert run(source, "-o", "b.litertlm", "--report", "page.html").exit_code == 0
    (tmp_path / "tflconv.toml").write_text(
        '[[model]]\nname = "chat"\nsource = "model.onnx"\nformat = "litertlm"\ncontext = 64\n'
    )
    done = run("ci", "--json", app=cli.app)
    assert json.loads(done.stdout)["models"][0]["result"]["check"]["passed"], done.output
    whole = (tmp_path / "model.litertlm").read_bytes()
    (tmp_path / "cut.litertlm").write_bytes(whole[:20000])
    assert "truncated" in run("inspect", "cut.litertlm", app=cli.app).output


def test_the_model_in_python(tmp_path):
    publish(tmp_path)
    model = tflconv.convert(decoder(), format="litertlm", tokenizer=tmp_path)
    sent = pickle.loads(pickle.dumps(model))
    assert sent.generate("Hi", 12) == source_answer(decoder(), in_chat("Hi"))
    assert sent.check(["Hi"])
    for mistake in (model, lambda: model.save("a.tflite"), lambda: model.save("tokenizer.json")):
        with pytest.raises(tflconv.ConversionError):
            mistake()
    with pytest.raises(tflconv.ConversionError, match="format is tflite"):
        tflconv.convert(EXAMPLE).save("a.litertlm")


@pytest.mark.parametrize(
    ("config", "positions", "context"),
    [(None, 4000, 2048), ({"n_positions": 100}, 4000, 100), (None, 90, 90)],
)
def test_the_default_context_fits_the_model(tmp_path, config, positions, context):
    source = publish(tmp_path, decoder(positions=positions), config=config)
    assert tflconv.convert(source, "a.litertlm").summary["language"]["context"] == context


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({}, {"context": 257}, "its table ends at 256 positions"),
        ({"config": {"max_position_embeddings": 99}}, {"context": 100}, "has 99 positions"),
        ({"tokenizer": None}, {}, "beside the model or one folder up"),
        ({}, {"tokenizer": "elsewhere"}, "no tokenizer.json in 'elsewhere'"),
        ({"tokenizer": []}, {}, "no JSON object"),
        ({"tokenizer": {"model": {"vocab": [["a", 0]] * 99}}}, {}, "99 tokens"),
        ({"generation_config": None, "tokenizer_config": None}, {}, "ends an answer"),
        ({"generation_config": {"eos_token_id": "x"}}, {}, "eos_token_id is 'x'"),
        ({}, {"state": {"past*": "present*"}}, "--state does not apply"),
        ({}, {"target": "micro"}, "runs on a CPU or a GPU"),
        ({}, {"format": "tflite"}, "named as another"),
    ],
)
def test_refusals(tmp_path, files, options, cause):
    with pytest.raises(tflconv.ConversionError, match=cause):
        tflconv.convert(publish(tmp_path / "model", **files), "a.litertlm", **options)
    assert not (tmp_path / "a.litertlm").exists()


def test_a_failed_download_of_the_tokenizer_is_named(tmp_path):
    source = publish(tmp_path)
    (tmp_path / "tokenizer.json").write_text("<!DOCTYPE html><html>")
    with pytest.raises(tflconv.ConversionError, match=r"tokenizer\.json' is an HTML page"):
        tflconv.convert(source, "a.litertlm")


def test_a_model_without_a_cache_is_refused():
    with pytest.raises(tflconv.ConversionError, match="it has no cache"):
        tflconv.convert(EXAMPLE, "a.litertlm")
    with pytest.raises(tflconv.ConversionError, match="is for a language model"):
        tflconv.convert(EXAMPLE, "a.tflite", context=8)
