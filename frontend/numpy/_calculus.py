"""Differences, integrals and interpolation of sampled functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symgrad.numpy import _reductions as reductions
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    Axes,
    apply,
    axes_of,
    axis_of,
    cast,
    floating,
    promoted,
)
from symgrad.numpy._elementwise import absolute, ceil, divide, floor, isnan, minimum, multiply, real
from symgrad.numpy._lines import alike, along, cut, require, require_rank
from symgrad.numpy._manipulation import concat, ndim, ravel
from symgrad.numpy._reductions import cumsum, diff
from symgrad.numpy._searching import argsort, searchsorted, where

__all__ = ["ediff1d", "gradient", "interp", "trapezoid", "unwrap"]


def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> Array:
    """The differences of the flattened `ary`, between `to_begin` and `to_end`."""
    steps = diff(ravel(ary))
    pieces = alike(*(x for x in (to_begin, steps, to_end) if x is not None))
    return concat([apply("cast_like", x, steps) for x in pieces], None)


def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int = 1) -> Any:
    """The derivatives of a sampled function, by central differences. `sg.grad` gives a program's.

    Args:
        f: The samples.
        varargs: Their spacing: one number for all axes, or for each a number or its coordinates.
        axis: The axes to differentiate along, by default all.
        edge_order: The order, 1 or 2, of the one-sided differences at the ends.

    Returns:
        An array in the shape of `f`, or for several axes a tuple of them.

    Example:
        >>> snp.gradient([0, 1, 4, 9])
        Tensor([1., 2., 4., 5.], float64)
    """
    (f,) = floating(f)
    axes = axes_of(axis, f.ndim)
    spacings = varargs or (1,)
    if len(spacings) == 1 and not ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"{len(varargs)} spacings do not suit {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order is 1 or 2, not {edge_order!r}")
    found = tuple(_derivative(f, *pair, edge_order) for pair in zip(axes, spacings, strict=True))
    return found[0] if len(found) == 1 else found


def _derivative(f: Array, axis: int, spacing: ArrayLike, edge_order: int) -> Array:
    length, h = f.shape[axis], require_rank(alike(spacing, f)[0], (0, 1), "a spacing")
    if type(length) is int and length <= edge_order:
        raise ValueError(f"differences of order {edge_order} need more than {length} samples")
    if h.ndim == 0:
        h = apply("cast_like", h, real(f))
        slopes = diff(f, axis=axis) / h
        inner = (cut(f, axis, 2) - cut(f, axis, None, -2)) / (2 * h)
    else:
        if type(length) is type(h.shape[0]) is int and h.shape[0] != length:
            raise ValueError(f"{h.shape[0]} coordinates do not suit {length} samples")
        h = along(apply("cast_like", diff(*floating(h)), real(f)), axis, f.ndim)
        slopes, before, after = diff(f, axis=axis) / h, h[:-1], h[1:]
        inner = (after * cut(slopes, axis, None, -1) + before * cut(slopes, axis, 1)) / (
            before + after
        )
    first, last = cut(slopes, axis, None, 1), cut(slopes, axis, -1)
    if edge_order == 2:  # extrapolates the slope, taking a chord's to be that at its middle
        first, last = 2 * first - cut(inner, axis, None, 1), 2 * last - cut(inner, axis, -1)
    # The reshaping refuses an open length that turns out too short.
    return apply("reshape_like", concat([first, inner, last], axis), f)


def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    """The integral of `y` along `axis` by the trapezoidal rule, at the points `x` or `dx` apart."""
    y, points = alike(y, 0 if x is None else x)
    if x is not None and points.shape is not None and points.ndim == 1:
        dx = diff(points) if axis == -1 else along(diff(points), axis_of(axis, y.ndim), y.ndim)
    elif x is not None:
        dx = diff(points, axis=axis)
    return reductions.sum(multiply(dx, cut(y, axis, 1) + cut(y, axis, None, -1)) / 2.0, axis)


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike = None,
    right: ArrayLike = None,
    period: ArrayLike = None,
) -> Array:
    """Linear interpolation, with gradients for all of its arguments.

    Args:
        x: Where to evaluate.
        xp: The points at which the function is known, in increasing order.
        fp: Its values there.
        left: Its value before the first point, by default the one at that point.
        right: Its value after the last, likewise.
        period: If given, the function is periodic, and `xp` may be in any order.

    Returns:
        An array of 64-bit floats in the shape of `x`. At a point of `xp` its slope is the one to
        the right, or at the last point the one to the left.

    Example:
        >>> snp.interp([0.5, 3], [0, 1], [10, 20])
        Tensor([15., 20.], float64)
    """
    x, xp, fp = alike(x, xp, fp)
    x, xp, (fp, _) = cast(x, float), cast(xp, float), promoted(fp, np.float64(0))
    lengths = {
        n for y in (xp, fp) for n in require_rank(y, (1,), "xp and fp").shape if type(n) is int
    }
    if len(lengths) > 1 or 0 in lengths:
        raise ValueError("xp and fp must have one length, which is not 0")
    fp = apply("reshape_like", fp, xp)
    if period is not None:
        period = absolute(alike(period, x)[0])
        period = require(period, period != 0, "period cannot be 0")
        x, order = x % period, argsort(xp := xp % period)
        xp, fp = xp[order], fp[order]
        xp, fp = concat([xp[-1:] - period, xp, xp[:1] + period]), concat([fp[-1:], fp, fp[:1]])
    below = searchsorted(xp[1:-1], x, "right")
    above = minimum(below + 1, xp.shape[0] - 1)
    x0, x1, f0, f1 = xp[below], xp[above], fp[below], fp[above]
    slope = (f1 - f0) / where(x1 == x0, 1, x1 - x0)
    near, value = where(x >= x1, x1, x0), where(x >= x1, f1, f0)
    inside = slope * (x - near) + value
    # An infinite `fp` gives NaN here. As in NumPy, mend that at a knot and between equal values.
    inside = where(isnan(inside) & ((x == near) | ((f0 == f1) & ~isnan(x))), value, inside)
    inside = where(x < xp[0], fp[0] if left is None else left, inside)
    return where(x > xp[-1], fp[-1] if right is None else right, inside)


def unwrap(
    p: ArrayLike, discont: ArrayLike = None, axis: int = -1, *, period: ArrayLike = 2 * math.pi
) -> Array:
    """`p` plus multiples of `period`, so that no step along `axis` exceeds `discont`.

    That is at least half a period, and by default just that.
    """
    p, period = promoted(p, period)
    steps, half = diff(p, axis=axis), divide(period, 2)
    turns = where(steps > 0, ceil((steps - half) / period), floor((steps + half) / period))
    turns = where(absolute(steps) < (half if discont is None else discont), 0, turns)
    shifts = apply("cast_like", cumsum(turns, axis), p) * period
    return concat([cut(p, axis, None, 1), cut(p, axis, 1) - shifts], axis)
