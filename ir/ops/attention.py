"""Scaled dot-product attention."""

import math

from symgrad.ir.constraints import Clash, Typing, same_dim
from symgrad.ir.dtype_rules import Domain, floats, promote
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import chain
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.products import matmul
from symgrad.ir.ops.reductions import exp_shift, reduce_sum, sum_
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.special import exp
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.shape_rules import broadcast_shapes, check_broadcasts, same_shape


@composition(same_shape, floats, public=False)
def attention_weights(scores: Value) -> Value:
    """`softmax` along the last axis, except that a row of nothing but `-inf` gives zeros."""
    weights = exp(scores - exp_shift(scores, scores.ndim - 1))
    total = reduce_sum(weights, scores.ndim - 1)
    return weights * where(equal(total, 0), 0, 1 / total)


@attention_weights.gradient_of("scores")
def _(g: Value, out: Value, scores: Value) -> Value:
    return chain(g - sum_(chain(g, out), -1, keepdims=True), out)


def _attention_shapes(t: Typing) -> None:
    q, k, v = t["q"].shape, t["k"].shape, t["v"].shape
    if any(shape is not None and len(shape) < 2 for shape in (q, k, v)):
        raise Clash("q, k and v each need an axis of positions and one of features")
    if q is None or k is None or v is None:
        return
    features, keys = same_dim(q[-1], k[-1]), same_dim(k[-2], v[-2])
    t["q"].learn_shape((*q[:-1], features))
    t["k"].learn_shape((*k[:-2], keys, features))
    t["v"].learn_shape((*v[:-2], keys, v[-1]))
    batch = broadcast_shapes(q[:-2], k[:-2], v[:-2])
    if (mask := t["mask"].shape) is not None:
        check_broadcasts(mask, (*batch, q[-2], keys))
    t.out.learn_shape((*batch, q[-2], v[-1]))


def _attention_dtypes(t: Typing) -> None:
    # A mask's dtype decides what it means, so an unknown one is never taken to be a float.
    operands, mask = [t["q"], t["k"], t["v"]], t["mask"]
    if mask.dtype and mask.dtype.is_integer:
        raise Clash("a mask holds bools that select, or floats that are added: cast it")
    if mask.dtype and mask.dtype.is_float:
        operands.append(mask)
    promote(operands, t.out, Domain.FLOATS)


def _up_to_diagonal(queries: int, keys: int) -> Value:
    narrow = DType.int32 if max(queries, keys) < 2**31 else DType.int64
    return iota(keys, narrow) <= reshape_to(iota(queries, narrow), (queries, 1))


@composition(_attention_shapes, _attention_dtypes)
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Value:
    """`softmax(scale * q @ k.T + mask) @ v`, on (..., length, dim), as in PyTorch.

    Leading axes, such as the heads, broadcast. `scale` defaults to `1 / sqrt(dim)`. `mask`
    broadcasts to (..., queries, keys): a bool one is true where a query may attend, and a float one
    is added. With `causal`, query i also sees no key after key i. A query that sees no key gives
    zeros.
    """
    if scale is None:
        scale = 1 / math.sqrt(max(q.shape[-1], 1))
    scores = matmul(q, k, transpose_b=True) * scale
    if mask is not None:
        scores = scores + mask if mask.dtype.is_float else where(mask, scores, -math.inf)
    if causal:
        scores = where(_up_to_diagonal(q.shape[-2], k.shape[-2]), scores, -math.inf)
    return matmul(attention_weights(scores), v)
