"""Sequence layers with a state of fixed size."""

from tflconv.formulas.attention import by_head, scaled
from tflconv.frontends.inputs import fixed
from tflconv.frontends.onnx.ops.convolution import window_of
from tflconv.frontends.onnx.ops.microsoft_attention import refuse
from tflconv.frontends.onnx.registry import MICROSOFT, choice, lowers
from tflconv.ir.build import (
    broadcast_to,
    cast,
    channels_first,
    channels_last,
    concat,
    move_axis,
    narrow,
    pad,
    reshape,
    size_of,
    unsqueeze,
    zeros,
)
from tflconv.ir.constants import const
from tflconv.ir.dims import Dim, differ
from tflconv.ir.node import Value
from tflconv.ir.ops.control import loop
from tflconv.ir.ops.elementwise import Exp, Sigmoid
from tflconv.ir.ops.linear import Conv
from tflconv.ir.ops.movement import UpdateSlice
from tflconv.ir.types import f32, i32
from tflconv.support.diagnostics import Invalid


def _repeat_heads(x: Value, times: int) -> Value:
    batch, length, heads, width = x.shape
    repeated = broadcast_to(
        reshape(x, (batch, length * heads, 1, width)), (batch, length * heads, times, width)
    )
    return reshape(repeated, (batch, length, heads * times, width))


@lowers("LinearAttention", since=27)
def linear_attention(
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    chunk_size: int = 0,
    outputs: int,
) -> list[Value]:
    choice(update_rule, ("linear", "gated", "delta", "gated_delta"), "update_rule")
    if ("gated" in update_rule, "delta" in update_rule) != (bool(decay), bool(beta)):
        raise Invalid(f"its decay and beta inputs do not suit the rule '{update_rule}'")
    heads = v_num_heads or kv_num_heads
    q, k = by_head(cast(query, f32), q_num_heads), by_head(cast(key, f32), kv_num_heads)
    v = by_head(cast(value, f32), heads)
    if max(q_num_heads, heads) % min(q_num_heads, heads) or heads % kv_num_heads:
        raise Invalid(f"its query and key heads do not group with {heads} value heads")
    q = _repeat_heads(scaled(q, scale or None), max(heads // q_num_heads, 1))
    k = _repeat_heads(k, heads // kv_num_heads)
    batch, length, readers, width = q.shape
    shape = (batch, heads, width, v.shape[3])
    gate = decay and Exp(by_head(cast(decay, f32), heads))
    rate = beta and unsqueeze(cast(beta, f32), 3)

    def step(t: Dim, state: Value) -> list[Value]:
        """The next state, and this token's part of each result."""

        def token(x: Value) -> Value:
            return reshape(narrow(x, 1, t, 1), (batch, *x.shape[2:]))

        if gate:
            state = state * unsqueeze(token(gate), 3)
        update = unsqueeze(token(v), 2)
        if rate:
            update = unsqueeze(token(rate), 3) * (update - unsqueeze(token(k), 2) @ state)
        state = reshape(state + unsqueeze(token(k), 3) * update, shape)
        read = reshape(token(q), (batch, heads, readers // heads, width)) @ state
        return [state, reshape(read, (batch, 1, readers * shape[3])), unsqueeze(state, 1)]

    def body(index: Value, state: Value, *collected: Value) -> list[Value]:
        t = size_of(index)
        state, *parts = step(t, state)
        written = (
            UpdateSlice(x, part, (1,), (t,)) for x, part in zip(collected, parts, strict=False)
        )
        return [index + 1, state, *written]

    state = reshape(cast(past, f32), shape) if past else zeros(shape, f32)
    results = [
        zeros((batch, length, readers * shape[3]), f32),
        zeros((batch, length, *shape[1:]), f32),
    ]
    if length == 1:
        state, *results = step(0, state)
    elif length != 0:
        initial = [const(0, i32), state, *results[: 2 if outputs > 2 else 1]]
        _, state, *results = loop(initial, lambda index, *_: index < length, body)
    y, *trajectory = results
    return [cast(y, query.dtype), *(cast(x, (past or query).dtype) for x in (state, *trajectory))]


@lowers("CausalConvWithState", since=27)
def causal_convolution(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> list[Value]:
    choice(activation, ("none", "silu", "swish"), "activation")
    if x.rank != 3 or weights.rank != 3 or dilation < 1:
        raise Invalid(f"it cannot convolve {x.type} with {weights.type} at dilation {dilation}")
    history, length = (window_of(weights, 1)[0] - 1) * dilation, x.shape[2]
    if past and differ(past.shape[-1], history):
        raise Invalid(f"its past_state, {past.type}, does not hold {history} samples")
    padded = concat([past, x], 2) if past else pad(x, [2], [history], [0])
    state = narrow(padded, 2, length, history)
    if length == 0:
        return [x, state]
    [groups] = fixed(weights.shape[:1], "channels")
    y = Conv(
        channels_last(padded), channels_last(weights), bias, (1,), (dilation,), (0,), (0,), groups
    )
    return [channels_first(y if activation == "none" else y * Sigmoid(y)), state]


@lowers("LinearAttention", domain=MICROSOFT, limits="no `state_window`")
def microsoft_linear_attention(
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    chunk_size: int = 0,
    state_window: int = 0,
) -> list[Value]:
    """Here `kv_num_heads` counts the values' heads, and the keys may have fewer."""
    refuse(state_window=state_window)
    key_heads = key.shape[-1] * q_num_heads // query.shape[-1]
    return linear_attention(
        query,
        key,
        value,
        past,
        decay if "gated" in update_rule else None,
        beta if "delta" in update_rule else None,
        q_num_heads=q_num_heads,
        kv_num_heads=key_heads if isinstance(key_heads, int) else kv_num_heads,
        v_num_heads=kv_num_heads,
        scale=scale,
        update_rule=update_rule,
        outputs=2,
    )[:2]


@lowers("CausalConvWithState", domain=MICROSOFT, limits="one spatial axis; no `state_window`")
def microsoft_causal_convolution(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    ndim: int = 1,
    channels_last: int = 0,
    state_window: int = 0,
) -> list[Value]:
    refuse(ndim=ndim != 1, state_window=state_window)
    if not channels_last:
        return causal_convolution(x, weights, bias, past, activation=activation, dilation=dilation)

    def turned(x: Value) -> Value:
        return move_axis(reshape(x, (*x.shape[:2], weights.shape[0])), 2, 1)

    results = causal_convolution(
        turned(x), weights, bias, past and turned(past), activation=activation, dilation=dilation
    )
    return [reshape(move_axis(y, 1, 2), (y.shape[0], y.shape[2], *x.shape[2:])) for y in results]
