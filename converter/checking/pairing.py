"""How the signatures, inputs and outputs of a file answer to those of its source."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tflconv.checking.precision import Bar
from tflconv.frontends.entries import Entry
from tflconv.ir.dims import Atom, Dims, Symbol, evaluate_dim, symbol_of
from tflconv.ir.function import Module, Signature, State
from tflconv.ir.ports import Port
from tflconv.ir.types import Array, Type
from tflconv.options import Options
from tflconv.quant.calibration.instrumented import to_real, to_stored
from tflconv.quant.calibration.noise import Parts
from tflconv.runtime.litert_runner import LiteRT
from tflconv.runtime.process import Feeds
from tflconv.runtime.runner import Runner
from tflconv.schema.fields import Table


class Slot(NamedTuple):
    """An input or output as the file has it."""

    name: str
    stored: Type
    port: Port

    def from_source(self, arrays: Feeds) -> Array:
        return self.port.to_file(*(arrays[name] for name in self.port.names))

    def to_source(self, array: Array, is_float: bool) -> Array:
        is_on_grid = is_float and not self.port.scaling
        return self.port.to_source(to_real(array, self.stored) if is_on_grid else array)


class Pairing(NamedTuple):
    #: The file's name for the signature.
    key: str
    entry: Entry
    #: The source's, as imported.
    signature: Signature
    #: By the names that a report gives them. What the file keeps as state is not among them.
    inputs: dict[str, Slot]
    outputs: dict[str, Slot]
    #: The source's inputs for which the file has one value.
    constants: Mapping[str, Array] = {}
    #: Sizes that the source leaves open and the file does not.
    fixed: Mapping[Symbol, int] = {}
    #: Set if the file is coarser than its source.
    bar: Bar | None = None
    parts: Mapping[str, Parts] = {}
    #: Gives real inputs as the file takes them, and whether each counts or only advances the state.
    samples: Callable[[], Iterator[tuple[Feeds, bool]]] | None = None
    #: The source's inputs that one number fills, at sizes that follow from the other inputs.
    fills: Mapping[str, tuple[Array, Dims]] = {}

    def sizes(self, shapes: Mapping[str, Sequence[int]]) -> dict[Atom, int]:
        """What the source's open sizes are, given the shapes of some of its inputs."""
        inputs = self.signature.inputs
        axes = (zip(inputs[k].shape, x, strict=False) for k, x in shapes.items() if k in inputs)
        return {s: size for each in axes for dim, size in each if (s := symbol_of(dim))}

    def filled(self, feeds: Feeds) -> Feeds:
        """The inputs in `fills`, given all the others."""
        sizes = self.sizes({name: x.shape for name, x in feeds.items()})
        return {
            name: np.full([evaluate_dim(size, sizes) for size in shape], fill)
            for name, (fill, shape) in self.fills.items()
        }

    def for_file(self, feeds: Feeds) -> Feeds:
        return {x.name: to_stored(x.from_source(feeds), x.stored) for x in self.inputs.values()}

    def for_source(self, feeds: Feeds) -> Feeds:
        """`feeds` are the file's, except that real numbers may stand for quantized ones."""
        declared = self.signature.inputs
        # Of several inputs that are made from one of the source's, the first stands for it.
        own = {x.port.names[0]: x for x in reversed(self.inputs.values()) if len(x.port.names) == 1}
        return {k: x.to_source(feeds[x.name], declared[k].dtype.is_float) for k, x in own.items()}


def fixed_inputs(file: Module, key: str) -> tuple[Feeds, dict[str, tuple[Array, Dims]]]:
    """The `constants` and `fills` of a signature's pairing."""
    constants, fills = {}, {}
    for (signature, _, _), port in file.ports.items():
        if signature == key and port.fixed is not None:
            if port.fixed_shape is None:
                constants[port.names[0]] = port.to_source(port.fixed)
            else:
                fills[port.names[0]] = port.fixed, port.fixed_shape
    return constants, fills


class FileUnderTest(NamedTuple):
    """A file to be checked."""

    path: Path
    tables: Table
    runner: type[Runner] = LiteRT
    #: Laid out as the source's.
    state: tuple[State, ...] = ()
    #: What it was converted with. None if another converter wrote the file.
    options: Options | None = None
    #: The rows that its buffers hold, if it has some.
    context: int | None = None
