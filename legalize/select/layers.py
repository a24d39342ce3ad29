"""Kernels for reductions, products, convolutions and pools."""

from typing import Any

from tflconv.ir.build import transpose, zeros
from tflconv.ir.constants import const
from tflconv.ir.node import Value
from tflconv.ir.ops import reduction as ops
from tflconv.ir.ops.linear import Conv, ConvTranspose, Dense, MatMul
from tflconv.ir.ops.movement import Reshape
from tflconv.ir.ops.windows import DepthToSpace, MaxPool, Pool, ResizeBilinear, Upsample, Window
from tflconv.ir.types import Type, boolean, i32
from tflconv.legalize.builtins.op import builtin
from tflconv.legalize.select.registry import emit, selects, vector
from tflconv.legalize.select.sizes import sizes_for

_REDUCERS = {
    ops.Sum: "SUM",
    ops.Mean: "MEAN",
    ops.Prod: "REDUCE_PROD",
    ops.ReduceMax: "REDUCE_MAX",
    ops.ReduceMin: "REDUCE_MIN",
}
_LOGICAL_REDUCERS = _REDUCERS | {ops.ReduceMax: "REDUCE_ANY", ops.ReduceMin: "REDUCE_ALL"}


@selects(lambda op: (_LOGICAL_REDUCERS if op.dtype is boolean else _REDUCERS)[type(op)])
def reduce(op: ops.Reduce) -> Value:
    return emit(op, op.x, vector(sorted(op.axes)), keep_dims=True)


@selects("ARG_MAX")
def arg_extreme(op: ops.ArgExtreme) -> Value:
    code = "ARG_MAX" if isinstance(op, ops.ArgMax) else "ARG_MIN"
    without_axis = Type(i32, op.shape[: op.axis] + op.shape[op.axis + 1 :])
    indices = builtin(code, [op.x, const(op.axis, i32)], without_axis, output_type="INT32")
    return Reshape(indices, op.shape)


@selects("CUMSUM")
def cumsum(op: ops.CumSum) -> Value:
    return emit(op, op.x, const(op.axis, i32))


@selects("SOFTMAX")
def softmax(op: ops.Softmax) -> Value:
    return emit(op, op.x, beta=1.0)


@selects("BATCH_MATMUL")
def matmul(op: MatMul) -> Value:
    return emit(op, op.a, op.b, adj_y=op.transposed_b)


@selects("FULLY_CONNECTED")
def dense(op: Dense) -> Value:
    return emit(op, op.x, op.weights, op.bias, keep_num_dims=op.rank != 2)


def _window_options(op: Window) -> dict[str, Any]:
    padding = "SAME" if op.is_padded else "VALID"
    return {"padding": padding, "stride_h": op.strides[0], "stride_w": op.strides[1]}


@selects("CONV_2D")
def convolution(op: Conv) -> Value:
    bias = op.bias or zeros(op.shape[-1:], op.dtype)
    options = _window_options(op)
    options["dilation_h_factor"], options["dilation_w_factor"] = op.dilations
    if op.groups == 1 or op.weights.shape[-1] != 1 or not isinstance(op.shape[-1], int):
        return emit(op, op.x, op.weights, bias, **options)
    operands = op.x, transpose(op.weights, (3, 1, 2, 0)), bias
    multiplier = op.shape[-1] // op.groups
    return builtin("DEPTHWISE_CONV_2D", operands, op.type, depth_multiplier=multiplier, **options)


@selects("TRANSPOSE_CONV")
def transposed_convolution(op: ConvTranspose) -> Value:
    operands = filter(None, (vector(op.shape), op.weights, op.x, op.bias))
    padding = "SAME" if any(cut != 0 for cut in (*op.before, *op.after)) else "VALID"
    return emit(op, *operands, padding=padding, stride_h=op.strides[0], stride_w=op.strides[1])


@selects(lambda op: "MAX_POOL_2D" if isinstance(op, MaxPool) else "AVERAGE_POOL_2D")
def pool(op: Pool) -> Value:
    height, width = op.widths
    return emit(op, op.x, filter_height=height, filter_width=width, **_window_options(op))


@selects("RESIZE_BILINEAR")
def resize_bilinear(op: ResizeBilinear) -> Value:
    corners, centres = op.sampling == "align_corners", op.sampling == "half_pixel"
    return emit(
        op, op.x, sizes_for(op.x, op.sizes), align_corners=corners, half_pixel_centers=centres
    )


@selects("RESIZE_NEAREST_NEIGHBOR")
def upsample(op: Upsample) -> Value:
    # Unless a factor is a power of two, only sampling at centres keeps rounding off the borders.
    centres = any(factor & (factor - 1) for factor in op.factors)
    return emit(op, op.x, sizes_for(op.x, op.shape[1:3]), half_pixel_centers=centres)


@selects("DEPTH_TO_SPACE")
def depth_to_space(op: DepthToSpace) -> Value:
    return emit(op, op.x, block_size=op.size)
