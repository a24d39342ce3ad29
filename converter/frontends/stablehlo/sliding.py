"""How a window slides over a tensor, as convolutions, reductions and scatters describe it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tflconv.ir.build import dims_of, interleave, narrow, pad
from tflconv.ir.dims import Dim, Dims, at_most, dim_max, product
from tflconv.ir.node import Operand, Value
from tflconv.support.diagnostics import Invalid

Ints = tuple[int, ...]


class Slide(NamedTuple):
    """On one axis: `spacing` spreads the input, and `dilation` the window."""

    width: Dim = 1
    stride: int = 1
    spacing: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    @property
    def extent(self) -> Dim:
        return (self.width - 1) * self.dilation + 1

    def windows_in(self, size: Dim) -> Dim:
        """How many windows fit."""
        spread = dim_max((size - 1) * self.spacing + 1, 0) if self.spacing > 1 else size
        count = (spread + self.before + self.after - self.extent) // self.stride + 1
        return max(count, 0) if isinstance(count, int) else count


def slides_of(
    widths: Dims, strides: Ints, spacings: Ints, dilations: Ints, padding: Sequence[Any]
) -> list[Slide]:
    """Lists that are empty have their defaults."""
    steps = [entries or (1,) * len(widths) for entries in (strides, spacings, dilations)]
    pairs = padding or [(0, 0)] * len(widths)
    is_paired = all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs)
    if not is_paired or any(len(entries) != len(widths) for entries in (*steps, pairs)):
        raise Invalid("its window, strides, dilations and padding do not have the same axes")
    if any(step < 1 for entries in steps for step in entries):
        raise Invalid("its strides and dilations must be positive")
    return [Slide(*numbers, *pair) for *numbers, pair in zip(widths, *steps, pairs, strict=True)]


def pairs_of(padding: Value) -> list[tuple[Dim, Dim]]:
    amounts = dims_of(padding)
    return list(zip(amounts[::2], amounts[1::2], strict=False))


def counts_of(shape: Dims, slides: Sequence[Slide]) -> Dims:
    if len(shape) != len(slides):
        raise Invalid(f"its window has {len(slides)} axes, but its input {len(shape)}")
    return tuple(slide.windows_in(size) for slide, size in zip(slides, shape, strict=True))


def spread_out(x: Value, slides: Sequence[Slide], fill: Operand) -> tuple[Value, list[Slide]]:
    """`x` with its spacing and padding written out, and the slides that are left."""
    for axis, slide in enumerate(slides):
        x = interleave(x, axis, slide.spacing - 1, fill)
    x = pad(x, range(x.rank), [s.before for s in slides], [s.after for s in slides], fill)
    return x, [slide._replace(spacing=1, before=0, after=0) for slide in slides]


def only_pads(slides: Sequence[Slide]) -> bool:
    """Whether a core window op can do the spreading by itself."""
    return all(s.spacing == 1 and at_most(0, s.before) and at_most(0, s.after) for s in slides)


def geometry(slides: Sequence[Slide]) -> tuple[Ints, Ints, Dims, Dims]:
    """The strides, dilations and padding of a core window op."""
    _, strides, _, dilations, before, after = zip(*slides, strict=True)
    return strides, dilations, before, after


def offsets(slides: Sequence[Slide], index: Dim) -> Dims:
    """Where in a window its element number `index` lies."""
    widths = [slide.width for slide in slides]
    return tuple(
        0 if s.width == 1 else index // product(widths[axis + 1 :]) % s.width * s.dilation
        for axis, s in enumerate(slides)
    )


def tap(x: Value, slides: Sequence[Slide], index: Dim) -> Value:
    """What element number `index` of each window sees of `x`, which is spread out already."""
    for axis, (slide, start) in enumerate(zip(slides, offsets(slides, index), strict=True)):
        x = narrow(x, axis, start, slide.windows_in(x.shape[axis]), slide.stride)
    return x
