"""Keep sizes that are 0 only at run time from the kernels that cannot take them.

This works on the finished TFL ops, so quantization and targets see none of it, and it leaves
fixed sizes alone. Each fragile axis gets the cheapest guard that serves it:

1. An image of fixed height and width is reshaped to them, which moves no data.
2. Where empty inputs can only give empty outputs, the inputs are filled and the outputs emptied.
3. Otherwise the one kernel's operands are filled, and its result emptied.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from tflconv.ir.constants import const
from tflconv.ir.dims import (
    Atom,
    Dim,
    Symbol,
    Term,
    evaluate_dim,
    is_static,
    lower_bound,
    oldest_first,
    symbol_of,
    symbols_in,
    terms_of,
)
from tflconv.ir.function import Function, Module
from tflconv.ir.node import Value, Values
from tflconv.ir.types import Type, f32, i32
from tflconv.legalize.builtins.op import Builtin, builtin, shape_of
from tflconv.legalize.builtins.registry import spec_of
from tflconv.legalize.builtins.releases import LITERT, Release
from tflconv.legalize.workarounds.empty_axes import FragileAxis, fragile_axes, reduced_sizes
from tflconv.legalize.workarounds.fillers import (
    all_empty,
    can_guard,
    emptied,
    filled,
    filled_type,
    is_cast,
)
from tflconv.legalize.workarounds.least_sizes import LeastSizes, window_sizes
from tflconv.legalize.workarounds.skipped_copies import copy_outside_xnnpack

Symbols = frozenset[Symbol]

#: What may stand between the products of an attention and its softmax.
_AROUND_SOFTMAX = (
    *("ADD", "SUB", "MUL", "DIV", "TANH", "MINIMUM", "MAXIMUM", "SELECT_V2"),
    *("RESHAPE", "QUANTIZE", "DEQUANTIZE"),
)


class Sized(Builtin):
    """The contents of a variable of open size, perhaps with rows appended."""

    #: Ops that fail if it is empty.
    checks: Values


def guard_empty_tensors(module: Module, min_runtime: Release | None = None) -> Module:
    for_old = min_runtime is None or min_runtime < LITERT["1.3"]
    return module if module.original else module.map(partial(_guard_signature, for_old=for_old))


def _guard_signature(function: Function, for_old: bool) -> Function:
    if all(x.type.is_static for x in function.walk()):
        return function
    given = _input_symbols(function)
    least = window_sizes(function)
    groups: list[Symbols] = []
    for is_old in (False, True) if for_old else (False,):
        sizes = (size for op in function.walk() for size in _sizes_to_fill(op, is_old))
        for symbol in oldest_first(symbols_in(n for n in sizes if lower_bound(n) <= 0) & given):
            group = _empty_together(function, symbol)
            if is_old and _has_caches(function, group, least.symbols):
                continue
            if group.isdisjoint(least.symbols) and _output_axes(function, group):
                groups.append(group)
                least = least.with_nonzero(group)
    guards = _KernelGuards(function, least, given, for_old)
    function = guards.run()
    for group in groups:
        function = _fill_inputs(function, group)
    return copy_outside_xnnpack(function, guards.may_be_empty)


def _input_symbols(function: Function) -> Symbols:
    return symbols_in(size for x in function.params for size in x.shape)


def _is_made_of(size: Dim, symbols: Symbols) -> bool:
    return not isinstance(size, int) and symbols_in([size]) <= symbols


def _is_fixed_image(op: Builtin) -> bool:
    """A kernel that rounds its float data fails on no images, so no reshape after it helps."""
    if not (spec_of(op.code).needs_batch and is_static(op.shape[1:])):
        return False
    return op.dtype is not f32 or not any(x.type.quantization for x in op.operands)


def _sizes_to_fill(op: Value, is_old: bool) -> list[Dim]:
    if not isinstance(op, Builtin) or _is_fixed_image(op):
        return []
    if spec_of(op.code).of_nothing and op.dtype is f32:
        return reduced_sizes(op)
    return [axis.size for axis in fragile_axes(op) if axis.is_old == is_old]


# ---- Around a whole signature --------------------------------------------------------------


def _empty_together(function: Function, symbol: Symbol) -> Symbols:
    """A guess at the input sizes that equal `symbol`. The guard acts only if all of them are 0."""
    outputs = (symbols_in([n]) for y in function.results for n in y.shape)
    group = symbol.symbols.union(*(symbols for symbols in outputs if symbol in symbols))
    names = {each.name for each in group if each.name}
    return frozenset(s for s in _input_symbols(function) if s in group or s.name in names)


def _has_caches(function: Function, group: Symbols, positive: Symbols) -> bool:
    """Whether filling `group` would copy an input with a length that no output follows."""
    inputs = (x for x, _ in _input_axes(function, group))
    lengths = symbols_in(size for x in inputs for size in x.shape) - group - positive
    return any(not _output_axes(function, _empty_together(function, each)) for each in lengths)


def _size_at(size: Dim, group: Symbols, value: int) -> int:
    values: dict[Atom, int] = dict.fromkeys(group, value)
    return evaluate_dim(size, values)


def _output_axes(function: Function, group: Symbols) -> list[list[int]] | None:
    """The axes of each output that are empty when `group` is, if it decides no other."""

    def follows(size: Dim) -> bool:
        if not symbols_in([size]) <= group or not _is_of_one_size(size):
            return False
        return _size_at(size, group, 0) == 0 <= _size_at(size, group, 1)

    if not all(can_guard(x) for x, _ in _input_axes(function, group)):
        return None
    others = _input_symbols(function) - group
    found = []
    for y in function.results:
        axes = [axis for axis, size in enumerate(y.shape) if not symbols_in([size]) <= others]
        is_emptied = can_guard(y) if axes else 0 in y.shape
        if not (is_emptied and all(follows(y.shape[axis]) for axis in axes)):
            return None
        found.append(axes)
    return found


def _is_of_one_size(size: Dim) -> bool:
    """Whether its symbols are empty together, unlike a batch and a length, or a sum's parts."""
    factors = (atom for atoms in terms_of(size) for atom in atoms)
    return len(frozenset().union(*map(_free_sizes, factors))) <= 1


