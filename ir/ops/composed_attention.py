"""Attention as a composition of matmuls and a softmax: the definition that every target can run."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from symgrad.ir import body  # as a module, since it imports the operators in turn
from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import chain, minimum
from symgrad.ir.ops.length_arithmetic import applied, as_float, counting_dtype, weak
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.products import matmul
from symgrad.ir.ops.reductions import exp_shift, reduce_sum, sum_
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.special import exp, sqrt
from symgrad.ir.ops.views import concatenate, reshape_to, slice_axis, transpose
from symgrad.ir.registry import OPERATORS
from symgrad.ir.shape_rules import same_shape
from symgrad.ir.sizes import greatest, is_symbolic, least
from symgrad.ir.types import TensorType

MOST_SCORES = 512 * 512  # per head; up to here, storing scores beats recomputing them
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


def dropout_bits(start: Any, step: Any, key: Any) -> Any:
    """32 random bits for one weight, from its query's two seeds and its key's position.

    All are uint32, as values or as a kernel's registers. The mixer is MurmurHash3's finaliser.
    """
    word = key * (step | 1) + start
    word = (word ^ word >> 16) * 0x85EBCA6B
    word = (word ^ word >> 13) * 0xC2B2AE35
    return word ^ word >> 16


def dropout_threshold(rate: float) -> int:
    """A weight is dropped if its bits are below this."""
    return min(round(rate * 2**32), 2**32 - 1)


def _attend(given: Operands, scale: float | None, dropout: float) -> Value:
    features = as_float(greatest(given["q"].shape[-1], 1))
    factor = weak(1 / applied(sqrt, features) if scale is None else scale)
    scores = matmul(given["q"], given["k"], transpose_b=True) * factor
    if (mask := given.get("mask")) is not None:
        scores = scores + mask if mask.dtype.is_float else where(mask, scores, -math.inf)
    if (last := given.get("last")) is not None:
        scores = where(iota(scores.shape[-1], last.dtype) <= last, scores, -math.inf)
    weights = attention_weights(scores)
    if (seeds := given.get("seeds")) is not None:
        start, step = (slice_axis(seeds, -1, at, 1) for at in range(2))
        bits = dropout_bits(start, step, iota(scores.shape[-1], DType.uint32))
        weights = where(bits < dropout_threshold(dropout), 0, weights * (1 / (1 - dropout)))
    return matmul(weights, given["v"])


def _attend_in_blocks(rows: Operands, shared: Operands, size: int, *options: Any) -> Value:
    """Attends in a loop over blocks of `size` queries, whose gradient recomputes each block.

    `rows` are the operands that have a row per query, and `shared` the others.
    """
    queries = rows["q"].shape[-2]

    def blocks(x: Value) -> Value:
        cut = reshape_to(x, (*x.shape[:-2], queries // size, size, x.shape[-1]))
        return transpose(cut, (x.ndim - 2, *range(x.ndim - 2), x.ndim - 1, x.ndim))

    def iteration(*parameters: Value) -> list[Value]:
        return [_attend(dict(zip([*rows, *shared], parameters, strict=True)), *options)]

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


def composed_attention(given: Operands, causal: bool, scale: float | None, dropout: float) -> Value:
    """`given` has `q`, `k` and `v`, and may have any of these, whose leading axes broadcast:

    mask    (..., queries, keys)
    offset  (..., 1, 1)         where the first query is among the keys, from `-queries` to `keys`
    length  (..., 1, 1)         how many keys there are, at most `keys`; the rest count as zeros
    seeds   (..., queries, 2)   for dropout
    """
    queries, keys = given["q"].shape[-2], given["k"].shape[-2]
    rows: Operands = {role: given[role] for role in ("q", "seeds") if role in given}
    shared = {role: given[role] for role in "kv"}
    if (mask := given.get("mask")) is not None:
        (shared if mask.shape[-2] == 1 else rows)["mask"] = mask
    if causal:
        own = reshape_to(iota(queries, counting_dtype(queries + keys)), (queries, 1))
        rows["last"] = own + given["offset"] if "offset" in given else own
    if (length := given.get("length")) is not None:
        is_held = reshape_to(iota(keys, length.dtype), (keys, 1)) < length
        shared |= {role: where(is_held, given[role], 0) for role in "kv"}
        if causal:
            rows["last"] = minimum(rows["last"], length - 1)
        else:
            shared["last"] = length - 1
    is_triangular = causal and "offset" not in given

    def band(start: int, stop: int, block: int | None = None) -> Value:
        own = {role: slice_axis(x, -2, start, stop - start) for role, x in rows.items()}
        own, seen = (_first_keys(each, stop if is_triangular else keys) for each in (own, shared))
        if block is None:
            return _attend(own | seen, scale, dropout)
        return _attend_in_blocks(own, seen, block, scale, dropout)

    if queries * keys <= MOST_SCORES or queries <= _BLOCK:
        parts = [band(*ends) for ends in _bands(queries, is_triangular, _ALIGNED, _SHORTEST_BAND)]
    else:
        # A symbolic remainder keeps two queries, or else 0 and 1 would each need a variant.
        whole = (queries - 2 * is_symbolic(queries)) // _BLOCK * _BLOCK
        bands = _bands(whole, is_triangular, _BLOCK, _SHORTEST_LOOP)
        parts = [band(*ends, _BLOCK) for ends in bands]
        if whole < queries:
            parts.append(band(whole, queries, queries - whole))
    return concatenate(parts, axis=-2)
