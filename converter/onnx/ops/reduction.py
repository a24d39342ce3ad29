"""Reductions over axes."""

from collections.abc import Callable, Sequence

from tflconv.ir.build import integers, mean, squeeze
from tflconv.ir.node import Value, normal_axis
from tflconv.onnx.registry import lowers


def _reduction(name: str, formula: Callable[[Value, Sequence[int]], Value]) -> None:
    @lowers(name)
    def lowering(
        x: Value, axes: Value | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        named = sorted({normal_axis(a, x.rank) for a in integers(axes, "axes")}) if axes else []
        if not named and not noop_with_empty_axes:
            named = list(range(x.rank))
        reduced = formula(x, named)
        return reduced if keepdims else squeeze(reduced, *named)


_reduction("ReduceMean", mean)
