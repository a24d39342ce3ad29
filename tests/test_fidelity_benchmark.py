"""The quantization benchmark's scores."""

import numpy as np
import onnx
import pytest

import tflconv
from benchmarks.fidelity import Fidelity, first_output, kept_detections, references, score
from benchmarks.quantization import OURS, Result, best_rival

BOXES = np.array(
    [
        [10, 10, 10, 10, 0.9, 0.0],
        [10.5, 10, 10, 10, 0.8, 0.0],  # suppressed by the first
        [50, 50, 10, 10, 0.0, 0.6],
        [90, 90, 10, 10, 0.1, 0.0],  # not confident
    ]
)


@pytest.mark.parametrize(
    ("row", "kept"),
    [
        ([51, 50, 10, 10, 0.0, 0.5], True),
        ([53, 50, 10, 10, 0.0, 0.6], False),
        ([50, 50, 10, 10, 0.6, 0.0], False),
        ([50, 50, 10, 10, 0.0, 0.2], False),
    ],
)
def test_a_detection_is_kept_with_its_place_class_and_confidence(row, kept):
    got = BOXES.copy()
    got[2] = row
    assert kept_detections(BOXES, got, 0.25) == [True, kept]


def test_a_detectors_coordinates_do_not_hide_its_scores(tmp_path):
    def scaling(name, factor):
        text = f"""<ir_version: 8, opset_import: ["": 17]>
            g (float[1, 6, 4] x) => (float[1, 6, 4] y, float[1, 6, 4] a)
            <float[6, 1] k = {{1, 1, 1, 1, {factor}, {factor}}}> {{ y = Mul(x, k) a = Neg(x) }}"""
        onnx.save(onnx.parser.parse_model(text), tmp_path / name)
        return tmp_path / name

    np.savez(tmp_path / "0.npz", x=BOXES.T[None].astype(np.float32))
    expected = references(scaling("source.onnx", 1.0), tmp_path, tmp_path / "cache")
    file = tmp_path / "noisy.tflite"
    tflconv.convert(scaling("noisy.onnx", 0.9), file)
    assert score(file, first_output(file), expected, 0.55) == pytest.approx((20, 1, 2, 1), 1e-4)
    assert score(file, "y", expected, None).decibels > 50


def test_the_rival_is_the_peers_most_accurate_comparable_file():
    figures = {OURS: 30, "static min-max": 5, "static OCTAV": 9, "static products only": 20}
    results = [Result("m", "int8", k, None, None, Fidelity(v, 1)) for k, v in figures.items()]
    assert (
        best_rival([Result("m", "int8", "x", None, "no file"), *results]).recipe == "static OCTAV"
    )
