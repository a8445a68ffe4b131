"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from symgrad._expressions.lengths import Length
from symgrad.numpy import _reductions as reductions
from symgrad.numpy import linalg
from symgrad.numpy._core import Array, ArrayLike, apply, dtype_of, floating, promoted
from symgrad.numpy._creation import ones_like, zeros_like
from symgrad.numpy._elementwise import absolute, add, divide, multiply, subtract
from symgrad.numpy._joining import atleast_1d
from symgrad.numpy._lines import alike, counter, require_rank
from symgrad.numpy._manipulation import concat, moveaxis, reshape, size, unstack
from symgrad.numpy._matrices import outer, vander
from symgrad.numpy._products import matmul
from symgrad.numpy._signals import convolve

__all__ = ["poly", "polyadd", "polyder", "polyfit", "polyint", "polymul", "polysub", "polyval"]


def polyval(p: ArrayLike, x: ArrayLike) -> Array:
    """The polynomial `p` at `x`, by Horner's rule if its degree is fixed.

    Example:
        >>> snp.polyval([1, 0, -1], [2.0, 3.0])
        Tensor([3., 8.], float64)
    """
    p, x = promoted(*alike(p, x))
    if isinstance(count := size(p, 0), Length):
        powers = x[..., None] ** apply("cast_like", counter(count)[::-1], x)
        return reductions.sum(moveaxis(p, 0, -1) * powers, -1, dtype_of(p))
    result = zeros_like(x)
    for coefficient in unstack(p):
        result = result * x + coefficient
    return result


def _coefficients(*polynomials: ArrayLike) -> list[Array]:
    return [require_rank(atleast_1d(p), (1,), "a polynomial") for p in alike(*polynomials)]


def _aligned(a1: ArrayLike, a2: ArrayLike) -> list[Array]:
    """Both with leading zeros up to the length of the longer."""
    first, second = _coefficients(a1, a2)
    return [
        concat([zeros_like(q[p.size :], dtype_of(p)), p])
        for p, q in ((first, second), (second, first))
    ]


def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The sum of the polynomials `a1` and `a2`."""
    return add(*_aligned(a1, a2))


def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The polynomial `a1` less `a2`."""
    return subtract(*_aligned(a1, a2))


def polymul(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The product of the polynomials `a1` and `a2`. As in JAX, leading zeros stay."""
    return convolve(a1, a2)


def _order(m: int) -> range:
    if m < 0:
        raise ValueError(f"the order m must not be negative, as {m} is")
    return range(m)


def polyder(p: ArrayLike, m: int = 1) -> Array:
    """The `m`-th derivative of the polynomial `p`."""
    (p,) = _coefficients(p)
    for _ in _order(m):
        p = multiply(p[:-1], counter(p.size)[:0:-1])
    return p


def polyint(p: ArrayLike, m: int = 1, k: ArrayLike = None) -> Array:
    """The `m`-th integral of the polynomial `p`, with the constant `k`, or one for each time."""
    p, constants = _coefficients(p, 0.0 if k is None else k)
    if constants.size != 1 and constants.size < m:
        raise ValueError(f"k is one constant, or at least {m} of them")
    for time in _order(m):
        p = concat([divide(p, counter(p.size)[::-1] + 1), constants[time % constants.size, None]])
    return p


def poly(seq_of_zeros: ArrayLike) -> Array:
    """The polynomial with a leading 1 whose roots are the vector `seq_of_zeros`."""
    (roots,) = floating(*_coefficients(seq_of_zeros))
    p = ones_like(roots, shape=1)
    for root in unstack(roots):
        p = apply("pad", p, [(0, 1)], 0) - root * apply("pad", p, [(1, 0)], 0)
    return p


def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    *,
    w: ArrayLike = None,
    cov: bool | Literal["unscaled"] = False,
) -> Any:
    """The polynomial that fits some points best, by least squares.

    Args:
        x: The points' positions.
        y: Their values, or a column of them for each of several fits.
        deg: The polynomial's degree.
        rcond: Singular values below this fraction of the greatest count as 0.
        w: What to multiply each residual by.
        cov: Whether to give the coefficients' covariance too. It is scaled by the residuals,
            unless this is `"unscaled"`.

    Returns:
        The coefficients, in 64-bit floats, or with `cov` a pair of them and their covariance.
    """
    if deg < 0:
        raise ValueError(f"the degree must not be negative, as {deg} is")
    x, y, weights, _ = promoted(*alike(x, y, 1 if w is None else w), np.float64(0))
    columns = (y if require_rank(y, (1, 2), "y").ndim == 2 else y[:, None]) * weights[..., None]
    design = vander(x, deg + 1) * weights[..., None]
    scale = linalg.norm(design, axis=0)  # columns of one size are far better conditioned
    design = design / scale
    scaled = linalg.lstsq(design, columns, rcond)[0]
    coefficients = reshape(scaled / scale[:, None], (deg + 1, *y.shape[1:]))
    if not cov:
        return coefficients
    covariance = (linalg.inv(design.T @ design) / outer(scale, scale))[..., None]
    if cov != "unscaled":
        if type(x.size) is int and x.size <= deg + 1:
            raise ValueError("to scale the covariance, there must be more points than coefficients")
        squares = reductions.sum(absolute(matmul(design, scaled) - columns) ** 2, 0)
        covariance = covariance * (squares / (x.size - deg - 1))
    return coefficients, covariance if y.ndim == 2 else covariance[..., 0]
