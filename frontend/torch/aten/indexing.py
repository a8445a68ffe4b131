"""Reading and writing at indices that are tensors."""

from collections.abc import Sequence
from typing import Any

from symgrad import sym
from symgrad._expressions.indexing import update_item
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import Result, Scalar, Unsupported, pullback, rule

_REDUCTIONS = {"amax": "max", "amin": "min"}


def _not_negative(index: Symbol, length: Scalar) -> Symbol:
    """Outside `x[index]`, torch takes a negative index to be out of range."""
    return sym.where(index < 0, length, sym.cast(index, "int64"))


def _corner(x: Symbol, like: Symbol, whole: int | None = None) -> Symbol:
    """The start of `x`, cut to the lengths of `like` on every axis but `whole`."""
    axes = [at for at in range(x.ndim) if whole is None or at != whole % x.ndim]
    return sym.slice_like(x, like, axes) if axes else x


def _key(indices: Sequence[Symbol | None]) -> tuple[Any, ...]:
    def entry(index: Symbol | None) -> Any:
        is_mask = index is not None and index.dtype == "uint8"
        return slice(None) if index is None else sym.cast(index, "bool") if is_mask else index

    return (*map(entry, indices),)


@rule("index.Tensor _unsafe_index.Tensor", takes_complex=True)
def _(x: Symbol, indices: Sequence[Symbol | None]) -> Symbol:
    return x[_key(indices)]


@rule("index_put _unsafe_index_put")
def _(x: Symbol, indices: Sequence[Symbol | None], values: Symbol, accumulate: bool) -> Any:
    if accumulate:
        return update_item(x, _key(indices), values, "add")
    return sym.set_item(x, _key(indices), sym.cast(values, x.dtype))


@rule("index_select", needs_an_axis=True, takes_complex=True)
def _(x: Symbol, dim: int, index: Symbol) -> Symbol:
    return sym.take(x, _not_negative(index, x.shape[dim]), dim)


@rule("gather", needs_an_axis=True)
def _(x: Symbol, dim: int, index: Symbol) -> Symbol:
    return sym.take_along_axis(_corner(x, index, dim), _not_negative(index, x.shape[dim]), dim)


def _scattered(x: Symbol, dim: int, index: Symbol, source: Scalar) -> tuple[Symbol, Symbol, Symbol]:
    if isinstance(source, Symbol) and source.ndim:
        updates = _corner(source, index)
    else:
        updates = sym.broadcast_to(sym.cast(source, x.dtype), index.shape)
    return x, _not_negative(index, x.shape[dim]), updates


@rule("scatter.src scatter.value", needs_an_axis=True)
def _(x: Symbol, dim: int, index: Symbol, source: Scalar) -> Symbol:
    return x if 0 in index.shape else sym.put_along_axis(*_scattered(x, dim, index, source), dim)


@rule("scatter_reduce.two", needs_an_axis=True)
def _scatter_reduce(
    x: Symbol, dim: int, index: Symbol, source: Symbol, reduce: str, *, include_self: bool
) -> Symbol:
    if 0 in index.shape:
        return x
    how = _REDUCTIONS.get(reduce, reduce)
    return sym.scatter_reduce(*_scattered(x, dim, index, source), how, dim, include_self)


@rule("scatter_add", needs_an_axis=True)
def _(x: Symbol, dim: int, index: Symbol, source: Symbol) -> Symbol:
    return _scatter_reduce(x, dim, index, source, "sum", include_self=True)


@rule("masked_scatter")
def _(x: Symbol, mask: Symbol, source: Symbol, *, result: Result) -> Symbol:
    x, mask = (sym.broadcast_to(each, result.shape) for each in (x, mask))
    return sym.bool_scatter(sym.reshape(source, -1), mask, x)


@rule("nonzero")
def _(x: Symbol) -> Symbol:
    return sym.argwhere(x)


@rule("embedding")
def _embedding(
    weight: Symbol, indices: Symbol, padding_idx: int, by_frequency: bool, sparse: bool = False
) -> Symbol:
    """The row `padding_idx` is read like any other, but gets no gradient."""
    if by_frequency:
        raise Unsupported("with scale_grad_by_freq")
    rows = sym.embedding(_not_negative(indices, weight.shape[0]), weight)
    if padding_idx < 0:
        return rows
    return sym.where(sym.equal(indices, padding_idx)[..., None], sym.block_grad(rows), rows)


@rule("embedding_dense_backward")
def _(g: Symbol, indices: Symbol, rows: Scalar, padding_idx: int, by_frequency: bool) -> Symbol:
    table = sym.zeros((rows, g.shape[-1]), g.dtype)
    return pullback(lambda w: _embedding(w, indices, padding_idx, by_frequency), g, table)[0]
