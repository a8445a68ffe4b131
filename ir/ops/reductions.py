"""Sums, products, means and extremes over any axes.

Args:
    data: The tensor to reduce.
    axis: The axis to reduce, several, or `None` for all.
    keepdims: Whether the reduced axes stay, with length 1.
    exclude: Whether to reduce the axes that `axis` does not list instead.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.ir.constraints import Rule, TypeMismatch, Typing
from symgrad.ir.dtype_rules import accumulating, check_fits, floats, same_dtype, tie_dtypes
from symgrad.ir.dtypes import Array, DType, as_dtype
from symgrad.ir.graph import Attrs, Value
from symgrad.ir.op import Composition, Op, composition
from symgrad.ir.ops.arithmetic import add, chain, maximum, minimum, multiply
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.cumulative import product_of_others
from symgrad.ir.ops.length_arithmetic import counting_dtype
from symgrad.ir.ops.logic import equal, isfinite, isnan, where
from symgrad.ir.ops.parts import real
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.special import exp, log
from symgrad.ir.ops.views import broadcast, reshape_to
from symgrad.ir.primitives import Elementwise, Reduction
from symgrad.ir.shape_rules import axis_indices, check_broadcasts, forwards, tie_shapes
from symgrad.ir.types import Ints, Shape, TensorType, is_known, product


def reduced_axes(rank: int, axis: Ints | None, exclude: bool = False) -> Ints:
    if axis is None:
        return tuple(range(rank))
    listed = axis_indices(axis, rank)
    return tuple(position for position in range(rank) if (position in listed) != exclude)


def reduced_shape(
    data: Shape, axis: Ints | None, keepdims: bool = True, exclude: bool = False, **_: Any
) -> Shape:
    axes = reduced_axes(len(data), axis, exclude)
    return tuple(1 if a in axes else n for a, n in enumerate(data) if keepdims or a not in axes)


_with_unit_axes = forwards(lambda data, axes: reduced_shape(data, axes))


def _reduction(
    step: Elementwise, initial: Callable[[DType], float], **facts: Any
) -> Callable[[Callable[..., Any]], Reduction]:
    return Reduction(
        _with_unit_axes, same_dtype, steps=[step], initial=initial, public=False, **facts
    ).define


@_reduction(add, lambda dtype: 0, takes_complex=True)
def reduce_sum(data: Array, axes: Ints) -> Any:
    """The sum over `axes`."""
    wide = np.longdouble if data.dtype == np.float64 else np.float64
    return data.sum(axes, wide if data.dtype.kind == "f" else data.dtype, keepdims=True)


@_reduction(multiply, lambda dtype: 1)
def reduce_prod(data: Array, axes: Ints) -> Any:
    """The product over `axes`."""
    return data.prod(axes, data.dtype, keepdims=True)


@_reduction(maximum, lambda dtype: dtype.limits[0])
def reduce_max(data: Array, axes: Ints) -> Any:
    """The greatest element over `axes`, or the dtype's least value if there is none."""
    return data.max(axes, keepdims=True, initial=as_dtype(data.dtype).limits[0])


@_reduction(minimum, lambda dtype: dtype.limits[1])
def reduce_min(data: Array, axes: Ints) -> Any:
    """The least element over `axes`, or the dtype's greatest value if there is none."""
    return data.min(axes, keepdims=True, initial=as_dtype(data.dtype).limits[1])


def _attains(data: Value, extreme: Value) -> Value:
    return equal(data, extreme) | isnan(data)


def _share_among_ties(g: Value, out: Value, data: Value, axes: Ints) -> Value:
    tied = _attains(data, out)
    return where(tied, g / reduce_sum(cast(tied, g.dtype), axes), 0)


reduce_sum.gradient_of("data", typed=True)(lambda g, out, data, axes: broadcast(g, data.shape))
reduce_prod.gradient_of("data", typed=True)(
    lambda g, out, data, axes: chain(g, product_of_others(data, axes))
)
reduce_max.gradient_of("data", typed=True)(_share_among_ties)
reduce_min.gradient_of("data", typed=True)(_share_among_ties)


