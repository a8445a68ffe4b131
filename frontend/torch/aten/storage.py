"""Operators that see a tensor's storage, of which only torch knows the layout."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from symgrad import sym
from symgrad.ir.ops.views import inverse_permutation
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import Result, Sizes, Unsupported, rule
from symgrad.torch.tensors import memory_order


def _stored(x: Symbol, layout: Any) -> Symbol:
    """The elements of `x` in the order of its storage."""
    order = memory_order(layout)
    if not layout.permute(order).is_contiguous():
        raise Unsupported("of a tensor with gaps in its storage")
    return sym.reshape(sym.transpose(x, order), -1)


def _strided(layout: Any, size: Sizes, stride: Sizes, offset: Any, result: Result) -> Any:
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
    return sym.transpose(
        sym.reshape(written, [x.shape[axis] for axis in order]), inverse_permutation(order)
    )


@rule("resize")
def _(x: Symbol, size: Sizes, *, memory_format: Any, examples: Sequence[Any]) -> Symbol:
    """Elements that torch leaves uninitialised are zeros."""
    if memory_format not in (None, torch.contiguous_format):
        raise Unsupported(f"with {memory_format}")
    count = math.prod(size)
    return sym.reshape(sym.pad(_stored(x, examples[0]), [(0, count)])[:count], size)
