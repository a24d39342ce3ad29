"""From StableHLO text to a module, with a signature for each public function."""

from collections.abc import Iterator

from tflconv.ir.diagnostics import ConversionError, Location, Unsupported, located, refusal
from tflconv.ir.function import DEFAULT_SIGNATURE, Function, Module, Signature
from tflconv.ir.inputs import DeclaredShape, InputSizes
from tflconv.ir.node import Param, Value
from tflconv.ir.types import Type
from tflconv.stablehlo import interface
from tflconv.stablehlo.importer import Blocked, Importer
from tflconv.stablehlo.parser import parse
from tflconv.stablehlo.places import Locator
from tflconv.stablehlo.syntax import Func, MlirType, Program, TensorType, Uniform
from tflconv.stablehlo.tensors import element_type, is_complex
from tflconv.stablehlo.values import Complex, Item, Quantized, leaves


def load_stablehlo(text: memoryview, sizes: InputSizes) -> Module:
    program = parse(text)
    locator = Locator(text, program.places)
    entries = [
        _Entry(program, f, locator) for f in program.functions.values() if f.is_public and f.body
    ]
    if not entries:
        raise refusal("the module has no public function", "export a function, such as @main")
    sizes.check_names({name: shape for entry in entries for name, shape in entry.known_names()})
    importer, signatures = Importer(program, locator), {}
    for entry in entries:
        name = entry.function.name
        try:
            key = DEFAULT_SIGNATURE if name == "main" and len(entries) == 1 else name
            signatures[key] = entry.lower(importer, sizes)
        except Unsupported as problem:
            importer.problems.append(problem.at(Location(f"function @{name}")))
        except Blocked:
            pass
    if importer.problems:
        raise ConversionError(importer.problems)
    return Module(signatures)


def _tensor_types(declared: MlirType) -> list[TensorType]:
    if isinstance(declared, list):
        return [tensor for part in declared for tensor in _tensor_types(part)]
    return [declared] if isinstance(declared, TensorType) else []


class _Entry:
    """A public function. Its inputs are the tensors among its arguments, tuples flattened."""

    def __init__(self, program: Program, function: Func, locator: Locator) -> None:
        self.function = function
        self._arguments = function.body.arguments if function.body else []
        size_names = interface.size_names(program, function)
        stated: list[str] = []
        self._inputs: list[tuple[TensorType, DeclaredShape]] = []
        for argument in self._arguments:
            for tensor in _tensor_types(argument.type):
                stated.append(interface.input_name(program, function, argument, locator))
                axes = enumerate(tensor.shape or ())
                shape = [
                    size_names.get((argument.name, a), "") if n is None else n for a, n in axes
                ]
                self._inputs.append((tensor, None if tensor.shape is None else shape))
        self._names = interface.distinct(stated, "arg")

    def known_names(self) -> Iterator[tuple[str, DeclaredShape]]:
        for index, (name, (_, shape)) in enumerate(zip(self._names, self._inputs, strict=True)):
            yield from ((name, shape), (f"arg{index}", shape))

    def lower(self, importer: Importer, sizes: InputSizes) -> Signature:
        params, items = [], []
        for index, (name, (tensor, shape)) in enumerate(
            zip(self._names, self._inputs, strict=True)
        ):
            given = name if name in sizes.shapes else f"arg{index}"
            with located(Location(name)):
                param, item = _input(
                    name, tensor, Type(element_type(tensor.element), sizes.shape_of(given, shape))
                )
            params.append(param)
            items.append(item)
        supply = iter(items)

        def argument(declared: MlirType) -> Item:
            if isinstance(declared, TensorType):
                return next(supply)
            return [argument(part) for part in declared] if isinstance(declared, list) else []

        returned = importer.function(self.function.name)(
            *(argument(a.type) for a in self._arguments)
        )
        stated = iter(interface.output_names(self.function))
        named = [
            (name, x) for item in returned for name in [next(stated, "")] for x in _outputs(item)
        ]
        names = interface.distinct(
            (name * (name not in self._names) for name, _ in named), "output"
        )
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
