"""Convolutions of vectors, and the windows that taper a signal."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, get_args

import numpy as np

from symgrad.ir.dtypes import DType
from symgrad.numpy._core import Array, ArrayLike, apply, cast, dtype_of, entries_of, promoted
from symgrad.numpy._creation import asarray
from symgrad.numpy._elementwise import conj
from symgrad.numpy._joining import atleast_1d
from symgrad.numpy._lines import alike, counter, is_empty, require_rank
from symgrad.numpy._mathematics import i0

__all__ = ["bartlett", "blackman", "convolve", "correlate", "hamming", "hanning", "kaiser"]

Mode = Literal["full", "same", "valid"]


def _sliding(op: str, a: ArrayLike, v: ArrayLike, mode: Mode) -> Array:
    if mode not in get_args(Mode):
        raise ValueError(f"mode is 'full', 'same' or 'valid', not {mode!r}")
    a, v = (x if x.shape is None else atleast_1d(x) for x in promoted(*alike(a, v)))
    if any(x.shape is not None and is_empty(require_rank(x, (1,), "a and v").size) for x in (a, v)):
        raise ValueError("neither a nor v can be empty")
    if dtype_of(a) is DType.bool:
        return _sliding(op, cast(a, int), v, mode) != 0
    return apply(op, a, v, mode)


def convolve(a: ArrayLike, v: ArrayLike, mode: Mode = "full") -> Array:
    """The convolution of the vectors `a` and `v`, as direct sums.

    `mode` keeps every overlap, the `"same"` number as the longer one has, or the `"valid"` ones.

    Example:
        >>> snp.convolve([1, 2, 3], [1, 1])
        Tensor([1, 3, 5, 3], int64)
    """
    return _sliding("convolve1d", a, v, mode)


def correlate(a: ArrayLike, v: ArrayLike, mode: Mode = "valid") -> Array:
    """As `convolve` of `a` and `v` in that `mode`, with `v` conjugated and not reversed."""
    a, v = alike(a, v)
    return _sliding("correlate1d", a, conj(v), mode)


def _window(shape: Callable[[Any], Any], points: Any) -> Array:
    """`shape` at so many points from -1 to 1. A single point lies at 0."""
    (points,) = entries_of(points)
    return asarray(shape((2 * counter(points) + 1 - points) / np.maximum(points - 1, 1)))


def hanning(M: Any) -> Array:
    """The Hann window of `M` points: a raised cosine that ends at 0."""
    return _window(lambda t: 0.5 + 0.5 * np.cos(np.pi * t), M)


def hamming(M: Any) -> Array:
    """The Hamming window of `M` points: a raised cosine that ends at 0.08."""
    return _window(lambda t: 0.54 + 0.46 * np.cos(np.pi * t), M)


def blackman(M: Any) -> Array:
    """The Blackman window of `M` points: a sum of three cosines."""
    return _window(lambda t: 0.42 + 0.5 * np.cos(np.pi * t) + 0.08 * np.cos(2 * np.pi * t), M)


def bartlett(M: Any) -> Array:
    """The triangular window of `M` points that ends at 0."""
    return _window(lambda t: 1 - abs(t), M)


def kaiser(M: Any, beta: ArrayLike) -> Array:
    """The Kaiser window of `M` points, which is narrower for a greater `beta`."""
    radius, beta = alike(_window(lambda t: np.sqrt(1 - t * t), M), beta)
    return i0(radius * beta) / i0(cast(beta, float))
