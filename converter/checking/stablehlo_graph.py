"""A StableHLO function as a `SourceGraph`: at fixed sizes, with its calls inlined by jaxlib."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath
from typing import Any

from tflconv.checking.source_graph import Step, Values, with_ancestors, with_unknown
from tflconv.frontends.entries import Entry
from tflconv.frontends.sources import Source
from tflconv.frontends.stablehlo.containers import platform_index
from tflconv.ir.function import Signature
from tflconv.runtime.process import Feeds, Runtime
from tflconv.runtime.xla import Xla, add_main
from tflconv.support.privacy import public_name

_NAME = re.compile(r'"([^"]*)"(?!:\d)')
_PLACE = re.compile(r'"([^"]*)":(\d+)')
_STRING = re.compile(r'"(?!0x)[^"\n]*"')
_ORDINARY = re.compile(r"tensor<(\d+x)*(i1|u?i(8|16|32|64)|b?f16|f32|f64)>")


class StableHloGraph:
    def __init__(self, entry: Entry, signature: Signature, feeds: Feeds) -> None:
        from jax._src.interpreters import mlir

        self._context = mlir.make_ir_context()
        with self._context, mlir.ir.Location.unknown():
            module = mlir.ir.Module.parse(str(entry.source.data, errors="replace"))
            shapes = tuple(x.shape for x in feeds.values())
            add_main(module, entry.function, shapes, platform_index(entry.source.data))
            self._module = mlir.refine_polymorphic_shapes(module)
        block = mlir.ir.SymbolTable(self._module.operation)["main"].regions[0].blocks[0]
        *self._ops, returned = (op.operation for op in block)
        every = [*block.arguments, *(result for op in self._ops for result in op.results)]
        self._names = {value: f"v{number}" for number, value in enumerate(every)}
        self._values = {name: value for value, name in self._names.items()}
        self.inputs = dict(zip(feeds, self._names.values(), strict=False))
        results = (self._names[value] for value in returned.operands)
        self.outputs = dict(zip(signature.output_names, results, strict=True))
        self.steps = [self._step(number, op) for number, op in enumerate(self._ops)]

    def _step(self, number: int, op: Any) -> Step:
        place = str(op.location)
        label = public_name(next(iter(_NAME.findall(place)), op.name.rpartition(".")[2]))
        # Names repeat, so the line of the user's code goes with them, or else the op's number.
        files = _PLACE.findall(place)
        file, line = min(files, key=lambda found: "-packages" in found[0], default=("-", ""))
        file = PureWindowsPath(file).name
        where = f"from {file}:{line}" if file != "-" else f"line {line}" if line else f"op {number}"
        read = (self._names[x] for inner in _nested(op) for x in inner.operands if x in self._names)
        results = tuple(self._names[result] for result in op.results)
        return Step(number, f"{label}, {where}", label, op.name, tuple(read), results)

    def run(self, runtime: Runtime, steps: Sequence[Step], known: Values) -> Feeds:
        computed = (y for step in steps if step.inputs for y in step.outputs)
        names = [name for name in computed if _ORDINARY.fullmatch(str(self._values[name].type))]
        if not names:
            return {}
        steps, read = with_unknown(self.steps, steps, known)
        runtime.load(Xla, bytes(self.cut(steps, read, names, {}).data), "main")
        return dict(zip(names, runtime.run({name: known[name] for name in read}), strict=True))

    def cut(
        self, steps: Sequence[Step], inputs: Sequence[str], outputs: Sequence[str], values: Values
    ) -> Source:
        from jaxlib.mlir import ir
        from jaxlib.mlir.dialects import func

        computed = [step for step in self.steps if not set(step.outputs) <= set(inputs)]
        needed = with_ancestors(computed, [*outputs, *(y for step in steps for y in step.outputs)])
        with self._context, ir.Location.unknown():
            module = ir.Module.create()
            types = [[self._values[name].type for name in names] for names in (inputs, outputs)]
            main = func.FuncOp("main", tuple(types), ip=ir.InsertionPoint(module.body))
            with ir.InsertionPoint(main.add_entry_block()):
                new = dict(zip(map(self._values.get, inputs), main.arguments, strict=True))
                for step in needed:
                    old = self._ops[step.number]
                    copy = old.clone().operation
                    for inner in _nested(copy):
                        for index, operand in enumerate(inner.operands):
                            inner.operands[index] = new.get(operand, operand)
                    for before, after in zip(old.results, copy.results, strict=True):
                        new.setdefault(before, after)
                func.ReturnOp([new[self._values[name]] for name in outputs])
            self._add_callees(main.operation, module)
            # Locations are stack traces, and the strings of attributes may quote them.
            text = module.operation.get_asm(enable_debug_info=False)
            text = _STRING.sub(lambda found: public_name(found[0]), text)
        return Source(memoryview(text.encode()), None, is_stablehlo=True)

    def _add_callees(self, caller: Any, module: Any) -> None:
        """Composites and custom calls keep their functions through inlining."""
        from jaxlib.mlir import ir

        functions = ir.SymbolTable(self._module.operation)
        for op in _nested(caller):
            for key in ("decomposition", "called_computations", "callee"):
                text = str(op.attributes[key]) if key in op.attributes else ""
                for name in re.findall(r'@"?([^",\]]+)', text):
                    if name not in ir.SymbolTable(module.operation):
                        copy = functions[name].operation.clone(ir.InsertionPoint(module.body))
                        self._add_callees(copy.operation, module)


def _nested(op: Any) -> Iterator[Any]:
    yield op
    for region in op.regions:
        for block in region.blocks:
            for inner in block:
                yield from _nested(inner.operation)
