"""Views, copies and joins. A graph's values have no strides, so many are the identity."""

import itertools
from collections.abc import Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from symgrad import sym
from symgrad.symbol import Symbol
from symgrad.torch.aten.creation import filled, stretched
from symgrad.torch.aten.rules import Result, Scalar, Sizes, Unsupported, at_axis, axes_of, rule
from symgrad.torch.tensors import memory_order


@rule("_to_copy alias clone lift_fresh_copy", takes_complex=True)
def _(x: Symbol, *, result: Result) -> Symbol:
    return sym.real(x) if "complex" in x.dtype and "float" in result.dtype else x


@rule("detach", takes_complex=True)
def _(x: Symbol) -> Symbol:
    return sym.block_grad(x)


@rule("copy")
def _(x: Symbol, source: Symbol, non_blocking: bool, *, result: Result) -> Symbol:
    return stretched(source, result)


@rule("_unsafe_view squeeze squeeze.dim squeeze.dims view", takes_complex=True)
def _(x: Symbol, *_: Any, result: Result) -> Symbol:
    return sym.reshape(x, result.shape)


@rule("unsqueeze", takes_complex=True)
def _(x: Symbol, dim: int) -> Symbol:
    return sym.expand_dims(x, dim % (x.ndim + 1))


@rule("expand", takes_complex=True)
def _(x: Symbol, size: Sizes, *, result: Result) -> Symbol:
    return stretched(x, result)


@rule("permute", takes_complex=True)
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


@rule("constant_pad_nd")
def _(x: Symbol, pad: Sizes, value: Scalar, *, node: Any) -> Symbol:
    if not all(statically_known_true(n.meta["val"] >= 0) for n in node.all_input_nodes[1:]):
        raise Unsupported("with a width that may or may not crop")
    return _padded(x, pad, pad_value=value)


@rule("reflection_pad1d reflection_pad2d reflection_pad3d")
def _(x: Symbol, pad: Sizes) -> Symbol:
    return _padded(x, pad, mode="reflect")


@rule("replication_pad1d replication_pad2d replication_pad3d")
def _(x: Symbol, pad: Sizes) -> Symbol:
    return _padded(x, pad, mode="edge")


@rule("as_strided")
def _(x: Symbol, size: Sizes, stride: Sizes, offset: Scalar, *, result: Result, node: Any) -> Any:
    """A gather from the elements of `x` in the order of its storage, which it must span."""
    layout, view = node.args[0].meta["val"], node.meta["val"]
    order = memory_order(layout)
    first = view.storage_offset() - layout.storage_offset()
    last = first + sum((n - 1) * step for n, step in zip(view.shape, view.stride(), strict=True))
    is_within = statically_known_true(first >= 0) and statically_known_true(last < layout.numel())
    if not is_within or not layout.permute(order).is_contiguous():
        raise Unsupported("beyond the elements of its operand")
    positions = filled(result.length(first), Result("int64", (), int))
    for count, step in zip(size, stride, strict=True):
        positions = positions[..., None] + sym.arange(count) * step
    return sym.take(sym.transpose(x, order), positions)
