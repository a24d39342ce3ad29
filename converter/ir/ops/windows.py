"""Ops that slide a window over a channels-last image, or resample it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tflconv.ir.dims import Dim, Dims, ceil_div, dim_max, product, static
from tflconv.ir.limits import MAX_VISITS
from tflconv.ir.node import Value
from tflconv.ir.types import Array, Type
from tflconv.support.diagnostics import Invalid


def extent(width: int, dilation: int) -> int:
    """How many elements a dilated window spans."""
    return (width - 1) * dilation + 1


def same_padding(size: Dim, span: Dim, stride: int) -> tuple[Dim, Dim]:
    """The padding that leaves `ceil(size / stride)` windows, with the odd element at the end."""
    total = dim_max((ceil_div(size, stride) - 1) * stride + span - size, 0)
    return total // 2, total - total // 2


class Window(Value):
    x: Value
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Dims
    after: Dims

    @property
    def window(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(map(extent, self.window, self.dilations))

    @property
    def is_padded(self) -> bool:
        return any(amount != 0 for amount in (*self.before, *self.after))

    @property
    def is_same_padded(self) -> bool:
        """Whether the windows are those of `same_padding`, whatever padding none reaches."""
        sizes = self.x.shape[1:-1]
        before = tuple(pair[0] for pair in map(same_padding, sizes, self.extents, self.strides))
        return self.before == before and self.shape[1:-1] == tuple(
            map(ceil_div, sizes, self.strides)
        )

    def window_counts(self) -> Dims:
        lists = (self.window, self.strides, self.dilations, self.before, self.after)
        if any(len(entries) != self.x.rank - 2 for entries in lists):
            raise Invalid(f"its window, strides, dilations or pads do not fit {self.x.type}")
        if min((*self.window, *self.strides, *self.dilations), default=0) < 1:
            raise Invalid("its window, strides and dilations must be positive")
        padded = (sum(parts) for parts in zip(self.x.shape[1:-1], *lists[3:], strict=True))
        axes = zip(padded, self.extents, self.strides, strict=True)
        counts = tuple((size - span) // stride + 1 for size, span, stride in axes)
        if any(isinstance(count, int) and count < 1 for count in counts):
            raise Invalid(f"its window {list(self.extents)} is larger than its input {self.x.type}")
        return counts


class Pool(Window):
    """Padding takes no part in the result."""

    widths: tuple[int, ...]
    combine: ClassVar[Callable[..., Any]]

    @property
    def window(self) -> tuple[int, ...]:
        return self.widths

    def _learn_contents(self) -> None:
        """Folding visits every position of every window, in the padding too."""
        visits = self.type.size * product(map(dim_max, self.extents, self.strides))
        if isinstance(visits, int) and visits <= MAX_VISITS:
            super()._learn_contents()

    def infer(self) -> Type:
        return Type(self.x.dtype, (self.x.shape[0], *self.window_counts(), self.x.shape[-1]))

    def _combined(self, x: Array, fill: float) -> Array:
        """`combine` over each window, one axis after another."""
        amounts = zip(static(self.before), static(self.after), strict=True)
        x = np.pad(x, [(0, 0), *amounts, (0, 0)], constant_values=fill)
        for axis, (span, stride, dilation) in enumerate(
            zip(self.extents, self.strides, self.dilations, strict=True), start=1
        ):
            windows = np.lib.stride_tricks.sliding_window_view(x, span, axis)
            taken = windows[(slice(None),) * axis + (slice(None, None, stride),)]
            x = type(self).combine(taken[..., ::dilation], axis=-1)
        return x


class MaxPool(Pool):
    combine = staticmethod(np.max)

    def evaluate(self, x: Array) -> Array:
        return self._combined(x, self.dtype.limits[0])


class AveragePool(Pool):
    combine = staticmethod(np.sum)

    def evaluate(self, x: Array) -> Any:
        return self._combined(x, 0) / self._combined(np.ones_like(x), 0)


class ResizeBilinear(Value):
    """Of [N, H, W, C]. `sampling` is "asymmetric", "half_pixel" or "align_corners"."""

    x: Value
    sizes: Dims
    sampling: str
    foldable = False

    def infer(self) -> Type:
        return Type(self.x.dtype, (self.x.shape[0], *self.sizes, self.x.shape[-1]))


class Upsample(Value):
    """Repeats each row and column of [N, H, W, C] a whole number of times."""

    x: Value
    factors: tuple[int, ...]

    def infer(self) -> Type:
        (batch, height, width, channels), (down, across) = self.x.shape, self.factors
        return Type(self.x.dtype, (batch, height * down, width * across, channels))

    def evaluate(self, x: Array) -> Array:
        return x.repeat(self.factors[0], 1).repeat(self.factors[1], 2)


class DepthToSpace(Value):
    """Spreads the channels of [N, H, W, C] over blocks of `size` by `size` pixels, row by row."""

    x: Value
    size: int
    moves_only = True

    def infer(self) -> Type:
        (batch, height, width, depth), size = self.x.shape, self.size
        return Type(self.x.dtype, (batch, height * size, width * size, depth // size**2))

    def evaluate(self, x: Array) -> Array:
        blocks = x.reshape(*x.shape[:3], self.size, self.size, x.shape[3] // self.size**2)
        return blocks.swapaxes(2, 3).reshape(static(self.shape))
