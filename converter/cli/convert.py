"""`convert`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

import tflconv
from tflconv.cli import words
from tflconv.cli.common import JsonFlag, Status, VersionFlag, flag, option, reporting
from tflconv.ir.diagnostics import bad_option, printable

Words = list[str] | None


def convert_command(
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL", help="ONNX, StableHLO or TFLite; several as NAME=FILE."),
    ],
    output: Annotated[
        Path | None, option("-o --output", "FILE", "Default: MODEL with the suffix .tflite.")
    ] = None,
    shape: Annotated[
        Words, option("--shape", "NAME=1,3,224,224", "Fix an input's sizes; ? leaves one open.")
    ] = None,
    dim: Annotated[
        Words, option("--dim", "NAME=SIZE", "Fix a named dimension in every input.")
    ] = None,
    channels_last: Annotated[
        Words, option("--channels-last", "NAME", "Make an input or output NHWC; auto picks images.")
    ] = None,
    unroll: Annotated[bool, flag("--unroll", "Write out the steps of RNNs and loops.")] = False,
    signature: Annotated[
        Words, option("--signature", "NAME:DIM=SIZE,...", "Add an entry point at these sizes.")
    ] = None,
    state: Annotated[
        Words, option("--state", "IN=OUT", "Keep an input and an output as a variable; * matches.")
    ] = None,
    plugin: Annotated[
        list[Path] | None, option("--plugin", "FILE.py", "Run this file, and use its rules.")
    ] = None,
    keep_composite: Annotated[
        Words, option("--keep-composite", "NAME", "Write this composite as STABLEHLO_COMPOSITE.")
    ] = None,
    custom_op: Annotated[
        Words, option("--custom-op", "NAME", "Write this composite as a custom op.")
    ] = None,
    allow_custom_ops: Annotated[
        bool, flag("--allow-custom-ops", "Write unknown ONNX ops as custom ops.")
    ] = False,
    portable: Annotated[
        bool, flag("--portable", "Decompose the composites that have custom kernels in LiteRT.")
    ] = False,
    check: Annotated[bool, flag("--check", "Compare the file in LiteRT with its source.")] = False,
    inputs: Annotated[
        Path | None, option("--inputs", "FILE.npz", "Check on these inputs, not seeded ones.")
    ] = None,
    as_json: JsonFlag = False,
    dump_ir: Annotated[
        Path | None, option("--dump-ir", "DIR", "Write the IR after each pass.")
    ] = None,
    version: VersionFlag = False,
) -> None:
    """Convert MODEL to a TFLite file, and print a summary."""
    with reporting(" ".join(models), as_json):
        from tflconv.model import protect_inputs

        sources = words.sources(models)
        output = output or _default_output(sources)
        protect_inputs(output, filter(None, [inputs, *(plugin or ())]))
        feeds = None
        if check or inputs:
            from tflconv.sources import open_source
            from tflconv.tools.check import require_runtimes
            from tflconv.tools.feeds import load_feeds

            require_runtimes(map(open_source, sources.values()))
            feeds = load_feeds(inputs) if inputs else None
        converted = tflconv.convert(
            sources,
            output,
            shape={k: words.sizes(v) for k, v in words.pairs("--shape", shape, "NAME=1,3,224,224")},
            dim={k: words.size(v) for k, v in words.pairs("--dim", dim, "NAME=1")},
            channels_last=channels_last or (),
            unroll=unroll,
            signatures=words.signatures(signature),
            state=dict(words.pairs("--state", state, "INPUT=OUTPUT")),
            rules=words.rules_in(plugin),
            keep_composites=keep_composite or (),
            custom_ops=custom_op or (),
            allow_custom_ops=allow_custom_ops,
            portable=portable,
            dump_ir=dump_ir,
        )
        result = {"file": str(output), **converted.summary}
        for warning in result["warnings"]:
            print(f"warning: {printable(warning)}", file=sys.stderr)
        if not as_json:
            print(f"{'wrote':9} {printable(str(output))}\n{converted}", flush=True)
        report = converted.check(feeds) if check or inputs else None
        if as_json:
            print(json.dumps(result if report is None else result | {"check": report.to_dict()}))
        elif report is not None:
            print(report)
    if report is not None and not report.passed:
        raise typer.Exit(Status.CHECK_FAILED)


def _default_output(sources: dict[str, Path]) -> Path:
    if len(sources) > 1:
        raise bad_option("several models make one file, which has no name", "give it with -o")
    [model] = sources.values()
    return model.parent / f"{model.stem}.tflite"
