"""How a command declares its parameters, in `Annotated`, without waiting for Typer to load."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, NamedTuple

from tflconv.options import Options

Command = Callable[..., None]


class Usage(NamedTuple):
    #: Empty for a positional argument.
    spellings: tuple[str, ...]
    metavar: str | None
    help: str | None

    @property
    def is_file(self) -> bool:
        return bool(self.spellings and self.metavar and self.metavar.startswith("FILE"))


def argument(metavar: str, text: str | None = None) -> Usage:
    return Usage((), metavar, text)


def option(names: str, metavar: str, text: str) -> Usage:
    return Usage(tuple(names.split()), metavar, text)


def flag(name: str, text: str) -> Usage:
    return Usage((name,), None, text)


Words = list[str] | None
FileArgument = Annotated[Path, argument("FILE", "A .tflite file.")]
JsonFlag = Annotated[bool, flag("--json", "Print the result as JSON.")]
InputsOption = Annotated[
    Path | None, option("--inputs", "FILE.npz", "Check on these inputs, not seeded ones.")
]
ReproducerOption = Annotated[
    Path | None, option("--reproducer", "FILE", "Write the nodes that diverge as a small model.")
]


def with_options(names: Iterable[str], before: str) -> Callable[[Command], Command]:
    """Gives a command these of `Options`, as its `**words`. They are listed ahead of `before`."""

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        place = [parameter.name for parameter in own].index(before)
        own[place:place] = map(_parameter, names)
        return declare(command, own)

    return decorate


def declare(command: Command, parameters: list[inspect.Parameter]) -> Command:
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(command)["__signature__"] = inspect.Signature(parameters)
    return command


def _parameter(name: str) -> inspect.Parameter:
    usage, kind, text = Options.declared[name]
    spelling, _, metavar = usage.partition(" ")
    info = flag(spelling, text) if kind.words is bool else option(spelling, metavar, text)
    return inspect.Parameter(
        name,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=False if kind.words is bool else None,
        annotation=Annotated[kind.words, info],
    )
