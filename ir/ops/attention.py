"""Scaled dot-product attention."""

import itertools
import math
from collections.abc import Iterator

from symgrad.ir import body  # as a module, since it imports the operators in turn
from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import Domain, floats, promote
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import chain
from symgrad.ir.ops.length_arithmetic import applied, as_float, counting_dtype, weak
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.products import matmul
from symgrad.ir.ops.reductions import exp_shift, reduce_sum, sum_
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.special import exp, sqrt
from symgrad.ir.ops.views import concatenate, reshape_to, slice_axis, transpose
from symgrad.ir.registry import OPERATORS
from symgrad.ir.shape_rules import broadcast_shapes, check_broadcasts, same_shape
from symgrad.ir.sizes import greatest, is_symbolic, least
from symgrad.ir.types import TensorType

_MOST_SCORES = 512 * 512  # per head; up to here, storing scores beats recomputing them
_BLOCK = 128  # queries
_SHORTEST_BAND, _SHORTEST_LOOP = 64, 512
_BAND_COUNTS = 4, 3, 2  # each band is compiled on its own
_ALIGNED = 16  # keys, so that a band's rows are whole vectors

Operands = dict[str, Value]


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
        raise TypeMismatch("q, k and v each need an axis of positions and one of features")
    if q is None or k is None or v is None:
        return
    features, keys = same_dim(q[-1], k[-1]), same_dim(k[-2], v[-2])
    t["q"].unify_shape((*q[:-1], features))
    t["k"].unify_shape((*k[:-2], keys, features))
    t["v"].unify_shape((*v[:-2], keys, v[-1]))
    batch = broadcast_shapes(q[:-2], k[:-2], v[:-2])
    if (mask := t["mask"].shape) is not None:
        check_broadcasts(mask, (*batch, q[-2], keys))
    t.out.unify_shape((*batch, q[-2], v[-1]))


def _attention_dtypes(t: Typing) -> None:
    # A mask's dtype decides what it means, so an unknown one is never taken to be a float.
    operands, mask = [t["q"], t["k"], t["v"]], t["mask"]
    if mask.dtype and mask.dtype.is_integer:
        raise TypeMismatch("a mask holds bools that select, or floats that are added: cast it")
    if mask.dtype and mask.dtype.is_float:
        operands.append(mask)
    promote(operands, t.out, Domain.FLOATS)


def _attend(given: Operands, scale: float | None) -> Value:
    features = as_float(greatest(given["q"].shape[-1], 1))
    factor = weak(1 / applied(sqrt, features) if scale is None else scale)
    scores = matmul(given["q"], given["k"], transpose_b=True) * factor
    if (mask := given.get("mask")) is not None:
        scores = scores + mask if mask.dtype.is_float else where(mask, scores, -math.inf)
    if (positions := given.get("positions")) is not None:
        scores = where(iota(scores.shape[-1], positions.dtype) <= positions, scores, -math.inf)
    return matmul(attention_weights(scores), given["v"])


def _attend_in_blocks(rows: Operands, shared: Operands, size: int, scale: float | None) -> Value:
    """Attends in a loop over blocks of `size` queries, whose gradient recomputes each block.

    `rows` are the operands that have a row per query, and `shared` the others.
    """
    queries = rows["q"].shape[-2]

    def blocks(x: Value) -> Value:
        cut = reshape_to(x, (*x.shape[:-2], queries // size, size, x.shape[-1]))
        return transpose(cut, (x.ndim - 2, *range(x.ndim - 2), x.ndim - 1, x.ndim))

    def iteration(*parameters: Value) -> list[Value]:
        return [_attend(dict(zip([*rows, *shared], parameters, strict=True)), scale)]

    stacks = [*map(blocks, rows.values())]
    types = [TensorType(x.shape[1:], x.dtype) for x in stacks] + [x.type for x in shared.values()]
    out = OPERATORS["scan"](
        *stacks,
        *shared.values(),
        bodies=(body.body_of(types, iteration),),
        carries=0,
        scanned=len(stacks),
    )
    in_order = transpose(out, (*range(1, out.ndim - 2), 0, out.ndim - 2, out.ndim - 1))
    return reshape_to(in_order, (*out.shape[1:-2], queries, out.shape[-1]))


def _bands(queries: int, causal: bool, unit: int, shortest: int) -> Iterator[tuple[int, int]]:
    """Splits queries into ranges of whole `unit`s. A causal band skips keys past its end."""
    # Each count that a symbolic length reaches costs a variant, so it has fewer to choose from.
    counts = _BAND_COUNTS[::2] if is_symbolic(queries) else _BAND_COUNTS
    count = next((n for n in counts if causal and queries >= n * shortest), 1)
    bounds = [queries // unit * band // count * unit for band in range(count)]
    return itertools.pairwise([*bounds, queries])


def _first_keys(operands: Operands, count: int) -> Operands:
    axes = {"k": -2, "v": -2, "mask": -1}
    return {
        role: slice_axis(x, axes[role], 0, least(count, x.shape[axes[role]])) if role in axes else x
        for role, x in operands.items()
    }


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
    zeros. Past 512 x 512 scores a head, queries go in blocks, and memory is linear in the length.
    """
    queries, keys = q.shape[-2], k.shape[-2]
    rows, shared = {"q": q}, {"k": k, "v": v}
    if mask is not None:
        mask = reshape_to(mask, (1,) * (2 - mask.ndim) + mask.shape)
        (shared if mask.shape[-2] == 1 else rows)["mask"] = mask
    if causal:
        rows["positions"] = reshape_to(iota(queries, counting_dtype(queries, keys)), (queries, 1))

    def band(start: int, stop: int, block: int | None = None) -> Value:
        own = {role: slice_axis(x, -2, start, stop - start) for role, x in rows.items()}
        own, seen = (_first_keys(group, stop if causal else keys) for group in (own, shared))
        if block is None:
            return _attend(own | seen, scale)
        return _attend_in_blocks(own, seen, block, scale)

    if queries * keys <= _MOST_SCORES or queries <= _BLOCK:
        parts = [band(*ends) for ends in _bands(queries, causal, _ALIGNED, _SHORTEST_BAND)]
    else:
        # A symbolic remainder keeps two queries, or else 0 and 1 would each need a variant.
        whole = (queries - 2 * is_symbolic(queries)) // _BLOCK * _BLOCK
        parts = [band(*ends, _BLOCK) for ends in _bands(whole, causal, _BLOCK, _SHORTEST_LOOP)]
        if whole < queries:
            parts.append(band(whole, queries, queries - whole))
    return concatenate(parts, axis=-2)
