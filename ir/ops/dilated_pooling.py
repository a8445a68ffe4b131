"""Average and norm pooling over any number of spatial axes, with dilation.

Args:
    data: The input, `(N, C, *spatial)`.
    pool_size: The window's lengths. Here and below, one number serves all spatial axes.
    strides: The step between windows. It is 1 by default, and not the window.
    padding: The widths around the data, or `'same'` or `'valid'`, as in `conv_nd`.
    dilation: The step between the elements of a window.
    ceil_mode: Whether the number of windows is rounded up instead of down. `'clip'` is PyTorch's
        `True`: a last window that starts beyond the data is dropped, and one that overhangs the
        padding is cut short there.
"""

import math
from typing import Any

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtype_rules import floats
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.pooling import pool_windows, pooled_shape
from symgrad.ir.ops.statistics import vector_norm
from symgrad.ir.ops.window_specs import (
    CeilMode,
    Lengths,
    Padding,
    channels_first,
    channels_last,
)
from symgrad.ir.shape_rules import forwards
from symgrad.ir.types import Shape


def _pooled(data: Shape, p: float = 1, divisor: int | None = None, **window: Any) -> Shape:
    if not 0 < p < math.inf:
        raise TypeMismatch(f"p must be positive and finite, not {p}")
    if divisor == 0:
        raise TypeMismatch("divisor cannot be 0")
    return pooled_shape(data, **window)


@composition(forwards(_pooled), floats)
def avg_pool_nd(
    data: Value,
    pool_size: Lengths,
    strides: Lengths = 1,
    padding: Padding = 0,
    dilation: Lengths = 1,
    ceil_mode: CeilMode = False,
    count_include_pad: bool = False,
    divisor: int | None = None,
) -> Value:
    """Average pooling over any number of spatial axes.

    Args:
        count_include_pad: Whether to divide by the size of the whole window, padding included.
        divisor: What to divide every sum by instead, as PyTorch's `divisor_override`.

    Returns:
        The mean of each window, `(N, C, *out)`, which is 0 if the window is all padding.
    """
    pool = pool_windows(channels_last(data), ceil_mode, pool_size, strides, padding, dilation)
    return channels_first(pool.means(count_include_pad, divisor))


@composition(forwards(_pooled), floats)
def lp_pool_nd(
    data: Value,
    p: float,
    pool_size: Lengths,
    strides: Lengths = 1,
    padding: Padding = 0,
    dilation: Lengths = 1,
    ceil_mode: CeilMode = False,
) -> Value:
    """Norm pooling over any number of spatial axes.

    Args:
        p: The order of the norm, which is positive and finite.

    Returns:
        `sum(abs(x) ** p) ** (1 / p)` of each window, `(N, C, *out)`.
    """
    pool = pool_windows(channels_last(data), ceil_mode, pool_size, strides, padding, dilation)
    return channels_first(pool.as_images(vector_norm(pool.patches(pool.images), pool.axes, p)))
