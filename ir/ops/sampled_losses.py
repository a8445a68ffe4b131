"""Losses over a large vocabulary that score only the true word and a few sampled ones.

Args:
    data: A row of features `x` for each example, (N, F).
    label: The true words, (N,). Here and in `samples`, a word that is negative or too large raises
        `IndexError`, unless its row is ignored.
    weight: A row for each word, (words, F).
    samples: The sampled words, (N, k).
    reduction: Whether to give the `'mean'` of the losses, their `'sum'`, or with `'none'` each one.
"""

import math

from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import Domain, check_fits, promote
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.activations import log_softmax, softplus
from symgrad.ir.ops.arithmetic import maximum
from symgrad.ir.ops.conversion import checked_label
from symgrad.ir.ops.logic import not_equal, where
from symgrad.ir.ops.losses import Reduce, learn_loss_shape, reduced
from symgrad.ir.ops.reductions import logsumexp, sum_
from symgrad.ir.ops.reshaping import expand_dims
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.special import exp, log1p
from symgrad.ir.ops.taking import take_at
from symgrad.ir.ops.views import concatenate, reshape_to
from symgrad.ir.types import Dim


def _sampled_shapes(t: Typing) -> None:
    ranks = {"data": 2, "label": 1, "weight": 2, "samples": 2}
    rows: Dim = None
    features: Dim = None
    for role, rank in ranks.items():
        if (shape := t[role].shape) is None:
            continue
        if len(shape) != rank:
            raise TypeMismatch(
                "needs (N, F) data, (N,) labels, a (words, F) weight and (N, k) samples"
            )
        if role != "weight":
            rows = same_dim(rows, shape[0])
        elif shape[0] == 0:
            raise TypeMismatch("needs at least one word")
        if role in ("data", "weight"):
            features = same_dim(features, shape[1])
    t["data"].unify_shape((rows, features))
    t["label"].unify_shape((rows,))
    t["weight"].unify_shape((None, features))
    t["samples"].unify_shape((rows, None))
    learn_loss_shape(t, (rows,))


def _sampled_dtypes(t: Typing) -> None:
    if DType.bool in (t["label"].dtype, t["samples"].dtype):
        raise TypeMismatch("a word is a whole number, not a bool")
    check_fits(t.attrs.get("ignore_index") or 0, DType.int64)
    promote([t["data"], t["weight"]], t.out, Domain.FLOATS)


def _as_column(values: Value) -> Value:
    return reshape_to(values, (values.size, 1))


def _scores(data: Value, label: Value, weight: Value, samples: Value) -> tuple[Value, Value]:
    """The (N, 1 + k) scores of each row's words, and which column holds the true one's."""
    words = [checked_label(ids, weight.shape[0]) for ids in (_as_column(label), samples)]
    scores = sum_(take_at(weight, concatenate(words), 0) * expand_dims(data, 1), 2)
    return scores, iota(scores.shape[1]) < 1


@composition(_sampled_shapes, _sampled_dtypes)
def negative_sampling_loss(
    data: Value,
    label: Value,
    weight: Value,
    samples: Value,
    ignore_index: int | None = -1,
    reduction: Reduce = "sum",
) -> Value:
    """The negative sampling loss of word2vec.

    For each row it is `softplus(-x . weight[label])`, plus `softplus(x . weight[s])` for each
    sample `s`.

    Args:
        ignore_index: A label whose row gives 0, and which the mean does not count.

    Returns:
        A scalar, or with `'none'` a vector (N,).
    """
    counted = True if ignore_index is None else _as_column(not_equal(label, ignore_index))
    label, samples = where(counted, _as_column(label), 0), where(counted, samples, 0)
    scores, is_true = _scores(data, label, weight, samples)
    losses = sum_(where(counted, softplus(where(is_true, -scores, scores)), 0), 1)
    if reduction == "mean" and ignore_index is not None:
        return sum_(losses) / maximum(sum_(counted), 1)
    return reduced(losses, reduction)


@composition(_sampled_shapes, _sampled_dtypes)
def black_out_loss(
    data: Value, label: Value, weight: Value, samples: Value, reduction: Reduce = "mean"
) -> Value:
    """The BlackOut loss: for each row, `-log(p[label])` less `log(1 - p[s])` for each sample.

    `p` is the softmax of the scores `x . weight[word]` over the row's label and samples.

    Returns:
        A scalar, or with `'none'` a vector (N,).
    """
    scores, is_true = _scores(data, label, weight, samples)
    log_p = log_softmax(scores)
    # `1 - p` cancels near 1. At most one word of a row is there, and the others sum to the rest.
    dominates = log_p > math.log(0.75)
    log_others = logsumexp(where(dominates, -math.inf, log_p), 1, keepdims=True)
    log_rest = where(dominates, log_others, log1p(-exp(log_p)))
    return reduced(-sum_(where(is_true, log_p, log_rest), 1), reduction)
