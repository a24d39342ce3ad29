"""The forms that XNNPACK takes, and runs fastest. docs/performance.md has the measurements."""

from tflconv.formulas.layers import by_phases
from tflconv.ir.build import broadcast_to, concat, reshape
from tflconv.ir.constants import fold, scalar
from tflconv.ir.dims import at_most, ceil_div, is_static, product
from tflconv.ir.node import SMALL, Const, Value
from tflconv.ir.ops.control import unfolded
from tflconv.ir.ops.elementwise import Binary, Cast, Div, Mul, PRelu, Sqrt
from tflconv.ir.ops.linear import Conv, ConvTranspose, MatMul
from tflconv.ir.ops.movement import Concat, Reshape, Tile
from tflconv.ir.ops.windows import Upsample
from tflconv.ir.rewrite import Rules, is_magnified, used_once
from tflconv.ir.types import f32
from tflconv.legalize.builtins.movement import MAX_XNNPACK_PARTS
from tflconv.legalize.detours import DETOURS, broadcast_by_tiling
from tflconv.legalize.ranks import is_faulty
from tflconv.passes.attention import HEAD_BY_HEAD
from tflconv.passes.scaling import is_power_of_two
from tflconv.passes.stacking import STACKING

#: Before the rules that follow, which would hide what these look for.
FASTER = Rules(HEAD_BY_HEAD, STACKING, DETOURS)
DELEGATED = Rules(broadcast_by_tiling)

#: How much larger a transposed convolution's weights may become as those of a plain one.
_MAX_GROWTH = 2


@FASTER.rule
def transposed_as_plain_convolution(op: ConvTranspose) -> Value | None:
    if not (isinstance(op.weights, Const) and is_static((*op.before, *op.after))):
        return None
    spans = (
        ceil_div(width, stride) * stride
        for width, stride in zip(op.window, op.strides, strict=True)
    )
    if not at_most(product(spans), _MAX_GROWTH * product(op.window)):
        return None
    y = by_phases(op.x, op.weights, op.bias, op.strides, op.before, op.shape[1:-1])
    plain = y
    while not isinstance(plain, Conv):
        plain = plain.operands[0]
    return y if plain.weights.is_constant else None


@FASTER.rule
def upsample_by_broadcasting(op: Binary) -> Value | None:
    small = next((x for x in op.operands if isinstance(x, Upsample) and used_once(x)), None)
    if small is None or isinstance(op, PRelu) or not (op.dtype.is_float and op.type.is_static):
        return None
    if op.a is op.b or not op.a.shape == op.b.shape == op.shape:
        return None
    (batch, height, width, channels), (down, across) = small.x.shape, small.factors

    def blocks(x: Value) -> Value:
        if x is small:
            return reshape(small.x, (batch * height, 1, width, 1, channels))
        return reshape(x, (batch * height, down, width, across, channels))

    by_blocks = op.with_operands(map(blocks, op.operands))
    return None if is_faulty(by_blocks) else reshape(by_blocks, op.shape)


@FASTER.rule
def shared_matrix_as_more_rows(op: MatMul) -> Value | None:
    """As for the queries of one group, which all meet the same keys."""
    a, b = op.a, op.b
    if not (a.rank == b.rank > 3 and a.type.is_static and b.shape[-3] == 1 != a.shape[-3]):
        return None
    rows = reshape(a, (*a.shape[:-3], a.shape[-3] * a.shape[-2], a.shape[-1]))
    matrix = reshape(b, (*b.shape[:-3], *b.shape[-2:]))
    return reshape(op.replace(a=rows, b=matrix), op.shape)


@FASTER.rule
def exact_quotient(op: Div) -> Value | None:
    """On ARM, TFLite 2.14's XNNPACK multiplies by the reciprocal of a lone number, not of a row."""
    b = op.b
    if not (op.dtype is f32 and b.type.size == 1 and not at_most(op.type.size, 1)):
        return None
    # Only by a constant or a count are quotients often whole.
    if not (b.is_constant or _is_count(b)) or is_power_of_two(b) or not is_magnified():
        return None
    return op.replace(b=_repeated(b, op))


def _repeated(number: Value, op: Value) -> Value:
    """As a row of `op`, or else as all of it."""
    width = op.shape[-1]
    lone = reshape(number, (1,) * op.rank)
    if lone.is_constant and isinstance(width, int) and 1 < width <= SMALL:
        return fold(broadcast_to(lone, (*lone.shape[:-1], width)))
    return Tile(unfolded(lone), tuple(range(op.rank)), op.shape)


def _is_count(x: Value) -> bool:
    while isinstance(x, Reshape):
        x = x.x
    return isinstance(x, Cast) and x.x.dtype.is_integer


@FASTER.rule
def exact_root(op: Sqrt) -> Value | None:
    """XNNPACK's root of a square can fall short of the whole number. It leaves POW alone."""
    return op.x**0.5 if op.dtype is f32 and is_magnified() else None


@DELEGATED.rule
def zero_is_never_lone(op: Mul | Div) -> Value | None:
    """XNNPACK would take the result for a lone zero too, and a later maximum lose its shape."""
    zero = op.b if isinstance(op, Mul) else op.a
    if op.dtype is not f32 or zero.type.size != 1 or scalar(zero) != 0 or at_most(op.type.size, 1):
        return None
    return op.with_operands(_repeated(x, op) if x is zero else x for x in op.operands)


@DELEGATED.rule
def upsample_by_concatenation(op: Upsample) -> Value | None:
    if not (op.type.is_static and op.dtype.is_float and max(op.factors) <= MAX_XNNPACK_PARTS**2):
        return None
    x = op.x
    for axis in (2, 1):
        rows = reshape(x, (product(x.shape[: axis + 1]), product(x.shape[axis + 1 :])))
        x = reshape(concat([rows] * op.factors[axis - 1], 1), x.shape[:axis] + op.shape[axis:])
    return x


@DELEGATED.rule
def concatenation_as_tree(op: Concat) -> Value | None:
    """With more levels, the copies would cost more than leaving the delegate does."""
    if not (op.dtype.is_float and MAX_XNNPACK_PARTS < len(op.parts) <= MAX_XNNPACK_PARTS**2):
        return None
    size = -(-len(op.parts) // MAX_XNNPACK_PARTS)
    starts = range(0, len(op.parts), size)
    return concat((concat(op.parts[at : at + size], op.axis) for at in starts), op.axis)
