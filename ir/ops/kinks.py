"""Derivatives at a *kink*: a point where a norm is not differentiable, such as `abs` at 0.

The first derivative is 0 there, by convention. Differentiating that 0 again would give a finite but
wrong number, so these operators give NaN instead. The gradient pass differentiates a norm's square,
which has no kink, as one operator.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symgrad.ir.attributes import exact_key
from symgrad.ir.constraints import Typing
from symgrad.ir.dtype_rules import numbers, promote, same_dtype, to_real
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import abs_, chain, multiply, power, sign, square
from symgrad.ir.ops.conversion import zeros_like
from symgrad.ir.ops.logic import equal, isinf, isnan, where
from symgrad.ir.ops.parts import complex_, conj, conjugated, imag, parts, real
from symgrad.ir.ops.reductions import collapse_sum
from symgrad.ir.ops.special import exp, sqrt
from symgrad.ir.ops.strict import elemwise_mul
from symgrad.ir.ops.surrogate import straight_through
from symgrad.ir.ops.views import broadcast
from symgrad.ir.shape_rules import broadcasting, same_shape, tie_shapes


def _kink_dtype(t: Typing) -> None:
    promote(t.inputs[:2], t.out)
    t["at"].wanted = DType.bool


def _kink_pullback(
    node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]
) -> dict[int, Value]:
    (g, data, at), cotangent, attrs = node.inputs, cotangents[0], node.attrs
    if not cotangent.dtype.is_float:
        return {}
    if 1 not in wrt:  # still a first derivative: forward mode is transposing the gradient
        transposed = kink_slope(cotangent, data, at, attrs["is_curved"], not attrs["is_tangent"])
        return {0: collapse_sum(transposed, g)}

    def nan_unless_zero(x: Value) -> Value:
        marks = where(at, chain(broadcast(x, data.shape), math.nan), 0)
        return broadcast(collapse_sum(marks, at), data.shape)

    # A zero `g` may come from a mask, which should drop this NaN, or from a function of the norm,
    # which should keep it. Forward mode cannot tell which, so there the data always gets NaN.
    moved = nan_unless_zero(cotangent)
    found = {0: collapse_sum(moved, g)}
    if attrs["is_curved"]:
        bend = where(attrs["is_tangent"] | isnan(moved), nan_unless_zero(g), 0)
        found[1] = chain(straight_through(bend, moved), exp(data + math.nan))  # NaN at every order
    return found


@composition(
    broadcasting,
    _kink_dtype,
    pullback=_kink_pullback,
    modes_differ=True,
    public=False,
    takes_complex=True,
)
def kink_slope(
    g: Value, data: Value, at: Value, is_curved: bool = True, is_tangent: bool = False
) -> Value:
    """The gradient that `g` gives `data` at the kinks marked by `at`: 0, unless `g` is NaN.

    Unless `is_curved`, the function is linear on each side, and has a second derivative of 0.
    """
    return broadcast(where(at & isnan(g), g, 0), data.shape)


def _like_value(t: Typing) -> None:
    tie_shapes(t["value"], t.out)


@composition(
    _like_value,
    same_dtype,
    gradient=[lambda g, *_: g, lambda g, out, value, data, at: kink_slope(g, data, at), None],
    public=False,
    takes_complex=True,
)
def kinked(value: Value, data: Value, at: Value) -> Value:
    """Marks `value`, a function of `data`, as having kinks where `at` holds. All broadcast."""
    return value


def _is_under_root(g: Value, value: Value) -> Value:
    return equal(value, 0) & isinf(g)


@composition(
    _like_value,
    same_dtype,
    gradient=[
        lambda g, out, value, data: where(_is_under_root(g, value), 0, g),
        lambda g, out, value, data: kink_slope(g, data, _is_under_root(g, value)),
    ],
    public=False,
    takes_complex=True,
)
def squares_of(value: Value, data: Value) -> Value:
    """Marks `value` as a sum of squares in `data`, so that its root has a norm's kink at 0."""
    return value


@composition(same_shape, numbers, takes_complex=True, public=False)
def abs_gradient(g: Value, data: Value) -> Value:
    """What `g` gives the operand of `abs`."""
    at_zero = kink_slope(g, data, equal(data, 0), is_curved=data.dtype.is_complex)
    if data.dtype.is_complex:
        return where(equal(data, 0), at_zero, chain(g, conj(sign(data))))
    return where(data > 0, g, where(data < 0, -g, at_zero))


@composition(same_shape, numbers, takes_complex=True, public=False)
def sign_gradient(g: Value, data: Value) -> Value:
    """What `g` gives the operand of `sign`. Only a complex one can turn, and not at 0."""
    if not data.dtype.is_complex:
        return zeros_like(g)
    x, y = parts(unit := sign(data))
    turn = chain(imag(chain(g, unit)), 1 / abs(data))
    return where(equal(data, 0), 0, complex_(chain(turn, -y), chain(turn, x)))


abs_.gradient_of("data")(lambda g, out, x: abs_gradient(g, x))


@sign.gradient_of("data")
def _(g: Value, out: Value, x: Value) -> Value | None:
    return None if x.type.dtype and not x.dtype.is_complex else sign_gradient(g, x)


@composition(
    same_shape,
    lambda t: to_real(t, numbers),
    gradient=[lambda g, out, x: chain(g, conjugated(2 * x))],
    takes_complex=True,
    public=False,
)
def squared_magnitude(data: Value) -> Value:
    """`abs(data) ** 2`, without a root."""
    return square(real(data)) + square(imag(data)) if data.dtype.is_complex else square(data)


@composition(same_shape, same_dtype, takes_complex=True, public=False)
def squared_root(data: Value) -> Value:
    """`sqrt(data) ** 2`, without a root."""
    return data if data.dtype.is_complex else data * where(data >= 0, 1.0, math.nan)


abs_.squared = lambda data: squares_of(squared_magnitude(data), data)
sqrt.squared = squared_root


class PowerOfNorm(NamedTuple):
    """`norm(data) ** exponent`, seen as `square ** (exponent / 2)`, which is smooth at 0."""

    norm: Value
    square: Value
    exponent: float

    @property
    def data(self) -> Value:
        return self.norm.node.inputs[0]

    def times_slope(self, seed: Value, is_tangent: bool = False) -> Value:
        """`seed` times the derivative of the power by `square`."""
        if self.exponent == 2:
            return seed
        slope = self.exponent / 2 * self.norm ** (self.exponent - 2)
        return where(isinf(seed), seed, chain(seed, conjugated(slope) if is_tangent else slope))


def power_of_norm(node: Node) -> PowerOfNorm | None:
    norm = node.inputs[0]
    if norm.node.op.squared is None or (exponent := exponent_of(node)) is None:
        return None
    (data,) = norm.node.inputs
    if data.type.dtype and not data.dtype.is_float:
        return None
    square = norm.node.op.squared(data, **norm.node.attrs)
    return None if square is None else PowerOfNorm(norm, square, exponent)


def exponent_of(node: Node) -> float | None:
    """The constant, 2 or more, to which a node raises its first input."""
    if node.op is square:
        return 2
    if node.op in (multiply, elemwise_mul):
        a, b = (value.node for value in node.inputs)
        are_twins = a.op is b.op and a.op.squared is not None and a.inputs == b.inputs
        return 2 if a is b or (are_twins and exact_key(a.attrs) == exact_key(b.attrs)) else None
    if node.op is power and (exponent := node.inputs[1].constant_value) is not None:
        is_number = exponent.ndim == 0 and exponent.dtype.kind != "c"
        return float(exponent) if is_number and 2 <= exponent < math.inf else None
    return None
