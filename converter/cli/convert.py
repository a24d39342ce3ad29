"""`convert`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from tflconv.cli.check import present
from tflconv.cli.common import Status, named_sources, parsed, reporting
from tflconv.cli.parameters import (
    InputsOption,
    JsonFlag,
    ReproducerOption,
    argument,
    flag,
    option,
    with_options,
)
from tflconv.language.options import is_language_model
from tflconv.options import Options
from tflconv.support.diagnostics import bad_option, noise_problem, printable
from tflconv.support.files import saving


@with_options(Options.declared, before="check")
def convert_command(
    models: Annotated[
        list[str], argument("MODEL", "ONNX, StableHLO or TFLite; several as NAME=FILE.")
    ],
    output: Annotated[
        Path | None, option("-o --output", "FILE", "Default: MODEL.tflite. Or .litertlm, or .cc.")
    ] = None,
    check: Annotated[bool, flag("--check", "Compare the file in LiteRT with its source.")] = False,
    inputs: InputsOption = None,
    reproducer: ReproducerOption = None,
    latency: Annotated[bool, flag("--latency", "Time the file beside its source.")] = False,
    layer_errors: Annotated[
        bool, flag("--layer-errors", "Show each quantized op's error, worst first.")
    ] = False,
    page: Annotated[
        Path | None, option("--report", "FILE.html", "Check, and write a page with charts.")
    ] = None,
    as_json: JsonFlag = False,
    **words: Any,
) -> None:
    """Convert MODEL to a TFLite file, and print a summary."""

    def show(text: str) -> None:
        if not as_json:
            print(text, flush=True)

    with reporting(" ".join(models), as_json):
        from tflconv.api import convert_with
        from tflconv.export import outputs
        from tflconv.frontends.sources import open_sources, source_files

        sources = named_sources(models)
        if not output and len(sources) > 1:
            raise bad_option("several models make one file, which has no name", "give it with -o")
        is_language = is_language_model(output, words.get("format"))
        suffix = ".litertlm" if is_language else ".tflite"
        first = next(iter(sources.values()))
        model = outputs.Output(output) if output else outputs.default_output(first, suffix)
        output = Path(model.path)
        recipe = outputs.recipe_for(output) if words.get("min_snr") else None
        results = outputs.result_outputs(reproducer, page, recipe)
        own = outputs.conversion_outputs(model, words.get("save_statistics"), words.get("dump_ir"))
        plugins = words.get("rules") or ()
        outputs.check_outputs([*own, *results], [*sources.values(), *plugins, inputs])
        options = parsed(words)
        if results:  # the conversion does as much for its own outputs
            read = [*source_files(sources.values()), *options.input_files()]
            outputs.check_outputs([*own, *results], read)
        if layer_errors and not options.calibration:
            raise bad_option("--layer-errors needs samples", "add --quantize and --calibration")
        feeds: Any = None
        opened: dict[str, Any] = dict(sources)
        check = check or bool(reproducer or inputs)
        if check and is_language:
            from tflconv.checking.generation import prompts_in, require_engine

            require_engine()
            feeds = prompts_in(inputs) if inputs else None
        elif check:
            from tflconv.checking.check import require_runtimes
            from tflconv.runtime.feeds import load_feeds

            opened = open_sources(sources)  # once, as that may be an export from PyTorch
            require_runtimes(opened.values())
            feeds = load_feeds(inputs) if inputs else None

        converted = convert_with(opened, model, options)
        result = {"file": str(output), **converted.summary}
        for warning in result["warnings"]:
            print(f"warning: {printable(warning)}", file=sys.stderr)
        written = ", ".join(map(str, filter(None, (output, outputs.header_for(output)))))
        show(f"{'wrote':9} {printable(written)}\n{converted}")
        if recipe:
            with saving(recipe, "--min-snr") as file:
                file.write(outputs.sealed(result["quantization"]["recipe"], "#"))
            show(f"{'recipe':9} {printable(str(recipe))}")
        if layer_errors:
            from tflconv.quant.calibration.layer_errors import format_layer_errors

            result["layer_errors"] = converted.layer_errors()
            show(format_layer_errors(result["layer_errors"]))
        if latency:
            from tflconv.reports.latency import format_latencies

            result["latency"] = converted.latency(feeds)
            show(format_latencies(result["latency"]))
        report = converted.check(feeds) if check else None
        if page:
            report = converted.report(page, report)
            show(f"{'report':9} {printable(str(page))}")
            if report is None:
                print("warning: nothing was checked; the page says why", file=sys.stderr)
        if report is not None:
            result["check"] = present(report, reproducer, as_json)
        if noise := noise_problem(result):
            print(f"error: {printable(str(output))}: {noise}", file=sys.stderr)
        if as_json:
            print(json.dumps(result))
    if noise or (report is not None and not report.passed):
        sys.exit(Status.CHECK_FAILED)
