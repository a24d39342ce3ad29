"""What a user hands us, as bytes, and the module in them."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from tflconv.files import map_file
from tflconv.ir.diagnostics import refusal
from tflconv.ir.function import Module
from tflconv.ir.inputs import InputSizes
from tflconv.onnx.load import load_onnx


class Source(NamedTuple):
    data: memoryview
    path: Path | None

    def load(self, sizes: InputSizes) -> tuple[Module, list[Path]]:
        """The module, and every file that it is read from."""
        module, files = load_onnx(self.data, self.path and self.path.parent, sizes)
        return module, [self.path, *files] if self.path else files


def open_source(source: Any) -> Source:
    if isinstance(source, str | os.PathLike):
        path = Path(source).absolute()
        try:
            return Source(map_file(path), path)
        except OSError as error:
            cause = f"the model cannot be read: {error.strerror}"
            raise refusal(cause, "give the path of an .onnx file") from None
    if isinstance(source, bytes | bytearray | memoryview):
        return Source(memoryview(bytes(source)), None)
    if type(source).__name__ == "ModelProto":
        return Source(memoryview(_serialized(source)), None)
    raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")


def _serialized(proto: Any) -> bytes:
    try:
        return bytes(proto.SerializeToString())
    except Exception as error:  # protobuf's versions disagree on the type
        raise refusal(
            f"the model cannot be serialized: {error}",
            "above 2 GB, save it with onnx.save(..., save_as_external_data=True) and pass the path",
        ) from None
