"""Changes of dtype, filled tensors, and operators that tie one value's type to another's."""

from typing import Annotated, Any

import numpy as np

from symgrad.ir.constraints import Rule, TypeMismatch, Typing
from symgrad.ir.dtype_rules import (
    check_holds_complex,
    dtype_attribute,
    holding,
    same_dtype,
    tie_dtypes,
)
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.parts import real
from symgrad.ir.ops.sources import constant, converted
from symgrad.ir.ops.views import broadcast
from symgrad.ir.primitives import Failure, elementwise
from symgrad.ir.shape_rules import same_shape, shape_attribute, tie_shapes
from symgrad.ir.signature import as_number
from symgrad.ir.sizes import is_symbolic
from symgrad.ir.types import Shape, TensorType


def _cast_dtype(t: Typing) -> None:
    dtype_attribute(t)
    if t["data"].dtype and t["data"].dtype.is_complex:
        check_holds_complex(t.attrs["dtype"])
    if t["data"].literal is not None:
        t["data"].wanted = t.out.dtype  # convert a literal directly, to avoid double rounding


@elementwise(_cast_dtype)
def cast(data: Array, dtype: DType) -> Array:
    """The elements of `data`, converted to `dtype`.

    Floats saturate at the ends of an integer dtype, and NaN gives 0.

    No gradient passes through an integer dtype. A complex number becomes only a complex one or a
    bool: take its `real` part first.

    Example:
        >>> sym.cast(sg.Tensor([1.7, 300.0]), "uint8")
        Tensor([  1, 255], uint8)
    """
    return converted(data, dtype)


@cast.gradient_of("data", typed=True)
def _(g: Value, out: Value, data: Value, dtype: DType) -> Value | None:
    if not (dtype.is_float and data.dtype.is_float):
        return None
    return cast(real(g) if dtype.is_complex and not data.dtype.is_complex else g, data.dtype)


def _cast_like_dtype(t: Typing) -> None:
    tie_dtypes(t["like"], t.out)
    if t.out.dtype and t["data"].dtype and t["data"].dtype.is_complex:
        check_holds_complex(t.out.dtype)
    if t["data"].literal is not None:
        t["data"].wanted = t.out.dtype
    elif t.out.dtype and t.out.dtype.is_float:
        wide = t.out.dtype.real.widened
        t["data"].fallback = wide.complex if t["data"].may_be_complex else wide


@composition(
    lambda t: tie_shapes(t["data"], t.out), _cast_like_dtype, public=False, takes_complex=True
)
def cast_like(data: Value, like: Value) -> Value:
    """`data` in the dtype of `like`. If nothing fixes its own, it takes that one, widened."""
    return cast(data, like.dtype)


def _widened_dtype(t: Typing) -> None:
    t.out.unify_dtype(t["data"].dtype and t["data"].dtype.widened)
    if t.out.dtype is not DType.float32:
        t["data"].unify_dtype(t.out.dtype)


@composition(same_shape, _widened_dtype, public=False, takes_complex=True)
def widen(data: Value) -> Value:
    """16-bit floats as float32, and anything else as it is."""
    return cast(data, data.dtype.widened)


def _filled(fill_value: complex, result: TensorType) -> Value:
    number = (cast if is_symbolic(fill_value) else constant)(fill_value, result.dtype)
    return broadcast(number, result.shape)


def _fill_value(value: Any) -> complex:
    if value is None:
        raise TypeError("it is required")
    return complex(value) if np.ndim(value) == 0 and np.iscomplexobj(value) else as_number(value)


def _filling(rule: Rule) -> Rule:
    """Extends `rule` to check that the result's dtype holds `fill_value`."""
    real_rule = holding("fill_value", rule)

    def checked(t: Typing) -> None:
        if not isinstance(t.attrs["fill_value"], complex):
            real_rule(t)
            return
        rule(t)
        t.out.may_be_complex, t.out.fallback = True, DType.complex64
        check_holds_complex(t.out.dtype or DType.complex64)

    return checked


@composition(shape_attribute, _filling(dtype_attribute), takes_complex=True)
def full(
    shape: Shape | None = None,
    fill_value: Annotated[Any, _fill_value] = None,
    dtype: DType | None = None,
    *,
    result: TensorType,
) -> Value:
    """A tensor of `shape` and `dtype` that is `fill_value` everywhere.

    A shape or a dtype that is left out is inferred from where the result is used.

    Example:
        >>> sg.compile(sym.full((2,), 7, "int32"))()
        array([7, 7], dtype=int32)
    """
    return _filled(fill_value, result)


@composition(shape_attribute, dtype_attribute, takes_complex=True)
def zeros(shape: Shape | None = None, dtype: DType | None = None, *, result: TensorType) -> Value:
    """A tensor of zeros. A `shape` or `dtype` that is left out is inferred from its use.

    Example:
        >>> sg.compile(sym.zeros((3,)))()
        array([0., 0., 0.], dtype=float32)
    """
    return _filled(0, result)


