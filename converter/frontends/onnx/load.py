"""From the bytes of an ONNX file to a module."""

import re
from contextlib import suppress
from pathlib import Path

from tflconv.frontends.inputs import InputSizes
from tflconv.frontends.onnx.importer import import_model
from tflconv.frontends.onnx.proto import Model, parse_model
from tflconv.frontends.onnx.tensors import Weights
from tflconv.frontends.onnx.wire import WireError
from tflconv.ir.function import Module
from tflconv.support.diagnostics import ConversionError, refusal
from tflconv.support.privacy import public_data, public_name, public_text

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
        raise unreadable(error) from None


def unreadable(error: Exception) -> ConversionError:
    hint = "check that the file is complete, and is the .onnx file itself"
    return refusal(f"this is not a readable ONNX model: {error}", hint)


def data_files(data: memoryview, folder: Path) -> list[Path]:
    """The external data files that a model names, whether or not it can be imported."""
    weights = Weights(folder)
    with suppress(WireError):  # loading it says so
        model = parse_model(data)
        weights.register(model.graph, *model.definitions().values())
    return list(weights.files)


def _properties(model: Model) -> dict[str, bytes]:
    """`metadata_props`, and the doc strings of the model and of its inputs and outputs."""
    top, graph = model.message, model.graph.message
    texts = {"description": top.text(6) or graph.text(10), "version": _version(top.integer(5))}
    for value in (*graph.messages(11), *graph.messages(12)):
        texts[f"{value.text(1)}.description"] = value.text(3)
    for entry in top.messages(14):
        key = entry.text(1)
        texts[f"source.{key}" if key in _RESERVED.split() else key] = entry.text(2)
    public = {public_name(key): _public(key, text) for key, text in texts.items()}
    return {key: text.encode(errors="replace") for key, text in public.items() if key and text}


def _public(key: str, text: str) -> str:
    """A list of classes or a vocabulary is data, and may hold anything that looks like a path."""
    is_data = re.search("names|label|class|vocab|token|character|template", key, re.IGNORECASE)
    is_list = "\n" in text or "," in text
    return public_data(text) if is_data and is_list else public_text(text)


def _version(number: int) -> str:
    """ONNX packs a semantic version into the number, if any of its upper four bytes is set."""
    if not number >> 32:
        return str(number or "")
    return f"{number >> 48 & 0xFFFF}.{number >> 32 & 0xFFFF}.{number & 0xFFFFFFFF}"
