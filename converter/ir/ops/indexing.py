"""Ops that make indices or follow them. Indices are in range and never negative."""

from __future__ import annotations

import numpy as np

from tflconv.ir.dims import Dim, Poly, at_most, static
from tflconv.ir.node import Axes, Axis, Types, Value, Values
from tflconv.ir.ops.axiswise import AxisWise
from tflconv.ir.types import Array, Type, i32, i64
from tflconv.support.diagnostics import Invalid


class Iota(Value):
    """0, 1, ... up to `count`, as int32."""

    count: Dim

    def infer(self) -> Type:
        return Type(i32, (self.count,))

    def evaluate(self) -> Array:
        return np.arange(*static([self.count]))


class RunTimeIota(Iota):
    """One that the file does not store."""

    foldable = False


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


class SegmentReduce(Value):
    """`count` rows, each of which combines the rows of `x` that the int32 `indices` send to it.

    `mode` is add, mul, min or max. A row that gets none holds 0, 1, or the finite extreme.
    """

    x: Value
    indices: Value
    count: Dim
    mode: str

    def infer(self) -> Type:
        return Type(self.x.dtype, (self.count, *self.x.shape[1:]))

    @property
    def initial(self) -> float:
        most = float(np.finfo(np.float32).max)
        low, high = (-most, most) if self.dtype.is_float else self.dtype.limits
        return {"add": 0, "mul": 1, "min": high, "max": low}[self.mode]

    def evaluate(self, x: Array, indices: Array) -> Array:
        rows = np.full(static(self.shape), self.initial, x.dtype)
        if indices.size and not 0 <= indices.min() <= indices.max() < len(rows):
            raise Invalid("an index is out of range")
        combine = {"add": np.add, "mul": np.multiply, "min": np.fmin, "max": np.fmax}[self.mode]
        combine.at(rows, indices, x)
        return rows


class TopK(Value):
    """The `k` largest along the last axis, and their int32 indices. Ties go to the lower index."""

    x: Value
    k: Dim

    def infer(self) -> Types:
        if at_most(self.k, -1) or at_most(self.x.shape[-1] + 1, self.k):
            raise Invalid(f"it asks for {self.k} of {self.x.shape[-1]} elements")
        shape = (*self.x.shape[:-1], self.k)
        return Type(self.x.dtype, shape), Type(i32, shape)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        order = np.argsort(-x if x.dtype.kind == "f" else ~x, kind="stable")[..., : self.k]
        return np.take_along_axis(x, order, -1), order.astype(np.int32)


class NonZero(Value):
    """The coordinates of each true element of `x`. This op gives the symbol `count` its value."""

    x: Value
    count: Poly
    foldable = False

    def infer(self) -> Type:
        return Type(i64, (self.count, self.x.rank))


class NonMaxSuppression(Value):
    """Up to `limit` indices of `boxes`, best first and then zeros, and how many of them count.

    Only boxes, two opposite corners each, with positive `scores` take part, and no two of those
    may tie. One is dropped if its intersection over union with a kept one reaches `threshold`.
    """

    boxes: Value
    scores: Value
    threshold: Value
    limit: Dim
    foldable = False

    def infer(self) -> Types:
        return Type(i32, (self.limit,)), Type(i32, ())
