"""Pooling, which reduces over the windows of its padded input, and its adjoints.

Args:
    data: The images, (N, C, H, W) unless `layout` says otherwise.
    pool_size: The window's lengths. Here and below, one number serves all spatial axes.
    strides: The step between windows. It is 1 by default, and not the window.
    padding: The widths around the data, as in `conv_nd`.
    layout: The order of the axes of `data` and of the result: `'NCHW'` or `'NHWC'`.
    ceil_mode: Whether the number of windows is rounded up instead of down.
    return_indices: Whether to give each maximum's flat position within its channel too.
"""

import math
from typing import Any

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import Domain, floats, numbers, promote, same_dtype
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Attrs, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import maximum
from symgrad.ir.ops.conversion import cast, checked_index, full
from symgrad.ir.ops.indirect import scatter_sum
from symgrad.ir.ops.length_arithmetic import counting_dtype
from symgrad.ir.ops.logic import equal, isnan, where
from symgrad.ir.ops.reductions import reduce_max, reduce_mean, reduce_min, reduce_sum
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.views import broadcast, reshape_to
from symgrad.ir.ops.window_specs import (
    ImageLayout,
    Lengths,
    Margins,
    WindowSpec,
    channels_first,
    channels_last,
    covered,
    framed,
    per_axis,
    reordered,
    slid,
    source_lengths,
    static_shape,
    sweeps_of,
    window_counts,
)
from symgrad.ir.ops.windows import overlap_add
from symgrad.ir.shape_rules import forwards, tie_shapes
from symgrad.ir.types import Ints, Shape, TensorType


def first_rank(data: Value, peak: Value, ranks: Value, axes: Ints) -> Value:
    """The least of the `ranks` at which `data` attains its `peak` over `axes`."""
    attains = equal(data, peak) | isnan(data)
    return reduce_min(where(attains, ranks, ranks.dtype.limits[1]), axes)


def _without_axes(data: Shape, ranks: Shape, axes: Ints) -> Shape:
    return tuple(1 if axis in axes else length for axis, length in enumerate(data))


@composition(forwards(_without_axes), same_dtype, public=False)
def ranked_max(data: Value, ranks: Value, axes: Ints) -> Value:
    """`reduce_max`, whose gradient goes to the maximum with the least of the integer `ranks`."""
    return reduce_max(data, axes)


@ranked_max.gradient_of("data", typed=True)
def _(g: Value, out: Value, data: Value, ranks: Value, axes: Ints) -> Value:
    return where(equal(ranks, first_rank(data, out, ranks, axes)), g, 0)


def _spatial_axes(data: Shape, layout: str | None) -> range:
    if layout is None and len(data) < 3:
        raise TypeMismatch("needs a batch axis, one of channels and at least one spatial axis")
    if layout is not None and len(data) != len(layout):
        raise TypeMismatch(f"layout {layout} has {len(layout)} axes, not {len(data)}")
    return range(1, 3) if layout == "NHWC" else range(2, len(data))


def _with_lengths(data: Shape, axes: range, lengths: Shape) -> Shape:
    return (*data[: axes.start], *lengths, *data[axes.stop :])


def _window_specs(
    rank: int, pool_size: Lengths, strides: Lengths | None, padding: Margins
) -> list[WindowSpec]:
    return sweeps_of(per_axis("pool_size", pool_size, rank), strides or pool_size, padding)


def _pooled(data: Shape, ceil_mode: bool, layout: str | None = None, **attrs: Any) -> Shape:
    axes = _spatial_axes(data, layout)
    specs = _window_specs(len(axes), attrs["pool_size"], attrs["strides"], attrs["padding"])
    return _with_lengths(data, axes, window_counts(data[axes.start : axes.stop], specs, ceil_mode))


class _Pool:
    """The windows on channels-last images: (batch, *positions, *cells of a window, channels)."""

    def __init__(self, images: Value, ceil_mode: bool, *window: Any) -> None:
        self.lengths = images.shape[1:-1]
        rank = len(self.lengths)
        self.specs = _window_specs(rank, *window)
        self.counts = tuple(
            spec.window_count(n, ceil_mode)
            for spec, n in zip(self.specs, self.lengths, strict=True)
        )
        self.axes = tuple(range(rank + 1, 2 * rank + 1))

    def patches(self, images: Value, fill: float = 0) -> Value:
        return slid(covered(images, self.specs, self.counts, fill), self.specs)

    def as_images(self, reduced: Value) -> Value:
        return reshape_to(reduced, (reduced.shape[0], *self.counts, reduced.shape[-1]))