def _free_sizes(atom: Atom) -> frozenset[object]:
    if isinstance(atom, Term) and atom.kind != "broadcast":
        inner = (x for arg in atom.args for atoms in terms_of(arg) for x in atoms)
        return frozenset().union(*map(_free_sizes, inner))
    return frozenset([atom])


def _input_axes(function: Function, group: Symbols) -> list[tuple[Value, int]]:
    return [(x, i) for x in function.params for i, n in enumerate(x.shape) if symbol_of(n) in group]


def _fill_inputs(function: Function, group: Symbols) -> Function:
    input_axes = _input_axes(function, group)
    count = all_empty(input_axes)
    inputs: dict[Value, Value] = {}
    for x, axis in input_axes:
        inputs[x] = filled(inputs.get(x, x), axis, count)
    for op in filter(is_cast, function.nodes):
        full = inputs.get(op.operands[0])
        if full and is_cast(full) and full.operands[0].dtype is op.dtype:  # filled in that dtype
            inputs[op] = full.operands[0]
    new = function.copy(inputs)
    results = []
    for y, axes in zip(function.results, _output_axes(function, group) or (), strict=True):
        result = new[y]
        for axis in axes:
            size = y.shape[axis]
            result = emptied(result, axis, count, size, _size_at(size, group, 1))
        results.append(result)
    return Function(function.params, results)


# ---- Around single kernels -----------------------------------------------------------------


