"""Read a model into tables. Vectors of numbers are views of the data, not copies."""

import mmap
import struct
from functools import cache
from typing import Any

import numpy as np

from tflconv.schema.facts import IDENTIFIER
from tflconv.schema.fields import (
    ENUMS,
    SCALARS,
    TABLES,
    UNIONS,
    Field,
    Table,
    enum_names,
    fields_of,
    union_members,
)

Data = bytes | bytearray | memoryview | mmap.mmap

#: The key, with the value True, of a table that has fields newer than our facts.
NEWER = "has_newer_fields"

# Tables may be shared, so a small file can spell out a huge model. Reading has a budget, in numbers
# read, that grows with the file's size and is several times what any writer needs.
_BUDGET_PER_BYTE, _TABLE_COST, _BYTES_PER_NUMBER = 4, 16, 16
_U32, _I32, _U16 = (struct.Struct(code).unpack_from for code in ("<I", "<i", "<H"))


class FormatError(Exception):
    """The data is not a well-formed TFLite file."""


def is_tflite(data: Data) -> bool:
    return bytes(data[4:8]) == IDENTIFIER


def read_model(data: Data) -> Table:
    """The `Model` table. Absent numbers have their defaults, and other absent fields are None.

    Buffers' `data` and `custom_options` are filled in, however the file stores them. An enum value
    or a union's tag that is newer than our facts stays a number.
    """
    if not is_tflite(data):
        raise FormatError("it does not have the identifier of a TFLite file")
    return read_root(data, "Model")


def read_root(data: Data, name: str) -> Table:
    try:
        return _Reader(data).table(0, name)
    except (struct.error, ValueError, IndexError, OverflowError) as error:
        raise FormatError("it is truncated or corrupted") from error


@cache
def _slot_count(table: str) -> int:
    words = TABLES.get(table, "").split()
    return len(words) + sum(field.type in UNIONS for field in fields_of(table).values())


@cache
def _defaults(table: str) -> Table:
    return {
        key: _named(field.type, field.default) if field.scalar and not field.is_vector else None
        for key, field in fields_of(table).items()
    }


def _named(kind: str, number: Any) -> Any:
    names = enum_names(kind) if kind in ENUMS else ()
    return names[number] if names and 0 <= number < len(names) else number


class _Reader:
    """A `place` is where the offset to something is stored."""

    def __init__(self, data: Data) -> None:
        self._data = data
        self._budget = _BUDGET_PER_BYTE * len(data)

    def _spend(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0:
            raise FormatError("it is corrupted: it describes far more than its size can hold")

    def table(self, place: int, name: str) -> Table:
        self._spend(_TABLE_COST)
        data, known = self._data, _slot_count(name)
        start = place + _U32(data, place)[0]
        vtable = start - _I32(data, start)[0]
        if vtable < 0 or (count := _U16(data, vtable)[0] // 2 - 2) < 0:
            raise ValueError("a table has no layout")
        self._spend(max(count - known, 0))
        offsets = struct.unpack_from(f"<{count}H", data, vtable + 4) + (0,) * (known - count)
        table = _defaults(name) | ({NEWER: True} if any(offsets[known:]) else {})
        for key, field in fields_of(name).items():
            if not (offset := offsets[field.slot]):
                continue
            if field.type not in UNIONS:
                table[key] = self._field(start + offset, field, name)
            elif (tag := data[start + offset]) and (member := offsets[field.slot + 1]):
                table[key] = self._member(start + member, union_members(field.type), tag)
        if name == "Buffer" and table["offset"] > 1:
            table["data"] = np.frombuffer(data, np.uint8, table["size"], table["offset"])
        if name == "Operator" and (offset := table["large_custom_options_offset"]) > 1:
            size = table["large_custom_options_size"]
            table["custom_options"] = np.frombuffer(data, np.uint8, size, offset)
            self._spend(size // _BYTES_PER_NUMBER)
        return table

    def _member(self, place: int, members: list[str], tag: int) -> tuple[str | int, Table]:
        return (members[tag], self.table(place, members[tag])) if tag < len(members) else (tag, {})

    def _field(self, place: int, field: Field, owner: str) -> Any:
        data, kind = self._data, field.type
        if not field.is_vector and kind != "str":
            if not field.scalar:
                return self.table(place, kind)
            return _named(kind, struct.unpack_from(SCALARS[field.scalar], data, place)[0])
        start = place + _U32(data, place)[0] + 4
        [length] = _U32(data, start - 4)
        array = np.frombuffer(data, SCALARS[field.scalar or "u8"], length, start)
        if owner != "Buffer":
            self._spend(length // _BYTES_PER_NUMBER if kind in ("str", "u8") else length)
        if kind == "str" and field.is_vector:
            one = field._replace(is_vector=False)
            return [self._field(start + 4 * index, one, owner) for index in range(length)]
        if kind == "str":
            return array.tobytes().decode(errors="replace")
        if not field.scalar:
            return [self.table(start + 4 * index, kind) for index in range(length)]
        return [_named(kind, number) for number in array.tolist()] if kind in ENUMS else array
