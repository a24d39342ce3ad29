"""Element types and tensor types."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tflconv.ir.dims import Dim, Dims, is_static, product

Array: TypeAlias = NDArray[Any]


class DType:
    """An element type. Where NumPy lacks it, arrays hold its values in the wider `numpy`."""

    def __init__(self, name: str, kind: str, bits: int, numpy: str = "") -> None:
        self.name, self.kind, self.bits = name, kind, bits
        self.numpy: np.dtype[Any] = np.dtype(numpy or name)
        self.is_float = kind == "f"
        self.is_integer = kind in "iu"

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value, which are the identities of max and min."""
        if self.kind in "fc":
            return -np.inf, np.inf
        if self.kind == "i":
            return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1
        return 0, 1 if self.kind == "b" else 2**self.bits - 1

    def __repr__(self) -> str:
        return self.name


boolean = DType("bool", "b", 8)
i8, i16, i32, i64 = (DType(f"int{bits}", "i", bits) for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (DType(f"uint{bits}", "u", bits) for bits in (8, 16, 32, 64))
f16, f32, f64 = (DType(f"float{bits}", "f", bits) for bits in (16, 32, 64))
bf16 = DType("bfloat16", "f", 16, "float32")
c64 = DType("complex64", "c", 64)

#: The types that NumPy has too.
NUMPY_DTYPES = (boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, f32, f64, c64)
_FROM_NUMPY = {dtype.numpy: dtype for dtype in NUMPY_DTYPES}


def dtype_of(array: Array) -> DType:
    return _FROM_NUMPY[array.dtype]


def convert_array(array: Array, dtype: DType) -> Array:
    """`array` with its values rounded to `dtype`."""
    converted = array.astype(dtype.numpy, copy=False)
    if dtype is not bf16:
        return converted
    bits = converted.view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) & np.uint32(0xFFFF0000)
    return np.where(np.isnan(converted), converted, np.asarray(rounded).view(np.float32))


class Quantization(NamedTuple):
    """real = scale * (stored - zero point), for the whole tensor or for each index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    def __repr__(self) -> str:
        if len(self.scales) > 1:
            return f"<{len(self.scales)} scales on axis {self.axis}>"
        return f"<{self.scales[0]:.6g}, {self.zero_points[0]}>"


class Type(NamedTuple):
    """A tensor's type. The rank is always known; only TFL ops have quantized types."""

    dtype: DType
    shape: Dims
    quantization: Quantization | None = None

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def is_static(self) -> bool:
        return is_static(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{self.quantization or ''}[{', '.join(map(str, self.shape))}]"


class Attributes(dict[str, Any]):
    """Named constants on an op. Hashable, so that equal ops merge; never change one."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))
