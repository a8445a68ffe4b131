"""Pooling to a given size, whatever the size of the input.

Args:
    data: The input, `(N, C, *spatial)`.
    output_size: The new lengths of the last axes, where `None` keeps one as it is. A bare number
        serves all spatial axes. As in PyTorch, window `i` of `m` on a length `n` spans
        `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.
"""

import math
from collections.abc import Iterable
from typing import Annotated, Any, TypeAlias

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import minimum
from symgrad.ir.ops.length_arithmetic import (
    Numbers,
    applied,
    arranged,
    counter,
    surely_equal,
    typed,
)
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.pool_windows import window_maxima
from symgrad.ir.ops.pooling import output_count, spatial_axes, values_and_indices
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.taking import take_at
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.ops.window_specs import channels_first, channels_last, static_shape
from symgrad.ir.shape_rules import forwards, replaced
from symgrad.ir.sizes import as_int, ceil_div, is_symbolic
from symgrad.ir.types import Shape, TensorType

OutputSize: TypeAlias = int | tuple[int | None, ...]


def _output_size(given: Any) -> OutputSize:
    def length(number: Any) -> int:
        if as_int(number) < 1:
            raise ValueError(f"{given} must be at least 1")
        return as_int(number)

    if isinstance(given, Iterable):
        return tuple(None if number is None else length(number) for number in given)
    return length(given)


def _adapted(data: Shape, output_size: OutputSize, **_: Any) -> Shape:
    if not isinstance(output_size, tuple):
        output_size = (output_size,) * len(spatial_axes(data, None))
    if not 0 <= (first := len(data) - len(output_size)) < len(data):
        raise TypeMismatch(f"output_size {output_size} does not suit {len(data)} axes")
    if 0 in data[first:]:
        raise TypeMismatch("an empty axis has nothing to pool")
    pairs = zip(data[first:], output_size, strict=True)
    return (*data[:first], *(old if new is None else new for old, new in pairs))


class _AdaptiveWindows:
    """The patches of channels-last images: (batch, positions, cells, positions, ..., channels).

    An axis that divides evenly is just reshaped. Any other is gathered into windows as wide as the
    widest, whose spare cells are filled.
    """

    def __init__(self, data: Value, output_size: OutputSize, result: TensorType) -> None:
        first = data.ndim - len(output_size) if isinstance(output_size, tuple) else 2
        *batch, channels = data.shape[:first] or (1,)
        planes = reshape_to(data, (math.prod(batch), channels, *data.shape[first:]))
        self.images, self.shape = channels_last(planes), static_shape(result)
        self.counts = self.shape[first:]
        self.axes = tuple(range(2, 2 * len(self.counts) + 1, 2))
        """The axes of `patches` that run within a window."""

    def _bounds(self, axis: int) -> tuple[Numbers, Numbers] | None:
        """Where an axis's windows start and stop, as columns, unless they divide it evenly."""
        length, count = self.images.shape[axis], self.counts[axis - 1]
        if surely_equal(length % count, 0):
            return None
        index = arranged(counter(count, length), (count, 1))
        return index * length // count, ((index + 1) * length + (count - 1)) // count

    def _spread(self, numbers: Numbers, axis: int, dtype: DType) -> Value:
        """Numbers for the windows on an axis of the images, ready to broadcast with patches."""
        later = 2 * (len(self.counts) - axis) + 1
        return typed(arranged(numbers, (*numbers.shape, *[1] * later)), dtype)

    def patches(self, images: Value, fill: float = 0) -> Value:
        is_inside = None
        for axis, count in reversed([*enumerate(self.counts, 1)]):
            length = images.shape[axis]
            if (bounds := self._bounds(axis)) is None:
                images = reshape_to(images, replaced(images.shape, axis, count, length // count))
                continue
            common = 1 if is_symbolic((length, count)) else math.gcd(length, count)
            widest = ceil_div(length + count - common, count)
            cells = bounds[0] + counter(widest, length, count)
            images = take_at(images, typed(applied(minimum, cells, length - 1), DType.int64), axis)
            within = self._spread(cells < bounds[1], axis, DType.bool)
            is_inside = within if is_inside is None else within & is_inside
        return images if is_inside is None else where(is_inside, images, fill)

    def sizes(self) -> Value | int:
        """The number of elements in each window."""
        size: Value | int = 1
        for axis, count in enumerate(self.counts, 1):
            if (bounds := self._bounds(axis)) is None:
                size *= self.images.shape[axis] // count
            else:
                size *= self._spread(bounds[1] - bounds[0], axis, self.images.dtype)
        return size

    def as_result(self, reduced: Value) -> Value:
        images = reshape_to(reduced, (reduced.shape[0], *self.counts, reduced.shape[-1]))
        return reshape_to(channels_first(images), self.shape)


@composition(forwards(_adapted), floats)
def adaptive_avg_pool_nd(
    data: Value, output_size: Annotated[OutputSize, _output_size], *, result: TensorType
) -> Value:
    """Average pooling to a given size.

    Returns:
        The mean of each window, `(N, C, *output_size)`.

    Example:
        >>> sym.adaptive_avg_pool_nd(sg.Tensor([[[1.0, 3.0, 7.0]]]), 2)
        Tensor([[[2., 5.]]], float64)
    """
    pool = _AdaptiveWindows(data, output_size, result)
    return pool.as_result(reduce_sum(pool.patches(pool.images), pool.axes) / pool.sizes())


@composition(forwards(_adapted), values_and_indices, output_count=output_count)
def adaptive_max_pool_nd(
    data: Value,
    output_size: Annotated[OutputSize, _output_size],
    return_indices: bool = False,
    *,
    result: TensorType,
) -> list[Value]:
    """Max pooling to a given size. The first maximum of a window takes the gradient.

    Args:
        return_indices: Whether to give each maximum's flat position among the pooled axes too.

    Returns:
        The maximum of each window, `(N, C, *output_size)`, and with `return_indices` the int64
        positions.

    Example:
        >>> sym.adaptive_max_pool_nd(sg.Tensor([[[1, 3, 7]]]), 2)
        Tensor([[[3, 7]]], int64)
    """
    pool = _AdaptiveWindows(data, output_size, result)
    found = window_maxima(pool.images, pool.patches, pool.axes, return_indices)
    return list(map(pool.as_result, found))
