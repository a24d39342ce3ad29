"""From StableHLO text to a module, with a signature for each public function."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from tflconv.frontends.inputs import DeclaredShape, InputSizes
from tflconv.frontends.stablehlo import interface
from tflconv.frontends.stablehlo.containers import platform_index
from tflconv.frontends.stablehlo.importer import Blocked, Importer
from tflconv.frontends.stablehlo.parser import parse
from tflconv.frontends.stablehlo.places import Locator
from tflconv.frontends.stablehlo.syntax import (
    Block,
    Func,
    MlirType,
    Op,
    Program,
    TensorType,
    Uniform,
    tensor_types,
)
from tflconv.frontends.stablehlo.tensors import element_type, is_complex
from tflconv.frontends.stablehlo.values import Complex, Item, Quantized, leaves
from tflconv.ir.constants import const
from tflconv.ir.function import DEFAULT_SIGNATURE, Function, Module, Signature
from tflconv.ir.limits import check_expansion
from tflconv.ir.node import Param, Value
from tflconv.ir.types import Type, i32
from tflconv.support.diagnostics import ConversionError, Location, Unsupported, located, refusal


def _ops(owner: Func | Block) -> Iterator[Op]:
    for op in owner.ops:
        yield op
        for region in op.regions:
            yield from _ops(region)


def _called_computations(op: Op) -> list[str]:
    names = op.attributes.get("called_computations")
    return [*map(str, names)] if isinstance(names, tuple) else []


def _calls(program: Program, function: str) -> Iterator[str | None]:
    for op in _ops(program.functions[function]):
        named = [op.attributes.get("callee"), op.attributes.get("decomposition")]
        names: list[Any] = [n for n in (*named, *_called_computations(op)) if isinstance(n, str)]
        yield from (name if name in program.functions else None for name in names or [None])


def _entry_points(program: Program) -> list[Func]:
    """JAX leaves the bodies of custom calls public, also where it has dropped the call."""
    ops = (op for function in program.functions.values() for op in _ops(function))
    bodies = {name for op in ops for name in _called_computations(op)}
    public = [f for f in program.functions.values() if f.is_public and f.name not in bodies]
    is_from_jax = any(map(_is_traced, public))
    return [f for f in public if f.body and not (is_from_jax and _is_reducer(f))]


def _is_traced(function: Func) -> bool:
    return any("jax.result_info" in each for each in function.result_attributes)


def _is_reducer(function: Func) -> bool:
    types = [x.type for x in function.body.arguments] if function.body else []
    takes_scalars = bool(types) and all(x.shape == () for x in tensor_types(types))
    return takes_scalars and not _is_traced(function)


def load_stablehlo(text: memoryview, sizes: InputSizes) -> Module:
    program = parse(text)
    locator = Locator(text, program.places)
    entries = [_Entry(program, f, locator) for f in _entry_points(program)]
    if not entries:
        raise refusal("the module has no public function", "export a function, such as @main")
    check_expansion((entry.function.name for entry in entries), partial(_calls, program))
    known: dict[str, list[str]] = {}
    for entry in entries:
        for name, dims in entry.known_names():
            known.setdefault(name, []).extend(dims)
    sizes.check_names(known)
    importer, signatures = Importer(program, locator), {}
    for entry in entries:
        name = entry.function.name.encode(errors="replace").decode()
        try:
            key = DEFAULT_SIGNATURE if name == "main" and len(entries) == 1 else name
            signatures[key] = entry.lower(importer, sizes, platform_index(text))
        except Unsupported as problem:
            place = f"function @{name}, {locator.lines.describe(entry.function.offset)}"
            location = problem.location if problem.location.op else Location(place)
            importer.problems.append(problem.at(location))
        except Blocked:
            pass
    if importer.problems:
        raise ConversionError(importer.problems)
    return Module(signatures)


def _declared_shape(tensor: TensorType, symbolic: Iterator[list[str]]) -> DeclaredShape:
    """A tensor with open sizes takes their names from the next of the `symbolic` shapes."""
    if tensor.shape is None:
        return None
    names = next(symbolic, []) if None in tensor.shape else []
    names = names if len(names) == len(tensor.shape) else [""] * len(tensor.shape)
    return [name if size is None else size for size, name in zip(tensor.shape, names, strict=True)]


def _fixed_by(dims: Mapping[str, int], size: int | str) -> int | str:
    value = interface.size_given(size, dims) if isinstance(size, str) else size
    return size if value is None else value


class _Entry:
    """A public function. Its inputs are the tensors among its arguments, tuples flattened."""

    def __init__(self, program: Program, function: Func, locator: Locator) -> None:
        self.function = function
        self._arguments = function.body.arguments if function.body else []
        symbolic = iter(interface.symbolic_shapes(function))
        names = interface.argument_names(program, function, locator)
        stated: list[str] = []
        self._inputs: list[tuple[TensorType, DeclaredShape]] = []
        for name, argument in zip(names, self._arguments, strict=True):
            if not interface.is_platform_index(argument):
                for tensor in tensor_types(argument.type):
                    stated.append(name)
                    self._inputs.append((tensor, _declared_shape(tensor, symbolic)))
        self._names = interface.distinct(stated, "arg")

    def known_names(self) -> Iterator[tuple[str, list[str]]]:
        """What each input may be called, with the names of its sizes."""
        for index, (name, (_, shape)) in enumerate(zip(self._names, self._inputs, strict=True)):
            dims = [name for size in shape or () for name in interface.variables(str(size))]
            yield from ((name, dims), (f"arg{index}", dims))

    def lower(self, importer: Importer, sizes: InputSizes, platform: int) -> Signature:
        params, items = [], []
        for index, (name, (tensor, shape)) in enumerate(
            zip(self._names, self._inputs, strict=True)
        ):
            given = name if name in sizes.shapes else f"arg{index}"
            shape = shape and [_fixed_by(sizes.dims, size) for size in shape]
            with located(Location(name)):
                stored = Type(element_type(tensor.element), sizes.shape_of(given, shape))
                param, item = _input(name, tensor, stored)
            params.append(param)
            items.append(item)
        supply = iter(items)

        def argument(declared: MlirType) -> Item:
            if isinstance(declared, TensorType):
                return next(supply)
            return [argument(part) for part in declared] if isinstance(declared, list) else []

        arguments = (
            const(platform, i32) if interface.is_platform_index(a) else argument(a.type)
            for a in self._arguments
        )
        returned = importer.entry(self.function.name, list(arguments))
        stated = iter(interface.output_names(self.function))
        named = [
            (name, x) for item in returned for name in [next(stated, "")] for x in _outputs(item)
        ]
        taken = set(self._names)
        names = interface.distinct(("" if name in taken else name for name, _ in named), "output")
        return Signature(Function(params, (x for _, x in named)), tuple(names))


def _input(name: str, declared: TensorType, stored: Type) -> tuple[Param, Item]:
    if is_complex(declared.element):
        raise Unsupported(
            f"its input '{name}' is complex", "pass the real and imaginary parts apart"
        )
    param = Param(stored, name)
    element = declared.element
    return param, Quantized(param, element) if isinstance(element, Uniform) else param


def _outputs(item: Item) -> list[Value]:
    if isinstance(item, list):
        return [x for part in item for x in _outputs(part)]
    if isinstance(item, Complex):
        raise Unsupported("an output is complex", "return the real and imaginary parts apart")
    return leaves(item)
