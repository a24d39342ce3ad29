"""The lowerings, one module for each family. None mentions layout, rank limits or kernels."""

from tflconv.onnx.ops import (
    activations,
    arithmetic,
    convolution,
    creation,
    movement,
    normalization,
    pooling,
    products,
    reduction,
    resize,
)

__all__ = [
    "activations",
    "arithmetic",
    "convolution",
    "creation",
    "movement",
    "normalization",
    "pooling",
    "products",
    "reduction",
    "resize",
]
