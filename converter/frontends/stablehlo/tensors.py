"""MLIR's element types, and its constants."""

import binascii
import math
import re

import numpy as np

from tflconv.frontends.inputs import within_32_bits
from tflconv.frontends.stablehlo.syntax import Dense, TensorType, Uniform
from tflconv.frontends.stablehlo.values import Complex, Item, Quantized
from tflconv.ir import types
from tflconv.ir.build import broadcast_to
from tflconv.ir.constants import decoded
from tflconv.ir.node import Const, Value
from tflconv.ir.types import Array, DType, convert_array
from tflconv.support.diagnostics import Invalid, Unsupported, refusal

_ELEMENT_TYPES = {
    "i1": types.boolean,
    "f16": types.f16,
    "bf16": types.bf16,
    "f32": types.f32,
    "f64": types.f64,
    "index": types.i64,
    **{
        f"{sign}i{t.bits}": t
        for t in (types.i8, types.i16, types.i32, types.i64)
        for sign in ("", "s")
    },
    **{
        f"{sign}{t.bits}": t
        for t in (types.u8, types.u16, types.u32, types.u64)
        for sign in ("ui", "u")
    },
}
_TRUTHS = {b"true": 1, b"false": 0}
_LITERAL = re.compile(rb"[^\s,()\[\]]+")


def is_complex(element: str | Uniform) -> bool:
    return isinstance(element, str) and element.startswith("complex<")


def element_type(element: str | Uniform) -> DType:
    """The dtype of the core values that hold such elements."""
    name = element.stored if isinstance(element, Uniform) else element
    name = name.removeprefix("complex<").removesuffix(">")
    if name not in _ELEMENT_TYPES:
        raise Unsupported(
            f"it uses {name} tensors, which are not supported", "use a numeric type that LiteRT has"
        )
    return _ELEMENT_TYPES[name]


def constant_of(dense: Dense) -> Item:
    shape, element = dense.type
    if shape is None or None in shape:
        raise Invalid("a constant has an open size")
    sizes = sizes_of(dense.type)
    if is_complex(element):
        pairs = _tensor(dense, element_type(element), sizes, (2,))
        return Complex(pairs[..., 0], pairs[..., 1])
    value = _tensor(dense, element_type(element), sizes, ())
    return Quantized(value, element) if isinstance(element, Uniform) else value


def _tensor(dense: Dense, dtype: DType, shape: tuple[int, ...], item: tuple[int, ...]) -> Value:
    """`item` is the shape of one element, of which the text may have only one to stand for all."""
    whole, count, width = (*shape, *item), math.prod((*shape, *item)), math.prod(item)
    if dense.is_hex:
        stored = len(dense.data) * 4 // dtype.bits
        if dtype is types.boolean and stored != count and stored == (count + 7) // 8:
            bits = np.unpackbits(_bytes(dense.data), count=count, bitorder="little")
            return Const(bits.astype(bool).reshape(shape))
        if stored == count and len(dense.data) * 4 == count * dtype.bits:
            digits = np.frombuffer(dense.data, np.uint8).reshape(*whole, dtype.bits // 4)
            return decoded(lambda some: _from_hex(some.data, dtype), digits, dtype)
        array = _from_hex(dense.data, dtype) if len(dense.data) * 4 == width * dtype.bits else None
    else:
        array = _from_literals(_LITERAL.findall(dense.data), dtype)
    if array is not None and array.size == count:
        return Const(array.reshape(whole), dtype)
    if array is None or array.size != width or bytes(dense.data[:1]) == b"[":
        raise Invalid(f"a constant does not have the {count} elements of its type")
    return broadcast_to(Const(array.reshape(item), dtype), whole)


def _bytes(digits: memoryview) -> Array:
    try:
        return np.frombuffer(binascii.unhexlify(digits), np.uint8)
    except binascii.Error:
        raise refusal("a constant's digits are not hexadecimal", "export the model again") from None


def _from_bits(bits: Array, dtype: DType) -> Array:
    if dtype is types.bf16:
        return (bits.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return bits != 0 if dtype is types.boolean else bits.view(dtype.numpy)


def _from_hex(digits: memoryview, dtype: DType) -> Array:
    return _from_bits(_bytes(digits), dtype)


def _from_literals(words: list[bytes], dtype: DType) -> Array:
    def real(word: bytes) -> float:
        if not word.startswith(b"0x"):
            return float(word)
        return float(_from_bits(np.array([int(word, 16)], f"u{dtype.bits // 8}"), dtype)[0])

    def whole(word: bytes) -> int:
        number = _TRUTHS[word] if word in _TRUTHS else int(word, 16 if b"x" in word else 10)
        # MLIR's integers have no sign: 255 and -1 are the same i8.
        if not -(1 << dtype.bits - 1) <= number < 1 << dtype.bits:
            raise OverflowError
        return number % 2**64

    try:
        with np.errstate(over="ignore"):
            if dtype.is_float:
                return convert_array(np.array([real(word) for word in words], np.float64), dtype)
            return np.array([whole(word) for word in words], np.uint64).astype(dtype.numpy)
    except (ValueError, OverflowError):
        raise Invalid(f"a constant holds something other than {dtype} numbers") from None


def sizes_of(declared: TensorType) -> tuple[int, ...]:
    """The shape of a result that only its type describes."""
    if declared.shape is None or None in declared.shape:
        raise Invalid("its result type has an open size, which only its dynamic form can have")
    return tuple(within_32_bits(size or 0) for size in declared.shape)
