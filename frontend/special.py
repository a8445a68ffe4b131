"""Special functions, under SciPy's names. docs/special-functions.md has their error bounds.

Each takes symbols, tensors, arrays, lists and numbers, and broadcasts them. Integers and Python's
floats give float64. The result is a symbol if any argument is one, and else a tensor.
"""

from __future__ import annotations

import math
import operator
from typing import Any

from symgrad import numpy as snp
from symgrad._suggestions import explain_module as _explain_module
from symgrad.numpy._core import Array, ArrayLike, Axes, apply, combine, floating

__all__ = [
    "beta",
    "betainc",
    "betaincc",
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "expit",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "kl_div",
    "log_expit",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "rel_entr",
    "softmax",
    "softplus",
    "xlog1py",
    "xlogy",
]


def _apply(op: str, *operands: ArrayLike, **attrs: Any) -> Array:
    return combine(op, *operands, least="float64", **attrs)


# Gamma and beta functions


def gammaln(x: ArrayLike) -> Array:
    """The logarithm of the gamma function's magnitude at `x`.

    Example:
        >>> sg.special.gammaln([1, 2, 3]).data.round(4)
        array([0.    , 0.    , 0.6931])
    """
    (x,) = floating(x)
    return snp.where(x == -math.inf, -math.inf, apply("lgamma", x))


def polygamma(n: int, x: ArrayLike) -> Array:
    """The `n`-th derivative of `digamma` at `x`, for one whole number `n` from 0 to 100."""
    try:
        order = operator.index(n)
    except TypeError:
        raise TypeError(f"polygamma takes one whole number as n, not {n!r:.60}") from None
    if not order:
        return digamma(x)
    (x,) = floating(x)
    pole = math.inf if order % 2 else -math.inf
    return snp.where((x <= 0) & (x == snp.round(x)), pole, apply("polygamma", x, order=order))


def gamma(z: ArrayLike) -> Array:
    """The gamma function of `z`, which is NaN at the negative whole numbers."""
    return _apply("gamma_function", z)


def digamma(z: ArrayLike) -> Array:
    """The derivative of `gammaln` at `z`."""
    return _apply("digamma", z)


def psi(z: ArrayLike) -> Array:
    """`digamma` of `z`, by its other name."""
    return _apply("digamma", z)


def beta(a: ArrayLike, b: ArrayLike) -> Array:
    """The beta function of `a` and `b`: `gamma(a) * gamma(b) / gamma(a + b)`."""
    return _apply("beta_function", a, b)


def betaln(a: ArrayLike, b: ArrayLike) -> Array:
    """`log(abs(beta(a, b)))`, accurate however large `a` and `b` are."""
    return _apply("log_beta", a, b)