def _max_pool(images: Value, pool: _Pool, with_indices: bool) -> list[Value]:
    cells = math.prod(pool.lengths)
    dtype = counting_dtype(cells)
    nowhere = dtype.limits[1]  # the padding ranks last, so that it loses every tie
    ranks = pool.patches(reshape_to(iota(cells, dtype), (1, *pool.lengths, 1)), nowhere)
    patches = pool.patches(images, images.dtype.limits[0])
    found = [ranked_max(patches, ranks, pool.axes)]
    if with_indices:
        first = first_rank(patches, found[0], ranks, pool.axes)
        found.append(cast(where(equal(first, nowhere), -1, first), DType.int64))
    return list(map(pool.as_images, found))


def _values_and_indices(t: Typing) -> None:
    numbers(t)
    for indices in t.outputs[1:]:
        indices.unify_dtype(DType.int64)


def _output_count(attrs: Attrs) -> int:
    return 2 if attrs["return_indices"] else 1


@composition(forwards(_pooled), _values_and_indices, output_count=_output_count)
def max_pool_nd(
    data: Value,
    pool_size: Lengths,
    strides: Lengths = 1,
    padding: Margins = 0,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> list[Value]:
    """Max pooling over any number of spatial axes.

    The first maximum of a window takes the gradient. Padding never wins over a real element, and a
    window that is all padding gives the dtype's least value, at position -1.

    Args:
        data: The input, `(N, C, *spatial)`.

    Returns:
        The maximum of each window, `(N, C, *out)`, and with `return_indices` the int64 positions.
    """
    images = channels_last(data)
    pool = _Pool(images, ceil_mode, pool_size, strides, padding)
    return list(map(channels_first, _max_pool(images, pool, return_indices)))


@composition(forwards(_pooled), _values_and_indices, output_count=_output_count)
def max_pool2d(
    data: Value,
    pool_size: Lengths,
    strides: Lengths = (1, 1),
    padding: Margins = (0, 0),
    layout: ImageLayout = "NCHW",
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> list[Value]:
    """Max pooling of images, as `max_pool_nd` with a choice of layouts.

    Returns:
        The maximum of each window, and with `return_indices` the int64 positions.

    Example:
        >>> sym.max_pool2d(sg.Tensor([[[[1, 2, 5, 0], [3, 4, 1, 1]]]]), 2, strides=2)
        Tensor([[[[4, 5]]]], int64)
    """
    images = reordered(data, layout, "NHWC")
    pool = _Pool(images, ceil_mode, pool_size, strides, padding)
    return [reordered(result, "NHWC", layout) for result in _max_pool(images, pool, return_indices)]


@composition(forwards(_pooled), floats)
def avg_pool2d(
    data: Value,
    pool_size: Lengths,
    strides: Lengths = (1, 1),
    padding: Margins = (0, 0),
    layout: ImageLayout = "NCHW",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Value:
    """Average pooling of images.

    Args:
        count_include_pad: Whether to divide by the size of the whole window, padding included.

    Returns:
        The mean of each window, which is 0 if the window is all padding.

    Example:
        >>> sym.avg_pool2d(sg.Tensor([[[[1.0, 2.0], [3.0, 4.0]]]]), 2)
        Tensor([[[[2.5]]]], float64)
    """
    images = reordered(data, layout, "NHWC")
    pool = _Pool(images, ceil_mode, pool_size, strides, padding)
    if count_include_pad:
        means = reduce_mean(pool.patches(images), pool.axes)
    else:
        real = pool.patches(full((1, *pool.lengths, 1), 1, data.dtype))
        means = reduce_sum(pool.patches(images), pool.axes) / maximum(
            reduce_sum(real, pool.axes), 1
        )
    return reordered(pool.as_images(means), "NHWC", layout)


def _globally_pooled(data: Shape, layout: str) -> Shape:
    axes = _spatial_axes(data, layout)
    if 0 in data[axes.start : axes.stop]:
        raise TypeMismatch("the images are empty")
    return _with_lengths(data, axes, (1, 1))


@composition(forwards(_globally_pooled), numbers)
def global_max_pool2d(data: Value, layout: ImageLayout = "NCHW") -> Value:
    """Max pooling over whole images, as in `max_pool2d`.

    Returns:
        The maximum of each channel of each image. Both spatial axes stay, with length 1.
    """
    window = [data.shape[axis] for axis in _spatial_axes(data.shape, layout)]
    return max_pool2d(data, window, layout=layout)


@composition(forwards(_globally_pooled), floats)
def global_avg_pool2d(data: Value, layout: ImageLayout = "NCHW") -> Value:
    """Average pooling over whole images.

    Returns:
        The mean of each channel of each image. Both spatial axes stay, with length 1.

    Example:
        >>> sym.global_avg_pool2d(sym.Variable("x", shape=(8, 16, 7, 7))).shape
        (8, 16, 1, 1)
    """
    return reduce_mean(data, tuple(_spatial_axes(data.shape, layout)))


def _max_unpooled(t: Typing) -> None:
    tie_shapes(t["data"], t["indices"])
    if (data := t["data"].shape) is not None:
        axes = _spatial_axes(data, None)
        lengths = per_axis("output_size", t.attrs["output_size"], len(axes))
        t.out.unify_shape(_with_lengths(data, axes, lengths))


def _indexed_dtype(t: Typing) -> None:
    if t["indices"].dtype is DType.bool:
        raise TypeMismatch("an index is a whole number, not a bool")
    promote([t["data"]], t.out, Domain.NUMBERS)


@composition(_max_unpooled, _indexed_dtype)
def max_unpool_nd(
    data: Value, indices: Value, output_size: Lengths, *, result: TensorType
) -> Value:
    """Puts the maxima of `max_pool_nd` back where they came from.

    Args:
        data: The pooled values, `(N, C, *pooled)`.
        indices: Their flat positions within a channel, in the same shape. Repeated ones add up.
        output_size: The spatial lengths of the result.

    Returns:
        A tensor of shape `(N, C, *output_size)`, which is 0 at the other positions.
    """
    cells = math.prod(per_axis("output_size", output_size, data.ndim - 2))
    flat = (*data.shape[:2], math.prod(data.shape[2:]))
    positions = checked_index(reshape_to(indices, flat), cells)
    zeros = full((*flat[:2], cells), 0, data.dtype)
    return reshape_to(scatter_sum(zeros, positions, reshape_to(data, flat), 2), result.shape)


def _unpooled(data: Shape, output_size: Ints | None, ceil_mode: bool, **window: Any) -> Shape:
    axes, specs = _spatial_axes(data, "NCHW"), _window_specs(2, **window)
    extra = tuple(1 - spec.stride if ceil_mode else 0 for spec in specs)
    return _with_lengths(
        data, axes, source_lengths(data[2:], specs, extra, output_size, {ceil_mode})
    )


@composition(forwards(_unpooled), numbers)
def unpool2d(
    data: Value,
    pool_size: Lengths,
    strides: Lengths | None = None,
    padding: Margins = 0,
    output_size: Lengths | None = None,
    ceil_mode: bool = True,
    *,
    result: TensorType,
) -> Value:
    """Adds each value to every element of its window: the adjoint of sum pooling.

    Args:
        data: The images, (N, C, H, W).
        strides: The step between windows, by default `pool_size`.
        padding: That of the pooling, which is cropped from the result.
        output_size: The result's height and width, which must pool to those of `data`.
        ceil_mode: Whether that pooling rounds the number of windows up.

    Returns:
        The images. Without `output_size`, a length `n` becomes
        `stride * (n - 1) + pool_size - 2 * padding`, less `stride - 1` under `ceil_mode`.
    """
    specs = _window_specs(2, pool_size, strides, padding)
    sizes, steps, dilations, before, _ = zip(*specs, strict=True)
    images = channels_last(data)
    batch, *counts, channels = images.shape
    values = reshape_to(images, (batch, *counts, 1, 1, channels))
    patches = broadcast(values, (batch, *counts, *sizes, channels))
    zeros = full((batch, *map(WindowSpec.reach, specs, counts), channels), 0, data.dtype)
    sums = overlap_add(zeros, patches, 1, sizes, steps, dilations)
    return channels_first(framed(sums, [-width for width in before], static_shape(result)[2:]))
