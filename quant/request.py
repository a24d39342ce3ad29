"""The options of `convert` that concern quantization, as the user gave them."""

import os
from pathlib import Path
from typing import Any, NamedTuple

PathLike = str | os.PathLike[str]


class Request(NamedTuple):
    quantize: str | None
    recipe: PathLike | None
    calibration: Any
    statistics: PathLike | None
    save_statistics: PathLike | None
    ranges: str | None
    io_type: str | None
    min_snr: float | None

    @property
    def files(self) -> list[Path]:
        """Those that are read, and so must not be written."""
        given = self.recipe, self.calibration, self.statistics
        return [Path(each) for each in given if isinstance(each, str | os.PathLike)]