def reduce_mean(data: Value, axes: Ints) -> Value:
    """The mean of a typed value over `axes`, which stay."""
    return reduce_sum(data, axes) / math.prod(data.shape[axis] for axis in axes)


def _totalling(name: str, reduce: Callable[[Value, Ints], Value], dtype: Rule, doc: str) -> Op:
    def expand(
        data: Value,
        axis: Ints | None = None,
        keepdims: bool = False,
        exclude: bool = False,
        *,
        result: TensorType,
    ) -> Value:
        return reshape_to(reduce(data, reduced_axes(data.ndim, axis, exclude)), result.shape)

    expand.__name__, expand.__doc__ = name, doc
    return Composition(forwards(reduced_shape), dtype, takes_complex=True).define(expand)


sum_ = _totalling(
    "sum",
    reduce_sum,
    accumulating,
    """The sum of the elements along some axes.

    Returns:
        A tensor without the reduced axes. Integers and bools give 64 bits.

    Example:
        >>> sym.sum(sg.Tensor([[1, 2], [3, 4]]), axis=0)
        Tensor([4, 6], int64)
    """,
)
prod = _totalling(
    "prod",
    reduce_prod,
    accumulating,
    """The product of the elements along some axes. Its gradient is right even with zeros.

    Returns:
        A tensor without the reduced axes. Integers and bools give 64 bits.
    """,
)
mean = _totalling(
    "mean",
    reduce_mean,
    floats,
    """The mean of the elements along some axes. That of no elements is NaN.

    Returns:
        A float tensor without the reduced axes.

    Example:
        >>> sym.mean(sg.Tensor([[1.0, 2.0], [3.0, 4.0]]), axis=1)
        Tensor([1.5, 3.5], float64)
    """,
)


def _reduced_unless_empty(data: Shape, axis: Ints | None, **attrs: Any) -> Shape:
    if any(data[position] == 0 for position in reduced_axes(len(data), axis, attrs["exclude"])):
        raise TypeMismatch("an empty axis has no extreme")
    return reduced_shape(data, axis, **attrs)


def _first_position(data: Value, extreme: Value, axes: Ints) -> Value:
    """Where `extreme` is first attained, counting row-major through `axes`."""
    span = [length if axis in axes else 1 for axis, length in enumerate(data.shape)]
    count = math.prod(span)
    positions = reshape_to(iota(count, counting_dtype(count)), span)
    return reduce_min(where(_attains(data, extreme), positions, count), axes)


def _extreme_dtypes(t: Typing) -> None:
    if t.attrs["with_index"] or t.attrs["only_index"]:
        t.outputs[-1].unify_dtype(DType.int64)
    if not t.attrs["only_index"]:
        tie_dtypes(t["data"], t.out)


def _extreme_count(attrs: Attrs) -> int:
    return 2 if attrs["with_index"] and not attrs["only_index"] else 1


def _extreme(name: str, reduce: Reduction, adjective: str) -> Op:
    def expand(
        data: Value,
        axis: Ints | None = None,
        keepdims: bool = False,
        exclude: bool = False,
        with_index: bool = False,
        only_index: bool = False,
        *,
        result: TensorType,
    ) -> list[Value]:
        axes = reduced_axes(data.ndim, axis, exclude)
        extreme = reduce(data, axes)
        found = [] if only_index else [extreme]
        if with_index or only_index:
            found.append(cast(_first_position(data, extreme, axes), DType.int64))
        return [reshape_to(value, result.shape) for value in found]

    expand.__name__ = name
    expand.__doc__ = f"""The {adjective} element, or NaN if there is one. Ties share the gradient.

    Args:
        with_index: Whether to add the result of `arg{name}` as a second output.
        only_index: Whether to give that alone.

    Returns:
        A tensor without the reduced axes, none of which may be empty.

    Example:
        >>> sym.{name}(sg.Tensor([[1, 4], [3, 2]]), axis=1)
        Tensor({[4, 3] if name == "max" else [1, 2]}, int64)
    """
    shape = forwards(_reduced_unless_empty)
    return Composition(shape, _extreme_dtypes, output_count=_extreme_count).define(expand)


