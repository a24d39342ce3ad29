"""--app: the interface, the heads and the options. test_mediapipe.py has the real library."""

import io
import json
import zipfile

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import tflconv
from tests import app_models as models
from tests.app_models import IMAGENET, LABELS, PHOTO, TOKENS, UNIT, planes, softmax
from tests.support import assert_close, normal, onnx_model, run_onnx, snr
from tflconv import cli
from tflconv.apps.vocabulary import read_vocabulary

IMAGE = planes().transpose(0, 2, 3, 1)
SPELLED_OUT = "e = Exp(logits)  sum = ReduceSum(e, last)  y = Div(e, sum)"


def only(outputs):
    [array] = outputs.values()
    return array


@pytest.fixture
def vocabulary(tmp_path):
    (path := tmp_path / "vocab.txt").write_text("\n".join(TOKENS))
    return path


@pytest.mark.parametrize(
    "ending",
    ["y = Identity(logits)", "y = Softmax(logits)", "y = LogSoftmax(logits)", SPELLED_OUT],
)
def test_a_classifier_gives_probabilities_however_its_source_ends(ending):
    [logits] = run_onnx(models.classifier(), {"image": planes()})
    model = tflconv.convert(models.classifier(ending), app="image-classifier", **UNIT)
    assert_close(only(model(IMAGE)), softmax(logits))


@pytest.mark.parametrize(
    ("ending", "classes", "activation", "wanted"),
    [
        ("y = Sigmoid(logits)", 3, None, lambda y: y),
        ("y = Relu(logits)", 3, None, softmax),
        ("y = Identity(logits)", 1, None, lambda y: 1 / (1 + np.exp(-y))),
        ("y = Identity(logits)", 3, "sigmoid", lambda y: 1 / (1 + np.exp(-y))),
        ("y = Identity(logits)", 3, "none", lambda y: y),
    ],
)
def test_the_activation(ending, classes, activation, wanted):
    [y] = run_onnx(source := models.classifier(ending, classes), {"image": planes()})
    model = tflconv.convert(source, app="image-classifier", activation=activation, **UNIT)
    assert_close(only(model(IMAGE)), wanted(y))


def test_scaled_probabilities_are_not_taken_for_logits():
    source = models.classifier("p = Softmax(logits)  y = Add(p, p)")
    with pytest.raises(tflconv.ConversionError, match="--activation"):
        tflconv.convert(source, app="image-classifier", **UNIT)


def test_a_segmenter_that_resizes_its_probabilities_gets_no_second_softmax():
    ending = 'p = Softmax <axis = 1> (logits)  y = Resize <mode = "linear"> (p, , twice)'
    [y] = run_onnx(source := models.segmenter(ending), {"image": planes()})
    model = tflconv.convert(source, app="image-segmenter", **UNIT)
    assert_close(only(model(IMAGE)), y.transpose(0, 2, 3, 1))


def test_other_colours_are_made_in_the_graph():
    [y] = run_onnx(models.classifier(), {"image": planes(PHOTO[..., ::-1], **IMAGENET)})
    model = tflconv.convert(models.classifier(), app="image-embedder", bgr=True, **IMAGENET)
    assert_close(only(model(PHOTO[None])), y)
    assert model.check()
    grey = (PHOTO @ [0.299, 0.587, 0.114])[..., None]
    [y] = run_onnx(source := models.classifier(channels=1), {"image": planes(grey)})
    model = tflconv.convert(source, app="image-embedder", **UNIT)
    assert_close(only(model(IMAGE)), y)
    assert model.check()


def test_a_map_of_features_is_pooled():
    [y] = run_onnx(source := models.segmenter(), {"image": planes()})
    model = tflconv.convert(source, app="image-embedder", **UNIT)
    assert_close(only(model(IMAGE)), y.mean((2, 3)))


