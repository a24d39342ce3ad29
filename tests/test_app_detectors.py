"""Detectors' heads, recognized by what their ops do."""

import ast
import io
import json
import zipfile

import numpy as np
import pytest
from onnx import helper

import tflconv
from tests.app_models import (
    HEIGHT,
    LABELS,
    PHOTO,
    UNIT,
    WIDTH,
    detector,
    detr,
    planes,
    softmax,
    stating,
)
from tests.quantized_support import real
from tests.support import assert_close, normal, onnx_model, run_onnx, snr

IMAGE = planes().transpose(0, 2, 3, 1)
SIDES = np.float32([WIDTH, HEIGHT])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def truth(decoder="distances"):
    """Centres and sizes as fractions, class logits, and objectness: a row for each cell."""
    xy, wh, classes, objects = run_onnx(detector(decoder, is_truth=True), {"image": planes()})
    return np.hstack([xy[0].T / SIDES, wh[0].T / SIDES]), classes[0].T, sigmoid(objects[0].T)


def detect(model, **options):
    """Centres and sizes with x first, and scores."""
    options = {"labels": LABELS, **UNIT} | options
    found = tflconv.convert(model, app="object-detector", **options)(IMAGE)
    return found["location"][0][:, [1, 0, 3, 2]], found["score"][0]


def assert_all_close(got, wanted):
    for each, want in zip(got, wanted, strict=True):
        assert_close(each, want)


@pytest.mark.parametrize("decoder", ["distances", "anchors", "exponentials", "priors"])
@pytest.mark.parametrize(
    ("order", "unit", "ending"),
    [
        ("cxcywh", "pixels", "columns"),
        ("cxcywh", "fractions", "rows"),
        ("xyxy", "pixels", "apart"),
        ("ltwh", "pixels", "rows"),
        ("cycxhw", "pixels", "columns"),
        ("yxyx", "fractions", "apart"),
    ],
)
def test_the_layout_of_boxes_is_read_from_the_graph(decoder, order, unit, ending):
    boxes, logits, _ = truth(decoder)
    assert_all_close(detect(detector(decoder, order, unit, ending)), [boxes, sigmoid(logits)])


@pytest.mark.parametrize("labels", [LABELS, None])
def test_an_objectness_is_multiplied_in(labels):
    boxes, logits, objects = truth()
    got = detect(detector(scores="objectness", ending="rows"), labels=labels)
    assert_all_close(got, [boxes, sigmoid(logits) * objects])


@pytest.mark.parametrize(
    ("scores", "labels"), [("classes", LABELS[:2]), ("objectness", ["none", *LABELS])]
)
def test_labels_that_contradict_the_graph_are_refused(scores, labels):
    with pytest.raises(tflconv.ConversionError, match=r"(?s)suggests 3 classes.*--scores"):
        detect(detector(scores=scores), labels=labels)


def test_a_choice_of_the_best_boxes_gets_a_score_for_each_class():
    boxes, logits, _ = truth()
    best = np.argsort(-logits.max(1), kind="stable")[:12]
    scores = sigmoid(logits) * (logits == logits.max(1, keepdims=True))
    assert_all_close(detect(detector(order="xyxy", ending="best")), [boxes[best], scores[best]])


def test_a_quantized_choice_is_checked_whatever_its_order():
    samples = [planes(np.roll(PHOTO, shift, (1, 2))) for shift in range(6)]
    options = {"quantize": "int8", "io_type": "uint8", "calibration": samples, **UNIT}
    source = detector(order="xyxy", ending="best")
    model = tflconv.convert(source, app="object-detector", labels=LABELS, **options)
    assert model.check()
    slots = model.summary["signatures"]["serving_default"]["outputs"]
    found = model(PHOTO[None])
    got_boxes, got_scores = (real(found[y["name"]][0], y) for y in slots)
    got_boxes, (boxes, logits, _) = got_boxes[:, [1, 0, 3, 2]], truth()
    cells = np.square(got_boxes[:, None] - boxes).sum(2).argmin(1)
    best = sigmoid(logits).max(1)
    assert len(set(cells)) == 12
    assert snr(got_boxes, boxes[cells]) > 25
    assert snr(got_scores.max(1), best[cells]) > 25
    assert snr(np.sort(best[cells]), np.sort(best)[-12:]) > 25


@pytest.mark.parametrize("decoder", ["raw", "raw sizes"])
def test_boxes_that_are_not_decoded_are_refused(decoder):
    with pytest.raises(tflconv.ConversionError, match=r"(?s)decoded boxes.*--boxes.*decoding"):
        detect(detector(decoder))


def test_maps_that_are_no_table_are_refused():
    graph = "(float[1,3,32,48] image) => (float[1,24,32,48] y) { y = Conv(image, w) }"
    with pytest.raises(tflconv.ConversionError, match="no fixed table of boxes"):
        detect(onnx_model(graph, w=normal(24, 3, 1, 1)))


def test_logits_on_a_grid_need_the_option():
    with pytest.raises(tflconv.ConversionError, match="--activation"):
        detect(detector(scores="logits"))
    assert_close(detect(detector(scores="logits"), activation="sigmoid")[1], sigmoid(truth()[1]))


