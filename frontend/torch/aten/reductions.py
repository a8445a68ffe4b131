"""Reductions, running sums and sorting."""

from collections.abc import Callable, Sequence
from typing import Any

from symgrad import sym
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import Result, Scalar, at_axis, axes_of, rule

_Dims = Sequence[int] | int | None


def _accumulating(names: str, reduce: Callable[..., Any], **facts: bool) -> None:
    @rule(names, **facts)
    def _(x: Symbol, dims: _Dims = None, keepdim: bool = False, *, result: Result) -> Any:
        return reduce(sym.cast(x, result.dtype), axes_of(x, dims), keepdim)


_accumulating("sum sum.dim_IntList", sym.sum, takes_complex=True)
_accumulating("mean mean.dim", sym.mean, takes_complex=True)
_accumulating("prod prod.dim_int", sym.prod)
_accumulating("amax max", sym.max)
_accumulating("amin min", sym.min)
_accumulating("any any.dim", sym.any)


@rule("any.dims")
def _(x: Symbol, dims: Sequence[int] | None, keepdim: bool) -> Symbol:
    return sym.not_equal(x, 0) if dims == [] else sym.any(x, axes_of(x, dims), keepdim)


@rule("var.correction", promotes=True)
def _variance(x: Symbol, dims: _Dims, *, correction: Scalar, keepdim: bool) -> Symbol:
    return sym.var(x, axes_of(x, dims), keepdim, 1 if correction is None else correction)


@rule("var.dim", promotes=True)
def _(x: Symbol, dims: _Dims, unbiased: bool, keepdim: bool) -> Symbol:
    return _variance(x, dims, correction=int(unbiased), keepdim=keepdim)


@rule("var_mean.correction", promotes=True)
def _(x: Symbol, dims: _Dims, *, correction: Scalar, keepdim: bool) -> list[Symbol]:
    variance = _variance(x, dims, correction=correction, keepdim=keepdim)
    return [variance, sym.mean(x, axes_of(x, dims), keepdim)]


@rule("linalg_vector_norm", promotes=True, needs_an_axis=True)
def _(x: Symbol, order: Scalar, dims: _Dims, keepdim: bool, *, result: Result) -> Symbol:
    axes = axes_of(x, dims)
    if len(axes) == 1:
        return sym.norm(x, order, axes[0], keepdim)
    rest = [axis for axis in range(x.ndim) if axis not in axes]
    rows = sym.reshape(sym.transpose(x, [*rest, *axes]), [*(x.shape[axis] for axis in rest), -1])
    return sym.reshape(sym.norm(rows, order, -1), result.shape)


def _extreme(name: str, position_of: Callable[..., Any]) -> None:
    @rule(f"arg{name}", needs_an_axis=True)
    def _(x: Symbol, dim: int | None, keepdim: bool) -> Any:
        return position_of(x, dim, keepdim)

    @rule(f"{name}.dim", needs_an_axis=True)
    def _(x: Symbol, dim: int, keepdim: bool) -> list[Symbol]:
        """The first of several equal elements takes the whole gradient."""
        position = position_of(x, dim, keepdims=True)
        both = [sym.take_along_axis(x, position, dim), position]
        return both if keepdim else [sym.squeeze(each, dim) for each in both]


_extreme("max", sym.argmax)
_extreme("min", sym.argmin)


@rule("cumsum", needs_an_axis=True)
def _(x: Symbol, dim: int, *, result: Result) -> Symbol:
    return sym.cumsum(sym.cast(x, result.dtype), dim)


@rule("cumprod", needs_an_axis=True)
def _(x: Symbol, dim: int, *, result: Result) -> Symbol:
    return sym.cumprod(sym.cast(x, result.dtype), dim)


@rule("sort", needs_an_axis=True)
def _sort(x: Symbol, dim: int, descending: bool) -> list[Symbol]:
    order = sym.top_k(x, x.shape[dim], dim)[1] if descending else sym.argsort(x, dim)
    return [sym.take_along_axis(x, order, dim), order]


@rule("sort.stable", needs_an_axis=True)
def _(x: Symbol, *, stable: bool | None, dim: int, descending: bool) -> list[Symbol]:
    return _sort(x, dim, descending)


@rule("topk", needs_an_axis=True)
def _(x: Symbol, k: Scalar, dim: int, largest: bool, is_sorted: bool) -> list[Symbol]:
    if largest:
        return [*sym.top_k(x, k, dim)]
    return [each[at_axis(x, dim, slice(k))] for each in _sort(x, dim, descending=False)]
