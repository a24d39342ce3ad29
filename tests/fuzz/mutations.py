"""Damage that keeps enough of a file's structure to reach far into the converter."""

import re
import struct

import onnx
from google.protobuf.message import DecodeError

INTEGERS = [0, 1, 2, 3, 4, 5, 7, 8, 33, 255, 4097, 2**16, 2**24, 2**31 - 1, -1, -2, -7, -(2**31)]
LONG_INTEGERS = [*INTEGERS, 2**31, 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e9, 1e38, float("inf"), float("nan")]


def damaged_bytes(data, chance):
    at, length = chance.randrange(len(data) + 1), chance.choice([1, 1, 1, 2, 4, 64])
    other = chance.randrange(len(data) + 1)
    pieces = [chance.randbytes(length), bytes(length), data[other : other + length], b""]
    return data[:at] + (chance.choice(pieces) + data[at + length :]) * (chance.random() < 0.95)


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _fields(child)


def _other_value(old, field, model, chance):
    if field.name == "op_type":
        return chance.choice(OP_TYPES)
    if field.name in ("elem_type", "data_type", "version", "type"):
        return chance.randrange(14 if field.name == "type" else 29)
    if isinstance(old, str):
        names = [name for node in model.graph.node for name in (*node.input, *node.output)]
        return chance.choice(["", "\x1b[2J", *names])
    if isinstance(old, bytes):
        code, numbers = chance.choice([("<q", LONG_INTEGERS), ("<i", INTEGERS), ("<f", FLOATS)])
        number = struct.pack(code, chance.choice(numbers))
        at = chance.randrange(0, len(old) or 1, len(number))
        return (old[:at] + number + old[at + len(number) :])[: len(old)]
    return chance.choice(FLOATS if isinstance(old, float) else [old + 1, old - 1, *LONG_INTEGERS])


OP_TYPES = sorted({schema.name for schema in onnx.defs.get_all_schemas()})


def damaged_onnx(data, chance):
    """A field is dropped, repeated or changed; at times in all places, so that sizes agree."""
    try:
        model = onnx.ModelProto.FromString(data)
        message, field = chance.choice([*_fields(model)])
        value = getattr(message, field.name)
        if chance.random() < 0.1:
            message.ClearField(field.name)
        elif hasattr(value, "append"):
            at, action = chance.randrange(len(value)), chance.randrange(5)
            if action == 0:
                del value[at]
            elif action == 1 or field.message_type:
                value.append(value[at])
            else:
                value[at] = _other_value(value[at], field, model, chance)
        elif field.message_type:
            return damaged_onnx(data, chance)
        else:
            new, everywhere = _other_value(value, field, model, chance), chance.random() < 0.4
            twins = [m for m, f in _fields(model) if f is field and getattr(m, f.name) == value]
            for each in twins if everywhere else [message]:
                if field.name == "dim_value" and new < 0:
                    each.dim_param = "n"
                else:
                    setattr(each, field.name, new)
        return model.SerializeToString()
    except (DecodeError, IndexError, ValueError):
        return damaged_bytes(data, chance)


_TOKEN = re.compile(rb'\d+|[%@#!]?[a-wyzA-Z_][\w.]*|%\d+|"[^"\n]{0,40}"|\s+|.', re.DOTALL)
_ODD = [b"", b"1.5", b"[]", b"[[0]]", b"{}", b'"\\ff"', b"?", b"*", b"true", b"\0", b"\xc3\xa9"]
_ELEMENTS = [b"i1", b"i4", b"i8", b"ui8", b"i32", b"ui64", b"f16", b"bf16", b"f32", b"complex<f32>"]


def damaged_stablehlo(data, chance):
    """A token is replaced, in one place or in all, so that the types may still agree."""
    tokens = _TOKEN.findall(data) or [b"0"]
    at = chance.randrange(len(tokens))
    while tokens[at][:1] in b' \n<>(),:="x' and chance.random() < 0.9:
        at = chance.randrange(len(tokens))
    old = tokens[at]
    if chance.random() < 0.15:
        new = chance.choice(chance.choice([_ODD, tokens]))
    elif old.isdigit():
        new = chance.choice([b"?", b"1, 1", *(b"%d" % number for number in LONG_INTEGERS)])
    elif old in _ELEMENTS:
        new = chance.choice(_ELEMENTS)
    else:
        new = chance.choice([token for token in tokens if token[0] == old[0]])
    if chance.random() < 0.3:
        return b"".join(new if token == old else token for token in tokens)
    return b"".join([*tokens[:at], new, *tokens[at + 1 :]])


def damaged_tflite(data, chance):
    """A number is replaced where it stands, so that the offsets still hold."""
    width = chance.choice([1, 2, 4, 4, 4])
    at = chance.randrange(0, len(data) or 1, width)
    old = int.from_bytes(data[at : at + width], "little")
    new = chance.choice([old + 1, old - 1, old + 4, chance.randrange(160), chance.choice(INTEGERS)])
    return data[:at] + (new % 256**width).to_bytes(width, "little") + data[at + width :]


_BY_FORMAT = {"onnx": damaged_onnx, "stablehlo": damaged_stablehlo, "tflite": damaged_tflite}


def damaged(format, data, chance):
    for _ in range(chance.choice([1, 1, 1, 2, 3])):
        data = (_BY_FORMAT[format] if chance.random() < 0.9 else damaged_bytes)(data, chance)
    return data
