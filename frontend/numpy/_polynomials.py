"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

from symgrad._expressions.lengths import Length
from symgrad.numpy import _reductions as reductions
from symgrad.numpy._core import Array, ArrayLike, apply, dtype_of, floating, promoted
from symgrad.numpy._creation import ones_like, zeros_like
from symgrad.numpy._elementwise import add, divide, multiply, subtract
from symgrad.numpy._joining import atleast_1d
from symgrad.numpy._lines import alike, counter, require_rank
from symgrad.numpy._manipulation import concat, moveaxis, size, unstack
from symgrad.numpy._signals import convolve

__all__ = ["poly", "polyadd", "polyder", "polyint", "polymul", "polysub", "polyval"]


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
