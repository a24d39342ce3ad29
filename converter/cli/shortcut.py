"""Read a plain command line without Typer, which takes as long to load as NumPy.

It knows only names, paths and switches. Anything else, and every mistake, is left to Typer.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

#: For each type of parameter, its value after one more word.
_READERS: dict[object, Callable[[Any, str], Any]] = {
    str | None: lambda _, word: word,
    Path | None: lambda _, word: Path(word),
    list[str]: lambda words, word: [*(words or ()), word],
    list[str] | None: lambda words, word: [*(words or ()), word],
}


class Parameter(NamedTuple):
    name: str
    kind: object
    is_file: bool


def parameters_of(command: Callable[..., None]) -> dict[str, Parameter]:
    """By each spelling. The positional argument's is ""."""
    found: dict[str, Parameter] = {}
    for name, annotation in command.__annotations__.items():
        kind, usage = get_args(annotation)
        found |= dict.fromkeys(usage.spellings or [""], Parameter(name, kind, usage.is_file))
    return found


def plain_arguments(command: Callable[..., None], words: Sequence[str]) -> dict[str, Any] | None:
    """The arguments that Typer would call `command` with, or None if Typer has to tell."""
    parameters = parameters_of(command)
    arguments: dict[str, Any] = {}
    rest = iter(words)
    for word in rest:
        spelling, equals, given = word.partition("=") if word.startswith("--") else (word, "", "")
        spelling = spelling if word.startswith("-") else ""
        name, kind, is_file = parameters.get(spelling, ("", None, False))
        if kind is bool and not equals:
            arguments[name] = True
            continue
        value = given if equals else next(rest, "") if spelling else word
        if kind not in _READERS or not value or (value.endswith("/") and is_file):
            return None
        arguments[name] = _READERS[kind](arguments.get(name), value)
    return arguments if parameters[""].name in arguments else None
