"""Find a source's inner values among a file's tensors, whatever their names and layouts."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations

import numpy as np

from tflconv.ir.types import Array

#: Elements that are compared before whole tensors are.
_SAMPLES = 96
_MAX_RANK = 5
#: Beyond this, a number stands for "never", as in a mask.
_HUGE = 1e30


def distance(got: Array, want: Array) -> Array:
    """The error's norm as a share of the signal's, along the last axis."""
    got, want = (np.nan_to_num(x.astype(np.float64), nan=_HUGE) for x in (got, want))
    got, want = got.clip(-_HUGE, _HUGE), want.clip(-_HUGE, _HUGE)
    signal = np.linalg.norm(np.where(abs(want) < _HUGE, want, 0), axis=-1)
    return np.asarray(np.linalg.norm(got - want, axis=-1) / (signal + 1e-30))


def essence(x: Array) -> Array:
    """Without the axes along which nothing changes, since a file need not broadcast."""
    for axis in reversed(range(x.ndim if x.size else 0)):
        first = x.take(0, axis)
        if np.array_equal(first, x.take(-1, axis)) and (x == np.expand_dims(first, axis)).all():
            x = np.asarray(first)
    return x


class Haystack:
    """A file's tensors, as real numbers."""

    def __init__(self, tensors: Iterable[Array]) -> None:
        self._by_size: dict[int, list[Array]] = defaultdict(list)
        for tensor in map(essence, tensors):
            self._by_size[tensor.size].append(tensor.reshape(-1))

    def nearest(self, value: Array, limit: float, scales: Sequence[float] = (1.0,)) -> float:
        """The distance of a tensor that holds `value` times one of `scales`, or else infinity."""
        value = essence(value)
        if not value.size:
            return 0
        for tensor, axes, scale in self._likely(value, 3 * limit, scales):
            wanted = value.transpose(axes).reshape(-1)
            if (error := float(distance(tensor / scale, wanted))) <= limit:
                return error
        return math.inf

    def _likely(
        self, value: Array, limit: float, scales: Sequence[float]
    ) -> Iterator[tuple[Array, tuple[int, ...], float]]:
        if not (tensors := self._by_size.get(value.size)):
            return
        axes = range(value.ndim)
        orders = list(permutations(axes)) if value.ndim <= _MAX_RANK else [tuple(axes)]
        # The same places in each tensor, and what each order of the axes would have there.
        places = np.random.default_rng(0).integers(value.size, size=_SAMPLES)
        wanted = np.stack([value.transpose(order).flat[places] for order in orders])
        got = np.stack([tensor[places] for tensor in tensors])
        for scale in scales:
            errors = distance(got[:, None] / scale, wanted)
            for flat in np.argsort(errors, None, kind="stable")[:8]:
                if errors.flat[flat] <= limit:
                    yield tensors[flat // len(orders)], orders[flat % len(orders)], scale
