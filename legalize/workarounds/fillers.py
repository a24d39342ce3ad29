"""Give an axis that is empty at run time one slice of zeros, and take it away again.

All sizes here come from kernels that LiteRT runs as it allocates, so no tensor becomes dynamic.
"""

from collections.abc import Iterable

import numpy as np

from tflconv.ir.constants import const
from tflconv.ir.dims import Dim, fresh
from tflconv.ir.node import Value
from tflconv.ir.ops.axiswise import resized
from tflconv.ir.types import Type, c64, f32, i32, i64
from tflconv.legalize.builtins.op import Builtin, builtin, shape_of
from tflconv.legalize.builtins.registry import spec_of
from tflconv.legalize.select.sizes import size_of_axis

MAX_FILLED_RANK = 5


def can_guard(x: Value) -> bool:
    """Whether `filled` and `emptied` take `x`."""
    return x.rank <= MAX_FILLED_RANK and x.dtype is not c64


def _moved(code: str, operands: list[Value], declared: Type, **options: int) -> Value:
    """Where the kernel lacks the dtype, it runs in a wider one, or on the bits."""
    x, *rest = operands
    if x.type.quantization or x.dtype in spec_of(code).dtypes:
        return builtin(code, operands, declared, **options)
    change = "CAST" if x.dtype.bits < 32 else "BITCAST"
    if change == "CAST" and is_cast(x) and x.operands[0].dtype in (f32, i32):
        [wide] = x.operands
    else:
        dtype = i64 if x.dtype.bits == 64 else f32 if x.dtype.is_float else i32
        wide = builtin(change, [x], x.type._replace(dtype=dtype))
    moved = builtin(code, [wide, *rest], declared._replace(dtype=wide.dtype), **options)
    return builtin(change, [moved], declared)


def is_cast(x: Value) -> bool:
    return isinstance(x, Builtin) and x.code == "CAST"


def all_empty(axes: Iterable[tuple[Value, int]]) -> Value:
    """[1] if each of these axes of tensors is empty, else [0]: the length of `[1][size:]`."""
    rest: Value = const([1], i32)
    one = rest
    for x, axis in axes:
        operands = rest, size_of_axis(x, axis), one, one
        rest = builtin("STRIDED_SLICE", operands, Type(i32, (fresh(),)))
    return shape_of(rest)


def filled(x: Value, axis: int, count: Value) -> Value:
    """`x` with `count` slices of zeros. CONCATENATION would cost older runtimes their XNNPACK."""
    amounts = _placed(count, (x.rank, 2), (axis, 0))
    return _moved("PAD", [x, amounts], filled_type(x, axis))


def filled_type(x: Value, axis: int) -> Type:
    """Kernels trust a size that the file fixes. An open one can keep its symbol."""
    return _with_size(x, axis, 1) if x.shape[axis] == 0 else x.type


def emptied(x: Value, axis: int, count: Value, size: Dim, times: int = 1) -> Value:
    """`x` less `count * times` slices, leaving `size`. Older runtimes make SLICE dynamic."""
    begin, ones = _placed(count, (x.rank,), (axis,), times), const([1] * x.rank, i32)
    declared = _with_size(x, axis, size)
    return _moved("STRIDED_SLICE", [x, begin, ones, ones], declared, end_mask=2**x.rank - 1)


def _placed(count: Value, shape: tuple[int, ...], index: tuple[int, ...], times: int = 1) -> Value:
    """Zeros, with `count * times` at `index`."""
    mask = np.zeros(shape, np.int32)
    mask[index] = times
    return builtin("MUL", [count, const(mask, i32)], Type(i32, shape))


def _with_size(x: Value, axis: int, size: Dim) -> Type:
    return x.type._replace(shape=resized(x.shape, [axis], [size]))
