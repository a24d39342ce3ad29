"""Source locations, refusals and warnings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Location(NamedTuple):
    """The source node that a value came from."""

    name: str = ""
    op: str = ""
    #: The source's names for the node's results.
    outputs: tuple[str, ...] = ()
    #: The nodes after it whose work its kernel does too.
    fused: tuple["Location", ...] = ()

    def __str__(self) -> str:
        return f"node '{self.name}' ({self.op})" if self.op else self.name


class Problem(NamedTuple):
    """One reason for a refusal: where it is, its cause, and what to do."""

    node: str
    op: str
    cause: str
    hint: str

    def __str__(self) -> str:
        place = str(Location(self.node, self.op))
        lines = [place, self.cause] if place else [self.cause]
        return "\n  ".join(map(printable, [*lines, f"hint: {self.hint}"]))


def by_cause(problems: Iterable[Problem]) -> dict[Problem, list[str]]:
    """For the first problem with each op and cause, the nodes of all that share them."""
    groups: dict[Problem, list[str]] = {}
    for problem in problems:
        groups.setdefault(problem._replace(node=""), []).append(problem.node)
    return {problem._replace(node=nodes[0]): nodes for problem, nodes in groups.items()}


def described(problems: Iterable[Problem]) -> Iterator[str]:
    """A cause that several nodes share is told once, with their count."""
    for problem, nodes in by_cause(problems).items():
        if len(nodes) > 1:
            names = first_few([f"'{name}'" if problem.op else name for name in nodes], 3)
            problem = problem._replace(cause=f"{problem.cause} ({len(nodes)} nodes: {names})")
        yield str(problem)


class ConversionError(Exception):
    """The model is unreadable or cannot be converted. `problems` has every reason found."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(dict.fromkeys(problems))
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(described(self.problems))


class OptionError(ConversionError):
    """An option is malformed, or does not fit the model."""


class NoiseError(ConversionError):
    """The quantized model fails on its own samples."""

    #: The `Model`, for finding out why.
    model: object


def noise_problem(summary: Mapping[str, Any]) -> Problem | None:
    measured = summary.get("quantization", {}).get("measured")
    if not measured or measured["passed"]:
        return None
    cause = "'{output}' comes out as noise, with {snr_db} dB on the samples".format(**measured)
    return Problem("", "", cause, "choose a more exact scheme; --layer-errors shows where it fails")


class Unsupported(Exception):
    """Raised where the cause is known; whoever knows the node turns it into a Problem."""

    def __init__(self, cause: str, hint: str = "rewrite this part of the model with other ops"):
        super().__init__(cause)
        self.cause, self.hint, self.location = cause, hint, current_location.get()

    def at(self, location: Location) -> Problem:
        return Problem(location.name, location.op, self.cause, self.hint)


class Invalid(Unsupported):
    """The model breaks its own format's rules."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, "check that the model runs in its own runtime, or export it again")


#: What a formula raises when a node lacks the ranks, lengths or kinds of attribute of its op.
MISFITS = (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError)


def as_unsupported(error: Exception) -> Unsupported:
    """For the boundary around one node. Not `Invalid`, since the fault may be ours."""
    if isinstance(error, Unsupported):
        return error
    return Unsupported(
        f"its inputs or attributes do not fit the op ({type(error).__name__}: {error!s:.200})",
        "export the model again; if it runs in its own runtime, report this as a bug in tflconv",
    )


def refusal(cause: str, hint: str) -> ConversionError:
    """A refusal that concerns the whole file rather than a node."""
    return ConversionError([Problem("", "", cause, hint)])


def bad_option(cause: str, hint: str) -> OptionError:
    return OptionError([Problem("", "", cause, hint)])


def first_few(items: Sequence[str], shown: int) -> str:
    first = ", ".join(items[:shown])
    return f"{first} and {len(items) - shown} more" if len(items) > shown else first


def suggestion(name: str, known: Iterable[str]) -> str:
    """A hint for a name that matches nothing."""
    from difflib import get_close_matches

    names = list(known)
    if close := get_close_matches(name, names, n=1):
        return f"did you mean '{close[0]}'?"
    listed = first_few([f"'{name}'" for name in names], 12)
    return f"the choices are {listed}" if names else "there is none to choose from"


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that a name cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


#: Where the values now being built come from.
current_location: ContextVar[Location] = ContextVar("location", default=Location())  # noqa: B039
_warnings: ContextVar[dict[str, Location] | None] = ContextVar("warnings", default=None)


@contextmanager
def located(location: Location) -> Iterator[None]:
    token = current_location.set(location)
    try:
        yield
    finally:
        current_location.reset(token)


@contextmanager
def refusing() -> Iterator[None]:
    """For what is found with no importer or rule at work: by a pass, or in a large constant."""
    try:
        yield
    except Unsupported as problem:
        raise ConversionError([problem.at(problem.location)]) from None


def fusing_into(host: Location) -> AbstractContextManager[None]:
    """For a rule that makes the op at `host` do the work of the op that it is looking at."""
    here = current_location.get()
    return located(host if here.name == host.name else host._replace(fused=(*host.fused, here)))


def warn(message: str) -> None:
    """Tell the user of a loss of precision or range. Each message is given once."""
    if (found := _warnings.get()) is not None:
        found.setdefault(message, current_location.get())


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Yields a list that holds, once the block ends, the warnings given inside it."""
    found: dict[str, Location] = {}
    messages: list[str] = []
    token = _warnings.set(found)
    try:
        yield messages
    finally:
        _warnings.reset(token)
        messages += [f"{text} (first at {at})" if at.name else text for text, at in found.items()]
