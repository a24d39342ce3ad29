"""What a converted file came from, as far as checking it needs to know."""

from pathlib import Path
from typing import NamedTuple

from tflconv.ir.function import Module
from tflconv.sources import Source


class Origin(NamedTuple):
    source: Source
    files: list[Path]
    #: As imported: its inputs and outputs are laid out as the source's.
    module: Module
    #: The inputs and outputs whose channels the file has last, and the source first.
    channels_last: set[str]
