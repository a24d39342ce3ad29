"""From the bytes of an ONNX file to a module."""

from pathlib import Path

from tflconv.ir.diagnostics import refusal
from tflconv.ir.function import Module
from tflconv.ir.inputs import InputSizes
from tflconv.onnx.importer import import_model
from tflconv.onnx.proto import Model, parse_model
from tflconv.onnx.tensors import Weights
from tflconv.onnx.wire import WireError

#: Metadata that runtimes obey, and that a property must not be taken for.
_RESERVED = """
    min_runtime_version TFLITE_METADATA CONVERSION_METADATA COMPRESSION_METADATA LiteRtStamp
    OfflineMemoryAllocation reduced_precision_support model_control_dependencies debug_metadata
    keep_stablehlo_constant buffer_location
"""


def load_onnx(
    data: memoryview, folder: Path | None, sizes: InputSizes
) -> tuple[Module, list[Path]]:
    """The module, and the external data files that it reads."""
    weights = Weights(folder)
    try:
        model = parse_model(data)
        module = import_model(model, weights, sizes)
        return module._replace(metadata=_properties(model)), list(weights.files)
    except WireError as error:
        raise refusal(
            f"this is not a readable ONNX model: {error}",
            "check that the file is complete, and is the .onnx file itself",
        ) from None


def _properties(model: Model) -> dict[str, bytes]:
    """`metadata_props`, and the doc strings of the model and of its inputs and outputs."""
    top, graph = model.message, model.graph.message
    texts = {"description": top.text(6) or graph.text(10), "version": str(top.integer(5) or "")}
    for value in (*graph.messages(11), *graph.messages(12)):
        texts[f"{value.text(1)}.description"] = value.text(3)
    for entry in top.messages(14):
        key = entry.text(1)
        texts[f"source.{key}" if key in _RESERVED.split() else key] = entry.text(2)
    return {key: text.encode(errors="replace") for key, text in texts.items() if key and text}
