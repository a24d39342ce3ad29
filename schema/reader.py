"""Read a model into tables. Vectors of numbers are views of the data, not copies."""

import mmap
import struct
from typing import Any

import numpy as np
from flatbuffers.table import Table as Cursor

from tflconv.schema.facts import ENUMS, IDENTIFIER, UNIONS
from tflconv.schema.fields import SCALARS, Field, Table, enum_names, fields_of, union_members

Data = bytes | bytearray | memoryview | mmap.mmap


class FormatError(Exception):
    """The data is not a well-formed TFLite file."""


def read_model(data: Data) -> Table:
    """The `Model` table. Absent numbers have their defaults, and other absent fields are None.

    Each buffer's `data` is filled in, however the file stores it. An enum value newer than our
    facts stays a number, and such a union member is None.
    """
    if bytes(data[4:8]) != IDENTIFIER:
        raise FormatError("it does not have the identifier of a TFLite file")
    try:
        model = _table(Cursor(data, struct.unpack_from("<I", data)[0]), "Model")
        for buffer in model["buffers"] or ():
            if buffer["offset"] > 1:
                buffer["data"] = np.frombuffer(data, np.uint8, buffer["size"], buffer["offset"])
    except (struct.error, ValueError, TypeError, IndexError, OverflowError) as error:
        raise FormatError("it is truncated or corrupted") from error
    return model


def _table(cursor: Cursor, name: str) -> Table:
    return {key: _field(cursor, field) for key, field in fields_of(name).items()}


def _field(cursor: Cursor, field: Field) -> Any:
    offset = cursor.Offset(4 + 2 * field.slot)
    if field.scalar and not field.is_vector:
        code, place = SCALARS[field.scalar], cursor.Pos + offset
        number = struct.unpack_from(code, cursor.Bytes, place)[0] if offset else field.default
        return _enum(field.type, number) if field.type in ENUMS else number
    if not offset:
        return None
    if field.is_vector:
        return _vector(cursor, field, cursor.Vector(offset), cursor.VectorLen(offset))
    if field.type in UNIONS:
        members, tag = union_members(field.type), cursor.Bytes[cursor.Pos + offset]
        member = cursor.Offset(6 + 2 * field.slot)
        if not member or not 0 < tag < len(members):
            return None
        return members[tag], _child(cursor, members[tag], cursor.Pos + member)
    return _child(cursor, field.type, cursor.Pos + offset)


def _vector(cursor: Cursor, field: Field, start: int, length: int) -> Any:
    if not field.scalar:
        return [_child(cursor, field.type, start + 4 * index) for index in range(length)]
    array = np.frombuffer(cursor.Bytes, SCALARS[field.scalar], length, start)
    return [_enum(field.type, value) for value in array.tolist()] if field.type in ENUMS else array


def _child(cursor: Cursor, kind: str, place: int) -> str | Table:
    if kind == "str":
        return str(cursor.String(place), errors="replace")
    return _table(Cursor(cursor.Bytes, cursor.Indirect(place)), kind)


def _enum(enum: str, number: int) -> str | int:
    names = enum_names(enum)
    return names[number] if 0 <= number < len(names) else number
