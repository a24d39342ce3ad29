"""ONNX Runtime's rotary embeddings."""

import numpy as np

from tflconv.frontends.inputs import fixed
from tflconv.frontends.onnx.ops.attention import rotate_heads
from tflconv.frontends.onnx.ops.microsoft_attention import refuse
from tflconv.frontends.onnx.registry import MICROSOFT, choice, lowers
from tflconv.ir.build import cast, flatten, iota, unsqueeze, where
from tflconv.ir.constants import const
from tflconv.ir.limits import check_table
from tflconv.ir.node import Value
from tflconv.ir.ops.indexing import Gather
from tflconv.ir.types import i32
from tflconv.support.diagnostics import Invalid


def _heads(x: Value, cos: Value, num_heads: int) -> int:
    """Without `num_heads`, a head is as wide as the cache's angles make it."""
    [heads] = fixed((num_heads or x.shape[-1] // (2 * cos.shape[-1]),), "heads")
    return heads


@lowers("RotaryEmbedding", domain=MICROSOFT, limits="no `is_packed_batching`; `scale` is 1")
def rotary_embedding(
    x: Value,
    position_ids: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    if position_ids.rank < 2:  # the first position, from which the rest count up
        position_ids = unsqueeze(iota(x.shape[-2]) + flatten(cast(position_ids, i32)), 0)
    heads = _heads(x, cos, num_heads)
    cos, sin = Gather(cos, position_ids, 0), Gather(sin, position_ids, 0)
    return rotate_heads(x, cos, sin, heads, rotary_embedding_dim, interleaved)


@lowers("MRotaryEmbedding", domain=MICROSOFT, limits="no `is_packed_batching`; `scale` is 1")
def multimodal_rotary_embedding(
    x: Value,
    position_ids: Value,
    cos: Value,
    sin: Value,
    *,
    mrope_section: tuple[int, ...],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """Each angle follows one of three positions: in time, down or across."""
    refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    choice(mrope_layout, (0, 1), "mrope_layout")
    if len(mrope_section) != 3 or min(mrope_section) < 0 or position_ids.rank != 3:
        raise Invalid("it needs three sections and three sets of positions")
    check_table(sum(mrope_section))
    stream = np.repeat(range(3), mrope_section)
    if mrope_layout:
        stream[:] = 0
        for index in (1, 2):
            stream[index : 3 * mrope_section[index] : 3] = index

    def mixed(cache: Value) -> Value:
        time, down, across = (Gather(cache[:, : len(stream)], position_ids[i], 0) for i in range(3))
        return where(const(stream == 0), time, where(const(stream == 1), down, across))

    heads = _heads(x, cos, num_heads)
    return rotate_heads(x, mixed(cos), mixed(sin), heads, rotary_embedding_dim, interleaved)
