"""The kernels that can do a layer's work with integer weights, while its activations stay float."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tflconv.ir.constants import const, evaluate
from tflconv.ir.dims import static
from tflconv.ir.node import Const, Value
from tflconv.ir.types import Array, Blocks, Quantization, Type, f32, i32
from tflconv.legalize.builtins.op import builtin, shape_of
from tflconv.legalize.builtins.quantized import stored_as
from tflconv.legalize.select.quantized import dequantized
from tflconv.quant.grids import DTYPES, symmetric
from tflconv.quant.layers import Layer, is_lookup, with_inputs
from tflconv.quant.moments import MAX_COLUMNS
from tflconv.quant.patches import has_patches, is_sequence, is_thin, patches
from tflconv.quant.rotation import Basis
from tflconv.quant.rounding import Format, Rounded
from tflconv.quant.schemes import Scheme

#: The elements of a row that share a scale are a multiple of this, as XNNPACK requires.
BLOCK_SIZE = 32
#: The rows of a convolution are more even than a transformer's, and need fewer scales.
_CONV_BLOCK = 288
#: With fewer results than this for each patch, copying the patches takes too much of the time.
_PATCH_ROWS = 128
#: A sequence of fewer channels is taken for a raw signal, whose quiet parts 8 bits would drown.
_SIGNAL_CHANNELS = 16
#: For asymmetric data, x86's built-in kernel sums a row of weights in eight lanes of 16 bits.
_ASYMMETRIC_COLUMNS = 2048


class Form(NamedTuple):
    format: Format
    #: "float" is the layer's own kernel behind DEQUANTIZE, and "hybrid" its own that rounds the
    #: data to one grid. "rows" is FULLY_CONNECTED, which fits a grid to each row, or a lookup.
    kernel: Literal["float", "hybrid", "rows"]


def forms_of(layer: Layer, scheme: Scheme, is_sampled: bool) -> Iterator[Form]:
    """Those that XNNPACK runs fast, the best first."""
    whole = Format(DTYPES[scheme.weights].bits)
    is_table = is_lookup(layer) and layer.stored.rank == 2
    if scheme.has_blocks:
        if is_table or layer.is_dense or has_patches(layer):
            yield from (Form(each, "rows") for each in _narrow_formats(layer, whole, is_sampled))
    elif is_lookup(layer):
        yield Form(whole, "rows" if is_table else "hybrid")
    elif scheme.kernels == "float":
        yield Form(whole, "float")
    elif layer.is_dense or layer.op.code == "FULLY_CONNECTED":
        yield Form(whole, "rows")
    elif layer.op.code == "CONV_2D" and layer.stored.shape[-1] == layer.x.shape[-1]:
        rows, *_, channels = static(layer.stored.shape)
        if is_thin(layer) or (is_sequence(layer) and channels < _SIGNAL_CHANNELS):
            return
        # Sound is loud here and quiet there, as pictures are not.
        if is_sequence(layer) and has_patches(layer) and rows >= _PATCH_ROWS:
            yield Form(whole, "rows")
        yield Form(whole, "hybrid")


def _narrow_formats(layer: Layer, whole: Format, is_sampled: bool) -> Iterator[Format]:
    """One scale for a row is much the faster, but needs samples to be as exact as blocks."""
    columns = static(layer.matrix.shape)[1]
    if is_sampled and columns <= MAX_COLUMNS and columns % 2 == 0:
        yield whole
    if columns % BLOCK_SIZE == 0:
        most = _CONV_BLOCK if layer.op.code == "CONV_2D" else BLOCK_SIZE
        sizes = range(BLOCK_SIZE, most + 1, BLOCK_SIZE)
        yield whole._replace(block=max(size for size in sizes if columns % size == 0))


def stored_weights(layer: Layer, form: Form, rounded: Rounded) -> Const:
    """The tensor that the kernel takes."""
    codes, scales, (bits, block) = rounded.codes, rounded.scales, form.format
    if block:
        blocks = Blocks(const(scales), block)
        return stored_as(codes, Quantization((1.0,), (0,), blocks=blocks), bits)
    if form.kernel == "rows":
        return stored_as(codes, symmetric(scales.ravel()), bits)
    return stored_as(layer.as_stored(codes), symmetric(scales.ravel(), layer.axis), bits)


def kernels(
    layer: Layer, form: Form, weights: Value, correction: Array | None, basis: Basis | None
) -> Value:
    """The layer's result. `correction` is added to its bias."""
    if is_lookup(layer):
        rows = _lookup(layer, weights)
        return basis.restored(rows) if basis else rows
    op, bias = layer.op, layer.biases
    if correction is not None:
        bias = const(evaluate(bias) + correction if bias else correction, f32)
    x = basis.of_data(layer.x) if basis else layer.x
    if form.kernel != "rows":
        weights = dequantized(weights) if form.kernel == "float" else weights
        changed = {layer.data: x, layer.weights: weights}
        if layer.bias is not None and bias:
            changed[layer.bias] = bias
        return with_inputs(op, changed)
    if op.code == "CONV_2D" and not layer.is_dense:
        x = patches(layer, x)
    options = {"keep_num_dims": op.options.get("keep_num_dims", True)}
    options |= {k: v for k, v in op.options.items() if k == "fused_activation_function"}
    options["asymmetric_quantize_inputs"] = static(weights.shape)[1] <= _ASYMMETRIC_COLUMNS
    return builtin("FULLY_CONNECTED", [x, weights, bias], op.type, **options)


def _lookup(layer: Layer, table: Value) -> Value:
    """Unlike GATHER, EMBEDDING_LOOKUP knows a scale for each row. It takes a vector of int32."""
    indices, op = layer.x, layer.op
    if indices.dtype is not i32:
        indices = builtin("CAST", [indices], Type(i32, indices.shape))
    if indices.rank == 1:
        return builtin("EMBEDDING_LOOKUP", [indices, table], op.type)
    count = indices.type.size
    flat = builtin("RESHAPE", [indices, const([-1], i32)], Type(i32, (count,)))
    rows = builtin("EMBEDDING_LOOKUP", [flat, table], Type(op.dtype, (count, *table.shape[1:])))
    if sum(not isinstance(size, int) for size in op.shape) <= 1:
        shape: Value = const([n if isinstance(n, int) else -1 for n in op.shape], i32)
    else:
        parts = [shape_of(indices), const(static(table.shape[1:]), i32)]
        shape = builtin("CONCATENATION", parts, Type(i32, (op.rank,)), axis=0)
    return builtin("RESHAPE", [rows, shape], op.type)
