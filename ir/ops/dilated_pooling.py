"""Average and norm pooling over any number of spatial axes, with dilation.

Args:
    data: The input, `(N, C, *spatial)`.
    pool_size: The window's lengths. Here and below, one number serves all spatial axes.
    strides: The step between windows. It is 1 by default, and not the window.
    padding: The widths around the data, as in `conv_nd`.
    dilation: The step between the elements of a window.
    ceil_mode: Whether the number of windows is rounded up instead of down.
"""

import math
from collections.abc import Sequence
from typing import Any

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtype_rules import floats
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import maximum
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.statistics import vector_norm
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.ops.window_specs import (
    Lengths,
    Margins,
    WindowSpec,
    channels_first,
    channels_last,
    covered,
    per_axis,
    slid,
    static_shape,
    sweeps_of,
    window_counts,
)
from symgrad.ir.shape_rules import forwards
from symgrad.ir.types import Ints, Shape, TensorType


class PoolWindows:
    """The windows of a pooling: `counts` of them along each spatial axis."""

    def __init__(self, specs: Sequence[WindowSpec], counts: Ints) -> None:
        self.specs, self.counts = specs, counts
        self.axes = tuple(range(len(counts) + 1, 2 * len(counts) + 1))
        """The axes of `patches` that run within a window."""

    def patches(self, images: Value, fill: float = 0) -> Value:
        """Channels-last images, padded with `fill`, as (batch, *counts, *window, channels)."""
        return slid(covered(images, self.specs, self.counts, fill), self.specs)

    def as_images(self, reduced: Value) -> Value:
        """Patches that are reduced over `axes`, as (batch, channels, *counts)."""
        images = reshape_to(reduced, (reduced.shape[0], *self.counts, reduced.shape[-1]))
        return channels_first(images)


def _specs(
    rank: int, pool_size: Lengths, strides: Lengths, padding: Margins, dilation: Lengths
) -> list[WindowSpec]:
    return sweeps_of(per_axis("pool_size", pool_size, rank), strides, padding, dilation)


def _pooled(
    data: Shape, ceil_mode: bool, p: float = 1, count_include_pad: bool = False, **window: Any
) -> Shape:
    if len(data) < 3:
        raise TypeMismatch("needs a batch axis, one of channels and at least one spatial axis")
    if not 0 < p < math.inf:
        raise TypeMismatch(f"p must be positive and finite, not {p}")
    return (*data[:2], *window_counts(data[2:], _specs(len(data) - 2, **window), ceil_mode))


@composition(forwards(_pooled), floats)
def avg_pool_nd(
    data: Value,
    pool_size: Lengths,
    strides: Lengths = 1,
    padding: Margins = 0,
    dilation: Lengths = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    *,
    result: TensorType,
) -> Value:
    """Average pooling over any number of spatial axes.

    Args:
        count_include_pad: Whether to divide by the size of the whole window, padding included.

    Returns:
        The mean of each window, `(N, C, *out)`, which is 0 if the window is all padding.
    """
    specs = _specs(data.ndim - 2, pool_size, strides, padding, dilation)
    pool = PoolWindows(specs, static_shape(result)[2:])
    sums = reduce_sum(pool.patches(channels_last(data)), pool.axes)
    if count_include_pad:
        return pool.as_images(sums / math.prod(spec.size for spec in specs))
    is_data = pool.patches(full((1, *data.shape[2:], 1), 1, data.dtype))
    return pool.as_images(sums / maximum(reduce_sum(is_data, pool.axes), 1))


@composition(forwards(_pooled), floats)
def lp_pool_nd(
    data: Value,
    p: float,
    pool_size: Lengths,
    strides: Lengths = 1,
    padding: Margins = 0,
    dilation: Lengths = 1,
    ceil_mode: bool = False,
    *,
    result: TensorType,
) -> Value:
    """Norm pooling over any number of spatial axes.

    Args:
        p: The order of the norm, which is positive and finite.

    Returns:
        `sum(abs(x) ** p) ** (1 / p)` of each window, `(N, C, *out)`.
    """
    specs = _specs(data.ndim - 2, pool_size, strides, padding, dilation)
    pool = PoolWindows(specs, static_shape(result)[2:])
    return pool.as_images(vector_norm(pool.patches(channels_last(data)), pool.axes, p))
