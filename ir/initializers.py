"""Functions from a shape to a parameter's first value. They draw from NumPy's global generator."""

import math

import numpy as np

from symgrad.ir.dtypes import Array
from symgrad.ir.types import Ints


def glorot_normal(shape: Ints) -> Array:
    """Variance `2 / (fan in + fan out)`, for a weight whose last axis is one of the two."""
    fans = math.prod(shape[:-1]) + math.prod(shape[-1:])
    return np.asarray(np.random.normal(0.0, math.sqrt(2 / max(fans, 1)), shape))


def glorot_kernel(shape: Ints) -> Array:
    """`glorot_normal` for a convolution's (outputs, inputs, *taps) weight."""
    fans = sum(shape[:2]) * math.prod(shape[2:])
    return np.asarray(np.random.normal(0.0, math.sqrt(2 / max(fans, 1)), shape))


def glorot_ohwi(shape: Ints) -> Array:
    """`glorot_kernel` for an (outputs, *taps, inputs) weight."""
    return np.moveaxis(glorot_kernel((shape[0], shape[-1], *shape[1:-1])), 1, -1).copy()


def glorot_taps_first(shape: Ints) -> Array:
    """`glorot_kernel` for a weight whose last two axes are the inputs and the outputs."""
    return glorot_kernel(shape[::-1]).T.copy()
