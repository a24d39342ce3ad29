"""Seeded values for a source's inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tflconv.checking.roles import Roles
from tflconv.ir.dims import evaluate_dim
from tflconv.ir.examples import Assignment
from tflconv.ir.node import Param
from tflconv.ir.types import Array
from tflconv.runtime.process import Feeds

Shape = tuple[int, ...]


class Style(NamedTuple):
    """What becomes of normal floats, and the range of integers that are more than masks."""

    floats: Callable[[Array], Array] = lambda x: x
    integers: tuple[int, int] | None = None
    #: If not, inputs that scale random numbers are zero, so that results can be compared exactly.
    has_noise: bool = False


ORDINARY = Style()
NOISY = Style(has_noise=True)
LARGE = Style(lambda x: 50 * x, (0, 1000))
NEGATIVE = Style(lambda x: -0.5 - 3 * abs(x), (-20, 20))
SMALL = Style(lambda x: x / 1000)
#: They meet thresholds, zero and each other exactly, and lie where roundings differ.
HALVES = Style(lambda x: np.rint(4 * x) / 2, (0, 4))
HUGE = Style(lambda x: 10_000 * x, (0, 100_000))
GAPS = Style(lambda x: np.where(x > 0.8, np.nan, x))
#: The range of integers that count steps or elements.
_COUNTS = (2, 8)
_MOST_GUESSES = 3


def offers(
    params: Sequence[Param],
    sizes: Assignment,
    roles: Roles,
    style: Style,
    settings: Mapping[str, float],
    random: np.random.Generator,
) -> Iterator[Feeds]:
    """Ever tamer inputs, to be offered until the source accepts some. `settings` centre inputs."""
    shapes = {x: tuple(evaluate_dim(size, dict(sizes)) for size in x.shape) for x in params}
    floats = [x for x in params if x.dtype.is_float and x.name not in settings]
    integers = [x for x in params if not x.dtype.is_float and x.name not in settings]
    feeds: Feeds = {}

    def changed(new: Mapping[Param, Any]) -> Feeds:
        feeds.update({x.name: np.asarray(data).astype(x.dtype.numpy) for x, data in new.items()})
        for x in params:
            if x in roles.gains and not style.has_noise:
                feeds[x.name] = feeds[x.name].copy()
                feeds[x.name].flat[roles.gains[x]] = 0
        return {x.name: feeds[x.name] for x in params}

    def fractions(chosen: Sequence[Param]) -> dict[Param, Any]:
        return {x: random.uniform(0.1, 1, shapes[x]) for x in chosen}

    drawn = {}
    for x, shape in shapes.items():
        if x.name in settings:
            wobbles = x.dtype.is_float and x.type.size != 1
            drawn[x] = settings[x.name] + random.uniform(-0.1, 0.1, shape) * float(wobbles)
        elif x.dtype.is_float:
            is_plain = x in roles.counts or (style is GAPS and x not in roles.optional)
            shaped = ORDINARY if is_plain else style
            drawn[x] = shaped.floats(random.standard_normal(shape))
            drawn[x] = drawn[x].clip(-60_000, 60_000)  # float16 holds them
        else:
            drawn[x] = _integers(x, shape, roles, style, random)
    yield changed(drawn)
    if style.integers and integers:
        yield changed({x: _integers(x, shapes[x], roles, ORDINARY, random) for x in integers})
    if signed := [x for x in floats if x in roles.signed or x in roles.counts]:
        yield changed({x: abs(drawn[x]) for x in signed})
        yield changed(fractions(signed))
    for tame in (1, 0):
        masks = {x: np.full(shapes[x], tame) for x in integers if x not in roles.limits}
        if new := masks | (fractions(floats) if style in (ORDINARY, NOISY) else {}):
            yield changed(new)
    counts = [x for x in integers if x.dtype.is_integer and x in roles.counts][:_MOST_GUESSES]
    lengths = {n for x in floats for n, size in zip(shapes[x], x.shape, strict=True) if n != size}
    for x in counts:
        others = {other: np.zeros(shapes[other]) for other in counts}
        if x.rank != 1 or shapes[x] == (1,):  # one may have to exceed the others, as positions do
            yield changed(others | {x: np.full(shapes[x], _COUNTS[0] + 1)})
        elif shapes[x][0]:  # or they are the parts of an open axis
            for length in sorted(lengths)[:_MOST_GUESSES]:
                yield changed({x: [*map(len, np.array_split(range(length), shapes[x][0]))]})


def matters(style: Style, params: Sequence[Param], roles: Roles) -> bool:
    """Whether it gives these inputs other kinds of values than ordinary ones."""
    if style is GAPS:
        return not roles.optional.isdisjoint(params)
    if any(x.dtype.is_float and x not in roles.counts for x in params):
        return True
    numbers = [x for x in params if x.dtype.is_integer]
    if style is NEGATIVE and any(x in roles.limits for x in numbers):
        return True
    return bool(style.integers) and any(x not in roles.limits for x in numbers)


def _integers(
    x: Param, shape: Shape, roles: Roles, style: Style, random: np.random.Generator
) -> Array:
    least, most = map(int, x.dtype.limits) if x.dtype.is_integer else (0, 1)
    if limit := roles.limits.get(x):
        first, last = max(-limit if style is NEGATIVE else 0, least), min(limit - 1, most)
        indices = np.asarray(random.integers(first, last + 1, shape))
        if indices.size > 2:  # a table's ends are where it goes wrong
            indices.flat[-2:] = first, last
        return indices
    if x.dtype.is_integer and x.dtype.bits == 8 and x not in roles.counts:
        return random.integers(256, size=shape)
    if x.dtype.is_integer and style.integers:
        low, high = _COUNTS if x in roles.counts else style.integers
        return random.integers(max(low, least), min(high, most), shape)
    # Most such inputs are masks, and each row of a mask must let something through.
    mask = np.asarray(random.random(shape) < 0.8)
    mask[(..., slice(1)) if shape else ...] = True
    return mask
