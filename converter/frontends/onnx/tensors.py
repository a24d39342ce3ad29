"""ONNX's element types, and tensors as views of the model's file or of its external data."""

import math
import re
import stat
from pathlib import Path

import numpy as np

from tflconv.frontends.onnx.external import check_links, data_path
from tflconv.frontends.onnx.proto import Definition, Graph, Tensor, parts_of
from tflconv.frontends.onnx.wire import Message
from tflconv.ir import types
from tflconv.ir.constants import evaluate
from tflconv.ir.limits import check_shape, check_table
from tflconv.ir.narrow import packed_constant
from tflconv.ir.node import Const
from tflconv.ir.types import Array, DType, Type
from tflconv.support.diagnostics import Invalid, Unsupported, refusal
from tflconv.support.files import map_file
from tflconv.support.foreign import placeholder

#: By `TensorProto.DataType`. A name stands for a type that we cannot compute with.
_ELEMENT_TYPES: dict[int, DType | str] = {
    1: types.f32,
    2: types.u8,
    3: types.i8,
    4: types.u16,
    5: types.i16,
    6: types.i32,
    7: types.i64,
    8: "string",
    9: types.boolean,
    10: types.f16,
    11: types.f64,
    12: types.u32,
    13: types.u64,
    14: "complex64",
    15: "complex128",
    16: types.bf16,
    17: types.f8e4m3fn,
    18: types.f8e4m3fnuz,
    19: types.f8e5m2,
    20: types.f8e5m2fnuz,
    21: types.u4,
    22: types.i4,
    23: types.f4e2m1,
    24: types.f8e8m0,
    25: types.u2,
    26: types.i2,
    27: types.f6e2m3,
    28: types.f6e3m2,
}


def element_type(code: int) -> DType:
    found = _ELEMENT_TYPES.get(code, f"element type {code}")
    if isinstance(found, str):
        raise Unsupported(
            f"it uses {found} tensors, which are not supported",
            "do this step in the app, or use a numeric type that LiteRT has",
        )
    return found


class Weights:
    """Decodes tensors. `folder` is where the model's external data is, if it came from a file."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        #: Every file that the model names, and its contents once they are needed.
        self.files: dict[Path, memoryview | None] = {}

    def register(self, *bodies: Graph | Definition) -> None:
        """Even the file of an unused tensor is an input, and is read by the model's own runtime."""
        for part in (part for body in bodies for part in parts_of(body)):
            if isinstance(part, Tensor):
                self._register(part)

    def _register(self, tensor: Tensor) -> None:
        whole = tensor.message
        for part in map(whole.message, (1, 2)) if tensor.is_sparse else [whole]:
            if 13 in part:
                location = _entries(part).get("location", "")
                path = data_path(self._folder or Path(), location)
                if self._folder and path not in self.files:
                    check_links(self._folder, location)
                self.files.setdefault(path)

    def constant(self, tensor: Tensor) -> Const:
        return self._sparse(tensor) if tensor.is_sparse else self._dense(tensor.message)

    def _dense(self, message: Message) -> Const:
        dtype, shape = element_type(message.integer(2)), message.integers(1)
        if min(shape, default=0) < 0:
            raise Invalid(f"the tensor '{message.text(8)}' has the shape {shape}")
        check_shape(tuple(shape), is_stored=True)
        is_external = message.integer(14) == 1
        is_raw = is_external or 9 in message
        stored, count = dtype.numpy, math.prod(shape)
        # Outside raw data, each 6-bit element has a number to itself.
        width = 8 if dtype.bits == 6 and not is_raw else dtype.bits
        if is_coded := dtype.carrier is not dtype:
            stored = np.dtype("<u2" if dtype is types.bf16 else "u1")
            count = -(-count * width // (8 * stored.itemsize))
        if is_raw:
            data = (
                self._external(message, count * stored.itemsize)
                if is_external
                else message.views(9)[-1]
            )
            array = np.frombuffer(data, stored, len(data) // stored.itemsize)
        else:
            array = _typed_field(message, stored)
        if array.size != count:
            raise Invalid(f"the tensor '{message.text(8)}' has {array.size} elements, not {count}")
        if is_coded:
            return packed_constant(array, width, Type(dtype, tuple(shape)))
        return Const(array.reshape(shape), dtype)

    def _sparse(self, tensor: Tensor) -> Const:
        message = tensor.message
        values, indices = self._dense(message.message(1)), self._dense(message.message(2))
        check_shape(shape := tuple(message.integers(3)))
        check_table(math.prod(shape))
        dense = np.zeros(shape, values.dtype.numpy)
        try:
            if indices.rank == 1:
                dense.reshape(-1)[evaluate(indices)] = evaluate(values)
            else:
                dense[tuple(evaluate(indices).T)] = evaluate(values)
        except (IndexError, ValueError):
            raise Invalid(f"the sparse tensor '{tensor.name}' has bad indices") from None
        return Const(dense, values.dtype)

    def _external(self, message: Message, size: int) -> memoryview:
        entries = _entries(message)
        location, offset = entries.get("location", ""), entries.get("offset") or "0"
        if not re.fullmatch("[0-9]{1,20}", offset):
            raise Invalid(f"the tensor '{message.text(8)}' has the offset '{offset}'")
        if entries.get("length", "").lstrip("0") not in ("", str(size)):
            length = entries["length"]
            raise Invalid(f"the tensor '{message.text(8)}' has {length} bytes, not {size}")
        data, end = self._contents(location), int(offset) + size
        if len(data) < end:
            raise refusal(
                f"the external data file '{location}' is too short: "
                f"it has {len(data):,} bytes of at least {end:,}",
                "download or copy it again",
            )
        return data[int(offset) : end]

    def _contents(self, location: str) -> memoryview:
        """A fault here is the whole model's, not that of each node with weights."""
        if self._folder is None:
            cause = f"the model's weights are in the external file '{location}'"
            raise refusal(cause, "pass the model's path instead of its contents")
        path, subject = data_path(self._folder, location), f"the external data file '{location}'"
        if (data := self.files.get(path)) is None:
            check_links(self._folder, location)
            try:
                if not stat.S_ISREG(path.stat().st_mode):  # a pipe or a device has no end
                    raise OSError(0, "it is not a regular file")
                data = self.files[path] = map_file(path)
            except OSError as error:
                cause = f"{subject} cannot be read: {error.strerror}"
                raise refusal(cause, "put that file beside the model") from None
            if kind := placeholder(data):
                raise refusal(f"{subject} is {kind[0]}", kind[1])
        return data


def _entries(tensor: Message) -> dict[str, str]:
    return {entry.text(1): entry.text(2) for entry in tensor.messages(13)}


def _typed_field(message: Message, stored: np.dtype[np.generic]) -> Array:
    """The elements of a tensor that has no raw data."""
    if stored == np.float32:
        return message.fixed_array(4, "<f4")
    if stored == np.float64:
        return message.fixed_array(10, "<f8")
    field = 7 if stored == np.int64 else 11 if stored in (np.uint32, np.uint64) else 5
    numbers = message.integer_array(field)
    return (
        numbers.astype(np.uint16).view(stored) if stored == np.float16 else numbers.astype(stored)
    )
