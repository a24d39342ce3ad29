"""Which sizes can be 0 at run time, given that some symbols are not."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tflconv.ir.dims import (
    Atom,
    Dim,
    Symbol,
    evaluate_dim,
    lower_bound,
    product,
    symbols_in,
    terms_of,
)
from tflconv.ir.function import Function
from tflconv.legalize.builtins.op import Builtin
from tflconv.legalize.builtins.registry import spec_of

#: A height or width of which every layer of a network leaves something.
_AMPLE = 1 << 16


class LeastSizes:
    def __init__(self, least: Mapping[Symbol, int]) -> None:
        self._least = least
        self.symbols = frozenset(least)
        self._values = dict[Atom, int](least.items())

    def joined(self, other: LeastSizes) -> LeastSizes:
        return LeastSizes({**self._least, **other._least})

    def with_nonzero(self, symbols: Iterable[Symbol]) -> LeastSizes:
        return LeastSizes(dict.fromkeys(symbols, 1)).joined(self)

    def may_be_zero(self, size: Dim) -> bool:
        if lower_bound(size) > 0 or self._is_positive(size):
            return False
        terms = [factor * product(x.dim for x in atoms) for atoms, factor in terms_of(size).items()]
        return not any(map(self._is_positive, terms)) or min(map(lower_bound, terms)) < 0

    def _is_positive(self, size: Dim) -> bool:
        return symbols_in([size]) <= self.symbols and evaluate_dim(size, self._values) > 0


def window_sizes(function: Function) -> LeastSizes:
    """Of the symbols that alone decide a size under a window, which no source takes empty."""
    kernels = (op for op in function.nodes if isinstance(op, Builtin))
    windows = (op for op in kernels if spec_of(op.code).has_window)
    found = (symbols_in([size]) for op in windows for size in op.operands[0].shape[1:3])
    return LeastSizes({s: _AMPLE for symbols in found if len(symbols) == 1 for s in symbols})
