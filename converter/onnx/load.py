"""From the bytes of an ONNX file to a module."""

from pathlib import Path

from tflconv.ir.diagnostics import refusal
from tflconv.ir.function import Module
from tflconv.ir.inputs import InputSizes
from tflconv.onnx.importer import import_model
from tflconv.onnx.proto import parse_model
from tflconv.onnx.tensors import Weights
from tflconv.onnx.wire import WireError


def load_onnx(
    data: memoryview, folder: Path | None, sizes: InputSizes
) -> tuple[Module, list[Path]]:
    """The module, and the external data files that it reads."""
    weights = Weights(folder)
    try:
        return import_model(parse_model(data), weights, sizes), list(weights.files)
    except WireError as error:
        raise refusal(
            f"this is not a readable ONNX model: {error}",
            "check that the file is complete, and is the .onnx file itself",
        ) from None
