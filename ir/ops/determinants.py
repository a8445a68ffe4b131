"""Determinants over the last two axes, with any leading axes.

Args:
    data: Square matrices, (..., n, n).
    on_error: What a singular matrix's gradient does: `'raise'` a `ValueError` from the call that
        computes it, or be `'nan'`. Neither happens if the gradient that reaches its determinant is
        0, as when `where` masks it.
"""

import math
from collections.abc import Mapping, Sequence

from symgrad.ir.constraints import Typing
from symgrad.ir.dtype_rules import floats, same_dtype
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import chain, sign
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.complex_matrices import eliminated
from symgrad.ir.ops.conversion import block_grad, cast
from symgrad.ir.ops.cumulative import product_of_others
from symgrad.ir.ops.factorisations import (
    adjoint,
    float_results,
    identity,
    learn_square,
    square_result,
    substitute,
    transposed,
)
from symgrad.ir.ops.linalg import LU, SINGULAR, OnError, inv
from symgrad.ir.ops.logic import equal, isfinite, not_equal, where
from symgrad.ir.ops.parts import complex_, conj, imag
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reductions import reduce_max, reduce_prod, reduce_sum
from symgrad.ir.ops.special import exp, log
from symgrad.ir.ops.surrogate import straight_through
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.shape_rules import tie_shapes
from symgrad.ir.types import TensorType


def _one_per_matrix(t: Typing) -> None:
    learn_square(t["data"])
    if (shape := t["data"].shape) is not None:
        for output in t.outputs:
            output.unify_shape(shape[:-2])


def _sign_and_log(pivots: Value) -> tuple[Value, Value]:
    last = [pivots.ndim - 1]
    return reduce_prod(sign(pivots), last), reduce_sum(log(abs(pivots)), last)


def _in_range(product: Value, signs: Value, logarithm: Value) -> Value:
    """`product`, or `signs * exp(logarithm)` where a partial product overflowed or underflowed."""
    return where(isfinite(product) & not_equal(product, 0), product, signs * exp(logarithm) + 0)


@composition(square_result, floats, public=False)
def log_det_slope(data: Value) -> Value:
    """The transposed inverse, or NaN for a singular matrix."""
    lu = LU.of(data)
    inverse = substitute(
        lu.factors, lu.forward_substitute(identity(data.shape, data.dtype)), lower=False
    )
    return where(lu.is_singular, math.nan, adjoint(inverse))


@log_det_slope.gradient_of("data", typed=True)
def _(g: Value, out: Value, data: Value) -> Value:
    return where(LU.of(data).is_singular, 0, -contract(contract(out, adjoint(g)), out))


@composition(square_result, lambda t: t.out.unify_dtype(DType.float64), public=False)
def cofactors(data: Value) -> Value:
    """The determinant times the transposed inverse, in float64, or NaN for a singular matrix.

    Either factor may be out of range. So each row of `U` is divided by its pivot, and the same
    row of the right-hand side is multiplied by all the other pivots.
    """
    lu = LU.of(data)
    factors, pivots, swaps = (cast(x, DType.float64) for x in (lu.factors, lu.pivots, lu.signs))
    last = (data.ndim - 1,)
    signs, logarithm = _sign_and_log(pivots)
    others = product_of_others(pivots, last)
    others = _in_range(others, signs * sign(pivots), logarithm - log(abs(pivots)))
    rhs = lu._replace(factors=factors).forward_substitute(identity(factors.shape, factors.dtype))
    rhs = chain(rhs, adjoint(others * reduce_prod(swaps, last)))
    adjugate = substitute(factors / adjoint(pivots), rhs, lower=False, unit_diagonal=True)
    return where(lu.is_singular, math.nan, adjoint(adjugate))


@cofactors.gradient_of("data", typed=True)
def _(g: Value, out: Value, data: Value) -> Value:
    derivative = cast(log_det_slope(data), DType.float64)
    along = reduce_sum(g * out, (data.ndim - 2, data.ndim - 1)) * derivative
    across = contract(contract(out, adjoint(g)), derivative)
    return cast(where(LU.of(data).is_singular, 0, along - across), data.dtype)


