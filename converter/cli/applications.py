"""The commands as Typer's applications, which parse all but plain command lines, and give help."""

import inspect
import os
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

import tflconv
from tflconv.cli.bench import bench_command
from tflconv.cli.check import check_command
from tflconv.cli.ci import ci_command
from tflconv.cli.convert import convert_command
from tflconv.cli.inspect import inspect_command
from tflconv.cli.ops import ops_command
from tflconv.cli.parameters import Command, declare
from tflconv.support.diagnostics import printable


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"tflconv {tflconv.__version__}")
        raise typer.Exit


_VersionFlag = Annotated[
    bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
]


def for_typer(command: Command, has_version: bool = False) -> Command:
    @wraps(command)
    def run(version: bool = False, **arguments: Any) -> None:
        command(**arguments)

    parameters = [_translated(each) for each in inspect.signature(command).parameters.values()]
    if has_version:
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(
            inspect.Parameter("version", kind, default=False, annotation=_VersionFlag)
        )
    return declare(run, parameters)


def _translated(parameter: inspect.Parameter) -> inspect.Parameter:
    kind, usage = get_args(parameter.annotation)
    texts = {"metavar": usage.metavar, "help": usage.help}
    if usage.spellings:
        parser = _file_path if usage.is_file else None
        info = typer.Option(*usage.spellings, show_default=False, parser=parser, **texts)
    else:
        info = typer.Argument(readable=False, **texts)
    return parameter.replace(annotation=Annotated[kind, info])


def _file_path(word: str) -> Path:
    """`Path` would drop the slash that makes it a folder's."""
    if word.endswith(("/", os.sep)):
        raise typer.BadParameter(f"'{printable(word)}' names a folder; add the name of a file")
    return Path(word)


def _application() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


app, convert_app = _application(), _application()


@app.callback(no_args_is_help=True)
def _root(version: _VersionFlag = False) -> None:
    """Convert models to TFLite files for LiteRT."""


_convert = for_typer(convert_command, has_version=True)
convert_app.command()(_convert)
app.command("convert")(_convert)
app.command("check")(for_typer(check_command))
app.command("inspect")(for_typer(inspect_command))
app.command("ops")(for_typer(ops_command))
app.command("bench")(for_typer(bench_command))
app.command("ci")(for_typer(ci_command))
