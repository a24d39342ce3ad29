"""The Python object, among threads and processes, and when its files change."""

import multiprocessing
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import tflconv
from tests.support import normal, onnx_model


def scaling(path, factor, size=4):
    graph = f"(float[1,{size}] x) => (float[1,{size}] y) {{ y = MatMul(x, w) }}"
    onnx.save(onnx_model(graph, w=np.eye(size, dtype=np.float32) * factor), path)
    return path


def answer(model, number):
    return model(np.full((1, 4), number, np.float32))["y"][0, 0]


def test_threads_get_their_own_answers(tmp_path):
    model = tflconv.convert(scaling(tmp_path / "a.onnx", 2))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, [model] * 200, range(200))) == list(range(0, 400, 2))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_leaves_its_parents_model_alone():
    graph = "(float[1,4] x, float[1,4] sum) => (y, next) { next = Add(sum, x) y = Identity(next) }"
    model = tflconv.convert(onnx_model(graph), state={"sum": "next"})
    assert answer(model, 1) == 1
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    child = context.Process(target=lambda: answers.put(answer(model, 10)))
    child.start()
    child.join()
    assert (answers.get(), answer(model, 2)) == (10, 3)


def test_a_model_outlives_its_file(tmp_path):
    first = tflconv.convert(scaling(tmp_path / "a.onnx", 2), tmp_path / "out.tflite")
    second = tflconv.convert(scaling(tmp_path / "b.onnx", 3), tmp_path / "out.tflite")
    (tmp_path / "out.tflite").unlink()
    assert (answer(first, 1), answer(second, 1)) == (2, 3)
    assert first.check()


def test_a_file_that_is_overwritten_in_place_is_not_run(tmp_path):
    model = tflconv.convert(scaling(tmp_path / "a.onnx", 2), tmp_path / "out.tflite")
    assert answer(model, 1) == 2
    (tmp_path / "out.tflite").write_bytes(b"other")
    with pytest.raises(tflconv.ConversionError, match="overwritten"):
        answer(model, 1)


def test_a_source_that_is_exported_again_is_not_read(tmp_path):
    source = scaling(tmp_path / "a.onnx", 2, size=256)
    model = tflconv.convert(source, quantize="int8", calibration=normal(4, 1, 256))
    shutil.copy(scaling(tmp_path / "b.onnx", 3), source)
    for use in (model.check, model.layer_errors, lambda: model.report(tmp_path / "a.html")):
        with pytest.raises(tflconv.ConversionError, match="has changed"):
            use()
    model.save(tmp_path / "a.tflite")
    assert (tmp_path / "a.tflite").read_bytes() == bytes(model)


@pytest.mark.parametrize("name", [None, "out.tflite"])
def test_a_model_comes_back_from_a_pool(tmp_path, name):
    source = scaling(tmp_path / "a.onnx", 2)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        model = pool.submit(tflconv.convert, source, name and tmp_path / name).result()
    assert answer(pickle.loads(pickle.dumps(model)), 4) == 8
    assert model.summary["bytes"] == len(bytes(model))
    assert model.check()


@pytest.mark.parametrize(
    "arguments",
    [
        {"source": 7},
        {"output": 7},
        {"shape": "4,64"},
        {"shape": {"x": "1,4"}},
        {"dim": 1},
        {"state": "h=next"},
        {"channels_last": True},
        {"input_types": {"x": 8}},
        {"signatures": {"a": 1}},
        {"unroll": "no"},
        {"min_runtime": 2.20},
        {"min_snr": "25"},
        {"labels": 3},
        {"rules": [print]},
        {"quantise": "int8"},
    ],
    ids=str,
)
def test_an_argument_of_the_wrong_kind_is_refused(tmp_path, arguments):
    with pytest.raises(tflconv.ConversionError, match=r"cannot be|no option"):
        tflconv.convert(**{"source": scaling(tmp_path / "a.onnx", 2)} | arguments)
