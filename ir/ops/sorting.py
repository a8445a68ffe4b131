"""Sorting. It is stable, the two zeros are equal, and every NaN is greater than infinity."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from symgrad.ir.constraints import Rule, TypeMismatch, Typing
from symgrad.ir.dtype_rules import promote, same_dtype, tie_dtypes
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import Op, composition
from symgrad.ir.ops.arithmetic import minimum
from symgrad.ir.ops.conversion import full, zeros_like
from symgrad.ir.ops.indirect import gather, scatter_sum
from symgrad.ir.ops.logic import isnan, where
from symgrad.ir.ops.reshaping import swapaxes
from symgrad.ir.ops.slicing import flip
from symgrad.ir.ops.taking import take_at
from symgrad.ir.ops.views import reshape_to, slice_axis
from symgrad.ir.primitives import Routine
from symgrad.ir.shape_rules import axis_index, forwards, replaced, same_shape, same_shape_with_axis
from symgrad.ir.sizes import is_symbolic, typical
from symgrad.ir.types import Shape, is_known, product


def _gives_positions(t: Typing) -> None:
    t.out.unify_dtype(DType.int64)


def _work(node: Node) -> float:
    data = node.inputs[0]
    return 100 * typical(data.shape[-1]) * data.dtype.itemsize


def _along_rows(dtype: Rule, differentiable: bool) -> Callable[[Callable[[Array], Array]], Op]:
    return Routine(
        same_shape, dtype, core_rank=1, work=_work, differentiable=differentiable, public=False
    ).define


@_along_rows(_gives_positions, differentiable=False)
def argsort_rows(data: Array) -> Array:
    """The positions that sort the last axis."""
    return np.argsort(data, kind="stable")


@_along_rows(same_dtype, differentiable=True)
def sort_rows(data: Array) -> Array:
    """Sorts the last axis, without the cost of tracking positions."""
    return np.sort(data, kind="stable")


@sort_rows.gradient_of("data", typed=True)
def _(g: Value, out: Value, data: Value) -> Value:
    return scatter_sum(zeros_like(g), argsort_rows(data), g, data.ndim - 1)


def _sorted_shape(t: Typing) -> None:
    if t.attrs["axis"] is not None:
        same_shape_with_axis(t)
    else:
        shape = t["data"].shape
        t.out.unify_shape((None if shape is None else product(shape),))


def _along(routine: Op, data: Value, axis: int | None) -> Value:
    if axis is None:
        return routine(reshape_to(data, [data.size]))
    return swapaxes(routine(swapaxes(data, axis, -1)), axis, -1)


@composition(_sorted_shape, same_dtype)
def sort(data: Value, axis: int | None = -1) -> Value:
    """The elements of `data` in ascending order along `axis`, with NaN last.

    An `axis` of `None` flattens first. The sort is stable and takes linear time. Each element gets
    the gradient of the place it went to.

    Example:
        >>> sym.sort(sg.Tensor([3.0, 1.0, 2.0]))
        Tensor([1., 2., 3.], float64)
    """
    return _along(sort_rows, data, axis)


@composition(_sorted_shape, _gives_positions, differentiable=False)
def argsort(data: Value, axis: int | None = -1) -> Value:
    """The int64 positions that sort `data` along `axis`. Equal elements keep their order.

    An `axis` of `None` flattens first.

    Example:
        >>> sym.argsort(sg.Tensor([3.0, 1.0, 2.0]))
        Tensor([1, 2, 0], int64)
    """
    return _along(argsort_rows, data, axis)


def _top_shape(t: Typing) -> None:
    if t.attrs["k"] < 0:
        raise TypeMismatch("k must not be negative")
    forwards(_shortened)(t)


def _shortened(data: Shape, k: int, axis: int) -> Shape:
    axis = axis_index(axis, len(data))
    if is_known(length := data[axis]) and k > length:
        raise TypeMismatch(f"cannot take {k} elements from an axis of length {length}")
    return replaced(data, axis, k)


def _top_dtypes(t: Typing) -> None:
    values, positions = t.outputs
    tie_dtypes(t["data"], values)
    positions.unify_dtype(DType.int64)


@composition(_top_shape, _top_dtypes, output_count=lambda attrs: 2)
def top_k(data: Value, k: int, axis: int = -1) -> tuple[Value, Value]:
    """The `k` greatest elements of `data` along `axis`, descending, and their int64 positions.

    NaN counts as the greatest, and on a tie the lower position comes first. It costs an `argsort`
    of the whole axis, whatever `k` is.

    Example:
        >>> sym.top_k(sg.Tensor([3.0, 1.0, 5.0]), 2)
        (Tensor([5., 3.], float64), Tensor([2, 0], int64))
    """
    axis = axis_index(axis, data.ndim)
    last = data.shape[axis] - 1
    # Negating would misplace NaN and the least integer. Reversing twice keeps ties in order.
    ascending = argsort(flip(data, axis), axis)
    positions = last - slice_axis(ascending, axis, last, k, step=-1)
    return gather(data, positions, axis), positions


def _searched(ordered: Shape, values: Shape, side: str) -> Shape:
    if len(ordered) != 1:
        raise TypeMismatch(f"only a vector can be searched, not a tensor of shape {ordered}")
    return values


def _search_dtypes(t: Typing) -> None:
    promote(t.inputs, None)
    _gives_positions(t)


@composition(forwards(_searched), _search_dtypes, gradient=[None, None], public=False)
def searchsorted(ordered: Value, values: Value, side: Literal["left", "right"] = "left") -> Value:
    """For each value, how many elements of a sorted vector are less, or on the right not more.

    It is a binary search without branches, which settles one bit of the answer in each step.
    """
    (length,) = ordered.shape
    # Four steps at a time follow the ranges of an open length, and so need no more variants.
    steps = 0
    while length >= 2**steps:
        steps += 4 if is_symbolic(length) else 1
    count = full(values.shape, 0, DType.int64)
    for step in reversed(range(steps)):
        trial = minimum(count + 2**step, length)
        last = take_at(ordered, trial - 1, 0)
        if side == "left":
            precedes = (last < values) | (isnan(values) & ~isnan(last))
        else:
            precedes = (last <= values) | isnan(values)
        count = where(precedes, trial, count)
    return count
