"""Functions from a shape to a weight's first value. `sg.seed` makes their draws repeatable.

They read a shape as (outputs, inputs, *kernel), the layout of dense and convolution weights.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from symgrad.ir.dtypes import Array
from symgrad.ir.initializers import glorot_kernel
from symgrad.ir.types import Ints

__all__ = [
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "normal",
    "orthogonal",
    "uniform",
]


def normal(std: float = 1.0, mean: float = 0.0) -> Callable[[Ints], Array]:
    """An initialiser that draws from a normal distribution with this `std` and `mean`.

    Example:
        >>> layer = nn.Dense(2, initializer=nn.initializers.normal(std=0.02))
    """
    return partial(_normal, mean, std)


def uniform(low: float, high: float) -> Callable[[Ints], Array]:
    """An initialiser that draws from `low` up to `high`."""
    return partial(_uniform, low, high)


def glorot_normal(shape: Ints) -> Array:
    """A normal array of `shape`, with variance `2 / (fan in + fan out)`."""
    return glorot_kernel(shape)


def glorot_uniform(shape: Ints) -> Array:
    """A uniform array of `shape`, with variance `2 / (fan in + fan out)`."""
    limit = math.sqrt(6 / max(sum(shape[:2]) * math.prod(shape[2:]), 1))
    return _uniform(-limit, limit, shape)


def he_normal(shape: Ints) -> Array:
    """A normal array of `shape`, with variance `2 / fan in`, which `relu` layers preserve."""
    return _normal(0.0, math.sqrt(2 / _fan_in(shape)), shape)


def he_uniform(shape: Ints) -> Array:
    """A uniform array of `shape`, with variance `2 / fan in`."""
    limit = math.sqrt(6 / _fan_in(shape))
    return _uniform(-limit, limit, shape)


def orthogonal(shape: Ints) -> Array:
    """A random array of `shape` that is orthogonal as a matrix with `shape[0]` rows.

    Its rows or its columns are orthonormal, whichever are fewer.
    """
    rows, columns = math.prod(shape[:1]), math.prod(shape[1:])
    q, r = np.linalg.qr(_normal(0.0, 1.0, (max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diagonal(r))  # or the factorisation's own choice of signs would bias the draw
    return np.reshape(q if rows >= columns else q.T, shape)


def _fan_in(shape: Ints) -> int:
    return max(math.prod(shape[1:]), 1)


def _normal(mean: float, std: float, shape: Ints) -> Array:
    return np.asarray(np.random.normal(mean, std, shape))


def _uniform(low: float, high: float, shape: Ints) -> Array:
    return np.asarray(np.random.uniform(low, high, shape))
