"""The forms that StableHLO comes in, told by their contents, and the text in each."""

import codecs
import re
import struct
from typing import Any

from flatbuffers.table import Table

from tflconv.ir.diagnostics import refusal

_BYTECODE = b"ML\xefR"
#: In the flatbuffer of a serialized `jax.export.Exported`, the slot of the bytecode.
_EXPORTED_MODULE = 13
_TEXT = re.compile(
    rb'(?:\s+|//[^\r\n]*)*+(?:"?(?:builtin\.)?module\b|"?func(?:\.func)?\b|[#!][\w$.]+\s*=)'
)
#: By their byte-order marks, or else by the zeros in ASCII characters.
_ENCODINGS = {
    "utf-32": rb"\xff\xfe\0\0|\0\0\xfe\xff",
    "utf-16": rb"\xff\xfe|\xfe\xff",
    "utf-16-le": rb"(?:[\t-~]\0){4}",
    "utf-16-be": rb"(?:\0[\t-~]){4}",
}


def stablehlo_text(data: memoryview) -> memoryview | None:
    """The UTF-8 text of the module in `data`, or None if that is not StableHLO."""
    if bytecode := data if data[:4] == _BYTECODE else _exported_bytecode(data):
        return _disassembled(bytes(bytecode))
    if encoding := next((name for name, start in _ENCODINGS.items() if re.match(start, data)), ""):
        data = memoryview(str(data, encoding, "replace").encode())
    elif bytes(data[:3]) == codecs.BOM_UTF8:
        data = data[3:]
    if bytes(data[:10]) == b"HloModule ":
        hint = "save the text of jax.export's mlir_module(), or of jit(f).lower(...).as_text()"
        raise refusal("this is XLA's HLO text, not StableHLO", hint)
    return data if _TEXT.match(data) else None


def _exported_bytecode(data: memoryview) -> memoryview | None:
    try:
        root = Table(data, struct.unpack_from("<I", data)[0])
        field = root.Offset(4 + 2 * _EXPORTED_MODULE)
        start = root.Vector(field)
        is_bytecode = field and data[start : start + 4] == _BYTECODE
        return data[start : start + root.VectorLen(field)] if is_bytecode else None
    except (struct.error, TypeError, ValueError, OverflowError):
        return None


def text_of_exported(exported: Any) -> memoryview:
    return _disassembled(exported.mlir_module_serialized)


def _disassembled(bytecode: bytes) -> memoryview:
    """Bytecode is versioned, and only jaxlib knows all its versions."""
    try:
        from jaxlib.mlir import ir
        from jaxlib.mlir.dialects import chlo, sdy, stablehlo
    except ImportError:
        cause = "reading StableHLO bytecode and jax.export files needs jaxlib"
        raise refusal(cause, "pip install jaxlib, or convert the module's text") from None
    with ir.Context() as context:
        for dialect in (chlo, sdy, stablehlo):
            dialect.register_dialect(context)
        context.allow_unregistered_dialects = True
        context.attach_diagnostic_handler(lambda diagnostic: True)  # or MLIR prints them
        try:
            module = stablehlo.deserialize_portable_artifact(context, bytecode)
        except (ValueError, RuntimeError, ir.MLIRError):
            cause = "the StableHLO bytecode is damaged, or newer than the installed jaxlib"
            raise refusal(cause, "export it again, or pip install --upgrade jaxlib") from None
        text: Any = module.operation.get_asm(enable_debug_info=True, binary=True)
        return memoryview(text)
