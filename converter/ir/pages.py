"""Copying arrays out of memory-mapped files, without the files' pages piling up in memory."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tflconv.ir.types import Array

#: How much of a file is read before its pages are given back.
STRIDE_BYTES = 1 << 24
#: Touching one byte can map its neighbours, up to a huge page of them.
_NEIGHBOURHOOD = 1 << 21
_STRIP = 64


def release(data: Array | memoryview) -> None:
    """Give back the pages under a view of a read-only mapped file. They return if they are read."""
    owner: Any = data
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if not isinstance(owner, mmap.mmap) or not hasattr(mmap, "MADV_DONTNEED"):
        return
    whole = np.frombuffer(owner, np.uint8)
    if not whole.flags.writeable:  # a private mapping would lose what was written to it
        low, high = (address - byte_bounds(whole)[0] for address in byte_bounds(np.asarray(data)))
        start = max(low - _NEIGHBOURHOOD, 0) // mmap.PAGESIZE * mmap.PAGESIZE
        with suppress(OSError):
            owner.madvise(mmap.MADV_DONTNEED, start, high + _NEIGHBOURHOOD - start)


def gathered(view: Array) -> Array:
    """`view`; or if it is scattered over a long stretch of memory, a copy made a bit at a time."""
    low, high = byte_bounds(view)
    if high - low <= max(STRIDE_BYTES, view.nbytes):
        return view
    copy = np.empty_like(view)
    pending = [(view, copy)]
    while pending:
        source, target = pending.pop()
        low, high = byte_bounds(source)
        if high - low <= STRIDE_BYTES:
            target[...] = source
            release(source)
        else:
            axis = np.argmax(np.abs(source.strides) * (np.array(source.shape) > 1))
            halves = (np.array_split(array, 2, axis)[::-1] for array in (source, target))
            pending += zip(*halves, strict=True)
    return copy


def contiguous(array: Array) -> Array:
    """`array` in row order. A transpose is copied in strips whose source stays in the cache."""
    if array.ndim < 2 or array.strides[-1] < 256 or array.size < 1 << 16:
        return np.ascontiguousarray(array)
    copy = np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[-1], _STRIP):
        copy[..., start : start + _STRIP] = array[..., start : start + _STRIP]
    return copy
