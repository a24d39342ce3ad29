"""`tflconv ops`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from tflconv.cli.common import Status, reporting
from tflconv.cli.parameters import (
    JsonFlag,
    argument,
)


def ops_command(
    model: Annotated[Path | None, argument("[MODEL]")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the supported ONNX ops, or what stops MODEL from converting."""
    with reporting(model or Path("ops"), as_json):
        from tflconv.reports import supported_ops as support

        if model is None:
            rows = support.op_table()
            print(json.dumps({"ops": rows}) if as_json else support.format_op_table(rows))
            return
        problems = support.problems_of(model)
        errors = [problem._asdict() for problem in problems]
        print(json.dumps({"errors": errors}) if as_json else support.format_problems(problems))
    if problems:
        sys.exit(Status.REFUSED)
