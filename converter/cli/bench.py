"""`tflconv bench`."""

import json
from pathlib import Path
from typing import Annotated

from tflconv.cli.common import parsed, reporting
from tflconv.cli.parameters import (
    FileArgument,
    JsonFlag,
    Words,
    flag,
    option,
)
from tflconv.support.diagnostics import bad_option


def bench_command(
    file: FileArgument,
    shape: Annotated[
        Words, option("--shape", "NAME=1,3,224,224", "Run an input at these sizes.")
    ] = None,
    inputs: Annotated[
        Path | None, option("--inputs", "FILE.npz", "Run on these inputs, not seeded ones.")
    ] = None,
    signature: Annotated[Words, option("--signature", "NAME", "Run only this signature.")] = None,
    threads: Annotated[int, option("--threads", "N", "Default: 1.")] = 1,
    runs: Annotated[int | None, option("--runs", "N", "Default: as many as fill a second.")] = None,
    ops: Annotated[bool, flag("--ops", "Time each op too.")] = False,
    save: Annotated[
        Path | None, option("--save", "FILE.json", "Write the result, with each op's time.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure FILE's latency, memory and use of XNNPACK."""
    with reporting(file, as_json):
        from tflconv.export.outputs import check_outputs, named_output
        from tflconv.reports.bench import bench, format_report
        from tflconv.runtime.feeds import load_feeds
        from tflconv.support.files import saving

        for name, count in (("--threads", threads), ("--runs", runs)):
            if count is not None and count < 1:
                raise bad_option(f"{name} is {count}", "give 1 or more")
        check_outputs(named_output(save, "--save"), [file, inputs])
        report = bench(
            file,
            signatures=signature or (),
            shapes=parsed({"shape": shape}).shape,
            inputs=load_feeds(inputs) if inputs else {},
            threads=threads,
            runs=runs,
            ops=ops or save is not None,
        )
        if save:
            with saving(save, "--save") as saved:
                saved.write(json.dumps(report | {"file": file.name}, indent=1).encode())
        print(json.dumps(report) if as_json else format_report(report))
