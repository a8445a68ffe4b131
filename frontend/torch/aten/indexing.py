"""Reading and writing at indices that are tensors."""

import math
from collections.abc import Sequence
from typing import Any

import symgrad.numpy as snp
from symgrad import sym
from symgrad._expressions.indexing import update_item
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import (
    Result,
    Scalar,
    Sizes,
    frozen_where,
    in_dtype,
    pullback,
    require,
    rule,
    with_gradient_of,
)

_REDUCTIONS = {"add": "sum", "multiply": "prod", "amax": "max", "amin": "min"}


def not_negative(index: Symbol, length: Scalar) -> Symbol:
    """Outside `x[index]`, torch takes a negative index to be out of range."""
    return sym.where(index < 0, length, sym.cast(index, "int64"))


def _corner(x: Symbol, like: Symbol, whole: int | None = None) -> Symbol:
    """The start of `x`, cut to the lengths of `like` on every axis but `whole`."""
    axes = [at for at in range(x.ndim) if whole is None or at != whole % x.ndim]
    return sym.slice_like(x, like, axes) if axes else x


def _along(vector: Symbol, x: Symbol, dim: int) -> Symbol:
    """Ready to broadcast against `x`."""
    return vector[(..., *[None] * (x.ndim - 1 - dim % x.ndim))]


def _key(indices: Sequence[Symbol | None]) -> tuple[Any, ...]:
    def entry(index: Symbol | None) -> Any:
        is_mask = index is not None and index.dtype == "uint8"
        return slice(None) if index is None else sym.cast(index, "bool") if is_mask else index

    return (*map(entry, indices),)


@rule("index.Tensor _unsafe_index.Tensor", takes_complex=True)
def _(x: Symbol, indices: Sequence[Symbol | None]) -> Symbol:
    return x[_key(indices)]


@rule("index_put _unsafe_index_put")
def _index_put(
    x: Symbol, indices: Sequence[Symbol | None], values: Symbol, accumulate: bool
) -> Any:
    """Of values that go to one place the last stays, but in torch each gets its gradient."""
    key, values = _key(indices), in_dtype(values, x.dtype)
    if accumulate:
        return update_item(x, key, values, "add")
    stored = sym.set_item(x, key, values)
    if all(isinstance(entry, slice) or entry.dtype == "bool" for entry in key):
        return stored
    return with_gradient_of(
        lambda: update_item(sym.set_item(x, key, 0), key, values, "add"), stored
    )


@rule("take")
def _(x: Symbol, index: Symbol) -> Symbol:
    return sym.take(x, index)


@rule("put")
def _(x: Symbol, index: Symbol, source: Symbol, accumulate: bool, *, result: Result) -> Any:
    x, index, source = (sym.reshape(each, -1) for each in (x, index, source))
    return sym.reshape(_index_put(x, [index], source, accumulate), result.shape)


@rule("index_fill.int_Scalar index_fill.int_Tensor", needs_an_axis=True)
def _(x: Symbol, dim: int, index: Symbol, value: Scalar) -> Symbol:
    is_filled = sym.put_along_axis(sym.zeros((x.shape[dim],), "bool"), index, True, 0)
    return sym.where(_along(is_filled, x, dim), in_dtype(value, x.dtype), x)


@rule("index_select", needs_an_axis=True, takes_complex=True)
def _(x: Symbol, dim: int, index: Symbol) -> Symbol:
    return sym.take(x, not_negative(index, x.shape[dim]), dim)


@rule("gather", needs_an_axis=True)
def _(x: Symbol, dim: int, index: Symbol) -> Symbol:
    return sym.take_along_axis(_corner(x, index, dim), not_negative(index, x.shape[dim]), dim)


def _scattered(x: Symbol, dim: int, index: Symbol, source: Scalar) -> tuple[Symbol, Symbol, Symbol]:
    if isinstance(source, Symbol) and source.ndim:
        updates = _corner(source, index)
    else:
        updates = sym.broadcast_to(in_dtype(source, x.dtype), index.shape)
    return x, not_negative(index, x.shape[dim]), updates


