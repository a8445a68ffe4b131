"""The primitives under convolution and pooling: sliding windows, and sums of products.

`sizes`, `strides` and `dilations` describe a window over each of the axes from `first` on. The
windows' own axes come after all of those, and before any axes that remain.
"""

import operator
from typing import Any

import numpy as np

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import any_values, floats, numbers, same_dtype
from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Node, Value
from symgrad.ir.layout import Layout
from symgrad.ir.ops.arithmetic import add, chain
from symgrad.ir.ops.conversion import zeros_like
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reshaping import swapaxes
from symgrad.ir.ops.views import broadcast
from symgrad.ir.primitives import Contraction, Scatter, View, elementwise
from symgrad.ir.shape_rules import forwards, same_shape
from symgrad.ir.types import Ints, Shape, is_static


def _if_dense(layout: Layout, node: Node) -> Layout | None:
    return layout if layout.strides == Layout.dense(layout.shape).strides else None


@View(
    same_shape,
    same_dtype,
    restride=_if_dense,
    gradient=[lambda g, *_: g],
    public=False,
    takes_complex=True,
).define
def contiguous(data: Array) -> Array:
    """The same elements in row-major order, which takes a copy only if they lie otherwise."""
    return np.asarray(data, order="C")


def _slide(layout: Layout, first: int, sizes: Ints, strides: Ints, dilations: Ints) -> Layout:
    stop = first + len(sizes)
    lengths, steps = layout.shape[first:stop], layout.strides[first:stop]
    spans = [dilation * (size - 1) + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    if any(span > length for span, length in zip(spans, lengths, strict=True)):
        raise TypeMismatch(
            f"a window that spans {tuple(spans)} is larger than its input, {lengths}"
        )
    counts = [
        (n - span) // stride + 1 for n, span, stride in zip(lengths, spans, strides, strict=True)
    ]
    between, within = (map(operator.mul, steps, spacing) for spacing in (strides, dilations))
    return Layout.of(
        (*layout.shape[:first], *counts, *sizes, *layout.shape[stop:]),
        (*layout.strides[:first], *between, *within, *layout.strides[stop:]),
        layout.offset,
    )


def _restride(layout: Layout, node: Node) -> Layout:
    return _slide(layout, **node.attrs)


def _windowed(data: Any, **window: Any) -> Shape:
    if not is_static(data):
        return (None,) * (len(data) + len(window["sizes"]))
    return _slide(Layout.dense(data), **window).shape


@View(
    forwards(_windowed),
    same_dtype,
    restride=_restride,
    public=False,
    takes_complex=True,
).define
def windows(data: Array, first: int, sizes: Ints, strides: Ints, dilations: Ints) -> Array:
    """Every window that fits, as a view."""
    shape, steps, *_ = _slide(Layout(data.shape, data.strides), first, sizes, strides, dilations)
    return np.lib.stride_tricks.as_strided(data, shape, steps, writeable=False)


def _overlapped(t: Typing) -> None:
    t.out.unify_shape(base := t["base"].shape)
    if base is not None:
        t["patches"].unify_shape(_windowed(base, **t.attrs))


@Scatter(
    _overlapped,
    any_values,
    step=add,
    targets=_restride,
    gradient=[lambda g, *_, **__: g, lambda g, *_, **window: windows(g, **window)],
    public=False,
    takes_complex=True,
).define
def overlap_add(
    base: Array, patches: Array, first: int, sizes: Ints, strides: Ints, dilations: Ints
) -> Array:
    """`base`, with each patch added to its window: the adjoint of `windows`."""
    result = np.array(base, order="C")
    shape, steps, *_ = _slide(Layout(base.shape, result.strides), first, sizes, strides, dilations)
    targets = np.lib.stride_tricks.as_strided(result, shape, steps)
    for offset in np.ndindex(*sizes):
        cell: tuple[Any, ...] = (*[slice(None)] * (first + len(sizes)), *offset)
        targets[cell] += patches[cell]
    return result


windows.gradient_of("data")(
    lambda g, out, data, **window: overlap_add(zeros_like(data), g, **window)
)


@elementwise(
    floats,
    gradient=[lambda g, out, a, b: chain(g, b), lambda g, out, a, b: chain(g, a)],
    public=False,
)
def product_term(lhs: Array, rhs: Array) -> Any:
    """`lhs * rhs` as a term of a matmul or a convolution, which its sum may take in unrounded."""
    return lhs * rhs


def _summed(lhs: Shape, rhs: Shape, axes: Ints) -> Shape:
    if lhs[:-2] != rhs[:-2] or lhs[-1] != rhs[-2]:
        raise TypeMismatch("the stacks must have one shape, and matrices that can be multiplied")
    return (*(1 if axis in axes else n for axis, n in enumerate(lhs[:-2])), lhs[-2], rhs[-1])


@Contraction(forwards(_summed), numbers, public=False).define
def contract_sum(lhs: Array, rhs: Array, axes: Ints) -> Any:
    """`contract`, summed over some batch axes, which stay with length 1. No term is stored."""
    return (lhs @ rhs).sum(axes, lhs.dtype, keepdims=True)


@contract_sum.gradient_of("lhs", typed=True)
def _(g: Value, out: Value, lhs: Value, rhs: Value, axes: Ints) -> Value:
    return contract(broadcast(g, lhs.shape[:-2] + g.shape[-2:]), swapaxes(rhs, -1, -2))


@contract_sum.gradient_of("rhs", typed=True)
def _(g: Value, out: Value, lhs: Value, rhs: Value, axes: Ints) -> Value:
    return contract(swapaxes(lhs, -1, -2), broadcast(g, lhs.shape[:-2] + g.shape[-2:]))
