"""`tflconv inspect`."""

import json
from pathlib import Path
from typing import Annotated

from tflconv.cli.common import reporting
from tflconv.cli.parameters import (
    FileArgument,
    JsonFlag,
    option,
)


def inspect_command(
    file: FileArgument,
    target: Annotated[
        str | None, option("--target", "NAME", "Say which ops this target leaves, and why.")
    ] = None,
    report: Annotated[
        Path | None, option("--report", "FILE.html", "Write a page with charts and every op.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show FILE's signatures, ops, bytes and arithmetic."""
    with reporting(file, as_json):
        from tflconv.export.outputs import check_outputs, named_output
        from tflconv.legalize.targets.target import load_target
        from tflconv.reports.inspection import inspect_file
        from tflconv.reports.overview import format_inspection

        check_outputs(named_output(report, "--report"), [file, target])
        facts = inspect_file(file, None if target is None else load_target(target))
        if report:
            from tflconv.reports.report import write_inspection

            write_inspection(report, facts)
        print(json.dumps(facts) if as_json else format_inspection(facts))
