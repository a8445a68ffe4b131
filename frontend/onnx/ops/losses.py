"""Losses."""

from typing import Literal, TypeAlias

from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import cast, checked_label, full
from symgrad.ir.ops.logic import not_equal, where
from symgrad.ir.ops.reductions import sum_
from symgrad.ir.ops.taking import take, take_along_axis
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.shape_rules import axis_index, replaced
from symgrad.onnx.ops.activations import log_softmax
from symgrad.onnx.ops.registry import converts

_Reduction: TypeAlias = Literal["none", "sum", "mean"]


@converts("NegativeLogLikelihoodLoss")
def _negative_log_likelihood(
    scores: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: _Reduction = "mean",
) -> Value:
    counts = (
        full(labels.shape, True, "bool")
        if ignore_index is None
        else not_equal(labels, ignore_index)
    )
    labels = checked_label(where(counts, labels, 0), scores.shape[axis_index(1, scores.ndim)])
    picked = take_along_axis(scores, reshape_to(labels, replaced(scores.shape, 1, 1)), 1)
    shares = (
        cast(counts, scores.dtype) if weights is None else where(counts, take(weights, labels), 0)
    )
    losses = where(counts, -reshape_to(picked, labels.shape) * shares, 0)
    if reduction == "none":
        return losses
    wide = scores.dtype.widened
    total = sum_(cast(losses, wide))
    return cast(total if reduction == "sum" else total / sum_(cast(shares, wide)), scores.dtype)


@converts("SoftmaxCrossEntropyLoss")
def _softmax_cross_entropy(
    scores: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: _Reduction = "mean",
) -> tuple[Value, Value]:
    logs = log_softmax(scores, axis=1)
    loss = _negative_log_likelihood(
        logs, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return loss, logs
