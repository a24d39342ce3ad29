"""Find a source's inner values among a file's tensors, whatever their names and layouts."""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tflconv.checking.spill import Spill
from tflconv.checking.tolerance import NEVER
from tflconv.ir.types import Array

#: Elements that are compared before whole tensors are.
_SAMPLES = 96
_MAX_RANK = 5


def distance(got: Array, want: Array) -> Array:
    """The error's norm as a share of the signal's, along the last axis."""
    got, want = (np.nan_to_num(x.astype(np.float64), nan=NEVER) for x in (got, want))
    got, want = got.clip(-NEVER, NEVER), want.clip(-NEVER, NEVER)
    signal = np.linalg.norm(np.where(abs(want) < NEVER, want, 0), axis=-1)
    return np.asarray(np.linalg.norm(got - want, axis=-1) / (signal + 1e-30))


def essence(x: Array) -> Array:
    """Without the axes along which nothing changes, since a file need not broadcast."""
    for axis in reversed(range(x.ndim if x.size else 0)):
        first = x.take(0, axis)
        if np.array_equal(first, x.take(-1, axis)) and (x == np.expand_dims(first, axis)).all():
            x = np.asarray(first)
    return x


def _norm(x: Array) -> float:
    return float(np.linalg.norm(np.where(abs(x) < np.float32(NEVER), x, 0).astype(np.float64)))


def _places(size: int) -> Array:
    return np.random.default_rng(0).integers(size or 1, size=_SAMPLES if size else 0)


class _Straw(NamedTuple):
    norm: float
    key: int
    sample: Array


class Haystack:
    """A file's tensors, as real numbers. Only a sample of each is in memory."""

    def __init__(self, tensors: Iterable[Array]) -> None:
        self._by_size: dict[int, list[_Straw]] = defaultdict(list)
        self._tensors = Spill[int]()
        for key, tensor in enumerate(essence(tensor).reshape(-1) for tensor in tensors):
            self._tensors.add({key: tensor})
            straw = _Straw(_norm(tensor), key, tensor[_places(tensor.size)])
            self._by_size[tensor.size].append(straw)
        for each in self._by_size.values():
            each.sort(key=itemgetter(0))

    def nearest(
        self, value: Array, limit: float, scales: Iterable[float] = (1.0,), reach: int = 1 << 30
    ) -> float:
        """The distance of a tensor that holds `value` times one of `scales`, or else infinity.

        It looks at `reach` tensors on each side of the norm that it wants.
        """
        value = essence(value)
        if not value.size:
            return 0
        norm = _norm(value)
        for scale in scales:
            # No order of the axes changes a norm, so most tensors need no closer look.
            wanted = norm * abs(scale)
            each = self._by_size.get(value.size, [])
            at = bisect(each, wanted, key=itemgetter(0))
            each = each[max(at - reach, 0) : at + reach]
            if not (near := [x for x in each if abs(x.norm - wanted) <= limit * wanted]):
                continue
            scaled = value if scale == 1 else value * np.float64(scale)
            for straw, axes in _likely(near, scaled, 3 * limit):
                error = float(distance(self._tensors[straw.key], scaled.transpose(axes).ravel()))
                if error <= limit:
                    return error
        return math.inf


def _likely(
    tensors: Sequence[_Straw], value: Array, limit: float
) -> Iterator[tuple[_Straw, tuple[int, ...]]]:
    """Tensors and orders of the axes that agree at a few places, the best first."""
    axes = range(value.ndim)
    orders = list(permutations(axes)) if value.ndim <= _MAX_RANK else [tuple(axes)]
    places = _places(value.size)
    wanted = np.stack([value.transpose(order).flat[places] for order in orders])
    errors = distance(np.stack([tensor.sample for tensor in tensors])[:, None], wanted)
    for flat in np.argsort(errors, None, kind="stable")[:8]:
        if errors.flat[flat] <= limit:
            yield tensors[flat // len(orders)], orders[flat % len(orders)]