def gammainc(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function: the CDF at `x` of a gamma of shape `a`.

    Example:
        >>> a = sg.Tensor(np.array(2.0))
        >>> round(float(sg.grad(sg.special.gammainc(a, 3.0), a)), 4)
        -0.1974
    """
    return _apply("incomplete_gamma", a, x)


def gammaincc(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - gammainc(a, x)` for a shape `a` and a point `x`, accurate where it is small."""
    return _apply("incomplete_gamma", a, x, upper=True)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function: the CDF at `x` of a beta of shapes `a` and `b`."""
    return _apply("incomplete_beta", a, b, x)


def betaincc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """`1 - betainc(a, b, x)` for shapes `a` and `b` and a point `x`, accurate where it is small."""
    return _apply("incomplete_beta", a, b, x, upper=True)


# Error functions, and the normal distribution


def erf(z: ArrayLike) -> Array:
    """The error function of `z`."""
    return _apply("erf", z)


def erfc(x: ArrayLike) -> Array:
    """`1 - erf(x)`, accurate for large `x`."""
    return _apply("erfc", x)


def erfcx(x: ArrayLike) -> Array:
    """`exp(x ** 2) * erfc(x)`, which does not underflow for large `x`."""
    return _apply("erfcx", x)


def erfinv(y: ArrayLike) -> Array:
    """The number whose `erf` is `y`."""
    return _apply("erfinv", y)


def erfcinv(y: ArrayLike) -> Array:
    """The number whose `erfc` is `y`."""
    return _apply("erfcinv", y)


def ndtr(x: ArrayLike) -> Array:
    """The CDF of the standard normal distribution at `x`."""
    return _apply("ndtr", x)


def log_ndtr(x: ArrayLike) -> Array:
    """`log(ndtr(x))`, accurate for `x` in either tail.

    Example:
        >>> round(float(sg.special.log_ndtr(-40)), 3)
        -804.608
    """
    return _apply("log_ndtr", x)


def ndtri(p: ArrayLike) -> Array:
    """The quantile of the standard normal distribution at the probability `p`."""
    return _apply("ndtri", p)


# Modified Bessel functions of the first kind


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of order 0 at `x`."""
    return _apply("bessel_i", x, order=0)


def i1(x: ArrayLike) -> Array:
    """The modified Bessel function of order 1 at `x`."""
    return _apply("bessel_i", x, order=1)


def i0e(x: ArrayLike) -> Array:
    """`exp(-abs(x)) * i0(x)`, which does not overflow for large `x`."""
    return _apply("bessel_i", x, order=0, is_scaled=True)


def i1e(x: ArrayLike) -> Array:
    """`exp(-abs(x)) * i1(x)`, which does not overflow for large `x`."""
    return _apply("bessel_i", x, order=1, is_scaled=True)


# Probabilities and their logarithms


def expit(x: ArrayLike) -> Array:
    """The logistic function of `x`: `1 / (1 + exp(-x))`."""
    return _apply("sigmoid", x)


def log_expit(x: ArrayLike) -> Array:
    """`log(expit(x))`, accurate for `x` in either tail."""
    return _apply("log_sigmoid", x)


def logit(x: ArrayLike) -> Array:
    """The log-odds of a probability `x`: `log(x / (1 - x))`."""
    return _apply("logit", x)


def softplus(x: ArrayLike) -> Array:
    """`log(1 + exp(x))`, which does not overflow for large `x`."""
    return _apply("softplus", x)


def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, and 0 where `x` is 0 unless `y` is NaN."""
    return _apply("xlogy", x, y)


def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log1p(y)`, and 0 where `x` is 0 unless `y` is NaN."""
    return _apply("xlog1py", x, y)


def entr(x: ArrayLike) -> Array:
    """`-x * log(x)`, which is 0 where `x` is 0 and `-inf` where it is negative."""
    return _apply("entr", x)


def rel_entr(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(x / y)`: 0 where `x` is 0 and `y` is not negative, and `inf` outside its domain."""
    return _apply("rel_entr", x, y)


def kl_div(x: ArrayLike, y: ArrayLike) -> Array:
    """`rel_entr(x, y) - x + y`, accurate where `x` and `y` are close."""
    return _apply("kl_div", x, y)


def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """`log(sum(b * exp(a)))`, without overflow.

    Args:
        a: The exponents.
        axis: The axes to sum over, by default all.
        b: Weights that broadcast against `a`. An element whose weight is 0 adds nothing.
        keepdims: Whether the summed axes stay, with length 1.
        return_sign: Whether a negative sum gives the logarithm of its magnitude, and not NaN.

    Returns:
        The logarithm, or with `return_sign` a pair of that and the sum's sign.
    """
    if b is None and not return_sign and axis != ():
        return _apply("logsumexp", a, axis=axis, keepdims=keepdims)
    a, b = floating(a, 1 if b is None else b)
    counted = snp.where(b == 0, -math.inf, a)
    terms = apply("chain", b, snp.exp(a - _shift(counted, axis, keepdims=True)))
    total, shift = snp.sum(terms, axis=axis, keepdims=keepdims), _shift(counted, axis, keepdims)
    if return_sign:
        return snp.log(abs(total)) + shift, snp.sign(total)
    return snp.log(total) + shift


def _shift(x: Array, axis: Axes, keepdims: bool) -> Array:
    """What to subtract so that `exp` cannot overflow. It cancels, so it has no gradient."""
    peak = snp.max(x, axis=axis, keepdims=keepdims)
    return apply("block_grad", snp.where(snp.isfinite(peak), peak, 0))


def softmax(x: ArrayLike, axis: Axes = None) -> Array:
    """`exp(x)`, scaled to sum to 1 over `axis`, which is by default all axes together."""
    if isinstance(axis, int):
        return _apply("softmax", x, axis=axis)
    (x,) = floating(x)
    weights = snp.exp(x - _shift(x, axis, keepdims=True))
    return weights / snp.sum(weights, axis=axis, keepdims=True)


def log_softmax(x: ArrayLike, axis: Axes = None) -> Array:
    """`log(softmax(x, axis))`, without overflow or underflow."""
    if isinstance(axis, int):
        return _apply("log_softmax", x, axis=axis)
    (x,) = floating(x)
    shifted = x - _shift(x, axis, keepdims=True)
    return shifted - logsumexp(shifted, axis, keepdims=True)


_explain_module(globals())