def _check_pullback(
    node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]
) -> dict[int, Value]:
    """Passes the cotangent on, and checks it too for forward mode.

    A second derivative reaches the check further on, unless it is masked.
    """
    return {0: cotangents[0] if 1 in wrt else zero_if_singular(cotangents[0], node.inputs[1])}


@composition(
    lambda t: tie_shapes(t["g"], t.out), same_dtype, pullback=_check_pullback, public=False
)
def zero_if_singular(g: Value, data: Value) -> Value:
    """`g`, which has a number per matrix. The call fails if it is nonzero for a singular one."""
    return checked(g, equal(g, 0) | ~reshape_to(LU.of(data).is_singular, g.shape), SINGULAR)


def _times_derivative(g: Value, data: Value, derivative: Value, on_error: OnError) -> Value:
    g = zero_if_singular(g, data) if on_error == "raise" else g
    per_matrix = reshape_to(g, (*g.shape, 1, 1))
    return cast(chain(cast(per_matrix, derivative.dtype), derivative), data.dtype)


def _times_complex_inverse(g: Value, data: Value, factor: Value | int, on_error: OnError) -> Value:
    """As `_times_derivative`, where that is `factor` times the transposed inverse."""
    pivots, inverse = eliminated(block_grad(data))
    is_singular = reduce_max(equal(pivots, 0), [data.ndim - 1])
    slope = transposed(straight_through(inverse, inv(data, on_error="nan")))
    g = reshape_to(g, is_singular.shape)
    g = checked(g, equal(g, 0) | ~is_singular, SINGULAR) if on_error == "raise" else g
    return chain(g, where(is_singular, math.nan, slope * factor))


def _signed_pivots(data: Value) -> Value:
    return eliminated(data)[0] if data.dtype.is_complex else LU.of(data).signed_pivots


# The modes differ at a singular matrix that `where` masks later: only a gradient knows of the mask.
@composition(_one_per_matrix, floats, modes_differ=True, takes_complex=True)
def det(data: Value, *, on_error: OnError = "raise", result: TensorType) -> Value:
    """The determinant of each matrix. That of a large one often overflows: see `slogdet`.

    Returns:
        A tensor with the leading axes of `data`. A singular matrix gives 0.

    Example:
        >>> round(float(sym.det(sg.Tensor([[1.0, 2.0], [3.0, 4.0]]))), 3)
        -2.0
    """
    pivots = cast(
        _signed_pivots(data), DType.complex128 if data.dtype.is_complex else DType.float64
    )
    value = _in_range(reduce_prod(pivots, [data.ndim - 1]), *_sign_and_log(pivots))
    return reshape_to(cast(value, data.dtype), result.shape)


@det.gradient_of("data", typed=True)
def _(g: Value, out: Value, data: Value, on_error: OnError) -> Value:
    if data.dtype.is_complex:
        return _times_complex_inverse(g, data, reshape_to(out, (*out.shape, 1, 1)), on_error)
    return _times_derivative(g, data, cofactors(data), on_error)


def _slogdet_pullback(
    node: Node, cotangents: Mapping[int, Value], _: Sequence[int]
) -> dict[int, Value]:
    (data,), on_error = node.inputs, node.attrs["on_error"]
    if data.dtype.is_complex:
        turning = imag(conj(node.out) * cotangents[0]) if 0 in cotangents else 0
        g = complex_(cotangents.get(1, 0), turning)
        return {0: _times_complex_inverse(g, data, 1, on_error)}
    if 1 not in cotangents:
        return {}
    return {0: _times_derivative(cotangents[1], data, log_det_slope(data), on_error)}


@composition(
    _one_per_matrix,
    float_results("same", "real"),
    output_count=lambda attrs: 2,
    pullback=_slogdet_pullback,
    modes_differ=True,
    takes_complex=True,
)
def slogdet(data: Value, *, on_error: OnError = "raise", result: TensorType) -> tuple[Value, Value]:
    """The sign of each determinant, and the natural logarithm of its magnitude.

    Returns:
        `(sign, logarithm)`, each with the leading axes of `data`. A singular matrix gives
        (0, -inf).
    """
    signs, logarithm = _sign_and_log(_signed_pivots(data))
    return reshape_to(signs + 0, result.shape), reshape_to(logarithm, result.shape)
