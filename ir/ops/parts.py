"""Taking complex numbers apart, and putting them together.

Decomposition writes all complex arithmetic in terms of the two primitives here, and
`passes/split_complex.py` then removes them. So no back end sees a complex number.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import same_dtype, to_complex, to_real
from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.views import broadcast
from symgrad.ir.primitives import Primitive, View
from symgrad.ir.shape_rules import broadcasting, same_shape
from symgrad.ir.types import TensorType


def _from_reals(t: Typing) -> None:
    if any(slot.dtype and slot.dtype.is_complex for slot in t.inputs):
        raise TypeMismatch("the parts of a complex number are real")
    to_complex(t, converts=False)


@Primitive(same_shape, _from_reals, takes_complex=True, public=False).define
def paired(real: Array, imag: Array) -> Array:
    """The complex numbers that have these parts."""
    return np.stack([real, imag], -1).view(np.result_type(real, 1j))[..., 0]


@Primitive(same_shape, to_real, takes_complex=True, public=False).define
def part(data: Array, is_imaginary: bool) -> Any:
    """One part of complex numbers."""
    return data.imag if is_imaginary else data.real


@part.gradient_of("data")
def _(g: Value, out: Value, data: Value, is_imaginary: bool) -> Value:
    return complex_(0, g) if is_imaginary else complex_(g, 0)


@composition(broadcasting, _from_reals, takes_complex=True)
def complex_(real: Value, imag: Value, *, result: TensorType) -> Value:
    """The complex numbers `real + 1j * imag`, exact even for infinities and the sign of zero."""
    return paired(
        *(x if x.shape is result.shape else broadcast(x, result.shape) for x in (real, imag))
    )


def _part_of(data: Value, is_imaginary: bool) -> Value:
    return data.node.inputs[is_imaginary] if data.node.op is paired else part(data, is_imaginary)


@composition(same_shape, to_real, takes_complex=True)
def real(data: Value) -> Value:
    """The real part of `data`. A real number is its own."""
    return _part_of(data, False) if data.dtype.is_complex else data


@composition(same_shape, to_real, takes_complex=True)
def imag(data: Value) -> Value:
    """The imaginary part of `data`, as a real number. That of a real number is 0."""
    if data.dtype.is_complex:
        return _part_of(data, True)
    return broadcast(constant(0, data.dtype), data.shape)


paired.gradient_of("real")(lambda g, *_: real(g))
paired.gradient_of("imag")(lambda g, *_: imag(g))


@composition(same_shape, same_dtype, gradient=[lambda g, *_: conjugated(g)], takes_complex=True)
def conj(data: Value) -> Value:
    """The complex conjugate of `data`. A real number is its own."""
    if not data.dtype.is_complex or is_real(data):
        return data
    return paired(real(data), -imag(data))


def conjugated(value: Value) -> Value:
    """`conj`, for gradient rules: a literal stays weakly typed."""
    if value.literal is not None:
        if not value.dtype.is_complex:
            return value
        return constant(
            value.literal.conj() if value.literal.ndim else value.literal.item().conjugate()
        )
    return conj(value)


def conj_if_complex(typed: Value) -> Value:
    """`conj`, without a node for a value that is known to be real."""
    return conj(typed) if typed.dtype.is_complex else typed


def parts(data: Value) -> tuple[Value, Value]:
    return real(data), imag(data)


def on_each_part(function: Callable[..., Value], *operands: Value) -> Value:
    """`function` of the real parts, plus `1j` times that of the imaginary ones."""
    return complex_(function(*map(real, operands)), function(*map(imag, operands)))


def _behind_views(value: Value) -> Value:
    while isinstance(value.node.op, View):
        value = value.node.inputs[0]
    return value


def _number_in(value: Value) -> float | None:
    array = _behind_views(value).constant_value
    return None if array is None or array.size != 1 else float(array.item())


def is_real(lowered: Value) -> bool:
    """Whether a complex value is surely real, as one is that was converted from a real."""
    source = _behind_views(lowered).node
    return source.op is paired and _number_in(source.inputs[1]) == 0


def real_number(lowered: Value) -> float | None:
    """The number that a complex scalar is, if it is constant and real."""
    is_number = lowered.ndim == 0 and is_real(lowered)
    return _number_in(_behind_views(lowered).node.inputs[0]) if is_number else None
