"""What a converted file came from, as far as checking it needs to know."""

from pathlib import Path
from typing import NamedTuple

from tflconv.entries import Entry
from tflconv.ir.function import Module


class Origin(NamedTuple):
    #: By signature.
    entries: dict[str, Entry]
    files: list[Path]
    #: As imported: its inputs and outputs are laid out as the source's.
    module: Module
    #: The inputs and outputs whose channels the file has last, and the source first.
    channels_last: set[str]