def test_sizes_come_from_the_source_or_are_asked_for():
    graph = "(float[n,3,h,w] image) => (float[n,4,h,w] y) { y = Conv(image, filters) }"
    source = onnx_model(graph, filters=normal(4, 3, 1, 1))
    with pytest.raises(tflconv.ConversionError, match="--shape image=1,3,"):
        tflconv.convert(source, app="image-segmenter", **UNIT)
    model = tflconv.convert(models.stating(source, imgsz=[6, 8]), app="image-segmenter", **UNIT)
    assert model.summary["signatures"]["serving_default"]["inputs"][0]["shape"] == [1, 6, 8, 3]
    assert "--shape image=1,3,6,8" in model.summary["app"]["assumed"]


@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_inputs_without_telling_names_are_known_by_their_use(pooling, vocabulary):
    source = models.encoder(ids="b", mask="a")
    ids, mask = np.int64([[2, 5, 7, 3, 0, 0]]), np.int64([[1, 1, 1, 1, 0, 0]])
    [states] = run_onnx(source, {"b": ids[:, :4], "a": mask[:, :4]})
    model = tflconv.convert(source, app="text-embedder", vocabulary=vocabulary, pooling=pooling)
    assert_close(
        only(model(ids, mask, 0 * ids)), states.mean(1) if pooling == "mean" else states[:, 0]
    )
    assert model.check()


def test_padding_is_left_out_or_refused_for_a_model_without_a_mask(vocabulary):
    table, ids = normal(len(TOKENS), 8), np.int32([[2, 5, 3, 0]])
    graph = "(int64[1,{0}] ids) => (float[1,{0},8] y) {{ y = Gather(table, ids) }}"
    options = {"app": "text-embedder", "vocabulary": vocabulary}
    model = tflconv.convert(onnx_model(graph.format(4), table=table), **options)
    assert_close(only(model(ids, ids.clip(0, 1), 0 * ids))[0], table[[2, 5, 3]].mean(0))
    with pytest.raises(tflconv.ConversionError, match="takes no mask"):
        tflconv.convert(onnx_model(graph.format("n"), table=table), dim={"n": 4}, **options)


def test_each_assumption_is_printed_and_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.classifier(), "m.onnx")
    words = "m.onnx --app image-classifier --mean 0 --std 255 --report m.html"
    result = CliRunner().invoke(cli.convert_app, words)
    assert result.exit_code == 0, result.output
    for text in (result.stdout, (tmp_path / "m.html").read_text()):
        assert "a softmax, as" in text
        assert "--bgr says otherwise" in text


def test_a_project_lists_an_app(tmp_path, monkeypatch, vocabulary):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.encoder(), "m.onnx")
    settings = 'source = "m.onnx"\napp = "text-embedder"\nvocabulary = "vocab.txt"\n'
    (tmp_path / "pyproject.toml").write_text(f"[[tool.tflconv.model]]\n{settings}")
    result = CliRunner().invoke(cli.app, "ci")
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    "options",
    [
        {"quantize": "float16"},
        {"quantize": "int8", "io_type": "uint8"},
        {"quantize": "int16x8"},
        {"target": "micro"},
        {"target": "ethos-u55", "quantize": "int8"},
    ],
    ids=lambda options: "-".join(options.values()),
)
def test_schemes_and_targets_take_the_sources_samples(options):
    if options.get("quantize", "").startswith("int"):
        photos = [np.roll(PHOTO, shift, (1, 2)) for shift in range(6)]
        options = options | {"calibration": [planes(photo, **IMAGENET) for photo in photos]}
    [logits] = run_onnx(models.classifier(), {"image": planes(**IMAGENET)})
    model = tflconv.convert(models.classifier(), app="image-classifier", **IMAGENET, **options)
    got = only(model(PHOTO[None]))
    got = np.float32(got / 256 if got.dtype == np.uint8 else got)
    assert_close(got, softmax(logits), 0.03)
    assert snr(got, softmax(logits)) > (25 if "calibration" in options else 56)
    assert model.check()


