"""Arithmetic on complex numbers, in terms of their parts.

Operators that treat the two parts alike, such as `add` and `transpose`, need nothing here.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.ir import body
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.arithmetic import chain, chain_both, divide, maximum, multiply
from symgrad.ir.ops.axes import moveaxis
from symgrad.ir.ops.control import loop
from symgrad.ir.ops.conversion import cast, full, ones_like
from symgrad.ir.ops.cumulative import recurrence, running_product
from symgrad.ir.ops.logic import equal, isfinite, isinf, isnan, not_equal, where
from symgrad.ir.ops.parts import complex_, is_real, on_each_part, paired, parts, real
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reductions import reduce_prod, reduced_shape
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.views import reshape_to, transpose
from symgrad.ir.types import Ints, TensorType

Pair = tuple[Value, Value]


@constant.on_complex()
def _(array: Array, dtype: DType, **_: Any) -> Value:
    return paired(constant(array.real, dtype.real), constant(array.imag, dtype.real))


@cast.on_complex(same_gradient=True)
def _(data: Value, dtype: DType) -> Value:
    if dtype is DType.bool:
        return not_equal(data, 0)
    if data.dtype is dtype:
        return data
    if data.dtype.is_complex:
        return on_each_part(lambda x: cast(x, dtype.real), data)
    return complex_(data if data.dtype is dtype.real else cast(data, dtype.real), 0)


@equal.on_complex()
def _(lhs: Value, rhs: Value) -> Value:
    (a, b), (c, d) = parts(lhs), parts(rhs)
    return equal(a, c) & equal(b, d)


not_equal.on_complex()(lambda lhs, rhs: ~equal(lhs, rhs))
isnan.on_complex()(lambda data: ~equal(data, data))


@isinf.on_complex()
def _(data: Value) -> Value:
    x, y = parts(data)
    return isinf(x) | isinf(y)


@isfinite.on_complex()
def _(data: Value) -> Value:
    x, y = parts(data)
    return isfinite(x) & isfinite(y)


def times(lhs: Pair, rhs: Pair, product: Callable[[Value, Value], Value] = multiply) -> Pair:
    """The complex product, from any `product` of real numbers that is bilinear."""
    (a, b), (c, d) = lhs, rhs
    return product(a, c) - product(b, d), product(a, d) + product(b, c)


def _times_conjugate(lhs: Pair, rhs: Pair, product: Callable[[Value, Value], Value]) -> Pair:
    (a, b), (c, d) = lhs, rhs
    return product(a, c) + product(b, d), product(b, c) - product(a, d)


@multiply.on_complex(same_gradient=True)
def _(lhs: Value, rhs: Value) -> Value:
    return complex_(*times(parts(lhs), parts(rhs)))


@chain.on_complex(same_gradient=True)
def _(g: Value, slope: Value) -> Value:
    if is_real(slope):
        return on_each_part(lambda x: chain(x, real(slope)), g)
    if is_real(g):
        x, y = parts(slope)
        return complex_(chain(real(g), x), chain(real(g), -y))
    return complex_(*_times_conjugate(parts(g), parts(slope), chain))


@chain_both.on_complex(same_gradient=True)
def _(g: Value, h: Value) -> Value:
    return complex_(*_times_conjugate(parts(h), parts(g), chain_both))


@contract.on_complex(same_gradient=True)
def _(lhs: Value, rhs: Value) -> Value:
    if is_real(lhs):
        return on_each_part(lambda x: contract(real(lhs), x), rhs)
    if is_real(rhs):
        return on_each_part(lambda x: contract(x, real(rhs)), lhs)
    return complex_(*times(parts(lhs), parts(rhs), contract))


@divide.on_complex(same_gradient=True)
def _(lhs: Value, rhs: Value) -> Value:
    """Smith's algorithm, as in NumPy. An extreme divisor is first scaled into range."""
    (a, b), (c, d), limits = parts(lhs), parts(rhs), np.finfo(lhs.dtype.numpy)
    size = maximum(abs(c), abs(d))
    scale = where(size < float(limits.smallest_normal), 2.0**limits.nmant, ones_like(size))
    scale = where(size > float(limits.max) / 8, 0.125, scale)
    a, b, c, d, is_flat = a * scale, b * scale, c * scale, d * scale, abs(c) >= abs(d)
    greater, lesser, is_zero = where(is_flat, c, d), where(is_flat, d, c), equal(size, 0)
    ratio = lesser / greater
    factor = where(is_zero, math.inf, 1 / (greater + lesser * ratio))
    # The divisor's direction, with 1 for its greater part.
    u, v = where(is_flat, 1, ratio), where(is_zero, 0, where(is_flat, ratio, 1))
    return complex_((a * u + b * v) * factor, (b * u - a * v) * factor)


def _scanned(step: Callable[..., Pair], start: int, *stacks: Value) -> tuple[Value, Value]:
    """The last state and all the states of `state = step(state, *rows)`, along the first axis.

    A fold keeps one real number, so a complex one takes a loop.
    """
    (length, *shape), dtype = stacks[0].shape, stacks[0].dtype.real
    rows = [plane for stack in stacks for plane in parts(stack)]

    def iteration(*planes: Value) -> list[Value]:
        return [*step(*zip(planes[::2], planes[1::2], strict=True))] * 2

    bodies = (body.body_of([TensorType((*shape,), dtype)] * (2 + len(rows)), iteration),)
    state = full(shape, start, dtype), full(shape, 0, dtype)
    found = loop.outputs(*state, *rows, bodies=bodies, carries=2, scanned=len(rows), length=length)
    return paired(*found[:2]), paired(*found[2:])


@reduce_prod.on_complex(same_gradient=True)
def _(data: Value, axes: Ints) -> Value:
    kept = [axis for axis in range(data.ndim) if axis not in axes]
    shape = [math.prod(data.shape[axis] for axis in group) for group in (axes, kept)]
    rows = reshape_to(transpose(data, [*axes, *kept]), shape)
    return reshape_to(_scanned(times, 1, rows)[0], reduced_shape(data.shape, axes))


@running_product.on_complex(same_gradient=True)
def _(data: Value, axis: int) -> Value:
    return moveaxis(_scanned(times, 1, moveaxis(data, axis, 0))[1], 0, axis)


@recurrence.on_complex(same_gradient=True)
def _(factor: Value, addend: Value, axis: int) -> Value:
    def step(state: Pair, factor: Pair, addend: Pair) -> Pair:
        x, y = _times_conjugate(state, factor, chain)
        return x + addend[0], y + addend[1]

    stacks = moveaxis(factor, axis, 0), moveaxis(addend, axis, 0)
    return moveaxis(_scanned(step, 0, *stacks)[1], 0, axis)
