"""Views, copies and joins. A graph's values have no strides, so many are the identity."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from symgrad import sym
from symgrad.symbol import Symbol
from symgrad.torch.aten.creation import stretched
from symgrad.torch.aten.rules import Result, Scalar, Sizes, Unsupported, at_axis, axes_of, pullback, rule, with_gradient_of
from symgrad.torch.tensors import inverse, memory_order


@rule("_to_copy alias clone lift_fresh_copy", takes_complex=True)
def _copied(x: Symbol, *, result: Result) -> Symbol:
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
    return sym.transpose(stored, inverse(order))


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


def _padded(x: Symbol, pad: Sizes, **how: Any) -> Symbol:
    """torch lists the widths from the last axis backwards, and a negative one crops."""
    pairs = [(0, 0)] * (x.ndim - len(pad) // 2) + [*zip(pad[::2], pad[1::2], strict=True)][::-1]
    crops = [[-n if isinstance(n, int) and n < 0 else 0 for n in pair] for pair in pairs]
    widths = [(a + c, b + d) for (a, b), (c, d) in zip(pairs, crops, strict=True)]
    padded = sym.pad(x, widths, **how) if pad else x
    if not any(map(any, crops)):
        return padded
    return padded[(*(slice(before, -after or None) for before, after in crops),)]


@rule("constant_pad_nd", takes_complex=True)
def _(x: Symbol, pad: Sizes, value: Scalar, *, examples: Sequence[Any]) -> Symbol:
    if not all(isinstance(n, int) or statically_known_true(n >= 0) for n in examples[1]):
        raise Unsupported("with a width that may or may not crop")
    return _padded(x, pad, pad_value=value)


def _continuing(name: str, mode: str) -> None:
    @rule(" ".join(f"{name}_pad{rank}d" for rank in (1, 2, 3)))
    def continued(x: Symbol, pad: Sizes) -> Any:
        return _padded(x, pad, mode=mode)

    @rule(" ".join(f"{name}_pad{rank}d_backward" for rank in (1, 2, 3)))
    def _(g: Symbol, x: Symbol, pad: Sizes) -> Symbol:
        return pullback(lambda x: continued(x, pad), g, x)[0]


_continuing("reflection", "reflect")
_continuing("replication", "edge")


def _stored(x: Symbol, layout: Any) -> Symbol:
    """The elements of `x` in the order of its storage."""
    order = memory_order(layout)
    if not layout.permute(order).is_contiguous():
        raise Unsupported("of a tensor with gaps in its storage")
    return sym.reshape(sym.transpose(x, order), -1)


def _strided(layout: Any, size: Sizes, stride: Sizes, offset: Any, result: Result) -> Symbol:
    """The positions in `_stored` that a view reads. The arguments hold torch's own numbers."""
    first = 0 if offset is None else offset - layout.storage_offset()
    last = first + sum((n - 1) * step for n, step in zip(size, stride, strict=True))
    if not (statically_known_true(first >= 0) and statically_known_true(last < layout.numel())):
        raise Unsupported("beyond the elements of its operand")
    positions = sym.cast(result.length(first), "int64")
    for count, step in zip(size, stride, strict=True):
        positions = positions[..., None] + sym.arange(result.length(count)) * result.length(step)
    return positions


@rule("as_strided as_strided_copy")
def _(x: Symbol, *_: Any, result: Result, examples: Sequence[Any]) -> Symbol:
    layout, size, stride, offset = examples
    return sym.take(_stored(x, layout), _strided(layout, size, stride, offset, result))


@rule("as_strided_scatter")
def _(x: Symbol, part: Symbol, *_: Any, result: Result, examples: Sequence[Any]) -> Symbol:
    layout, _, size, stride, offset = examples
    written = sym.set_item(_stored(x, layout), _strided(layout, size, stride, offset, result), part)
    order = memory_order(layout)
    return sym.transpose(sym.reshape(written, [x.shape[axis] for axis in order]), inverse(order))


@rule("resize")
def _(x: Symbol, size: Sizes, *, memory_format: Any, examples: Sequence[Any]) -> Symbol:
    """Elements that torch leaves uninitialised are zeros."""
    if memory_format not in (None, torch.contiguous_format):
        raise Unsupported(f"with {memory_format}")
    count = math.prod(size)
    return sym.reshape(sym.pad(_stored(x, examples[0]), [(0, count)])[:count], size)
