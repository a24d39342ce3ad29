"""Dividing a graph between two devices: which side each op is on, and the runs that they form."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import TypeVar

from tflconv.support.mincut import UNCUTTABLE, Network

Op = TypeVar("Op", bound=Hashable)


def cheapest_side(
    costs: Mapping[Op, tuple[int | None, int | None]],
    transfers: Iterable[tuple[Collection[Op], int]],
) -> set[Op]:
    """The ops that a plan of the least cost has on the first device; it wins ties.

    `costs` has each op's cost on either device, or None where it cannot run. A transfer is the ops
    that write or read one tensor, and what it costs, once, if they are not all on one device.
    """
    network = Network()
    for op, (first, second) in costs.items():
        network.connect(Network.SOURCE, ("op", op), UNCUTTABLE if first is None else first)
        network.connect(("op", op), Network.SINK, UNCUTTABLE if second is None else second)
    for number, (ops, cost) in enumerate(transfers):
        network.connect(("from", number), ("to", number), cost)
        for op in ops:
            network.connect(("op", op), ("from", number))
            network.connect(("to", number), ("op", op))
    second_side = network.source_side()
    return {op for op in costs if ("op", op) not in second_side}


def clusters(needs: Mapping[Op, Iterable[Op]], side: Collection[Op], first: bool) -> list[list[Op]]:
    """Runs of ops that are by turns in `side` and not, and that only need earlier runs.

    Each takes every op that is ready, as LiteRT's do. `needs` is in an order that can run, and
    `first` says whether to begin inside `side`.
    """
    turns: dict[Op, int] = {}
    runs: dict[int, list[Op]] = {}
    for op, before in needs.items():
        turn = max((turns[x] for x in before), default=0)
        turns[op] = turn + ((turn % 2 == 0) != ((op in side) == first))
        runs.setdefault(turns[op], []).append(op)
    return [runs[turn] for turn in sorted(runs)]
