"""The signatures of one file: from several sources, or from one source at several sizes."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tflconv.frontends.inputs import DeclaredShape, InputSizes, input_sizes
from tflconv.frontends.options import SignatureSizes
from tflconv.frontends.sources import Source, not_for_tflite
from tflconv.ir.function import DEFAULT_SIGNATURE, Module, Signature
from tflconv.support.diagnostics import (
    ConversionError,
    OptionError,
    Problem,
    bad_option,
    suggestion,
)


class Entry(NamedTuple):
    """Where a signature comes from: a source, and what the source's own module calls it."""

    source: Source
    name: str

    @property
    def function(self) -> str:
        """Its name in StableHLO's text."""
        return "main" if self.name == DEFAULT_SIGNATURE else self.name


class Loaded(NamedTuple):
    module: Module
    entries: dict[str, Entry]
    #: Every file that is read.
    files: list[Path]


def load_entries(
    sources: Mapping[str, Source], sizes: InputSizes, signatures: SignatureSizes
) -> Loaded:
    """The key of a lone source is "". `sizes` apply wherever they name something."""
    for key, source in sources.items():
        if source.is_tflite:
            if signatures or key or len(sources) > 1:
                raise not_for_tflite("--signature" if signatures else "NAME=MODEL")
            module, files = source.load(sizes)
            return Loaded(module, {name: Entry(source, name) for name in module.signatures}, files)
    loader = _Loader(sources)
    found: dict[str, tuple[Signature, Entry]] = {}
    if signatures and len(sources) == 1 and not next(iter(sources.values())).is_stablehlo:
        plain = dict.fromkeys(key or "main" for key in sources)  # it may not load without sizes
    else:
        found = loader.load(sizes, InputSizes({}, {}))
        plain = dict.fromkeys(found)
    derived: dict[str, dict[str, tuple[Signature, Entry]]] = {}
    for word, given in signatures.items():
        key, _, base = word.partition("=")
        base = base or (key if len(plain) > 1 else next(iter(plain)))
        if base not in plain:
            cause = f"--signature: the model has no entry point named '{base}'"
            raise bad_option(cause, f"{suggestion(base, plain)} For a new name, write NEW=OLD")
        own = _own_sizes(given)
        try:
            loaded = loader.load(sizes.overridden_by(own).for_signature(key), own, base)
        except OptionError as error:
            raise OptionError(_of_signature(key, own, p) for p in error.problems) from None
        derived.setdefault(base, {})[key] = loaded.get(base) or next(iter(loaded.values()))
    sizes.check_names(loader.inputs)
    groups = (derived.get(base) or {base: found[base]} for base in plain)
    found = {key: each for group in groups for key, each in group.items()}
    if "" in found:
        raise bad_option("a signature has no name", "write NAME=MODEL, or --signature NAME:...")
    module = Module({key: signature for key, (signature, _) in found.items()})
    module = module._replace(metadata=loader.metadata)
    return Loaded(module, {key: entry for key, (_, entry) in found.items()}, loader.files)


def _of_signature(key: str, own: InputSizes, problem: Problem) -> Problem:
    """A fault in a signature's own sizes is none of `--dim` or `--shape`."""
    flag, _, cause = problem.cause.partition(":")
    is_own = any(f"'{name}'" in cause for name in (*own.shapes, *own.dims))
    is_misnamed = is_own and flag in ("--dim", "--shape")
    return problem._replace(cause=f"--signature {key}:{cause}") if is_misnamed else problem


def _own_sizes(given: Mapping[str, Any]) -> InputSizes:
    shapes = {name: size for name, size in given.items() if isinstance(size, Sequence)}
    return input_sizes(shapes, {name: size for name, size in given.items() if name not in shapes})


class _Loader:
    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        self._homes: dict[str, str] = {}
        self.inputs: list[tuple[str, DeclaredShape]] = []
        self.files: list[Path] = []
        self.metadata: dict[str, bytes] = {}

    def load(
        self, sizes: InputSizes, required: InputSizes, only: str = ""
    ) -> dict[str, tuple[Signature, Entry]]:
        """`required` must name what each source has. With `only`, just that signature's source."""
        keys = [self._homes[only]] if only in self._homes else list(self._sources)
        required = sizes if len(self._sources) == 1 else required

        def check(inputs: Sequence[tuple[str, DeclaredShape]]) -> None:
            self.inputs += inputs
            required.check_names(inputs)

        return dict(pair for key in keys for pair in self._load(key, sizes._replace(check=check)))

    def _load(self, key: str, sizes: InputSizes) -> Iterator[tuple[str, tuple[Signature, Entry]]]:
        source = self._sources[key]
        try:
            module, files = source.load(sizes)
        except ConversionError as error:
            if len(self._sources) == 1:
                raise
            problems = (p._replace(node=f"{key}: {p.node}".rstrip(": ")) for p in error.problems)
            raise type(error)(problems) from None
        self.files += files
        prefix = f"{key}." if len(self._sources) > 1 else ""
        self.metadata |= {prefix + name: text for name, text in module.metadata.items()}
        for name, signature in module.signatures.items():
            full = name if not key else key if len(module.signatures) == 1 else f"{key}.{name}"
            self._homes[full] = key
            yield full, (signature, Entry(source, name))


def families_of(entries: Mapping[str, Entry]) -> dict[str, str]:
    """For each signature, a name that it shares with those that differ only in their sizes."""
    sources = list({id(entry.source): None for entry in entries.values()})
    return {key: f"{sources.index(id(e.source))}.{e.name}" for key, e in entries.items()}
