"""Check a file of which nothing is known but its source: `tflconv check`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tflconv.checking.check import judge, require_runtimes
from tflconv.checking.compare import CheckReport, Run
from tflconv.checking.matching import Tensors, fits, input_slots, notes_on, output_slots
from tflconv.checking.pairing import FileUnderTest, Pairing, fixed_inputs
from tflconv.checking.precision import bar_of, coarser_schemes, file_schemes
from tflconv.checking.side_by_side import SideBySide
from tflconv.checking.trials import FIRST
from tflconv.export.summary import describe_tensor, format_type
from tflconv.frontends.entries import Entry, Loaded, load_entries
from tflconv.frontends.inputs import InputSizes
from tflconv.frontends.onnx.proto import parse_model
from tflconv.frontends.onnx.tensors import element_type
from tflconv.frontends.sources import Source
from tflconv.frontends.tflite.load import load_tflite
from tflconv.frontends.tflite.tables import map_tflite, read_tables
from tflconv.ir.dims import Symbol, static, symbol_of
from tflconv.ir.function import (
    DEFAULT_SIGNATURE,
    RESET_SIGNATURE,
    Function,
    Module,
    Signature,
    State,
)
from tflconv.ir.input_values import constants_of
from tflconv.ir.node import Param
from tflconv.ir.normalization import Normalization
from tflconv.ir.types import Type
from tflconv.options import Options
from tflconv.passes.caches import cases_of, growth_of
from tflconv.passes.constant_inputs import fix_inputs
from tflconv.passes.context import LENGTH
from tflconv.passes.state import matching_names
from tflconv.quant.calibration.noise import Parts, output_parts
from tflconv.runtime.feeds import bind_inputs
from tflconv.runtime.process import Feeds, RunError
from tflconv.schema.fields import Table
from tflconv.support.diagnostics import ConversionError, OptionError, collecting_warnings

#: Pairings that are tried where names and sizes leave a doubt, and the distance that ends it.
_MAX_TRIES, _CLOSE = 48, 1e-3


def check_any(
    sources: Mapping[str, Source],
    path: Path,
    arrays: Feeds | None = None,
    min_snr: float | None = None,
    state: Mapping[str, str] | None = None,
    scaling: Normalization | None = None,
    constants: Mapping[str, Any] = {},
) -> CheckReport:
    """`arrays` are named and laid out as the file's inputs, or as the source's."""
    require_runtimes(sources.values())
    with collecting_warnings():
        file, tables = _read(path)
        module, entries, files = _imported(sources)
    states, context = _states(module, file, tables, state or {})
    options = Options() if file.description == Module({}).description else None
    subject = FileUnderTest(path, tables, state=states, options=options, context=context)
    schemes, pairings, unpaired = file_schemes(tables), [], []
    with SideBySide(subject) as both:
        matcher = _Matcher(both, file, arrays, scaling, constants)
        for key in (key for key in file.signatures if key in entries or key != RESET_SIGNATURE):
            names = [key] if key in entries else list(entries)
            try:
                found = matcher.best(key, [(entries[k], module.signatures[k]) for k in names])
            except RunError as error:
                unpaired.append(Run({}, [], str(error), key))
                continue
            coarser = coarser_schemes(found.signature.function, schemes)
            bar = bar_of(coarser, tables, min_snr) if coarser or min_snr else None
            pairings.append(found._replace(bar=bar, parts=_parts(found, file)))
        if arrays is not None and not matcher.given and matcher.misfits:
            raise matcher.misfits[0]
        both.restart()
        runs, divergence, notes = judge(both, pairings, matcher.given)
    checked = {id(pairing.entry) for pairing in pairings}
    if not unpaired:
        missing = (key for key, entry in entries.items() if id(entry) not in checked)
        unpaired = [Run({}, [], "the file has no signature for it", key) for key in missing]
    notes[:0] = [note for pairing in pairings for note in notes_on(pairing)]
    is_calibrated = any(p.bar for p in pairings) and any(scheme.is_integer for scheme in schemes)
    if arrays is None and is_calibrated and not all(run.passed for run in runs):
        notes.append("a calibrated file suits only data like its samples: give real --inputs")
    return CheckReport([*runs, *unpaired], divergence, list(dict.fromkeys(notes)), [path, *files])


def _read(path: Path) -> tuple[Module, Table]:
    try:
        tables = read_tables(data := map_tflite(path))
        return load_tflite(tables, len(data)), tables
    except ConversionError as error:
        problems = (p._replace(cause=f"'{path}': {p.cause}") for p in error.problems)
        raise ConversionError(problems) from None


def _imported(sources: Mapping[str, Source]) -> Loaded:
    signatures: dict[str, Signature] = {}
    entries: dict[str, Entry] = {}
    files = []
    for key, source in sources.items():
        try:
            module, found, read = load_entries({key: source}, InputSizes({}, {}), {})
        except ConversionError as error:
            # Another converter may take ops that we refuse. A broken file is refused as a whole.
            is_onnx = not (source.is_stablehlo or source.is_tflite)
            if not (is_onnx and all(p.op for p in error.problems)):
                raise
            name, read = key or DEFAULT_SIGNATURE, source.files()
            module, found = Module({name: _interface(source)}), {name: Entry(source, name)}
        signatures |= module.signatures
        entries |= found
        files += read
    return Loaded(Module(signatures), entries, files)


def _interface(source: Source) -> Signature:
    """Inputs, and the names of the outputs, with nothing between them."""
    graph, sizes = parse_model(source.data).graph, InputSizes({}, {})
    params = [
        Param(Type(element_type(x.element), sizes.shape_of(x.name, x.shape)), x.name)
        for x in graph.inputs
        if x.name not in graph.initializers
    ]
    return Signature(Function(params, ()), tuple(y.name for y in graph.outputs))


def _parts(pairing: Pairing, file: Module) -> dict[str, Parts]:
    parts = output_parts(file.signatures[pairing.key])
    return {name: parts[y.name] for name, y in pairing.outputs.items() if y.name in parts}


def _variables(tables: Table) -> dict[str, list[int]]:
    """The shape that each variable starts with."""
    graphs, shapes = tables["subgraphs"], {}
    starts = (op for graph in graphs for op in graph["operators"] if op["code"] == "CALL_ONCE")
    for graph in (graphs[index] for op in starts for index in op["subgraphs"]):
        names = {}
        for op in graph["operators"]:
            if op["code"] == "VAR_HANDLE" and op["outputs"]:
                names[op["outputs"][0]] = op["options"].get("shared_name")
            elif op["code"] == "ASSIGN_VARIABLE" and op["inputs"][0] in names:
                shapes[names[op["inputs"][0]]] = graph["tensors"][op["inputs"][-1]]["shape"]
    return shapes


def _states(
    source: Module, file: Module, tables: Table, given: Mapping[str, str]
) -> tuple[tuple[State, ...], int | None]:
    """The states, and the context if the file has one.

    Without `given`, inputs that are variables pair in order with outputs that the file lacks.
    """
    variables, signatures = _variables(tables), source.signatures.values()
    params = {name: x for each in signatures for name, x in each.inputs.items()}
    kept = {name for each in file.signatures.values() for name in each.output_names}
    lost = dict.fromkeys(y for each in signatures for y in each.output_names if y not in kept)
    held = [name for name in params if name in variables]
    pairs = matching_names(source, given)
    if not given and len(held) == len(lost):
        pairs = dict(zip(held, lost, strict=True))
    imported = (each for each in signatures if each.function.results)
    cases = [case for each in imported for case in cases_of(each, pairs.values())]
    growth = {name: each for case in cases for name, each in growth_of(case, pairs).items()}
    states, context = [], None
    for name, output in pairs.items():
        x = params[name]
        shape = variables.get(name, [size if isinstance(size, int) else 1 for size in x.shape])
        if not fits(x.shape, shape) and len(shape) > 2:
            shape = [shape[0], shape[-1], *shape[1:-1]]
        axis = growth[name].axis if name in growth and LENGTH in variables else None
        if axis is not None:
            context, shape = shape[axis], [*shape[:axis], 0, *shape[axis + 1 :]]
        initial = x.type._replace(shape=tuple(shape))
        states.append(State(name, output, initial, (), name not in growth, axis))
    return tuple(states), context


class _Matcher:
    """Tries the pairings that names and sizes allow, and lets the values decide."""

    def __init__(
        self,
        both: SideBySide,
        file: Module,
        arrays: Feeds | None,
        scaling: Normalization | None,
        constants: Mapping[str, Any],
    ) -> None:
        self._constants = constants
        self._both, self._file, self._arrays, self._scaling = both, file, arrays, scaling
        #: By signature, the arrays as the file takes them; and why they did not fit others.
        self.given: dict[str, Feeds] = {}
        self.misfits: list[OptionError] = []

    def best(self, key: str, entries: Sequence[tuple[Entry, Signature]]) -> Pairing:
        assert self._file.original
        stored, interface = self._file.signatures[key], self._file.original.interfaces[key]
        inputs = Tensors(stored.inputs, interface.inputs)
        outputs = Tensors({k: x for k, x in stored.outputs.items() if k}, interface.outputs)
        each = (self._candidates(key, *pair, inputs) for pair in entries)
        best: tuple[float, Pairing, Feeds | None] | None = None
        failures = []
        for pairing in islice(chain.from_iterable(each), _MAX_TRIES):
            if self._both.subject.state:
                self._both.restart()
            feeds = self._bound(pairing)
            try:
                error, pairing = self._tried(pairing, feeds, outputs)
            except RunError as failure:
                failures.append(failure)
                continue
            if best is None or error < best[0] / 2:
                best = error, pairing, feeds
            if error <= _CLOSE:
                break
        if best is None:
            raise failures[0] if failures else RunError(_misfit(stored, entries[0][1]))
        self.given |= {} if best[2] is None else {key: best[2]}
        return best[1]

    def _tried(
        self, pairing: Pairing, feeds: Feeds | None, outputs: Tensors
    ) -> tuple[float, Pairing]:
        if feeds is None:
            seen = self._both.seeded(pairing, FIRST, list(outputs.values))
        else:
            seen = self._both.observe(pairing, [feeds], "these inputs", list(outputs.values))
        hidden = {state.output for state in self._both.subject.state}
        wanted = {name: y for name, y in seen.source_outputs.items() if name not in hidden}
        error, slots = output_slots(wanted, seen.file_outputs, outputs)
        return error, pairing._replace(outputs=slots)

    def _candidates(
        self, key: str, entry: Entry, signature: Signature, side: Tensors
    ) -> Iterator[Pairing]:
        states = {state.input: state for state in self._both.subject.state}
        given = {
            k: x for k, x in constants_of(self._constants, key).items() if k in signature.inputs
        }
        pairs = {
            k: s.output
            for k, s in states.items()
            if k in signature.inputs and s.output in signature.outputs
        }
        constants, fills = fixed_inputs(fix_inputs(Module({key: signature}), given, pairs), key)
        params = {k: x for k, x in signature.inputs.items() if k not in states and k not in given}
        unread = self._unread(key, signature)
        for slots, fixed in input_slots(params, side, self._scaling):
            fixed |= unread
            yield Pairing(key, entry, signature, slots, {}, constants, fixed, fills=fills)

    def _unread(self, key: str, signature: Signature) -> dict[Symbol, int]:
        """A signature that does not read a state starts it anew, from an empty one."""
        nodes = self._file.signatures[key].function.walk()
        fixed: dict[Symbol, int] = {}
        if all(getattr(node, "code", "") != "READ_VARIABLE" for node in nodes):
            for state in (s for s in self._both.subject.state if s.input in signature.inputs):
                start = static(state.initial.shape)
                for axis, size in enumerate(signature.inputs[state.input].shape):
                    if symbol := symbol_of(size):
                        fixed[symbol] = start[axis] if axis == 0 or 0 in start else 0
        return fixed

    def _bound(self, pairing: Pairing) -> Feeds | None:
        if self._arrays is None:
            return None
        slots = [describe_tensor(*x) for x in self._file.signatures[pairing.key].inputs.items()]
        try:
            return bind_inputs(slots, (), self._arrays)
        except OptionError as error:
            self.misfits.append(error)
        declared = [describe_tensor(k, pairing.signature.inputs[k]) for k in pairing.inputs]
        with suppress(OptionError):
            return bind_inputs(slots, (), pairing.for_file(bind_inputs(declared, (), self._arrays)))
        return None


def _misfit(file: Signature, source: Signature) -> str:
    ours, theirs = (
        ", ".join(f"{k} {format_type(describe_tensor(k, x))}" for k, x in each.inputs.items())
        for each in (file, source)
    )
    hint = "; for state give --state, and for bytes --mean and --std"
    return f"the file takes {ours or 'nothing'}, and the source {theirs or 'nothing'}{hint}"