def test_the_background_of_a_softmax_is_named_or_asked_for():
    model, wanted = detector(scores="softmax"), softmax(truth()[1])
    with pytest.raises(tflconv.ConversionError, match="background-first"):
        detect(model, labels=LABELS[:2])
    assert_close(detect(model, labels=["__background__", "cat", "dog"])[1], wanted[:, 1:])
    assert_close(detect(model, labels=LABELS[:2], scores="background-last")[1], wanted[:, :2])


CORNERS = """xy, wh = Split <axis = 2, num_outputs = 2> (centred)
    radius = Mul(wh, half)  start = Sub(xy, radius)  end = Add(xy, radius)
    both = Concat <axis = 2> (start, end)  boxes = Mul(both, sides)"""


@pytest.mark.parametrize("more", [{}, {"ending": CORNERS}], ids=["centres", "corners"])
def test_detr_loses_its_class_for_no_object(more):
    logits, boxes = run_onnx(detr(), {"image": planes()})
    assert_all_close(detect(detr(**more)), [boxes[0], softmax(logits[0])[:, :3]])


def test_a_transformers_states_are_not_taken_for_scores():
    logits, _ = run_onnx(model := detr(), {"image": planes()})
    model.graph.output.append(helper.make_tensor_value_info("states", 1, [1, 5, 8]))
    assert_close(detect(model)[1], softmax(logits[0])[:, :3])
    with pytest.raises(tflconv.ConversionError, match="may be any of"):
        detect(model, labels=None)


def test_later_detrs_score_each_class_alone():
    logits, boxes = run_onnx(model := detr(3, is_refining=True), {"image": planes()})
    assert_all_close(detect(model), [boxes[0], sigmoid(logits[0])])
    with pytest.raises(tflconv.ConversionError, match="--activation"):
        detect(detr(4, is_refining=True))


def test_boxes_from_a_bare_sigmoid_need_the_option():
    logits, corners = run_onnx(model := detr(3, has_attention=False), {"image": planes()})
    with pytest.raises(tflconv.ConversionError, match="--boxes"):
        detect(model, activation="sigmoid")
    start, end = np.split(corners[0], 2, 1)
    got = detect(model, activation="sigmoid", boxes="xyxy-fractions")
    assert_all_close(got, [np.hstack([(start + end) / 2, end - start]), sigmoid(logits[0])])


def test_an_option_that_contradicts_the_graph_is_reported():
    model = tflconv.convert(detector(), app="object-detector", boxes="xyxy-pixels", **UNIT)
    assert any("cxcywh-pixels" in warning for warning in model.summary["warnings"])


# ---- Ultralytics ---------------------------------------------------------------------------


def dictionary(model):
    with zipfile.ZipFile(io.BytesIO(bytes(model))) as packed:
        text = packed.read(packed.namelist()[0]).decode()
        assert packed.namelist()[0] == "metadata.json"
    assert json.loads(text) == ast.literal_eval(text)
    return json.loads(text)


def test_ultralytics_gets_fractions_and_its_dictionary():
    names = dict(enumerate(["cat", 'a "dog"', "🦊"]))
    source = detector("anchors", "xyxy", ending="rows", scores="objectness")
    model = tflconv.convert(stating(source, names=names, stride=32), app="ultralytics")
    boxes, logits, objects = truth("anchors")
    assert_close(model(IMAGE)["y"][0].T, np.hstack([boxes, sigmoid(logits) * objects]))
    assert dictionary(model) == {
        "task": "detect",
        "batch": 1,
        "stride": 16,
        "imgsz": [HEIGHT, WIDTH],
        "names": {str(index): name for index, name in names.items()},
    }
    assert model.check()


def test_an_end_to_end_head_keeps_its_form():
    source = detector(order="xyxy", ending="best")
    model = tflconv.convert(source, app="ultralytics", labels=LABELS)
    [rows] = run_onnx(source, {"image": planes()})
    assert_close(model(IMAGE)["y"], rows / np.float32([*SIDES, *SIDES, 1, 1]))
    assert dictionary(model)["end2end"]
    options = {"quantize": "int8", "io_type": "int8", "calibration": [planes()]}
    with pytest.raises(tflconv.ConversionError, match="no one scale"):
        tflconv.convert(source, app="ultralytics", labels=LABELS, **options)


def test_keypoints_become_fractions_too():
    source = detector(scores="objectness")
    stating(source, task="pose", kpt_shape=[1, 3], names={0: "person"})
    model = tflconv.convert(source, app="ultralytics")
    [columns] = run_onnx(source, {"image": planes()})
    assert_close(model(IMAGE)["y"], columns / np.float32([*SIDES, *SIDES, 1, *SIDES, 1])[:, None])
    assert dictionary(model)["kpt_shape"] == [1, 3]


def test_a_quantized_input_spans_all_pixels_though_the_samples_are_dark():
    samples = [planes(np.roll(PHOTO, shift, 0) // 2) for shift in range(4)]
    options = {"quantize": "int8", "io_type": "int8", "calibration": samples}
    summary = tflconv.convert(detector(), app="ultralytics", **options).summary
    [image] = summary["signatures"]["serving_default"]["inputs"]
    assert (image["scale"], image["zero_point"]) == (pytest.approx(1 / 255), -128)
