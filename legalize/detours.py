"""Ways round the CPU's kernels, for the shapes on which they are many times slower than usual."""

import math
from functools import reduce
from itertools import product as combinations
from operator import add, mul

from tflconv.formulas.transcendental import arctangent
from tflconv.ir.build import (
    as_matrix,
    cast,
    concat,
    flatten,
    in_order,
    move_axis,
    narrow,
    pad,
    reshape,
    transpose,
)
from tflconv.ir.build import reduce as reduced
from tflconv.ir.constants import scalar
from tflconv.ir.dims import MAX_SIZE, at_most, ceil_div, evaluate_dim, is_static, product, static
from tflconv.ir.node import Const, Value
from tflconv.ir.ops.control import branch, unfolded
from tflconv.ir.ops.elementwise import Abs, Add, And, Atan2, Div, FloorDiv, Mul, Or
from tflconv.ir.ops.indexing import Gather
from tflconv.ir.ops.linear import Conv, MatMul
from tflconv.ir.ops.movement import Broadcast, MirrorPad, Reverse, Slice, Tile, Transpose
from tflconv.ir.ops.quantized import FakeQuant
from tflconv.ir.ops.reduction import ReduceMax, ReduceMin
from tflconv.ir.ops.windows import Pool, extent
from tflconv.ir.rewrite import Rules, is_magnified, used_once
from tflconv.ir.types import boolean, f32, i32, i64
from tflconv.legalize.builtins.registry import spec_of
from tflconv.legalize.formulas import integer_product, wide_division

DETOURS = Rules()

#: With up to this many elements, more ops would cost more than a slow one.
_FEW = 1 << 13
#: Kernels that copy or compute a run of elements at a time crawl on runs shorter than this.
_RUN = 8
#: The largest window that XNNPACK has a depthwise kernel for.
_DEPTHWISE_TAPS = 25
_MAX_PIECES = 128


def _is_small(op: Value) -> bool:
    """An open batch of small images is taken to be short."""
    is_batch = op.rank > 2 and not isinstance(op.shape[0], int)
    return at_most(product(op.shape[1:]) if is_batch else op.type.size, _FEW)


def _is_large(op: Value) -> bool:
    """Whatever its open sizes are."""
    return evaluate_dim(op.type.size, {}) > _FEW


def _is_quantized(op: Value) -> bool:
    """One op between two grids gets an integer kernel, which its parts would not."""
    return isinstance(op.operands[0], FakeQuant)


# ---- Windows -------------------------------------------------------------------------------


def _is_depthwise(op: Conv) -> bool:
    is_stored = isinstance(op.weights, Const) and op.dtype.is_float
    return is_stored and op.groups >= _RUN and op.weights.shape[-1] == 1 and op.rank <= 4


@DETOURS.rule
def depthwise_window_in_pieces(op: Conv) -> Value | None:
    """On a larger window, XNNPACK runs a whole convolution for each channel."""
    if (
        not _is_depthwise(op)
        or _is_small(op)
        or op.shape[-1] != op.groups
        or math.prod(op.window) <= _DEPTHWISE_TAPS
    ):
        return None

    def count(tile: tuple[int, ...]) -> int:
        return math.prod(static(map(ceil_div, op.window, tile)))

    tiles = combinations(*(range(min(width, _DEPTHWISE_TAPS), 0, -1) for width in op.window))
    tile = min((each for each in tiles if math.prod(each) <= _DEPTHWISE_TAPS), key=count)
    if count(tile) > _MAX_PIECES:
        return None
    spatial, none = range(1, op.rank - 1), (0,) * len(tile)
    padded, pieces = pad(op.x, spatial, op.before, op.after), list[Value]()
    for corner in combinations(*map(range, none, op.window, tile)):
        x, weights = padded, op.weights
        for i, start in enumerate(corner):
            width, dilation = min(tile[i], op.window[i] - start), op.dilations[i]
            spare = op.extents[i] - extent(width, dilation)
            x = narrow(x, i + 1, start * dilation, x.shape[i + 1] - spare)
            weights = narrow(weights, i + 1, start, width)
        bias = None if pieces else op.bias
        pieces.append(op.replace(x=x, weights=weights, bias=bias, before=none, after=none))
    return reduce(add, pieces)