class _KernelGuards:
    """`given` sizes come from the caller, not from data."""

    def __init__(
        self, function: Function, least: LeastSizes, given: Symbols, for_old: bool
    ) -> None:
        self._function, self._given = function, given
        self._for_old = for_old
        reads = [op for op in function.nodes if isinstance(op, Sized)]
        self._stored = symbols_in(size for op in reads for size in op.shape) - given
        checked = symbols_in(size for op in reads if op.checks for size in op.shape)
        self._least = least.with_nonzero(checked)
        #: Sizes that are left without a guard, so that a run fails if one is 0.
        self._unguarded: set[Dim] = set()
        self._attention = _attention_kernels(function)
        #: The earliest tensor with each size, and the axis.
        self._sources: dict[Dim, tuple[Value, int]] = {}
        self._counts: dict[Dim, Value] = {}

    def run(self) -> Function:
        function = self._function.map(self._visit, self._guard_region)
        self._least = self._least.with_nonzero(symbols_in(self._unguarded))
        return function

    def may_be_empty(self, x: Value) -> bool:
        """In some runs that succeed, but not in all."""
        return 0 not in x.shape and any(map(self._least.may_be_zero, x.shape))

    def _visit(self, old: Value, op: Value) -> Value:
        if isinstance(op, Builtin):
            op = self._guarded(op, old in self._attention)
        for axis, size in enumerate(old.shape):
            self._sources.setdefault(size, (op, axis))
        return op

    def _guard_region(self, region: Function) -> Function:
        least = self._least.joined(window_sizes(region))
        given = self._given | _input_symbols(region)
        guards = _KernelGuards(region, least, given, self._for_old)
        return copy_outside_xnnpack(guards.run(), guards.may_be_empty, is_region=True)

    def _guarded(self, op: Builtin, is_attention: bool) -> Value:
        if spec_of(op.code).of_nothing and op.dtype is f32:
            return self._with_infinity(op)
        # A reversal is part of a slice, which may leave nothing of a size that is not 0.
        axes = [
            axis
            for axis in fragile_axes(op)
            if self._least.may_be_zero(axis.size)
            or (
                op.code == "REVERSE_V2" and lower_bound(axis.size) <= 0 and not symbol_of(axis.size)
            )
        ]
        if axes and _is_fixed_image(op):
            return builtin("RESHAPE", [op, const([-1, *op.shape[1:]], i32)], op.type)
        is_large = is_attention or spec_of(op.code).needs_batch
        left = [axis for axis in axes if not self._is_worthwhile(axis, is_large)]
        if is_attention:
            self._unguarded.update(axis.size for axis in left if _is_fatal(axis))
        axes = [axis for axis in axes if axis not in left]
        return self._on_filled(op, axes) if axes and can_guard(op) else op

    def _is_worthwhile(self, axis: FragileAxis, is_large: bool) -> bool:
        """Copying every cache or feature map would slow each call that has elements."""
        # A state starts empty, but with an input's rows appended it is empty only if that is.
        is_given = _is_made_of(axis.size, self._given | self._stored)
        if is_given and not _is_made_of(axis.size, self._stored):
            return not (is_large or axis.is_old)
        return self._for_old or not axis.is_old

    def _count(self, size: Dim) -> Value:
        if size not in self._counts:
            self._counts[size] = all_empty([self._sources[size]])
        return self._counts[size]

    def _on_filled(self, op: Builtin, axes: Iterable[FragileAxis]) -> Value:
        operands = list(op.operands)
        cuts = []
        for _, of_operands, of_result, _ in axes:
            for index, axis in of_operands.items():
                count = self._count(op.operands[index].shape[axis])
                operands[index] = filled(operands[index], axis, count)
            if of_result is not None:
                cuts.append((of_result, count))
        result: Value = op.with_operands(operands)
        for axis, _ in cuts:
            result = result.replace(declared=(filled_type(result, axis),))
        for axis, count in cuts:
            result = emptied(result, axis, count, op.shape[axis])
        return result

    def _with_infinity(self, op: Builtin) -> Value:
        nothing = spec_of(op.code).of_nothing
        assert nothing is not None
        code = "MINIMUM" if nothing < 0 else "MAXIMUM"
        sizes = [size for size in reduced_sizes(op) if self._least.may_be_zero(size)]
        is_flattened = bool(sizes) and op.rank > (spec_of(code).max_rank or op.rank)
        result: Value = op
        if is_flattened:
            result = builtin("RESHAPE", [op, const([-1], i32)], Type(f32, (op.type.size,)))
        for size in sizes:
            bounds = const([-nothing, nothing], f32)
            bound = builtin("GATHER", [bounds, self._count(size)], Type(f32, (1,)), axis=0)
            # These kernels keep a NaN only in their last operand.
            result = builtin(code, [bound, result], result.type)
        return builtin("RESHAPE", [result, shape_of(op)], op.type) if is_flattened else result


def _is_fatal(axis: FragileAxis) -> bool:
    """Whether every runtime fails if the symbols of its size are 0, and not only their sum."""
    return not axis.is_old and len(terms_of(axis.size)) == 1


def _attention_kernels(function: Function) -> set[Value]:
    """Each softmax between two products, and those products."""
    found: set[Value] = set()
    for op in function.nodes:
        if isinstance(op, Builtin) and op.code == "BATCH_MATMUL":
            for softmax in _feeding(op.operands[0], "SOFTMAX"):
                if scores := _feeding(softmax.operands[0], "BATCH_MATMUL"):
                    found.update([op, softmax, *scores])
    return found


def _feeding(x: Value, code: str, depth: int = 8) -> list[Value]:
    if not isinstance(x, Builtin) or not depth:
        return []
    if x.code == code:
        return [x]
    operands = x.operands if x.code in _AROUND_SOFTMAX else ()
    return [op for operand in operands for op in _feeding(operand, code, depth - 1)]
