"""Reductions, and their running forms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from symgrad import sym
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import Result, Scalar, axes_of, rule, selected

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
    shape = [*(x.shape[axis] for axis in rest), math.prod(x.shape[axis] for axis in axes)]
    rows = sym.reshape(sym.transpose(x, [*rest, *axes]), shape)
    return sym.reshape(sym.norm(rows, order, -1), result.shape)


@rule("dist", promotes=True)
def _(x: Symbol, y: Symbol, order: Scalar) -> Symbol:
    return sym.norm(sym.reshape(x - y, -1), order)


def _running(step: Callable[[Any, Any], Any], first: Any, xs: Any) -> Any:
    """The states that `step` goes through along axis 0."""
    return sym.scan(lambda state, x: (step(state, x),) * 2, first, xs)[1]


def _extreme(name: str, position_of: Callable[..., Any], beats: Callable[..., Symbol]) -> None:
    @rule(f"arg{name}", needs_an_axis=True)
    def _(x: Symbol, dim: int | None, keepdim: bool) -> Any:
        return position_of(x, dim, keepdim)

    @rule(f"{name}.dim", needs_an_axis=True)
    def _(x: Symbol, dim: int, keepdim: bool) -> list[Symbol]:
        """The first of several equal elements takes the whole gradient."""
        return selected(x, position_of(x, dim, keepdims=True), dim, keepdim)

    @rule(f"cum{name}", needs_an_axis=True)
    def _(x: Symbol, dim: int) -> list[Symbol]:
        """Here the last of several equal elements does."""

        def step(best: Any, entry: Any) -> Any:
            is_better = beats(entry[0], best[0]) | sym.isnan(entry[0])
            return (*(sym.where(is_better, *pair) for pair in zip(entry, best, strict=True)),)

        rows = sym.moveaxis(sym.block_grad(x), dim, 0)
        first = rows[0], sym.zeros(rows.shape[1:], "int64")
        _, positions = _running(step, first, (rows, sym.arange(rows.shape[0])))
        return selected(x, sym.moveaxis(positions, 0, dim), dim)


_extreme("max", sym.argmax, sym.greater_equal)
_extreme("min", sym.argmin, sym.less_equal)


@rule("cumsum", needs_an_axis=True)
def _(x: Symbol, dim: int, *, result: Result) -> Symbol:
    return sym.cumsum(sym.cast(x, result.dtype), dim)


@rule("cumprod", needs_an_axis=True)
def _(x: Symbol, dim: int, *, result: Result) -> Symbol:
    return sym.cumprod(sym.cast(x, result.dtype), dim)


@rule("logcumsumexp", promotes=True, needs_an_axis=True)
def _(x: Symbol, dim: int) -> Any:
    rows = sym.moveaxis(x, dim, 0)
    return sym.moveaxis(_running(sym.logaddexp, sym.full_like(rows[0], -math.inf), rows), 0, dim)
