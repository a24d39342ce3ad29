"""`tflconv check`."""

import json
import sys
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tflconv.cli.common import Status, named_sources, parsed, reporting
from tflconv.cli.parameters import (
    FileArgument,
    InputsOption,
    JsonFlag,
    ReproducerOption,
    argument,
    option,
    with_options,
)
from tflconv.support.diagnostics import bad_option, printable

if TYPE_CHECKING:
    from tflconv.checking.compare import CheckReport

#: Those that the file was converted with, and that cannot be read off it.
_AS_CONVERTED = (
    "state",
    "constants",
    "from_tensors",
    "to_tensors",
    "max_detections",
    "mean",
    "std",
)


@with_options(_AS_CONVERTED, before="reproducer")
def check_command(
    models: Annotated[list[str], argument("SOURCE", "ONNX or StableHLO; several as NAME=FILE.")],
    file: FileArgument,
    inputs: InputsOption = None,
    min_snr: Annotated[
        float | None, option("--min-snr", "DB", "Judge by noise: each output must keep this.")
    ] = None,
    reproducer: ReproducerOption = None,
    as_json: JsonFlag = False,
    **words: Any,
) -> None:
    """Compare FILE with its SOURCE, and name the node that diverges."""
    with reporting(" ".join(models), as_json):
        from tflconv.checking.unknown_file import check_any
        from tflconv.export.outputs import check_outputs, result_outputs
        from tflconv.frontends.editing import edit_sources
        from tflconv.frontends.inputs import InputSizes
        from tflconv.frontends.sources import open_source, source_files
        from tflconv.runtime.feeds import load_feeds

        if min_snr is not None and not 0 < min_snr < 200:
            raise bad_option(f"--min-snr is {min_snr}", "give decibels, such as 25")
        paths, options = named_sources(models), parsed(words)
        read = chain([file, inputs], source_files(paths.values()))
        check_outputs(result_outputs(reproducer), read)
        sources = {key: open_source(path) for key, path in paths.items()}
        if file.suffix in (".onnx", ".mlir") and any(s.is_tflite for s in sources.values()):
            raise bad_option("the source comes first", "write tflconv check SOURCE FILE.tflite")
        if options.edits_source:
            ends = options.from_tensors, options.to_tensors
            sources, _ = edit_sources(sources, InputSizes({}, {}), *ends, options.max_detections)
        report = check_any(
            sources,
            file,
            load_feeds(inputs) if inputs else None,
            min_snr,
            options.state,
            options.normalization,
            options.constants,
        )
        result = present(report, reproducer, as_json)
        if as_json:
            print(json.dumps({"file": str(file), "check": result}))
    if not report.passed:
        sys.exit(Status.CHECK_FAILED)


def present(report: "CheckReport", reproducer: Path | None, as_json: bool) -> dict[str, Any]:
    """Print a report unless JSON is wanted, write its reproducer, and give it as data."""
    from tflconv.export.outputs import inputs_beside

    if not as_json:
        print(report, flush=True)
    if reproducer is None or report.passed:
        return report.to_dict()
    is_saved = report.save_reproducer(reproducer)
    if not as_json:
        wrote = f"{reproducer} and {inputs_beside(reproducer)}" if is_saved else "no reproducer"
        print(f"{'wrote':9} {printable(wrote)}")
    return report.to_dict() | {"reproducer": str(reproducer) if is_saved else None}
