"""Small binary floating-point formats, on NumPy arrays of float32."""

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

#: What a format has beside numbers. "ieee": infinities and NaN. "fn": NaN, as the top code. "fnuz":
#: NaN, in place of -0. "finite": nothing. "power": NaN, and neither a sign nor a zero.
Specials: TypeAlias = Literal["ieee", "fn", "fnuz", "finite", "power"]


class FloatFormat(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    specials: Specials = "ieee"

    @property
    def bits(self) -> int:
        return self.exponent_bits + self.mantissa_bits + (self.specials != "power")

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - (self.specials != "fnuz")

    @property
    def least_exponent(self) -> int:
        """That of the smallest normal number."""
        return (self.specials != "power") - self.bias

    @property
    def largest(self) -> float:
        steps = 1 << self.mantissa_bits
        reserved = {"ieee": steps, "fn": 1, "power": 1}.get(self.specials, 0)
        exponent, mantissa = divmod((steps << self.exponent_bits) - 1 - reserved, steps)
        return math.ldexp(1 + mantissa / steps, exponent - self.bias)

    @property
    def overflow(self) -> float:
        """What a number above `largest` becomes."""
        return {"ieee": math.inf, "finite": self.largest}.get(self.specials, math.nan)

    def values(self) -> NDArray[Any]:
        """The value of each code."""
        steps = 1 << self.mantissa_bits
        exponent, mantissa = np.divmod(np.arange(steps << self.exponent_bits), steps)
        is_normal = exponent - self.bias >= self.least_exponent
        exponent = np.maximum(exponent - self.bias, self.least_exponent)
        table = np.ldexp(is_normal + mantissa / steps, exponent)
        beyond = table > self.largest
        table[beyond] = np.where(mantissa[beyond] == 0, self.overflow, np.nan)
        if self.specials != "power":
            table = np.concatenate([table, -table])
        if self.specials == "fnuz":
            table[len(table) // 2] = np.nan
        return np.asarray(table, np.float32)

    def codes(self, array: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `values`."""
        half = 1 << self.exponent_bits + self.mantissa_bits
        codes = np.searchsorted(self.values()[:half], abs(array))
        negative = np.signbit(array) & (self.specials != "power")
        nan = half if self.specials == "fnuz" else half - 1
        return np.asarray(np.where(np.isnan(array), nan, codes) | negative * half, np.uint8)

    def round(self, array: NDArray[Any]) -> NDArray[Any]:
        """To the nearest value of the format, with ties to even."""
        if self.specials == "power":
            array = np.where(abs(array) < 2.0**self.least_exponent, np.nan, abs(array))
        with np.errstate(all="ignore"):
            unit = np.maximum(np.frexp(array)[1] - 1, self.least_exponent) - self.mantissa_bits
            rounded = np.ldexp(np.rint(np.ldexp(array, -unit)), unit)
        rounded = np.where(abs(rounded) > self.largest, np.copysign(self.overflow, array), rounded)
        if self.specials == "fnuz":
            rounded = np.where(rounded == 0, 0, rounded)
        if self.specials == "finite":
            rounded = np.where(np.isnan(array), -0.0, rounded)
        return np.asarray(rounded, np.float32)