BRANCHING = """top = ReduceMax <keepdims = 0> (logits)  is_set = Cast <to = 9> (top)
    y = If(is_set) <then_branch = a () => (float[1,3] p) { p = Softmax(logits) },
        else_branch = b () => (float[1,3] q) { q = Sigmoid(logits) }>"""


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (models.classifier, {"app": "image-clasifier"}, "did you mean 'image-classifier'"),
        (models.classifier, {"app": "image-classifier"}, "--mean and --std"),
        (models.classifier, {"pooling": "mean"}, "--pooling is for --app"),
        (models.classifier, {"app": "image-embedder", "labels": LABELS}, "--labels has no place"),
        (models.classifier, {"app": "image-classifier", "labels": ["a"], **UNIT}, "3 classes"),
        (models.classifier, {"app": "image-segmenter", **UNIT}, "a map of scores"),
        (models.classifier, {"app": "text-embedder"}, "ids, a mask"),
        (models.classifier, {"app": "audio-classifier"}, "spectrogram"),
        (
            models.classifier,
            {"app": "image-embedder", "dim": {"batch": 2}, **UNIT},
            "a batch of one",
        ),
        (
            models.classifier,
            {"app": "image-embedder", "input_types": {"image": "int8"}, **UNIT},
            "float32 or uint8",
        ),
        (
            models.classifier,
            {"app": "image-embedder", "quantize": "int8", "io_type": "int8"},
            "--io-type int8",
        ),
        (lambda: models.classifier(BRANCHING), {"app": "image-embedder", **UNIT}, "one subgraph"),
        (lambda: bytes(tflconv.convert(models.classifier())), {"app": "ultralytics"}, ".tflite"),
        (models.listener, {"app": "audio-classifier"}, "--sample-rate"),
        (models.encoder, {"app": "text-embedder"}, "--vocabulary"),
    ],
)
def test_refusals(source, options, words):
    with pytest.raises(tflconv.ConversionError, match=words):
        tflconv.convert(source(), **options)


# ---- Vocabularies --------------------------------------------------------------------------

IDS = {token: index for index, token in enumerate(TOKENS)}


@pytest.mark.parametrize(
    "data",
    [
        "\r\n".join([*TOKENS, "", ""]).encode("utf-8-sig"),
        " \n".join(TOKENS).encode("utf-16"),
        "\r\r\n".join(TOKENS).encode(),
        json.dumps(dict(reversed(IDS.items()))).encode(),
        json.dumps({"model": {"type": "WordPiece", "vocab": IDS}}, indent=2).encode(),
    ],
    ids=["notepad", "utf-16", "double-spaced", "vocab.json", "tokenizer.json"],
)
def test_a_vocabulary_as_it_is_saved(data, vocabulary):
    vocabulary.write_bytes(data)
    model = tflconv.convert(models.encoder(), app="text-embedder", vocabulary=vocabulary)
    with zipfile.ZipFile(io.BytesIO(bytes(model))) as packed:
        assert packed.read("vocab.txt").decode().split("\n") == [*TOKENS, ""]


def test_odd_tokens_keep_their_ids(vocabulary):
    vocabulary.write_text("\n".join([*TOKENS, "\u2028", "", "\x85", "last"]), encoding="utf-8")
    tokens = read_vocabulary(vocabulary)
    assert all(tokens)
    assert tokens.index("last") == len(TOKENS) + 3


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n".join([*TOKENS[:-1], "Paris"]), "cased"),
        ("\n".join(TOKENS).replace("[CLS]", "<s>"), r"\[CLS\]"),
        ("\n".join([*TOKENS, "more"]), "a table of 19"),
        ("\n".join(["", *TOKENS[1:]]), "blank first line"),
        (json.dumps({"model": {"type": "BPE", "vocab": IDS}}), "BPE"),
        (json.dumps({"model": {"vocab": IDS}, "normalizer": {"lowercase": False}}), "cased"),
        ('{"model": ', "not valid JSON"),
        ("", "empty"),
    ],
    ids=range(8),
)
def test_a_vocabulary_that_would_give_other_ids_is_refused(text, words, vocabulary):
    vocabulary.write_text(text)
    with pytest.raises(tflconv.ConversionError, match=words):
        tflconv.convert(models.encoder(), app="text-embedder", vocabulary=vocabulary)
