"""What the pieces of an app share: the source, the file's inputs and outputs, and the notes."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tflconv.export.label_files import Readings
from tflconv.export.labels import LABEL_KINDS, given_labels, labels_file, source_labels
from tflconv.export.metadata import LABELS_FILE
from tflconv.ir.constants import const, evaluate
from tflconv.ir.function import Module
from tflconv.ir.node import Param, Value
from tflconv.ir.normalization import Normalization
from tflconv.ir.types import Array
from tflconv.options import Options
from tflconv.schema.fields import Table
from tflconv.support.diagnostics import OptionError, bad_option, first_few
from tflconv.support.texts import folded, python_literal


class Input(NamedTuple):
    param: Param
    #: The source's input that it stands for, in core ops. None if nothing reads it.
    to_source: Callable[[Value], Value] | None
    #: From the source's input `source`, and the reverse of `to_source`.
    to_file: Callable[[Array], Array]
    source: str
    metadata: Table
    #: The least and the most that an app gives, if it does not clip to a quantized range.
    span: tuple[float, float] | None = None


class Output(NamedTuple):
    name: str
    #: In core ops, from a value for each of the source's outputs or inputs in `sources`.
    head: Callable[..., Value]
    sources: tuple[str, ...]
    metadata: Table
    #: Whether its second axis lists a choice of the best boxes.
    is_ranked: bool = False


def on_arrays(formula: Callable[..., Value]) -> Callable[..., Array]:
    return lambda *arrays: evaluate(formula(*map(const, arrays)))


class Fitting:
    """A source's one signature, and what an app has made of it so far."""

    def __init__(self, module: Module, options: Options) -> None:
        [self.source] = module.signatures.values()
        self.options = options
        self._properties = module.metadata
        self.stated_labels = source_labels(module.metadata)
        self.given_labels = None if options.labels is None else given_labels(options.labels)
        self.inputs: list[Input] = []
        #: The source's inputs that the file fills itself, each with one number.
        self.constants: dict[str, float] = {}
        #: Which of the source's inputs is 0 just where the text is padded.
        self.mask: str | None = None
        #: How an app makes the file's image from pixels.
        self.scaling: Normalization | None = None
        #: The subgraph's metadata, but for its tensors.
        self.metadata: Table = {}
        #: The oldest reader of metadata that knows all of it.
        self.parser_version = "1.0.0"
        self.files: dict[str, bytes] = {}
        self.assumed: list[str] = []
        self.added: list[str] = []

    def stated(self, *keys: str) -> str | None:
        """The first of the source's properties that has one of these names."""
        texts = {folded(key): text for key, text in self._properties.items()}
        found = (texts[key].decode(errors="replace") for key in map(folded, keys) if key in texts)
        return next(found, None)

    def stated_literal(self, key: str) -> object:
        """A property that is written as Python would, or None."""
        return python_literal(self.stated(key) or "")

    def refusal(self, cause: str, hint: str) -> OptionError:
        return bad_option(f"--app {self.options.app}: {cause}", hint)

    @property
    def readings(self) -> Readings | None:
        return self.given_labels or self.stated_labels

    def has_labels_for(self, count: object) -> bool:
        return bool(self.readings and self.readings.of_length([count]))

    def labels(self, count: int) -> list[str] | None:
        if self.readings and (names := self.readings.of_length([count])):
            return names
        if self.given_labels:
            given = sum(map(bool, self.given_labels.lists[0]))
            cause = f"--labels has {given} names, and the model has {count} classes"
            raise bad_option(cause, "give one name for each class")
        self.assumed.append(f"the {count} classes have no names; --labels gives them")
        return None

    def labelled(self, labels: list[str] | None) -> Table:
        """The metadata of an output whose last axis has these classes."""
        if labels is None:
            return {}
        self.files[LABELS_FILE] = labels_file(labels)
        return {"associated_files": [{"name": LABELS_FILE, "type": LABEL_KINDS[0]}]}

    def free_name(self, name: str) -> str:
        """For a new tensor of the file, which must not pass for one of the source's inputs."""
        while name in self.source.inputs:
            name += "_"
        return name


def listed(tensors: Mapping[str, Value]) -> str:
    return first_few([f"'{name}' {x.type}" for name, x in tensors.items()], 4)
