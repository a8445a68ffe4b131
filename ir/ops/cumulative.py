"""Running sums and products."""

import math
from typing import Any

import numpy as np

from symgrad.ir.dtype_rules import accumulating, any_values, same_dtype
from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import add, chain, multiply, times_unless_zero
from symgrad.ir.ops.conversion import ones_like
from symgrad.ir.ops.parts import conj_if_complex
from symgrad.ir.ops.slicing import flip
from symgrad.ir.ops.views import place, reshape_to, slice_axis, transpose
from symgrad.ir.primitives import Cumulation
from symgrad.ir.shape_rules import axis_index, forwards, same_shape
from symgrad.ir.types import Ints, Shape, product


@Cumulation(
    same_shape,
    same_dtype,
    steps=[add],
    initial=lambda dtype: -0.0,
    public=False,
    takes_complex=True,
).define
def running_sum(data: Array, axis: int) -> Array:
    """`out[i] = out[i - 1] + data[i]`."""
    return np.cumsum(data, axis, data.dtype)


@Cumulation(same_shape, same_dtype, steps=[multiply], initial=lambda dtype: 1, public=False).define
def running_product(data: Array, axis: int) -> Array:
    """`out[i] = out[i - 1] * data[i]`."""
    return np.cumprod(data, axis, data.dtype)


@Cumulation(
    same_shape, any_values, steps=[chain, add], initial=lambda dtype: 0, public=False
).define
def recurrence(factor: Array, addend: Array, axis: int) -> Array:
    """`out[i] = chain(out[i - 1], factor[i]) + addend[i]`."""
    out = np.empty_like(addend)
    factors, addends, states = (np.moveaxis(array, axis, 0) for array in (factor, addend, out))
    state = np.zeros(states.shape[1:], out.dtype)
    for position in range(len(states)):
        states[position] = state = chain.function(state, factors[position]) + addends[position]
    return out


def _delayed(data: Value, axis: int, first: float = 1) -> Value:
    """`out[i] = data[i - 1]`."""
    kept = slice_axis(data, axis, 0, max(data.shape[axis] - 1, 0))
    starts = [int(position == axis) for position in range(data.ndim)]
    return place(ones_like(data) * first, kept, starts, [1] * data.ndim)


def _carried_back(g: Value, factor: Value, axis: int) -> Value:
    """`out[i] = g[i] + out[i + 1] * factor[i + 1]`: the gradient of each state of a recurrence."""
    return flip(recurrence(_delayed(flip(factor, axis), axis), flip(g, axis), axis), axis)


@running_sum.gradient_of("data")
def _(g: Value, out: Value, data: Value, axis: int) -> Value:
    return flip(running_sum(flip(g, axis), axis), axis)


@running_product.gradient_of("data", typed=True)
def _(g: Value, out: Value, data: Value, axis: int) -> Value:
    return chain(_carried_back(g, data, axis), _delayed(out, axis))


@recurrence.gradient_of("factor", typed=True)
def _(g: Value, out: Value, factor: Value, addend: Value, axis: int) -> Value:
    carried = _carried_back(g, conj_if_complex(factor), axis)
    return conj_if_complex(times_unless_zero(carried, _delayed(out, axis, first=0)))


@recurrence.gradient_of("addend", typed=True)
def _(g: Value, out: Value, factor: Value, addend: Value, axis: int) -> Value:
    return _carried_back(g, conj_if_complex(factor), axis)


def product_of_others(data: Value, axes: Ints) -> Value:
    """For each element, the product of all the others over `axes`, found without dividing."""
    kept = [axis for axis in range(data.ndim) if axis not in axes]
    moved = transpose(data, [*kept, *axes])
    rows = reshape_to(moved, [math.prod(data.shape[a] for a in part) for part in (kept, axes)])
    before = _delayed(running_product(rows, 1), 1)
    after = flip(_delayed(running_product(flip(rows, 1), 1), 1), 1)
    return transpose(reshape_to(before * after, moved.shape), np.argsort([*kept, *axes]))


def _accumulated(data: Shape, axis: int | None) -> Shape:
    if axis is None:
        return (product(data),)
    axis_index(axis, len(data))
    return data


def _along(data: Value, axis: int | None) -> tuple[Any, ...]:
    return (reshape_to(data, [data.size]), 0) if axis is None else (data, axis % data.ndim)


@composition(forwards(_accumulated), accumulating, takes_complex=True)
def cumsum(data: Value, axis: int | None = None) -> Value:
    """The running sum of `data` along `axis`, or of the flattened `data` if that is `None`.

    Example:
        >>> sym.cumsum(sg.Tensor([1, 2, 3]))
        Tensor([1, 3, 6], int64)
    """
    return running_sum(*_along(data, axis))


@composition(forwards(_accumulated), accumulating, takes_complex=True)
def cumprod(data: Value, axis: int | None = None) -> Value:
    """The running product of `data` along `axis`, or of the flattened `data` if that is `None`.

    Its gradient is right even where `data` holds zeros.
    """
    return running_product(*_along(data, axis))
