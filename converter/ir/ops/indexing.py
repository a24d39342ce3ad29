"""Ops that make indices or follow them. Indices are in range and never negative."""

from __future__ import annotations

import numpy as np

from tflconv.ir.diagnostics import Invalid
from tflconv.ir.dims import Dim, static
from tflconv.ir.node import Axes, Axis, Value, Values
from tflconv.ir.ops.axiswise import AxisWise
from tflconv.ir.types import Array, Type, i32


class Iota(Value):
    """0, 1, ... up to `count`, as int32."""

    count: Dim

    def infer(self) -> Type:
        return Type(i32, (self.count,))

    def evaluate(self) -> Array:
        return np.arange(*static([self.count]))


class Gather(AxisWise):
    """`x` with `axis` replaced by the axes of `indices`, as `np.take` gives it."""

    x: Value
    indices: Value
    axis: Axis

    def infer(self) -> Type:
        if not self.indices.dtype.is_integer:
            raise Invalid(f"its indices are {self.indices.dtype}")
        shape, axis, known = self.x.shape, self.axis, self.indices.known
        size = shape[axis]
        if isinstance(size, int) and self.indices.is_constant and known is not None and known.size:
            worst = known.max() if known.min() >= 0 else known.min()
            if not 0 <= worst < size:
                raise Invalid(f"index {worst} is out of range for axis {axis} of {self.x.type}")
        return Type(self.x.dtype, (*shape[:axis], *self.indices.shape, *shape[axis + 1 :]))

    def evaluate(self, x: Array, indices: Array) -> Array:
        return np.take(x, indices.astype(np.intp), self.axis)

    def track(self) -> Array | None:
        sizes, indices = self.x.tracked, self.indices.known
        if sizes is None or indices is None or not self.indices.is_constant:
            return None
        return np.asarray(self.evaluate(sizes, indices), object)

    @property
    def aligned(self) -> Values:
        return (self.x,)

    def admits(self, perm: Axes) -> bool:
        return self.indices.rank == 1