@rule("scatter.src scatter.value", needs_an_axis=True)
def _(x: Symbol, dim: int, index: Symbol, source: Scalar) -> Symbol:
    """As in `index_put`, an update that is overwritten still gets a gradient."""
    if 0 in index.shape:
        return x
    x, index, updates = _scattered(x, dim, index, source)
    return with_gradient_of(
        lambda: sym.scatter_reduce(x, index, updates, "sum", dim, include_self=False),
        sym.put_along_axis(x, index, updates, dim),
    )


@rule("scatter_reduce.two", needs_an_axis=True)
def _scatter_reduce(
    x: Symbol, dim: int, index: Symbol, source: Symbol, reduce: str, *, include_self: bool
) -> Symbol:
    if 0 in index.shape:
        return x
    how: Any = _REDUCTIONS.get(reduce, reduce)
    x, index, updates = _scattered(x, dim, index, source)
    y = sym.scatter_reduce(x, index, updates, how, dim, include_self)
    if include_self or how not in ("max", "min"):
        return y

    def with_ties() -> Symbol:
        """An element that is left out but equals the result takes a share, which torch drops."""
        is_replaced = sym.put_along_axis(sym.zeros(x.shape, "bool"), index, True, dim)
        rivals = sym.where(sym.equal(x, y), x, -math.inf if how == "max" else math.inf)
        return sym.scatter_reduce(frozen_where(is_replaced, rivals), index, updates, how, dim)

    return with_gradient_of(with_ties, y)


@rule("scatter.reduce scatter.value_reduce", needs_an_axis=True)
def _(x: Symbol, dim: int, index: Symbol, source: Scalar, *, reduce: str) -> Symbol:
    return _scatter_reduce(x, dim, index, source, reduce, include_self=True)


@rule("index_reduce", needs_an_axis=True)
def _(x: Symbol, dim: int, index: Symbol, source: Symbol, how: str, *, include_self: bool) -> Any:
    index = sym.broadcast_to(_along(index, x, dim), source.shape)
    return _scatter_reduce(x, dim, index, source, how, include_self=include_self)


@rule("scatter_add", needs_an_axis=True)
def _(x: Symbol, dim: int, index: Symbol, source: Symbol) -> Symbol:
    return _scatter_reduce(x, dim, index, source, "sum", include_self=True)


@rule("masked_scatter")
def _(x: Symbol, mask: Symbol, source: Symbol, *, result: Result) -> Symbol:
    x, mask = (sym.broadcast_to(each, result.shape) for each in (x, mask))
    return sym.bool_scatter(sym.reshape(source, -1), mask, x)


@rule("masked_scatter_backward")
def _(g: Symbol, mask: Symbol, size: Sizes) -> Symbol:
    mask = sym.broadcast_to(mask, g.shape)
    source = sym.zeros(size, g.dtype)
    return pullback(lambda source: sym.bool_scatter(sym.reshape(source, -1), mask), g, source)[0]


@rule("masked_select")
def _(x: Symbol, mask: Symbol) -> Any:
    x, mask = (sym.reshape(each, -1) for each in snp.broadcast_arrays(x, mask))
    return x[mask]


@rule("nonzero")
def _(x: Symbol) -> Symbol:
    return sym.argwhere(x)


@rule("repeat_interleave.Tensor")
def _(repeats: Symbol, *, output_size: Scalar) -> Any:
    if output_size is None:
        return snp.repeat(sym.arange(repeats.shape[0]), repeats)
    ends = require(sym.cumsum(repeats), repeats >= 0, "a count of repeats is negative")
    ends = require(ends, sym.equal(ends[-1], output_size), "the repeats must sum to output_size")
    return snp.searchsorted(ends, sym.arange(output_size), "right")