@DETOURS.rule
def depthwise_once_for_each_multiple(op: Conv) -> Value | None:
    """Likewise where each channel has a few filters."""
    if not _is_depthwise(op) or _is_small(op):
        return None
    [multiple] = static([op.weights.shape[0] // op.groups])
    if not 1 < multiple < _RUN:
        return None
    parts = [
        op.replace(weights=op.weights[first::multiple], bias=op.bias and op.bias[first::multiple])
        for first in range(multiple)
    ]
    stacked = reshape(concat(parts, -1), (product(op.shape[:-1]), multiple, op.groups))
    return reshape(transpose(stacked, (0, 2, 1)), op.shape)


@DETOURS.rule
def pool_with_rows_as_channels(op: Pool) -> Value | None:
    """One axis after the other, since the kernels work on the channels of a pixel together."""
    if op.rank != 4 or op.dtype is not f32 or not at_most(op.shape[3], _RUN // 2):
        return None
    if _is_small(op) or _is_quantized(op) or min(op.widths) == 1 or math.prod(op.widths) <= 4:
        return None

    def down(x: Value, i: int) -> Value:
        lines = reshape(x, (*x.shape[:2], product(x.shape[2:])))
        fields = ("strides", "dilations", "widths", "before", "after")
        y = op.replace(x=lines, **{name: getattr(op, name)[i : i + 1] for name in fields})
        return reshape(y, (*y.shape[:2], *x.shape[2:]))

    return in_order(down(op.x, 0), (0, 2, 1, 3), lambda x: down(x, 1))


# ---- Moves ---------------------------------------------------------------------------------


@DETOURS.rule
def gather_whole_columns(op: Gather) -> Value | None:
    """With its axis brought to the front, each index copies a long run."""
    x, axis, count = op.x, op.axis, op.indices.type.size
    outer, inner = product(x.shape[:axis]), product(x.shape[axis + 1 :])
    if op.dtype not in (f32, i32) or _is_small(op) or x.is_constant:
        return None
    if not at_most(inner, _RUN // 2) or at_most(outer, _RUN):
        return None
    if not at_most(x.shape[axis], _RUN * count):  # turning all of it would cost more
        return None
    columns = Gather(move_axis(x, axis, 0), flatten(op.indices), 0)
    return reshape(move_axis(columns, 0, axis), op.shape)


@DETOURS.rule
def column_as_row(op: Slice) -> Value | None:
    """XNNPACK makes a call for each element of a column. All columns share the transpose."""
    x, last = op.x, op.rank - 1
    if op.dtype is not f32 or op.axes != (last,) or op.sizes != (1,) or _is_quantized(op):
        return None
    if not _is_large(op) or not at_most(x.shape[last], _RUN // 2):
        return None
    return reshape(narrow(transpose(as_matrix(x, last), (1, 0)), 0, op.starts[0], 1), op.shape)


def broadcast_by_tiling(op: Broadcast) -> Value | None:
    """BROADCAST_TO places each element by itself. This comes late, since rules look for it."""
    if at_most(op.type.size, _FEW // _RUN) or op.dtype not in spec_of("TILE").dtypes:
        return None
    axes = sorted(axis for axis in op.axes if op.x.shape[axis] != op.shape[axis])
    if not axes or 0 in op.shape or any(op.x.shape[axis] != 1 for axis in axes):
        return None
    x = unfolded(op.x)
    counts, last = [op.shape[axis] for axis in axes], axes[-1]
    if isinstance(count := counts[-1], int) and at_most(product(x.shape[last:]), _RUN // 2):
        # A first step makes the runs that the second copies.
        run = max(n for n in range(1, 4 * _RUN + 1) if count % n == 0)
        if 1 < run < count:
            x, counts[-1] = Tile(x, (last,), (run,)), count // run
    return Tile(x, tuple(axes), tuple(counts))


@DETOURS.rule
def reflect_only_the_borders(op: MirrorPad) -> Value | None:
    """The kernel works out a source for each element."""
    if _is_small(op) or _is_quantized(op) or not is_static((*op.before, *op.after)):
        return None
    x = op.x
    for axis, before, after in zip(op.axes, op.before, op.after, strict=True):
        borders = narrow(x, axis, 1, before), narrow(x, axis, x.shape[axis] - 1 - after, after)
        first, last = (Reverse(y, axis) if y.shape[axis] not in (0, 1) else y for y in borders)
        x = concat([first, x, last], axis)
    return x


# ---- Elements ------------------------------------------------------------------------------


@DETOURS.rule
def broadcast_logic_as_comparison(op: And | Or) -> Value | None:
    if op.dtype is not boolean or not op.type.is_static or _is_small(op):
        return None
    if any(at_most(op.type.size, _RUN * x.type.size) for x in op.operands):
        return None
    a, b = cast(~op.a, f32), cast(op.b, f32)
    return a < b if isinstance(op, And) else a <= b


@DETOURS.rule
def scale_short_rows_as_columns(op: Mul) -> Value | None:
    """XNNPACK makes a call for each row that has a factor of its own."""
    if op.dtype is not f32 or not _is_large(op) or _is_quantized(op):
        return None
    if op.shape[-1] not in range(2, _RUN // 2 + 1):
        return None
    if {op.a.shape, op.b.shape} != {op.shape, (*op.shape[:-1], 1)}:
        return None
    return move_axis(move_axis(op.a, -1, 0) * move_axis(op.b, -1, 0), 0, -1)


@DETOURS.rule
def add_before_turning_back(op: Add) -> Value | None:
    """As for several such products."""
    match op:
        case Add(Transpose(a, perm), Transpose(b, other)) if perm == other:
            return transpose(a + b, perm) if used_once(op.a, op.b) else None
    return None


@DETOURS.rule
def narrow_quotient_if_it_fits(op: Div | FloorDiv) -> Value | None:
    """Only int32 has a kernel, and the formula for int64 takes over thirty."""
    if op.dtype is not i64 or not op.type.is_static or _is_small(op):
        return None

    def fits(x: Value) -> Value:
        least, most = (reduced(kind, x, range(x.rank), False) for kind in (ReduceMin, ReduceMax))
        return (least >= -MAX_SIZE) & (most <= MAX_SIZE)

    return branch(
        fits(op.a) & fits(op.b),
        lambda: [cast(type(op)(cast(op.a, i32), cast(op.b, i32)), i64)],
        lambda: [wide_division(op) or op],
    )[0]


@DETOURS.rule
def float_product_if_it_is_exact(op: MatMul) -> Value | None:
    """Integers have no kernel, and their formula holds all products at once."""
    if op.dtype not in (i32, i64) or not all(x.type.is_static for x in op.operands):
        return None
    if at_most(op.type.size * op.a.shape[-1], _RUN * _FEW):
        return None
    columns = op.b if op.transposed_b else move_axis(op.b, -1, -2)
    # Constants are not stored a second time, as floats.
    a, b = (cast(unfolded(x), f32) for x in (op.a, columns))
    peaks = (reduced(ReduceMax, Abs(x), range(x.rank), False) for x in (a, b))
    return branch(
        reduce(mul, peaks) * op.a.shape[-1] <= 2.0**23,
        lambda: [cast(MatMul(a, b, True), op.dtype)],
        lambda: [integer_product(MatMul(op.a, columns, True)) or op],
    )[0]


@DETOURS.rule
def arctangent_as_series(op: Atan2) -> Value | None:
    if op.dtype is not f32 or scalar(op.b) != 1 or op.b.rank or _is_small(op) or is_magnified():
        return None
    return arctangent(op.a)
