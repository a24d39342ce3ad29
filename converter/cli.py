"""The `convert` and `tflconv` commands."""

import json
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import tflconv
from tflconv.ir.diagnostics import ConversionError, OptionError, Problem, bad_option, printable


class Status(IntEnum):
    REFUSED = 1
    USAGE = 2
    CHECK_FAILED = 3
    BUG = 70


def _application() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


app, convert_app = _application(), _application()


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"tflconv {tflconv.__version__}")
        raise typer.Exit


VersionFlag = Annotated[
    bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(*name.split(), metavar=metavar, help=text, show_default=False)


@app.callback(no_args_is_help=True)
def _root(version: VersionFlag = False) -> None:
    """Convert models to TFLite files for LiteRT."""


@app.command("convert")
@convert_app.command()
def convert_command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.", readable=False)],
    output: Annotated[
        Path | None, _option("-o --output", "FILE", "Default: MODEL with the suffix .tflite.")
    ] = None,
    shape: Annotated[
        list[str] | None,
        _option("--shape", "NAME=1,3,224,224", "Fix an input's sizes; ? leaves one open."),
    ] = None,
    dim: Annotated[
        list[str] | None, _option("--dim", "NAME=SIZE", "Fix a named dimension in every input.")
    ] = None,
    channels_last: Annotated[
        list[str] | None,
        _option("--channels-last", "NAME", "Make an input or output NHWC; auto picks the images."),
    ] = None,
    unroll: Annotated[
        bool, typer.Option("--unroll", help="Write out the steps of RNNs and fixed loops.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Compare the file in LiteRT with its source.")
    ] = False,
    inputs: Annotated[
        Path | None, _option("--inputs", "FILE.npz", "Check on these inputs, not seeded ones.")
    ] = None,
    as_json: JsonFlag = False,
    dump_ir: Annotated[
        Path | None, _option("--dump-ir", "DIR", "Write the IR after each pass.")
    ] = None,
    version: VersionFlag = False,
) -> None:
    """Convert MODEL to a TFLite file, and print a summary."""
    with _reporting(model, as_json):
        from tflconv.model import protect_inputs

        output = output or model.parent / f"{model.stem}.tflite"
        feeds = None
        if check or inputs:
            from tflconv.tools.check import require_runtimes
            from tflconv.tools.feeds import load_feeds

            require_runtimes()
            protect_inputs(output, [inputs] if inputs else [])
            feeds = load_feeds(inputs) if inputs else None
        converted = tflconv.convert(
            model,
            output,
            shape={name: _sizes(text) for name, text in _pairs("--shape", shape)},
            dim={name: _size(text) for name, text in _pairs("--dim", dim)},
            channels_last=channels_last or (),
            unroll=unroll,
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


@app.command("ops")
def ops_command(
    model: Annotated[Path | None, typer.Argument(metavar="[MODEL]", readable=False)] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the supported ONNX ops and their limits, or what MODEL lacks."""
    with _reporting(model or Path("ops"), as_json):
        from tflconv.tools import support

        if model is None:
            rows = support.op_table()
            print(json.dumps({"ops": rows}) if as_json else support.format_op_table(rows))
            return
        problems = support.problems_of(model)
        errors = [problem._asdict() for problem in problems]
        print(json.dumps({"errors": errors}) if as_json else support.format_problems(problems))
    if problems:
        raise typer.Exit(Status.REFUSED)


def _pairs(flag: str, words: list[str] | None) -> Iterator[tuple[str, str]]:
    for word in words or ():
        name, equals, text = word.rpartition("=")
        if not equals:
            example = "NAME=1,3,224,224" if flag == "--shape" else "NAME=1"
            raise bad_option(f"{flag}: '{word}' has no '='", f"write {flag} {example}")
        yield name, text


def _size(text: str) -> int:
    if not text.strip().isdecimal():
        raise bad_option(f"'{text}' is not a size", "sizes are whole numbers, separated by commas")
    return int(text)


def _sizes(text: str) -> list[int | None]:
    words = [word.strip() for word in text.strip("[]() ").replace("x", ",").split(",")]
    return [None if word in ("?", "-1") else _size(word) for word in words if word]


@contextmanager
def _reporting(subject: Path, as_json: bool) -> Iterator[None]:
    """Turns what goes wrong into a message and an exit status."""

    def fail(status: Status, problems: list[Problem]) -> NoReturn:
        for problem in problems:
            print(f"error: {printable(str(subject))}: {problem}", file=sys.stderr)
        if as_json:
            print(json.dumps({"errors": [problem._asdict() for problem in problems]}))
        raise typer.Exit(status)

    try:
        yield
    except ConversionError as error:
        fail(Status.USAGE if isinstance(error, OptionError) else Status.REFUSED, error.problems)
    except (typer.Exit, BrokenPipeError):
        raise
    except MemoryError:
        fail(Status.REFUSED, [Problem("", "", "memory ran out", "convert on a larger machine")])
    except Exception as error:
        if isinstance(error, tflconv.RunError):
            cause, _, remedy = str(error).partition(": ")
            fail(Status.USAGE, [Problem("", "", cause, remedy)])
        print("\n".join(map(printable, traceback.format_exc().splitlines())), file=sys.stderr)
        hint = "please report it, with the text above, your command and if you can the model"
        fail(Status.BUG, [Problem("", "", f"this is a bug in tflconv {tflconv.__version__}", hint)])


def _run(application: typer.Typer) -> None:
    # A console whose encoding lacks a name's letters should not end the run.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    application()


def main() -> None:
    _run(app)


def convert_main() -> None:
    _run(convert_app)