@composition(shape_attribute, dtype_attribute, takes_complex=True)
def ones(shape: Shape | None = None, dtype: DType | None = None, *, result: TensorType) -> Value:
    """A tensor of ones. A `shape` or `dtype` that is left out is inferred from its use.

    Example:
        >>> sg.compile(sym.ones((3,)))()
        array([1., 1., 1.], dtype=float32)
    """
    return _filled(1, result)


@composition(same_shape, _filling(same_dtype), gradient=[None], takes_complex=True)
def full_like(data: Value, fill_value: Annotated[Any, _fill_value]) -> Value:
    """A tensor with the shape and dtype of `data` that is `fill_value` everywhere."""
    return _filled(fill_value, data.type)


@composition(same_shape, same_dtype, gradient=[None], takes_complex=True)
def zeros_like(data: Value) -> Value:
    """A tensor of zeros with the shape and dtype of `data`.

    Example:
        >>> sym.zeros_like(sg.Tensor([4, 5]))
        Tensor([0, 0], int64)
    """
    return _filled(0, data.type)


@composition(same_shape, same_dtype, gradient=[None], takes_complex=True)
def ones_like(data: Value) -> Value:
    """A tensor of ones with the shape and dtype of `data`."""
    return _filled(1, data.type)


@composition(
    same_shape, same_dtype, gradient=[lambda g, out, data: zeros_like(data)], takes_complex=True
)
def block_grad(data: Value) -> Value:
    """The values of `data`, with a gradient of zero, like `detach` or JAX's `stop_gradient`.

    Example:
        >>> x = sg.Tensor(3.0)
        >>> float(sg.grad(x * sym.block_grad(x), x))
        3.0
    """
    return data


def _ensured_shape(t: Typing) -> None:
    tie_shapes(t["like"], t.out)
    if t["data"].literal is None or t["data"].shape != ():
        tie_shapes(t["data"], t["like"], t.out)


def check_exact(numbers: Array, dtype: DType) -> None:
    if numbers.dtype.kind == "c":
        check_holds_complex(dtype)
    changed = numbers[converted(numbers, dtype).astype(object) != numbers.astype(object)]
    if changed.size:
        raise TypeMismatch(f"{changed[0]} does not fit {dtype}")


def _ensured_dtype(t: Typing) -> None:
    tie_dtypes(t["like"], t.out)
    if t["data"].literal is None:
        tie_dtypes(t["data"], t["like"], t.out)
    elif t.out.dtype and not t.out.dtype.is_float:
        check_exact(t["data"].literal, t.out.dtype)
    t["data"].wanted = t.out.dtype


@composition(
    _ensured_shape,
    _ensured_dtype,
    gradient=[lambda g, *_: g, None],
    public=False,
    takes_complex=True,
)
def ensure_like(data: Value, like: Value) -> Value:
    """`data`, which must have the type of `like`. A plain number is repeated to fit."""
    return broadcast(data, like.shape)


def _tangent_dtype(t: Typing) -> None:
    _ensured_dtype(t)
    if t.out.dtype and not t.out.dtype.is_float:
        raise TypeMismatch(
            f"only floats have tangents, so declare the input as one, not {t.out.dtype}"
        )


@composition(
    _ensured_shape,
    _tangent_dtype,
    gradient=[lambda g, *_: g, None],
    public=False,
    takes_complex=True,
)
def as_tangent(data: Value, like: Value) -> Value:
    """As `ensure_like`, for the direction in which a float moves."""
    return broadcast(data, like.shape)


def _index_dtype(t: Typing) -> None:
    if t["index"].dtype is DType.bool:
        raise TypeMismatch("an index is a whole number, not a bool")
    t.out.unify_dtype(DType.int64)


_BAD_INDEX = Failure(IndexError, "an index is out of range for length {length}, or is not whole")


@elementwise(_index_dtype, failure=_BAD_INDEX, differentiable=False, public=False)
def checked_index(index: Array, length: int) -> Array:
    """An index as an int64 from 0 up to `length`. Negative ones count from the end."""
    if not np.all((-length <= index) & (index < length) & (index == np.trunc(index))):
        raise IndexError
    whole = index.astype(np.int64)
    return np.where(whole < 0, whole + length, whole)


_BAD_LABEL = Failure(
    IndexError,
    "a label is out of range for length {length}, or is not whole; labels count from 0, so pass"
    " one that marks what to skip, such as -100, as ignore_index",
)


@elementwise(_index_dtype, failure=_BAD_LABEL, differentiable=False, public=False)
def checked_label(index: Array, length: int) -> Array:
    """As `checked_index`, for a class: a negative one is out of range."""
    if not np.all((index >= 0) & (index < length) & (index == np.trunc(index))):
        raise IndexError
    return index.astype(np.int64)
