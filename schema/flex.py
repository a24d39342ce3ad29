"""Flexbuffers, in which custom ops and composites keep their options."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def flexbuffer(options: Mapping[str, Any]) -> bytes:
    from flatbuffers import flexbuffers

    return bytes(flexbuffers.Dumps(_single_precision(options)))


def _single_precision(value: Any) -> Any:
    """Some kernels read floats as four bytes, which a flexbuffer uses only if they are exact."""
    if isinstance(value, Mapping):
        return {key: _single_precision(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_single_precision(entry) for entry in value]
    if isinstance(value, float) and 1e-37 < abs(value) < 1e38:
        return float(np.float32(value))
    if isinstance(value, str) and any("\ud800" <= letter <= "\udfff" for letter in value):
        return value.encode(errors="surrogateescape")
    return value
