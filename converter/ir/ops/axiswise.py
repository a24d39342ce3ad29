"""What the layout and rank passes need to know of an op, said once for a whole family."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tflconv.ir.dims import Dim, Dims
from tflconv.ir.node import Axes, Value, Values
from tflconv.ir.types import Type


class AxisWise(Value):
    """An op whose result has the axes of its operands, and which treats unnamed axes alike.

    Its axes can therefore be reordered, and unnamed neighbours merged, by renumbering its `Axis`
    and `Axes` fields and doing the same to the `aligned` operands.
    """

    @property
    def aligned(self) -> Values:
        """The operands whose axes are the result's."""
        return tuple(x for x in self.operands if x.rank)

    @property
    def named_axes(self) -> Axes:
        axes = self.fields_of_role("axes").values()
        return (*self.fields_of_role("axis").values(), *(a for group in axes for a in group))

    def admits(self, perm: Axes) -> bool:
        """Whether the op can work on operands that are transposed by `perm`."""
        return True

    def renumbered(self, aligned: Sequence[Value], new_axis: Mapping[int, int]) -> Value:
        """The op on other `aligned` operands, in which old axis `a` is `new_axis[a]`."""
        changes: dict[str, object] = {}
        for name, axis in self.fields_of_role("axis").items():
            changes[name] = new_axis[axis]
        for name, axes in self.fields_of_role("axes").items():
            changes[name] = tuple(new_axis[axis] for axis in axes)
        count = len(self.aligned)
        new = dict(zip(self.aligned, aligned, strict=True))
        operands = []
        for x in self.operands:
            # Aligned operands come first; a later use of the same value is another role.
            is_aligned = count > 0 and x in new
            operands.append(new[x] if is_aligned else x)
            count -= is_aligned
        return self.with_operands(operands, **changes)


class OnLastAxis(AxisWise):
    """Works along the last axis of `x`, as its kernel does."""

    x: Value

    @property
    def aligned(self) -> Values:
        return (self.x,)

    @property
    def named_axes(self) -> Axes:
        return (self.x.rank - 1,)

    def admits(self, perm: Axes) -> bool:
        return perm[-1] == len(perm) - 1


def with_sizes(x: Value, axes: Iterable[int], sizes: Iterable[Dim]) -> Type:
    """The type of `x`, with other sizes on some axes."""
    return Type(x.dtype, resized(x.shape, axes, sizes))


def resized(shape: Dims, axes: Iterable[int], sizes: Iterable[Dim]) -> Dims:
    new = list(shape)
    for axis, size in zip(axes, sizes, strict=True):
        new[axis] = size
    return tuple(new)


def inverse(perm: Sequence[int]) -> Axes:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))
