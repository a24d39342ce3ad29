"""The `convert` and `tflconv` commands. Each imports what it needs only when it runs."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """A plain conversion does not wait for Typer."""
    if name not in ("app", "convert_app"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("tflconv.cli.applications"), name)


def _run(application: str, convert_words: list[str]) -> None:
    # A console whose encoding lacks a name's letters should not end the run.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    # Idle BLAS threads would spin, each for as long as a small conversion takes.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # Modules and graphs live to the end, so searching them for garbage is wasted.
    gc.set_threshold(20_000_000)
    _unwind_on_signals()
    try:
        from tflconv.cli.convert import convert_command
        from tflconv.cli.shortcut import plain_arguments

        # On Windows it is Typer that expands wildcards.
        if os.name != "nt" and (arguments := plain_arguments(convert_command, convert_words)):
            _as_typer_would(partial(convert_command, **arguments))
        else:
            __getattr__(application)()
    finally:
        gc.freeze()


def _unwind_on_signals() -> None:
    """As Ctrl-C does, a polite kill or a hang-up removes drafts and copies, and ends children."""
    names = "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK"
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays so.
    numbers = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]

    def unwind(number: int, frame: object) -> None:
        # A hang-up comes from both the terminal and the shell, and must not cut the cleaning short.
        for each in numbers:
            signal.signal(each, lambda number, frame: None)
        sys.exit(128 + number)

    for number in numbers:
        signal.signal(number, unwind)


def _as_typer_would(command: Callable[[], None]) -> None:
    try:
        command()
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def main() -> None:
    _run("app", sys.argv[2:] if sys.argv[1:2] == ["convert"] else [])


def convert_main() -> None:
    _run("convert_app", sys.argv[1:])
