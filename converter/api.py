"""`tflconv.convert`."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from operator import index
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tflconv.export import export_model
from tflconv.files import replacing
from tflconv.ir.diagnostics import bad_option, collecting_warnings, refusal
from tflconv.ir.dims import MAX_SIZE
from tflconv.ir.examples import Assignment, example_sizes
from tflconv.ir.function import Module
from tflconv.ir.inputs import InputSizes
from tflconv.ir.loops import unrolling
from tflconv.ir.printer import format_module
from tflconv.model import Model, protect_inputs, scratch_file
from tflconv.passes.interface import move_channels_last
from tflconv.pipeline import Observer, lower
from tflconv.schema.writer import write_model
from tflconv.sources import open_source
from tflconv.tools.origin import Origin
from tflconv.tools.summary import summarize

if TYPE_CHECKING:
    import onnx

PathLike = str | os.PathLike[str]


def convert(
    source: "PathLike | bytes | onnx.ModelProto",
    output: PathLike | None = None,
    *,
    shape: Mapping[str, Sequence[int | None]] | None = None,
    dim: Mapping[str, int] | None = None,
    channels_last: str | Iterable[str] = (),
    unroll: bool = False,
    dump_ir: PathLike | None = None,
) -> Model:
    """Convert a model to TFLite. Prints nothing; raises `ConversionError` if it is refused.

    Args:
        source: The model: a path, the bytes of a file, or an `onnx.ModelProto`.
        output: Where to write the file. Without it, use the result's `save`.
        shape: Sizes for inputs, by name. None leaves a size open.
        dim: Sizes for named dimensions, such as `{"batch": 1}`.
        channels_last: Inputs and outputs whose channels go last, or "auto" for the images.
        unroll: Write out the steps of recurrent layers, and of loops with a fixed trip count.
        dump_ir: A folder for the IR after each pass.
    """
    started = time.perf_counter()
    sizes = _input_sizes(shape or {}, dim or {})
    moved = [channels_last] if isinstance(channels_last, str) else list(channels_last)
    opened = open_source(source)
    observe = _dumper(Path(dump_ir)) if dump_ir else lambda name, module: None
    with collecting_warnings() as warnings, unrolling(unroll):
        imported, files = opened.load(sizes)
        if output is not None:
            protect_inputs(Path(output), files)
        module, turned = move_channels_last(imported, moved)
        observe("import", module)
        lowered = lower(module, observe)

    example: Assignment = {}
    for signature in imported.signatures.values():
        example |= next(example_sizes(signature.function), {})
    tables = export_model(lowered, example)
    path, owner = (Path(output), None) if output is not None else scratch_file()
    try:
        with replacing(path) as file:
            write_model(tables, file)
    except OSError as error:
        cause = f"'{path}' cannot be written: {error.strerror}"
        raise refusal(cause, "check that the folder exists, is writable and has room") from None
    seconds = time.perf_counter() - started
    summary = summarize(lowered, tables, path.stat().st_size, seconds, warnings)
    return Model(path.absolute(), owner, summary, Origin(opened, files, imported, turned))


def _input_sizes(shapes: Mapping[str, Sequence[int | None]], dims: Mapping[str, int]) -> InputSizes:
    def checked(name: str, size: Any) -> int:
        if not hasattr(size, "__index__") or not 0 <= index(size) <= MAX_SIZE:
            raise bad_option(
                f"{size!r} is not a size for '{name}'", "sizes are whole numbers from 0"
            )
        return index(size)

    return InputSizes(
        {k: [None if n in (None, -1) else checked(k, n) for n in v] for k, v in shapes.items()},
        {name: checked(name, size) for name, size in dims.items()},
    )


def _dumper(folder: Path) -> Observer:
    numbers = count()

    def dump(name: str, module: Module) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(folder / f"{next(numbers):02}-{name}.ir") as file:
                file.write(format_module(module).encode())
        except OSError as error:
            cause = f"--dump-ir: '{folder}' cannot be written: {error.strerror}"
            raise bad_option(cause, "name a folder that can be created") from None

    return dump
