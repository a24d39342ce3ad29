"""One conversion: import, lower, quantize, describe, place and write."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tflconv.apps.notes import AppNotes
from tflconv.apps.options import AppOptions
from tflconv.export.metadata import MetadataWriter
from tflconv.export.outputs import Output, check_outputs
from tflconv.export.summary import Summary, summarize
from tflconv.export.tables import export_model
from tflconv.formulas.loops import unrolling
from tflconv.frontends.entries import Entry, Loaded, families_of, load_entries
from tflconv.frontends.inputs import input_sizes
from tflconv.frontends.sources import Source, not_for_tflite
from tflconv.ir.examples import Assignment, example_sizes
from tflconv.ir.extensions import Extensions, extended
from tflconv.ir.function import Module
from tflconv.legalize.input_types import retype_lowered_inputs
from tflconv.legalize.targets.costs import AS_BUILT, Order
from tflconv.legalize.targets.options import TargetOptions
from tflconv.legalize.targets.report import Plan
from tflconv.lowering import Goal, Hook, after_pass, finish, instrumenting, to_kernels
from tflconv.options import Options
from tflconv.passes.input_types import retype_inputs
from tflconv.passes.interface import move_channels_last
from tflconv.passes.state import declare_state
from tflconv.quant.schemes import SCHEMES
from tflconv.schema.writer import write_model
from tflconv.support.diagnostics import collecting_warnings, refusing
from tflconv.support.files import saving
from tflconv.support.progress import Progress

if TYPE_CHECKING:
    from tflconv.apps.fitter import Fitter
    from tflconv.language.bundle import Bundle
    from tflconv.legalize.targets.context import TargetContext
    from tflconv.legalize.targets.target import Target
    from tflconv.quant.calibration.quantize import Quantized, Quantizer


class Conversion(NamedTuple):
    """A module that is ready to be written, and what it came from."""

    options: Options
    #: By signature.
    entries: dict[str, Entry]
    source_files: list[Path]
    #: As imported: its inputs and outputs are laid out as the source's.
    module: Module
    #: The sizes that the file has until an app resizes its inputs.
    example: Assignment
    #: In TFL ops. Its ports say how its inputs and outputs differ from the source's.
    lowered: Module
    quantized: "Quantized | None"
    #: Which device runs what, as the summary has it.
    plan: Plan | None
    #: In which the ops of `lowered` are written.
    order: Order
    target: "Target | None"
    app: AppNotes | None
    warnings: list[str]
    #: Set for a `.litertlm` file.
    bundle: "Bundle | None"

    @property
    def files(self) -> list[Path]:
        """All that it has read."""
        return [*self.source_files, *self.options.input_files()]


@refusing()
def run(
    sources: Mapping[str, Source],
    options: Options,
    outputs: Sequence[Output] = (),
    is_piece: bool = False,
) -> Conversion:
    """The key of a lone source is "". Refuses `outputs` that would replace what it reads.

    A piece of a model need not have all the composites that the options name.
    """
    fitter = _fitter(options)
    options = fitter.options if fitter else options
    context, extensions = _target_context(options), _extensions(options)
    unrolls = options.unroll or bool(context and context.target.static)
    dump = _dumper(options)
    with collecting_warnings() as warnings, unrolling(unrolls), extended(extensions):
        metadata, quantizer = MetadataWriter(options, options.normalization), None
        if options.quantizes:
            quantizer = _quantizer(options, context)
            context = context and context._replace(preview=quantizer.preview)

        check_outputs(outputs, [*options.input_files(), *(s.path for s in sources.values())])
        imported, entries, files = _import(sources, options)
        if fitter and (sized := fitter.sizing(imported)):
            imported, entries, files = _import(sources, sized)
        bundle = None
        if options.is_language_model:
            from tflconv.language.bundle import bundled

            target = context and context.target
            imported, entries, bundle = bundled(imported, entries, options, target)
            files += bundle.files
        if not is_piece:
            extensions.check_names()
        check_outputs(outputs, files)
        module = _without_constants(imported, options)
        fitted = fitter.fit(module) if fitter else None
        if fitted and quantizer:
            quantizer = _quantizer(fitted.options, context)
        module = fitted.module if fitted else _change_interface(module, options)
        imported, example = imported._replace(state=module.state), _example(imported)

        goal = Goal(context, bool(quantizer and quantizer.is_integer), is_rounded=bool(quantizer))
        goal = goal._replace(shows_nan=not bundle)
        with instrumenting(dump):
            module = to_kernels(after_pass("import", module), goal)
        samples = bundle.samples if bundle else {}
        families = families_of(entries)
        quantized = None
        if quantizer:
            quantized = quantizer.run(module, example, families, samples, for_app=bool(fitter))
        with instrumenting(dump):
            if quantized:
                module = after_pass("quantize", quantized.plan.apply())
                written = {k: each for k, each in module.signatures.items() if k not in samples}
                module = module._replace(signatures=written)
            module = finish(module, goal)
        if fitter:
            fitter.require_loadable(module)
        module = metadata.describe(module, fitted.description) if fitted else metadata.apply(module)
        plan, order = None, AS_BUILT
        if context:
            from tflconv.legalize.targets.placement import place

            module, plan, order = place(module, context, example)
    return Conversion(
        options=options,
        entries=entries,
        source_files=files,
        module=imported,
        example=example,
        lowered=module,
        quantized=quantized,
        plan=plan,
        order=order,
        target=context.target if context else None,
        app=fitted.notes if fitted else None,
        warnings=warnings,
        bundle=bundle,
    )


@refusing()
def write(conversion: Conversion, path: Path) -> Summary:
    tables = export_model(conversion.lowered, conversion.example, conversion.order)
    total = sum(blob.size for blob in tables["buffers"])
    with saving(path) as file, Progress("writing", total) as bar:
        if conversion.bundle:
            conversion.bundle.write(file, lambda part: write_model(tables, part, bar.advance))
        else:
            write_model(tables, file, bar.advance)
    summary = summarize(conversion.lowered, tables, path.stat().st_size, conversion.warnings)
    if conversion.app:
        summary["app"] = conversion.app
    if conversion.bundle:
        summary["language"] = conversion.bundle.settings.summary
    if conversion.quantized:
        summary["quantization"] = conversion.quantized.summary
    if conversion.plan:
        summary["target"] = conversion.plan
        if conversion.target and conversion.target.has_arena:
            from tflconv.export.arena import add_arena

            add_arena(summary, path)
    return summary


def _import(sources: Mapping[str, Source], options: Options) -> Loaded:
    sizes, files = input_sizes(options.shape, options.dim), []
    if options.edits_source:
        from tflconv.frontends.editing import edit_sources

        # A cut may leave out some of the weights, whose files must be spared all the same.
        files = [file for source in sources.values() for file in source.files()]
        cuts = options.from_tensors, options.to_tensors, options.max_detections
        sources, sizes = edit_sources(dict(sources), sizes, *cuts)
    sizes = sizes._replace(constants=options.constants)
    if options.app:
        sizes = sizes._replace(batch=1)
    if sizes.shapes and any(source.is_tflite for source in sources.values()):
        from tflconv.runtime.fixed_sizes import fix_sizes

        loaded = load_entries(sources, sizes._replace(shapes={}), options.signatures)
        loaded = loaded._replace(module=fix_sizes(loaded.module, sizes))
    else:
        loaded = load_entries(sources, sizes, options.signatures)
    return loaded._replace(files=[file.absolute() for file in (*loaded.files, *files)])


def _without_constants(imported: Module, options: Options) -> Module:
    if not options.constants:
        return imported
    if imported.original:
        raise not_for_tflite("--constant")
    from tflconv.passes.constant_inputs import fix_inputs

    return fix_inputs(imported, options.constants, options.state)


def _change_interface(imported: Module, options: Options) -> Module:
    if imported.original and (options.channels_last or options.state):
        raise not_for_tflite("--state" if options.state else "--channels-last")
    module = move_channels_last(imported, options.channels_last, options.state)
    retype = retype_lowered_inputs if imported.original else retype_inputs
    module = retype(module, options)
    if not options.state:
        return module
    from tflconv.passes.context import fix_context

    return fix_context(declare_state(module, options.state), options.context)


def _example(module: Module) -> Assignment:
    each = (next(example_sizes(signature.function), {}) for signature in module.signatures.values())
    return {symbol: size for sizes in each for symbol, size in sizes.items()}


def _extensions(options: Options) -> Extensions:
    rules: dict[str, list[Any]] = {}
    for rule in options.rules:
        rules.setdefault(rule.name, []).append(rule.function)
    names = options.keep_composites, options.custom_ops
    switches = options.portable, options.allow_custom_ops
    rounds_data = bool(options.quantize and SCHEMES[options.quantize].kernels == "hybrid")
    return Extensions(rules, *names, *switches, options.float64, rounds_data)


def _fitter(options: Options) -> "Fitter | None":
    if not options.gives_any(AppOptions):
        return None
    from tflconv.apps.fitter import Fitter

    return Fitter(options)


def _target_context(options: Options) -> "TargetContext | None":
    """None for a plain conversion."""
    if not options.gives_any(TargetOptions):
        return None
    from tflconv.legalize.targets.context import load_context

    return load_context(options)._replace(shows_alternatives=bool(options.dump_ir))


def _quantizer(options: Options, context: "TargetContext | None") -> "Quantizer":
    from tflconv.quant.calibration.quantize import Quantizer

    return Quantizer(options, options.normalization, context and context.target)


def _dumper(options: Options) -> Hook:
    numbers = count()

    def dump(name: str, module: Module) -> Module:
        if options.dump_ir:
            from tflconv.ir.printer import format_module

            path = Path(options.dump_ir, f"{next(numbers):02}-{name}.ir")
            with suppress(OSError):  # saving says why
                path.parent.mkdir(parents=True, exist_ok=True)
            with saving(path, "--dump-ir") as file:
                file.write(format_module(module).encode())
        return module

    return dump
