"""The precisions that an op can have."""

from collections.abc import Iterable

FLOAT32, FLOAT16, BFLOAT16 = "float32", "float16", "bfloat16"
INT8_WEIGHTS, INT8_DYNAMIC, INT4 = "int8-weights", "int8-dynamic", "int4"
INT8, INT16X8 = "int8", "int16x8"

#: From the least exact to the most.
SCHEMES = (INT4, INT8, INT8_DYNAMIC, INT16X8, INT8_WEIGHTS, BFLOAT16, FLOAT16, FLOAT32)
#: These fix the ranges of activations, and so need calibration.
INTEGER_SCHEMES = (INT8, INT16X8)
#: What an error budget chooses among: XNNPACK runs them all.
LADDER = (INT4, INT8_DYNAMIC, INT8_WEIGHTS, FLOAT16, FLOAT32)


def at_least(scheme: str, floor: str) -> str:
    return max(scheme, floor, key=SCHEMES.index)


def least_snr(schemes: Iterable[str]) -> float:
    """In dB. Below it, a file with these schemes is broken and not merely rounded."""
    least = {FLOAT32: 50.0, FLOAT16: 35.0, BFLOAT16: 20.0}
    return min((least.get(scheme, 10.0) for scheme in schemes), default=least[FLOAT32])
