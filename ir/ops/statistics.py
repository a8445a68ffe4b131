"""Reductions that measure a tensor: its spread, its size, and whether it holds any truth.

Args:
    data: The tensor to reduce.
    axis: The axis to reduce, several, or `None` for all.
    keepdims: Whether the reduced axes stay, with length 1.
    exclude: Whether to reduce the axes that `axis` does not list instead.
    ddof: What to take from the count in the divisor. With 1 the variance is unbiased.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from symgrad.ir.constraints import TypeMismatch, same_dim
from symgrad.ir.dtype_rules import floats, to_bool
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import maximum, minimum, square
from symgrad.ir.ops.conversion import block_grad, cast
from symgrad.ir.ops.kinks import kinked, squares_of
from symgrad.ir.ops.length_arithmetic import applied, as_float, weak
from symgrad.ir.ops.logic import equal, isfinite, isinf, not_equal, where
from symgrad.ir.ops.reductions import (
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_sum,
    reduced_axes,
    reduced_shape,
)
from symgrad.ir.ops.special import sqrt
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.shape_rules import axis_indices, broadcast_shapes, forwards
from symgrad.ir.signature import as_number
from symgrad.ir.types import Ints, Shape, TensorType

_SAFE_EXPONENT = 40
"""Any number of terms of magnitude 2**-this to 2**this can be summed in float32."""


def root(total: Value, degree: float = 2) -> Value:
    """A root whose derivative at 0 is 0 (a norm's least subgradient) rather than infinite.

    The caller must mask it at 0, or else mark it as `kinked` there.
    """
    rooted = sqrt(total) if degree == 2 else total ** (1 / degree)
    return where(equal(total, 0), 0, rooted) if degree > 0 else rooted


def _kinked_at_zero(size: Value, data: Value) -> Value:
    return kinked(size, data, equal(size, 0))


class Moments(NamedTuple):
    centred: Value
    variance: Value
    """The biased one."""
    mean: Value


def moments(data: Value, axes: Ints) -> Moments:
    """By the corrected two-pass algorithm: the second pass also finds the first mean's error.

    That error can dwarf the spread. Its sum shares a loop with that of the squares.
    """
    rough = block_grad(reduce_mean(data, axes))
    deviations = data - rough
    error, squares = reduce_mean(deviations, axes), reduce_mean(square(deviations), axes)
    variance = squares - where(isinf(squares), 0, square(error))
    variance -= block_grad(minimum(variance, 0))  # rounding may take it just below 0
    return Moments(deviations - error, variance, where(isfinite(error), rough + error, rough))


def _variance(data: Value, axes: Ints, ddof: float) -> Value:
    count = math.prod(data.shape[axis] for axis in axes)
    biased = moments(data, axes).variance
    return biased * count / weak(applied(maximum, as_float(count) - ddof, 0)) if ddof else biased


@composition(forwards(reduced_shape), floats)
def var(
    data: Value,
    axis: Ints | None = None,
    keepdims: bool = False,
    ddof: float = 0,
    *,
    result: TensorType,
) -> Value:
    """The variance: the squared deviations from the mean, summed and divided by `count - ddof`.

    Returns:
        A float tensor without the reduced axes.

    Example:
        >>> float(sym.var(sg.Tensor([1.0, 5.0])))
        4.0
    """
    axes = reduced_axes(data.ndim, axis)
    return reshape_to(squares_of(_variance(data, axes, ddof), data), result.shape)


@composition(forwards(reduced_shape), floats, squared=var)
def std(
    data: Value,
    axis: Ints | None = None,
    keepdims: bool = False,
    ddof: float = 0,
    *,
    result: TensorType,
) -> Value:
    """The standard deviation, which is the square root of `var`. Where it is 0, so is its gradient.

    Returns:
        A float tensor without the reduced axes.

    Example:
        >>> float(sym.std(sg.Tensor([1.0, 5.0])))
        2.0
    """
    axes = reduced_axes(data.ndim, axis)
    spread = root(_variance(data, axes, ddof))
    is_constant = spread.size == data.size  # the deviation of a single element is always 0
    return reshape_to(spread if is_constant else _kinked_at_zero(spread, data), result.shape)


def _unit(data: Value, axes: Ints, power: float) -> Value:
    """A scale that keeps powers of `data` in range, usually 1. It cancels, so has no gradient."""
    peak = (reduce_max if power > 0 else reduce_min)(abs(data), axes)
    limit = 2 ** (_SAFE_EXPONENT / max(abs(power), 1))
    is_extreme = ((peak > limit) & isfinite(peak)) | (peak < 1 / limit)
    least = float(np.finfo(data.dtype.numpy).smallest_normal)
    return block_grad(where(is_extreme, maximum(peak, least), 1))


def power_norm(data: Value, axes: Ints, power: float = 2) -> Value:
    """`vector_norm` for a finite power, without the kink. The caller must mask it where it is 0."""
    unit = _unit(data, axes, power)
    scaled = data * (1 / unit)
    powers = square(scaled) if power == 2 else abs(scaled) ** power
    return unit * root(reduce_sum(powers, axes), power)


def vector_norm(data: Value, axes: Ints, power: float = 2) -> Value:
    """The norm of a typed value over `axes`, which stay."""
    if math.isinf(power):
        peak = (reduce_max if power > 0 else reduce_min)(abs(data), axes)
        is_tied = reduce_sum(cast(equal(abs(data), peak), data.dtype), axes) > 1
        return kinked(where(peak < 0, 0, peak), data, is_tied | equal(peak, 0))
    if power == 0:
        return reduce_sum(cast(not_equal(data, 0), data.dtype), axes)
    if power == 1:
        return reduce_sum(_kinked_at_zero(abs(data), data), axes)
    return _kinked_at_zero(power_norm(data, axes, power), data)


def _order(order: Any) -> float | str | None:
    if order is None or isinstance(order, str):
        return order
    if math.isnan(number := as_number(order)):
        raise ValueError("NaN is no order of a norm")
    return number


def _normed(data: Shape, ord: float | str | None, axis: Ints | None, keepdims: bool) -> Shape:
    count = len(reduced_axes(len(data), axis))
    if ord is not None and count not in (1, 2):
        raise TypeMismatch(f"with an ord, a norm is over one axis or two, not {count}")
    if count == 1 and isinstance(ord, str):
        raise TypeMismatch(f"a vector's ord is a number, not {ord!r}")
    if count == 2 and ord not in (None, "fro", 1, -1, math.inf, -math.inf):
        raise TypeMismatch(f"a matrix's ord is 'fro', 1, -1, inf or -inf, not {ord!r}")
    return reduced_shape(data, axis, keepdims)


@composition(forwards(reduced_shape), floats, public=False)
def squared_norm(
    data: Value, axis: Ints | None = None, keepdims: bool = False, *, result: TensorType
) -> Value:
    """The sum of the squares."""
    total = reduce_sum(square(data), reduced_axes(data.ndim, axis))
    return reshape_to(squares_of(total, data), result.shape)


def _if_euclidean(data: Value, ord: float | str | None, **attrs: Any) -> Value | None:
    return squared_norm(data, **attrs) if ord in (None, "fro", 2) else None


@composition(forwards(_normed), floats, squared=_if_euclidean)
def norm(
    data: Value,
    ord: Annotated[Any, _order] = None,
    axis: Ints | None = None,
    keepdims: bool = False,
    *,
    result: TensorType,
) -> Value:
    """A vector or matrix norm, as NumPy's `linalg.norm`.

    No intermediate overflows or underflows. Where a norm is 0, so is its gradient.

    Args:
        ord: By default the norm is the root of the sum of squares, over any axes. Over one axis
            `ord` is any number. Over two it is `'fro'`, 1, -1, `inf` or `-inf`; those that need
            singular values are not offered.

    Returns:
        A float tensor without the reduced axes.

    Example:
        >>> float(sym.norm(sg.Tensor([3.0, 4.0])))
        5.0
    """
    axes = axis_indices(range(data.ndim) if axis is None else axis, data.ndim)
    if ord in (None, "fro"):
        size = vector_norm(data, reduced_axes(data.ndim, axis))
    elif len(axes) == 1:
        size = vector_norm(data, axes, ord)
    else:
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        sums = vector_norm(data, (summed,), 1)
        size = vector_norm(sums, (compared,), math.copysign(math.inf, ord))
    return reshape_to(size, result.shape)


def _pairwise(a: Shape, b: Shape, p: float) -> Shape:
    if not p >= 0:
        raise TypeMismatch(f"p must be at least 0, not {p}")
    if len(a) < 2 or len(b) < 2:
        raise TypeMismatch("needs two matrices, with a point in each row")
    same_dim(a[-1], b[-1])
    return (*broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-2])


@composition(forwards(_pairwise), floats)
def cdist(a: Value, b: Value, p: float = 2.0, *, result: TensorType) -> Value:
    """The distance between each pair of rows. Where it is 0, so is its gradient.

    It is the `norm` of their difference, so it stays accurate for points that are close together.

    Args:
        a: P points, `(*batch, P, D)`.
        b: R points, `(*batch, R, D)`. The batch axes broadcast.
        p: The order of the norm, from 0, which counts the coordinates that differ, to `inf`.

    Returns:
        A tensor of shape `(*batch, P, R)`.

    Example:
        >>> sym.cdist(sg.Tensor([[0.0, 0.0]]), [[3.0, 4.0], [0.0, 1.0]])
        Tensor([[5., 1.]], float64)
    """
    rows = reshape_to(a, (*a.shape[:-1], 1, a.shape[-1]))
    differences = rows - reshape_to(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    return reshape_to(vector_norm(differences, (differences.ndim - 1,), p), result.shape)


@composition(forwards(reduced_shape), to_bool, differentiable=False)
def any_(
    data: Value,
    axis: Ints | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    *,
    result: TensorType,
) -> Value:
    """Whether any element is non-zero. Of no elements it is false.

    Returns:
        A bool tensor without the reduced axes.
    """
    return reshape_to(reduce_max(data, reduced_axes(data.ndim, axis, exclude)), result.shape)


@composition(forwards(reduced_shape), to_bool, differentiable=False)
def all_(
    data: Value,
    axis: Ints | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    *,
    result: TensorType,
) -> Value:
    """Whether every element is non-zero. Of no elements it is true.

    Returns:
        A bool tensor without the reduced axes.
    """
    return reshape_to(reduce_min(data, reduced_axes(data.ndim, axis, exclude)), result.shape)
