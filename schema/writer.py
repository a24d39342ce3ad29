"""Write a model: the flatbuffer first, then each buffer's bytes, streamed."""

import struct
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import flatbuffers
import numpy as np

from tflconv.schema.facts import ENUMS, IDENTIFIER, UNIONS
from tflconv.schema.fields import SCALARS, Field, Table, enum_values, fields_of, union_members

ALIGNMENT = 64
#: A flatbuffer cannot span more. Larger files point at their buffers by absolute offset.
FLATBUFFER_LIMIT = 2**31 - 1
_FINGERPRINT = 4096

_PREPEND = {
    "bool": flatbuffers.Builder.PrependBoolSlot,
    "i8": flatbuffers.Builder.PrependInt8Slot,
    "u8": flatbuffers.Builder.PrependUint8Slot,
    "u16": flatbuffers.Builder.PrependUint16Slot,
    "i32": flatbuffers.Builder.PrependInt32Slot,
    "u32": flatbuffers.Builder.PrependUint32Slot,
    "i64": flatbuffers.Builder.PrependInt64Slot,
    "u64": flatbuffers.Builder.PrependUint64Slot,
    "f32": flatbuffers.Builder.PrependFloat32Slot,
}


class Blob(NamedTuple):
    """A buffer's contents, produced in pieces and only when they are written."""

    size: int
    chunks: Callable[[], Iterable[bytes | memoryview]]

    @staticmethod
    def of(data: bytes | memoryview) -> "Blob":
        return Blob(len(data), lambda: [data])


def write_model(model: Table, file: BinaryIO, advance: Callable[[int], object] = int) -> None:
    """Write a `Model` table, whose `buffers` are Blobs, to an empty, seekable, readable file.

    `advance` is told the size of each piece of a buffer as it is done.
    """
    blobs: list[Blob] = model["buffers"]
    payload = sum(blob.size + ALIGNMENT + 4 for blob in blobs)
    by_offset = payload > FLATBUFFER_LIMIT
    header, holes = _Encoder(by_offset).model(model)
    if not by_offset and len(header) + payload > FLATBUFFER_LIMIT:
        by_offset = True
        header, holes = _Encoder(by_offset).model(model)

    file.write(header)
    store = _BlobStore(file, advance)
    for hole, blob in holes:
        start = store.add(blob)
        if by_offset:
            struct.pack_into("<Q", header, hole, start)
        else:
            struct.pack_into("<I", header, hole, start - 4 - hole)
    # XNNPACK's kernels may read a little past the end of their weights.
    file.write(bytes(ALIGNMENT))
    file.seek(0)
    file.write(header)


class _Encoder:
    """Turns tables into a flatbuffer, leaving a hole for the address of each buffer."""

    def __init__(self, by_offset: bool) -> None:
        self._builder = flatbuffers.Builder(1 << 16)
        self._by_offset = by_offset
        self._holes: list[tuple[int, Blob]] = []
        self._shared: dict[object, int] = {}

    def model(self, model: Table) -> tuple[bytearray, list[tuple[int, Blob]]]:
        self._builder.Finish(self._table("Model", model), IDENTIFIER)
        header = bytearray(self._builder.Output())
        return header, [(len(header) - from_end, blob) for from_end, blob in self._holes]

    def _table(self, name: str, table: Table) -> int:
        fields, builder = fields_of(name), self._builder
        scalars: list[tuple[str, int, Any, int]] = []
        children: list[tuple[int, int]] = []
        for key, value in table.items():
            if key not in fields:
                raise KeyError(f"{name} has no field {key!r}")
            field = fields[key]
            if value is None:
                continue
            if field.is_vector:
                children.append((field.slot, self._vector(field, value)))
            elif field.scalar:
                number = enum_values(field.type)[value] if field.type in ENUMS else value
                scalars.append((field.scalar, field.slot, number, field.default))
            elif field.type in UNIONS:
                scalars.append(("u8", field.slot, union_members(field.type).index(value[0]), 0))
                children.append((field.slot + 1, self._member(*value)))
            else:
                children.append((field.slot, self._child(field.type, value)))
        builder.StartObject(max((field.slot + 2 for field in fields.values()), default=0))
        for slot, offset in children:
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for scalar, slot, number, default in scalars:
            _PREPEND[scalar](builder, slot, number, default)
        return int(builder.EndObject())

    def _once(self, key: object, write: Callable[[], int]) -> int:
        """Equal shapes, names and options recur all over a model, and are stored once."""
        if key not in self._shared:
            self._shared[key] = write()
        return self._shared[key]

    def _member(self, name: str, table: Table) -> int:
        if all(isinstance(value, int | float | str) for value in table.values()):
            return self._once((name, *table.items()), lambda: self._table(name, table))
        return self._table(name, table)

    def _child(self, kind: str, value: Any) -> int:
        if kind == "str":
            return self._once(value, lambda: self._builder.CreateString(value.encode()))
        return self._buffer(value) if kind == "Buffer" else self._table(kind, value)

    def _vector(self, field: Field, values: Any) -> int:
        builder = self._builder
        if field.scalar:
            if field.type in ENUMS:
                values = [enum_values(field.type)[value] for value in values]
            elif isinstance(values, bytes):
                values = np.frombuffer(values, np.uint8)
            array = np.asarray(values, SCALARS[field.scalar])
            key = (field.scalar, array.tobytes())
            return self._once(key, lambda: builder.CreateNumpyVector(array))
        offsets = [self._child(field.type, value) for value in values]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    def _buffer(self, blob: Blob) -> int:
        builder, fields = self._builder, fields_of("Buffer")
        builder.StartObject(len(fields))
        if blob.size:
            if self._by_offset:
                builder.PrependUint64Slot(fields["size"].slot, blob.size, 0)
                builder.PrependUint64Slot(fields["offset"].slot, 1, 0)
            else:
                builder.PrependUint32Slot(fields["data"].slot, 1, 0)
            self._holes.append((builder.Offset(), blob))
        return int(builder.EndObject())


class _BlobStore:
    """Appends aligned byte vectors to a file. Equal contents, such as tied weights, go in once."""

    def __init__(self, file: BinaryIO, advance: Callable[[int], object]) -> None:
        self._file, self._advance = file, advance
        self._end = file.tell()
        self._starts: dict[tuple[int, bytes], int] = {}

    def add(self, blob: Blob) -> int:
        chunks = iter(blob.chunks())
        first = next(chunks)
        fingerprint = (blob.size, bytes(first[:_FINGERPRINT]))
        chunks = chain(iter([first]), chunks)
        del first  # it can be large
        if (start := self._starts.get(fingerprint)) is not None:
            if self._holds(start, chunks):
                self._advance(blob.size)
                return start
            chunks = iter(blob.chunks())
        start = self._end + 4 + -(self._end + 4) % ALIGNMENT
        length = struct.pack("<I", min(blob.size, 2**32 - 1))
        self._file.write(length.rjust(start - self._end, b"\0"))
        self._end = start
        for chunk in chunks:
            self._end += self._file.write(chunk)
            self._advance(len(chunk))
        if self._end != start + blob.size:
            raise ValueError(f"a buffer of {blob.size} bytes gave {self._end - start}")
        self._starts[fingerprint] = start
        return start

    def _holds(self, start: int, chunks: Iterator[bytes | memoryview]) -> bool:
        self._file.seek(start)
        same = all(self._file.read(len(chunk)) == bytes(chunk) for chunk in chunks)
        self._file.seek(self._end)
        return same