def _position_dtype(t: Typing) -> None:
    dtype = t.attrs["dtype"]
    if dtype is DType.bool:
        raise TypeMismatch("a position is a whole number, not a bool")
    t.out.unify_dtype(dtype)
    if (data := t["data"].shape) is not None:
        count = product(
            data[a] for a in reduced_axes(len(data), t.attrs["axis"], t.attrs["exclude"])
        )
        if is_known(count):
            check_fits(count - 1, dtype)


def _position_of(extreme: Op) -> Op:
    def expand(
        data: Value,
        axis: Ints | None = None,
        keepdims: bool = False,
        exclude: bool = False,
        dtype: DType = DType.int64,
    ) -> Value:
        return cast(extreme(data, axis, keepdims, exclude, only_index=True), dtype)

    expand.__name__ = f"arg{extreme.name}"
    expand.__doc__ = f"""The position at which `{extreme.name}` is first attained.

    Args:
        dtype: The dtype of the positions.

    Returns:
        A tensor without the reduced axes. Positions count row-major through those axes.

    Example:
        >>> sym.arg{extreme.name}(sg.Tensor([[1, 4], [3, 2]]), axis=1)
        Tensor({[1, 0] if extreme.name == "max" else [0, 1]}, int64)
    """
    return Composition(extreme.shape, _position_dtype, differentiable=False).define(expand)


max_ = _extreme("max", reduce_max, "greatest")
min_ = _extreme("min", reduce_min, "least")
argmax, argmin = _position_of(max_), _position_of(min_)


def _collapsed(t: Typing) -> None:
    tie_shapes(t["like"], t.out)
    if (data := t["data"].shape) is not None and t.out.shape is not None:
        check_broadcasts(t.out.shape, data)


def _collapsed_dtype(t: Typing) -> None:
    data, like = t["data"], t["like"]
    if not data.may_be_complex:
        same_dtype(t)
    elif data.dtype and like.dtype:
        t.out.unify_dtype(data.dtype if like.dtype.is_complex else data.dtype.real)


@composition(_collapsed, _collapsed_dtype, takes_complex=True)
def collapse_sum(data: Value, like: Value) -> Value:
    """The sums of `data` down to the shape of `like`: the adjoint of broadcasting.

    It is that of promotion too, so where `like` is real it keeps only the real part.
    """
    if data.dtype.is_complex and not like.dtype.is_complex:
        data = real(data)
    aligned = (1,) * (data.ndim - like.ndim) + like.shape
    axes = [axis for axis in range(data.ndim) if aligned[axis] != data.shape[axis]]
    summed = reduce_sum(data, axes) if axes else data
    return reshape_to(summed, like.shape) if summed.ndim != like.ndim else summed


@composition(_with_unit_axes, same_dtype, gradient=[None], public=False)
def exp_shift(data: Value, axes: Ints) -> Value:
    """What to subtract so that `exp` cannot overflow. It cancels, so it has no gradient."""
    peak = reduce_max(data, axes)
    return where(isfinite(peak), peak, 0)


@composition(forwards(reduced_shape), floats)
def logsumexp(
    data: Value, axis: Ints | None = None, keepdims: bool = False, *, result: TensorType
) -> Value:
    """The value of `log(sum(exp(data)))`, computed without overflow.

    Returns:
        A float tensor without the reduced axes.

    Example:
        >>> round(float(sym.logsumexp(sg.Tensor([1000.0, 1000.0]))), 2)
        1000.69
    """
    axes = reduced_axes(data.ndim, axis)
    shift = exp_shift(data, axes)
    return reshape_to(log(reduce_sum(exp(data - shift), axes)) + shift, result.shape)
