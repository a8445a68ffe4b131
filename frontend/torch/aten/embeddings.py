"""Lookups of rows, one by one or in bags."""

from typing import Any

import symgrad.numpy as snp
from symgrad import sym
from symgrad.symbol import Symbol
from symgrad.torch.aten.indexing import not_negative
from symgrad.torch.aten.rules import (
    Result,
    Scalar,
    Unsupported,
    frozen_where,
    pullback,
    rule,
    with_gradient_of,
)

_SUM, _MEAN, _MAX = range(3)


@rule("embedding")
def _embedding(
    weight: Symbol, indices: Symbol, padding_idx: int, by_frequency: bool, sparse: bool = False
) -> Symbol:
    """The row `padding_idx` is read like any other, but gets no gradient."""
    indices = not_negative(indices, weight.shape[0])
    rows = sym.embedding(indices, weight)
    if padding_idx >= 0:
        rows = frozen_where(sym.equal(indices, padding_idx)[..., None], rows)
    if not by_frequency:
        return rows
    listed = sym.reshape(indices, -1)
    counts = sym.segment_sum(sym.ones_like(listed), listed, weight.shape[0])
    return with_gradient_of(lambda: rows / counts[indices][..., None], rows)


@rule("embedding_dense_backward")
def _(g: Symbol, indices: Symbol, rows: Scalar, padding_idx: int, by_frequency: bool) -> Symbol:
    table = sym.zeros((rows, g.shape[-1]), g.dtype)
    return pullback(lambda w: _embedding(w, indices, padding_idx, by_frequency), g, table)[0]


def _bags(indices: Symbol, offsets: Symbol, padding_idx: int = -1) -> Symbol:
    """The bag that each index is in, or -1 for padding."""
    bags = snp.searchsorted(offsets, sym.arange(indices.shape[0]), "right") - 1
    return sym.where(sym.equal(indices, padding_idx), -1, bags)


def _pooled(rows: Symbol, bags: Symbol, count: Scalar, mode: int, scales: Symbol | None) -> Any:
    pool = sym.segment_sum if mode == _SUM else sym.segment_mean
    return pool(rows if scales is None else rows * scales[:, None], bags, count, mode="drop")


def _greatest(weight: Symbol, chosen: Symbol, sizes: Symbol) -> Symbol:
    """`chosen` has a row's number for each bag and feature. An empty bag gives zeros."""
    return sym.where(sizes[:, None] > 0, sym.take_along_axis(weight, chosen, 0), 0)


@rule("_embedding_bag _embedding_bag_forward_only")
def _(
    weight: Symbol,
    indices: Symbol,
    offsets: Symbol,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    scales: Symbol | None,
    include_last_offset: bool,
    padding_idx: int,
    *,
    result: Result,
) -> list[Symbol]:
    if by_frequency:
        raise Unsupported("with scale_grad_by_freq")
    count, bags = result.shape[0], _bags(indices, offsets, padding_idx)
    rows = _embedding(weight, indices, -1, by_frequency=False)
    sizes = sym.segment_sum(sym.ones_like(bags), bags, count, mode="drop")
    if mode != _MAX:
        pooled = _pooled(rows, bags, count, mode, scales)
        return [pooled, _bags(indices, offsets), sizes, sym.zeros_like(sizes)]
    peaks = sym.take(sym.segment_max(rows, bags, count, mode="drop"), bags, 0, mode="clip")
    places = sym.where(rows < peaks, indices.shape[0], sym.arange(indices.shape[0])[:, None])
    first = sym.segment_min(places, bags, count, mode="drop")
    chosen = sym.where(sizes[:, None] > 0, sym.take(indices, first, mode="clip"), 0)
    return [_greatest(weight, chosen, sizes), _bags(indices, offsets), sizes, chosen]


@rule("_embedding_bag_backward")
def _(
    g: Symbol,
    indices: Symbol,
    offsets: Symbol,
    offset2bag: Symbol,
    sizes: Symbol,
    chosen: Symbol,
    rows: Scalar,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    scales: Symbol | None,
    padding_idx: int,
) -> Symbol:
    if by_frequency:
        raise Unsupported("with scale_grad_by_freq")

    def bagged(weight: Symbol) -> Any:
        if mode == _MAX:
            return _greatest(weight, chosen, sizes)
        bags = _bags(indices, offsets, padding_idx)
        return _pooled(sym.embedding(indices, weight), bags, g.shape[0], mode, scales)

    return pullback(bagged, g, sym.zeros((rows, g.shape[1]), g.dtype))[0]


@rule("_embedding_bag_per_sample_weights_backward")
def _(
    g: Symbol,
    weight: Symbol,
    indices: Symbol,
    offsets: Symbol,
    offset2bag: Symbol,
    mode: int,
    padding_idx: int,
) -> Symbol:
    rows, bags = sym.embedding(indices, weight), _bags(indices, offsets, padding_idx)
    scales = sym.zeros(indices.shape, g.dtype)
    return pullback(lambda scales: _pooled(rows, bags, g.shape[0], mode, scales), g, scales)[0]
