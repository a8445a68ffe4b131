"""Views, copies and joins. A graph's values have no strides, so many are the identity."""

import itertools
from collections.abc import Sequence
from typing import Any

from symgrad import sym
from symgrad.ir.ops.views import inverse_permutation
from symgrad.symbol import Symbol
from symgrad.torch.aten.creation import stretched
from symgrad.torch.aten.rules import (
    Result,
    Scalar,
    Sizes,
    at_axis,
    axes_of,
    rule,
)


@rule("_to_copy alias clone lift_fresh_copy prims::convert_element_type", takes_complex=True)
def _copied(x: Symbol, *_: Any, result: Result) -> Symbol:
    return sym.real(x) if "complex" in x.dtype and "float" in result.dtype else x


@rule("detach", takes_complex=True)
def _(x: Symbol) -> Symbol:
    return sym.block_grad(x)


@rule("copy", takes_complex=True)
def _(x: Symbol, source: Symbol, non_blocking: bool, *, result: Result) -> Symbol:
    return stretched(_copied(source, result=result), result)


@rule("_unsafe_view squeeze squeeze.dim squeeze.dims view view_copy", takes_complex=True)
def _(x: Symbol, *_: Any, result: Result) -> Symbol:
    return sym.reshape(x, result.shape)


@rule("view.dtype")
def _(x: Symbol, dtype: Any, *, result: Result) -> Symbol:
    return sym.bitcast(x, result.dtype)


@rule("unsqueeze", takes_complex=True)
def _(x: Symbol, dim: int) -> Symbol:
    return sym.expand_dims(x, dim % (x.ndim + 1))


@rule("expand", takes_complex=True)
def _(x: Symbol, size: Sizes, *, result: Result) -> Symbol:
    return stretched(x, result)


@rule("permute permute_copy", takes_complex=True)
def _(x: Symbol, dims: Sequence[int]) -> Symbol:
    return sym.transpose(x, axes_of(x, dims))


@rule("t", takes_complex=True)
def _(x: Symbol) -> Symbol:
    return sym.transpose(x)


@rule("transpose.int", takes_complex=True, needs_an_axis=True)
def _(x: Symbol, first: int, second: int) -> Symbol:
    return sym.swapaxes(x, first, second)


@rule("flip", takes_complex=True, needs_an_axis=True)
def _(x: Symbol, dims: Sequence[int]) -> Symbol:
    for dim in dims:
        x = sym.flip(x, dim)
    return x


@rule("repeat", takes_complex=True)
def _(x: Symbol, repeats: Sizes) -> Symbol:
    return sym.tile(x, repeats) if repeats else x


@rule("diagonal")
def _(x: Symbol, offset: int, first: int, second: int) -> Symbol:
    return sym.diagonal(x, offset, first, second)


@rule("diagonal_scatter")
def _(x: Symbol, part: Symbol, offset: int, first: int, second: int) -> Symbol:
    steps, axes = sym.arange(part.shape[-1]), axes_of(x, (first, second))
    order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
    key = ..., steps + max(-offset, 0), steps + max(offset, 0)
    stored = sym.set_item(sym.transpose(x, order), key, sym.cast(part, x.dtype))
    return sym.transpose(stored, inverse_permutation(order))


@rule("unfold")
def _(x: Symbol, dim: int, size: Scalar, step: Scalar) -> Symbol:
    if not x.ndim:
        return x[None]
    starts = sym.arange((x.shape[dim] - size) // step + 1) * step
    windows = sym.take(x, starts[:, None] + sym.arange(size), dim)
    return sym.moveaxis(windows, dim % x.ndim + 1, -1)


rule("tril")(lambda x, diagonal: sym.tril(x, diagonal))
rule("triu")(lambda x, diagonal: sym.triu(x, diagonal))


@rule("cat", takes_complex=True)
def _(pieces: Sequence[Symbol], dim: int, *, result: Result) -> Symbol:
    """torch skips an empty vector, whatever the rank of the rest."""
    kept = (sym.cast(x, result.dtype) for x in pieces if x.shape != (0,))
    return sym.concatenate(*kept, axis=dim)


def _range(start: Scalar, end: Scalar, step: Scalar) -> slice:
    return slice(start, None if isinstance(end, int) and end >= 2**63 - 1 else end, step)


@rule("slice.Tensor", takes_complex=True)
def _(x: Symbol, dim: int, start: Scalar, end: Scalar, step: Scalar) -> Symbol:
    return x[at_axis(x, dim, _range(start, end, step))]


@rule("slice_scatter", takes_complex=True)
def _(x: Symbol, part: Symbol, dim: int, start: Scalar, end: Scalar, step: Scalar) -> Symbol:
    return sym.set_item(x, at_axis(x, dim, _range(start, end, step)), sym.cast(part, x.dtype))


@rule("select.int", takes_complex=True)
def _(x: Symbol, dim: int, index: Scalar) -> Symbol:
    return x[at_axis(x, dim, index)]


@rule("select_scatter", takes_complex=True)
def _(x: Symbol, part: Symbol, dim: int, index: Scalar) -> Symbol:
    return sym.set_item(x, at_axis(x, dim, index), sym.cast(part, x.dtype))


@rule("split_with_sizes", takes_complex=True)
def _(x: Symbol, sizes: Sizes, dim: int) -> list[Symbol]:
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [x[at_axis(x, dim, slice(*ends))] for ends in bounds]
