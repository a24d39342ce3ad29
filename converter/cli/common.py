"""What all commands share: exit statuses, and how errors are shown."""

import errno
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any, NoReturn

import tflconv
from tflconv.options import Options
from tflconv.support.diagnostics import (
    ConversionError,
    OptionError,
    Problem,
    bad_option,
    described,
    printable,
)


class Status(IntEnum):
    REFUSED = 1
    USAGE = 2
    CHECK_FAILED = 3
    BUG = 70


def parsed(words: Mapping[str, Any]) -> Options:
    given = {name: (Options.declared[name], x) for name, x in words.items() if x is not None}
    return Options(**{k: each.kind.parse(each.usage, x) for k, (each, x) in given.items()})


def named_sources(words: list[str]) -> dict[str, Path]:
    """By signature. A lone model has the key ""."""
    if len(words) == 2 and words[1].endswith(".tflite") and "=" not in "".join(words):
        raise bad_option("the output needs -o before it", f"write {words[0]} -o {words[1]}")
    found: dict[str, Path] = {}
    for word in words:
        name, equals, path = word.partition("=")
        if not equals or os.path.exists(word) or os.sep in name:
            name, path = "", word
        if name in found or (not name and len(words) > 1):
            cause = f"'{word}' has no name of its own, and several models each need one"
            raise bad_option(cause, "write encode=a.onnx decode=b.onnx, and the output after -o")
        found[name] = Path(path)
    return found


@contextmanager
def reporting(subject: Path | str, as_json: bool) -> Iterator[None]:
    """Turns what goes wrong into a message and an exit status."""

    def fail(status: Status, problems: list[Problem]) -> NoReturn:
        for problem in described(problems):
            print(f"error: {printable(str(subject))}: {problem}", file=sys.stderr)
        if as_json:
            print(json.dumps({"errors": [problem._asdict() for problem in problems]}))
        sys.exit(status)

    try:
        yield
    except ConversionError as error:
        fail(Status.USAGE if isinstance(error, OptionError) else Status.REFUSED, error.problems)
    except BrokenPipeError:
        raise
    except MemoryError:
        fail(Status.REFUSED, [Problem("", "", "memory ran out", "convert on a larger machine")])
    except Exception as error:
        if isinstance(error, tflconv.RunError):
            cause, _, remedy = str(error).partition(": ")
            fail(Status.USAGE, [Problem("", "", cause, remedy)])
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            fail(
                Status.REFUSED, [Problem("", "", "the disk is full", "make room, and run it again")]
            )
        from traceback import format_exc

        print("\n".join(map(printable, format_exc().splitlines())), file=sys.stderr)
        hint = "please report it, with the text above, your command and if you can the model"
        fail(Status.BUG, [Problem("", "", f"this is a bug in tflconv {tflconv.__version__}", hint)])
