"""The `convert` and `tflconv` commands. Each imports what it needs only when it runs."""

import sys

import typer

from tflconv.cli.bench import bench_command
from tflconv.cli.common import VersionFlag
from tflconv.cli.convert import convert_command
from tflconv.cli.ops import ops_command


def _application() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


app, convert_app = _application(), _application()


@app.callback(no_args_is_help=True)
def _root(version: VersionFlag = False) -> None:
    """Convert models to TFLite files for LiteRT."""


convert_app.command()(convert_command)
app.command("convert")(convert_command)
app.command("ops")(ops_command)
app.command("bench")(bench_command)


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
