"""What a user hands us, as bytes, and the module in them."""

import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tflconv.frontends.inputs import InputSizes
from tflconv.frontends.stablehlo.containers import stablehlo_text, text_of_exported
from tflconv.ir.function import Module
from tflconv.ir.types import Array
from tflconv.schema.reader import is_tflite
from tflconv.support.diagnostics import ConversionError, OptionError, bad_option, refusal
from tflconv.support.files import map_file
from tflconv.support.foreign import GIVE_A_MODEL, folder_refusal, reject_foreign

_ZIP_TAIL = 1 << 16


class Source(NamedTuple):
    """`data` is an ONNX file, a TFLite file, or StableHLO text."""

    data: memoryview
    path: Path | None
    is_stablehlo: bool = False
    #: If so, `data` is no longer what is at `path`.
    is_edited: bool = False
    #: For an export from PyTorch: the `.pt2` file if any, and what runs the original.
    origin: Path | None = None
    reference: Callable[[Mapping[str, Array]], list[Array]] | None = None

    @property
    def is_tflite(self) -> bool:
        return not self.is_stablehlo and is_tflite(self.data)

    @property
    def unsaved(self) -> bytes | None:
        """`data`, for a runtime that cannot read it at `path`."""
        return bytes(self.data) if self.is_edited or not self.path else None

    def files(self) -> list[Path]:
        """Every file that it is stored in, found without loading it."""
        if not self.path or self.is_stablehlo or self.is_tflite:
            return [self.path] if self.path else []
        from tflconv.frontends.onnx.load import data_files

        return [*filter(None, (self.path, self.origin)), *data_files(self.data, self.path.parent)]

    def load(self, sizes: InputSizes) -> tuple[Module, list[Path]]:
        """The module, and every file that it is read from."""
        files: list[Path] = []
        # Each front end takes a while to import, and a conversion needs only one.
        if self.is_stablehlo:
            from tflconv.frontends.stablehlo.load import load_stablehlo

            module = load_stablehlo(self.data, sizes)
        elif self.is_tflite:
            from tflconv.frontends.tflite.load import load_tflite
            from tflconv.frontends.tflite.tables import read_tables

            if sizes.shapes or sizes.dims:
                raise not_for_tflite("--shape" if sizes.shapes else "--dim")
            module = load_tflite(read_tables(self.data), len(self.data))
        else:
            from tflconv.frontends.onnx.load import load_onnx

            module, files = load_onnx(self.data, self.path and self.path.parent, sizes)
        return module, [*filter(None, (self.path, self.origin)), *files]


def source_files(paths: Iterable[Path]) -> Iterator[Path]:
    """Those paths, and their external data. What is wrong with a model is left for loading it."""
    for path in paths:
        yield path
        if os.path.isfile(path):  # a pipe can be read only once
            with suppress(ConversionError, OSError):
                yield from Source(map_file(path), path).files()


def not_for_tflite(option: str) -> OptionError:
    hint = "use it when you convert the ONNX or StableHLO model that the file was made from"
    return bad_option(
        f"{option} does not apply to a .tflite file, whose ops stay as they are", hint
    )


def open_sources(given: Any) -> dict[str, Source]:
    """By signature. A lone model has the key ""."""
    named = given if isinstance(given, Mapping) else {"": given}
    if not named or not all(isinstance(key, str) for key in named):
        raise bad_option(
            "there is no model to convert", "give one, or a dictionary of them by name"
        )
    return {key: open_source(each) for key, each in named.items()}


def is_torch_module(source: Any) -> bool:
    return "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module)


def open_module(module: Any, examples: Any, shapes: Any, dynamic_shapes: Any) -> Source:
    from tflconv.frontends.torch.exporting import export_module

    return _saved(*export_module(module, examples, shapes, dynamic_shapes))


def open_source(source: Any) -> Source:
    if isinstance(source, Source):
        return source
    if is_torch_module(source):
        hint = "convert it by itself, or give torch.export.export(module, example_inputs)"
        raise bad_option("a torch.nn.Module among several models has no example inputs", hint)
    if type(source).__name__ == "ExportedProgram":
        from tflconv.frontends.torch.exporting import export_program

        return _saved(*export_program(source))
    is_text = isinstance(source, str) and "\n" in source
    if is_text and (text := stablehlo_text(memoryview(source.encode(errors="replace")))):
        return Source(text, None, is_stablehlo=True)
    if isinstance(source, str | os.PathLike):
        path = Path(source).absolute()
        try:
            return _by_content(map_file(path), path)
        except OSError as error:
            if os.path.isdir(path):
                raise folder_refusal(path) from None
            raise refusal(f"the model cannot be read: {error.strerror}", GIVE_A_MODEL) from None
    if isinstance(source, bytes | bytearray | memoryview):
        return _by_content(memoryview(bytes(source)), None)
    if type(source).__name__ == "ModelProto":
        return Source(memoryview(_serialized(source)), None)
    if hasattr(source, "mlir_module_serialized"):
        return Source(text_of_exported(source), None, is_stablehlo=True)
    if hasattr(type(source), "model_proto") and hasattr(source, "save"):
        return _saved(source)
    kinds = "a path, bytes, an onnx.ModelProto, a module or program of PyTorch, or one of JAX"
    raise bad_option(f"a model cannot be of the type {type(source).__name__}", f"give {kinds}")


def _by_content(data: memoryview, path: Path | None) -> Source:
    # Nearly every ONNX file starts with its version, field 1, and then the name of its producer.
    if is_tflite(data) or re.match(rb"\x08[\x03-\x1f]\x12.[ -~]{4}", data):
        return Source(data, path)
    # Its list of entries comes last.
    if bytes(data[:2]) == b"PK" and b"/archive_format" in bytes(data[-_ZIP_TAIL:]):
        from tflconv.frontends.torch.archive import load_program

        with path.open("rb") if path and path.is_file() else io.BytesIO(data) as file:
            return open_source(load_program(file))._replace(origin=path)
    if (text := stablehlo_text(data)) is not None:
        return Source(text, path, is_stablehlo=True)
    reject_foreign(data)
    return Source(data, path)


def _saved(program: Any, reference: Any = None) -> Source:
    """PyTorch's `ONNXProgram`, through files, as a message cannot hold 2 GB of weights."""
    import shutil
    import tempfile
    import weakref

    path = Path(tempfile.mkdtemp(prefix="tflconv-"), "model.onnx")
    try:
        program.save(path, external_data=True)
        data = map_file(path)
    except BaseException as error:
        shutil.rmtree(path.parent, ignore_errors=True)
        if not isinstance(error, OSError):
            raise
        cause = f"the exported program cannot be saved: {error.strerror}"
        raise refusal(cause, "set TMPDIR to a folder with room for its weights") from None
    weakref.finalize(data, shutil.rmtree, path.parent, ignore_errors=True)
    return Source(data, path, reference=reference)


def _serialized(proto: Any) -> bytes:
    try:
        return bytes(proto.SerializeToString())
    except Exception as error:  # protobuf's versions disagree on the type
        raise refusal(
            f"the model cannot be serialized: {error}",
            "above 2 GB, save it with onnx.save(..., save_as_external_data=True) and pass the path",
        ) from None
