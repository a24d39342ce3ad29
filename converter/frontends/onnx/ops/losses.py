"""Classification losses."""

from tflconv.frontends.onnx.ops.activations import log_softmax
from tflconv.frontends.onnx.ops.normalization import at_least_float32
from tflconv.frontends.onnx.registry import NEWEST_OPSET, choice, lowers
from tflconv.ir.build import along, cast, equal, iota, not_equal, total, unsqueeze, where
from tflconv.ir.node import Value
from tflconv.ir.types import i64
from tflconv.support.diagnostics import Invalid


@lowers("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Value,
    target: Value,
    weight: Value | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int | None = None,
) -> Value:
    choice(reduction, ("none", "sum", "mean"), "reduction")
    if x.rank < 2 or target.rank != x.rank - 1:
        raise Invalid(f"the labels {target.type} do not fit the scores {x.type}")
    wide = at_least_float32(x)
    labels = unsqueeze(cast(target, i64), 1)
    chosen = equal(labels, along(iota(x.shape[1], i64), 1, x.rank))
    if ignore_index is not None:
        chosen = chosen & not_equal(labels, ignore_index)
    weights = cast(chosen, wide.dtype)
    if weight:
        weights = weights * along(cast(weight, wide.dtype), 1, x.rank)
    axes = [1] if reduction == "none" else range(x.rank)
    loss = -total(where(chosen, wide, 0) * weights, axes, keepdims=False)
    if reduction == "mean":
        loss = loss / total(weights, axes, keepdims=False)
    return cast(loss, x.dtype)


@lowers("SoftmaxCrossEntropyLoss")
def cross_entropy(
    scores: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int | None = None,
) -> list[Value]:
    logs = log_softmax(scores, axis=1, opset=NEWEST_OPSET)
    loss = negative_log_likelihood(
        logs, labels, weights, reduction=reduction, ignore_index=ignore_index
    )
    return [loss, logs]
