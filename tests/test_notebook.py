"""The example notebook, and what the API does for notebooks."""

import gc
import shutil

import nbformat
import onnx
import pytest
from nbclient import NotebookClient

import tflconv
from tests.support import EXAMPLE, ROOT

# The second bar is drawn and wiped; the first is only drawn, so that there is something to see.
BARS = """
from itertools import count
from tflconv.support import progress
progress.monotonic = count().__next__
bar = progress.Progress("working", 4)
bar.advance(), bar.advance()
tflconv.convert(source);
"""


def test_the_notebook_makes_a_checked_int8_file(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "quantize.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(BARS))
    shutil.copytree(ROOT / "models", tmp_path / "models")
    (folder := tmp_path / "examples").mkdir()
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()

    *cells, bars = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    _, model, check, digits, _ = (outputs[-1].data for outputs in cells)
    assert "int8</td>" in model["text/html"] and "probabilities" in model["text/plain"]
    assert "passed" in check["text/plain"]
    words = "zero one two three four five six seven eight nine"
    assert digits["text/plain"].translate(dict.fromkeys(b"[],'")).split() == words.split()
    assert {path.name for path in folder.iterdir()} == {"digits-int8.tflite", "digits-int8.html"}
    half = f"working      [{'#' * 15}{'-' * 15}]  50%"
    assert [output.data for output in bars] == [{"text/plain": half}, {}]


class Program:
    """Stands in for `torch.onnx.ONNXProgram`, with weights too large for one message."""

    @property
    def model_proto(self):
        raise AssertionError("above 2 GB this fails")

    def save(self, destination, *, external_data=None):
        self.folder = destination.parent
        options = {"save_as_external_data": external_data, "location": "model.onnx.data"}
        onnx.save(onnx.load(EXAMPLE), destination, **options)


def test_an_exported_program_converts_and_leaves_no_files():
    model = tflconv.convert(program := Program())
    gc.collect()
    assert (program.folder / "model.onnx.data").exists()
    assert bytes(model) == bytes(tflconv.convert(EXAMPLE)) and model.check()
    del model
    gc.collect()
    assert not program.folder.exists()


def test_a_program_that_cannot_be_saved_is_refused():
    class TooLarge(Program):
        def save(self, destination, *, external_data=None):
            super().save(destination, external_data=external_data)
            raise OSError(28, "No space left on device")

    with pytest.raises(tflconv.ConversionError, match="No space left"):
        tflconv.convert(program := TooLarge())
    assert not program.folder.exists()
