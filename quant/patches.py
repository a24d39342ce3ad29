"""A convolution's windows as rows, so that a dense kernel can do its work."""

from tflconv.ir.constants import const
from tflconv.ir.dims import Dim, at_most, static
from tflconv.ir.node import Value
from tflconv.ir.types import Type, i32
from tflconv.legalize.builtins.movement import MAX_XNNPACK_PARTS
from tflconv.legalize.builtins.op import builtin
from tflconv.quant.layers import Layer

#: XNNPACK's integer kernels take 8 channels at a time, so these waste half their work or more.
_THIN_CHANNELS = 4
#: A picture of more pixels than this is for no microcontroller.
_SMALL_PICTURE = 128 * 128
_AXES = {1: "h", 2: "w"}


def is_sequence(layer: Layer) -> bool:
    """Whether it is a convolution along one axis, as over time."""
    return layer.op.code == "CONV_2D" and layer.x.shape[1:3].count(1) == 1


def is_thin(layer: Layer) -> bool:
    """Whether it convolves a signal or large picture of so few channels that float is faster."""
    if layer.op.code != "CONV_2D" or not at_most(layer.x.shape[-1], _THIN_CHANNELS):
        return False
    return is_sequence(layer) or not at_most(layer.x.shape[1] * layer.x.shape[2], _SMALL_PICTURE)


def has_patches(layer: Layer) -> bool:
    op, x = layer.op, layer.x
    if op.code != "CONV_2D" or layer.stored.shape[-1] != x.shape[-1] or layer.is_dense:
        return False
    is_strided = op.options["stride_h"] > 1 or op.options["stride_w"] > 1
    is_padding_known = op.options["padding"] == "VALID" or not is_strided or x.type.is_static
    return is_padding_known and max(static(layer.stored.shape[1:3])) <= MAX_XNNPACK_PARTS**2


def patches(layer: Layer, x: Value) -> Value:
    """For each pixel of the result, its window's elements in the order of the weights.

    `x` stands for the layer's data.
    """
    options = layer.op.options
    windows = {
        axis: range(0, static(layer.stored.shape)[axis] * step, step)
        for axis, letter in _AXES.items()
        for step in [options.get(f"dilation_{letter}_factor", 1)]
    }
    if options["padding"] == "SAME":
        margins = [0, *(_margin(layer, axis, windows[axis][-1]) for axis in _AXES), 0]
        shape = tuple(size + margin for size, margin in zip(x.shape, margins, strict=True))
        amounts = const([[margin // 2, margin - margin // 2] for margin in margins], i32)
        x = builtin("PAD", [x, amounts], Type(x.dtype, shape)) if any(margins) else x
    for axis in (2, 1):
        stride, size, window = options[f"stride_{_AXES[axis]}"], layer.op.shape[axis], windows[axis]
        if len(window) > 1 or stride > 1:
            taps = [_tap(x, axis, start, window[-1] - start, stride, size) for start in window]
            x = _joined(taps)
    return x


def _joined(parts: list[Value]) -> Value:
    if len(parts) > MAX_XNNPACK_PARTS:
        parts = [
            _joined(parts[at : at + MAX_XNNPACK_PARTS])
            for at in range(0, len(parts), MAX_XNNPACK_PARTS)
        ]
    channels = sum(static(part.shape[3] for part in parts))
    joined = Type(parts[0].dtype, (*parts[0].shape[:3], channels))
    return builtin("CONCATENATION", parts, joined, axis=3) if parts[1:] else parts[0]


def _margin(layer: Layer, axis: int, reach: int) -> int:
    stride = layer.op.options[f"stride_{_AXES[axis]}"]
    if stride == 1:
        return reach
    before, after = static([layer.x.shape[axis], layer.op.shape[axis]])
    return max((after - 1) * stride + reach + 1 - before, 0)


def _tap(x: Value, axis: int, start: int, left_out: int, stride: int, size: Dim) -> Value:
    """Its end counts from the back, so that it holds for any size of `x`."""

    def vector(here: int, elsewhere: int) -> Value:
        return const([here if index == axis else elsewhere for index in range(4)], i32)

    shape = tuple(size if index == axis else other for index, other in enumerate(x.shape))
    inputs = [x, vector(start, 0), vector(-left_out, 0), vector(stride, 1)]
    end_mask = 0b1111 - (bool(left_out) << axis)
    return builtin("STRIDED_SLICE", inputs, Type(x.dtype, shape), end_mask=end_mask)
