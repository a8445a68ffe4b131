"""Pooling, which reduces over the windows of its padded input, and its adjoints.

Args:
    data: The images, (N, C, H, W) unless `layout` says otherwise.
    pool_size: The window's lengths. Here and below, one number serves all spatial axes.
    strides: The step between windows. It is 1 by default, and not the window.
    padding: The widths around the data, or `'same'` or `'valid'`, as in `conv_nd`.
    layout: The order of the axes of `data` and of the result: `'NCHW'` or `'NHWC'`.
    ceil_mode: Whether the number of windows is rounded up instead of down. `'clip'` is PyTorch's
        `True`: a last window that starts beyond the data is dropped, and one that overhangs the
        padding is cut short there.
    return_indices: Whether to give each maximum's flat position within its channel too.
"""

import math
from typing import Any

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import Domain, floats, numbers, promote
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Attrs, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.conversion import checked_index, full
from symgrad.ir.ops.indirect import scatter_sum
from symgrad.ir.ops.pool_windows import PoolWindows
from symgrad.ir.ops.reductions import reduce_mean
from symgrad.ir.ops.views import broadcast, reshape_to
from symgrad.ir.ops.window_specs import (
    CeilMode,
    ImageLayout,
    Lengths,
    Margins,
    Padding,
    WindowSpec,
    channels_first,
    channels_last,
    check_rounding,
    framed,
    per_axis,
    reordered,
    source_lengths,
    static_shape,
    sweeps_of,
    window_counts,
)
from symgrad.ir.ops.windows import overlap_add
from symgrad.ir.shape_rules import forwards, tie_shapes
from symgrad.ir.types import Ints, Shape, TensorType


def spatial_axes(data: Shape, layout: str | None) -> range:
    if layout is None and len(data) < 3:
        raise TypeMismatch("needs a batch axis, one of channels and at least one spatial axis")
    if layout is not None and len(data) != len(layout):
        raise TypeMismatch(f"layout {layout} has {len(layout)} axes, not {len(data)}")
    return range(1, 3) if layout == "NHWC" else range(2, len(data))


def _with_lengths(data: Shape, axes: range, lengths: Shape) -> Shape:
    return (*data[: axes.start], *lengths, *data[axes.stop :])


def _window_specs(
    lengths: Shape,
    pool_size: Lengths,
    strides: Lengths | None,
    padding: Padding,
    dilation: Lengths = 1,
) -> list[WindowSpec]:
    sizes = per_axis("pool_size", pool_size, len(lengths))
    return sweeps_of(sizes, strides or pool_size, padding, dilation, lengths)


def pooled_shape(
    data: Shape, ceil_mode: CeilMode, layout: str | None = None, **attrs: Any
) -> Shape:
    check_rounding(attrs["padding"], ceil_mode)
    axes = spatial_axes(data, layout)
    lengths = data[axes.start : axes.stop]
    window = attrs["pool_size"], attrs["strides"], attrs["padding"], attrs.get("dilation", 1)
    counts = window_counts(lengths, _window_specs(lengths, *window), ceil_mode)
    return _with_lengths(data, axes, counts)


def pool_windows(images: Value, ceil_mode: CeilMode, *window: Any) -> PoolWindows:
    """`window` is the size, the strides, the padding, and perhaps the dilation."""
    return PoolWindows(images, _window_specs(images.shape[1:-1], *window), ceil_mode)


def values_and_indices(t: Typing) -> None:
    numbers(t)
    for indices in t.outputs[1:]:
        indices.unify_dtype(DType.int64)


def output_count(attrs: Attrs) -> int:
    return 2 if attrs["return_indices"] else 1


@composition(forwards(pooled_shape), values_and_indices, output_count=output_count)
def max_pool_nd(
    data: Value,
    pool_size: Lengths,
    strides: Lengths = 1,
    padding: Padding = 0,
    ceil_mode: CeilMode = False,
    return_indices: bool = False,
    dilation: Lengths = 1,
) -> list[Value]:
    """Max pooling over any number of spatial axes.

    The first maximum of a window takes the gradient. Padding never wins over a real element, and a
    window that is all padding gives the dtype's least value, at position -1.

    Args:
        data: The input, `(N, C, *spatial)`.
        dilation: The step between the elements of a window.

    Returns:
        The maximum of each window, `(N, C, *out)`, and with `return_indices` the int64 positions.
    """
    pool = pool_windows(channels_last(data), ceil_mode, pool_size, strides, padding, dilation)
    return list(map(channels_first, pool.maxima(return_indices)))


@composition(forwards(pooled_shape), values_and_indices, output_count=output_count)
def max_pool2d(
    data: Value,
    pool_size: Lengths,
    strides: Lengths = (1, 1),
    padding: Padding = (0, 0),
    layout: ImageLayout = "NCHW",
    ceil_mode: CeilMode = False,
    return_indices: bool = False,
) -> list[Value]:
    """Max pooling of images, as `max_pool_nd` with a choice of layouts.

    Returns:
        The maximum of each window, and with `return_indices` the int64 positions.

    Example:
        >>> sym.max_pool2d(sg.Tensor([[[[1, 2, 5, 0], [3, 4, 1, 1]]]]), 2, strides=2)
        Tensor([[[[4, 5]]]], int64)
    """
    pool = pool_windows(reordered(data, layout, "NHWC"), ceil_mode, pool_size, strides, padding)
    return [reordered(result, "NHWC", layout) for result in pool.maxima(return_indices)]


@composition(forwards(pooled_shape), floats)
def avg_pool2d(
    data: Value,
    pool_size: Lengths,
    strides: Lengths = (1, 1),
    padding: Padding = (0, 0),
    layout: ImageLayout = "NCHW",
    ceil_mode: CeilMode = False,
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
    pool = pool_windows(reordered(data, layout, "NHWC"), ceil_mode, pool_size, strides, padding)
    return reordered(pool.means(count_include_pad), "NHWC", layout)


def _globally_pooled(data: Shape, layout: str) -> Shape:
    axes = spatial_axes(data, layout)
    if 0 in data[axes.start : axes.stop]:
        raise TypeMismatch("the images are empty")
    return _with_lengths(data, axes, (1, 1))


@composition(forwards(_globally_pooled), numbers)
def global_max_pool2d(data: Value, layout: ImageLayout = "NCHW") -> Value:
    """Max pooling over whole images, as in `max_pool2d`.

    Returns:
        The maximum of each channel of each image. Both spatial axes stay, with length 1.
    """
    window = [data.shape[axis] for axis in spatial_axes(data.shape, layout)]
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
    return reduce_mean(data, tuple(spatial_axes(data.shape, layout)))


def _max_unpooled(t: Typing) -> None:
    tie_shapes(t["data"], t["indices"])
    if (data := t["data"].shape) is not None:
        axes = spatial_axes(data, None)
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
    axes, specs = spatial_axes(data, "NCHW"), _window_specs((None, None), **window)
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
    specs = _window_specs((None, None), pool_size, strides, padding)
    sizes, steps, dilations, before, _ = zip(*specs, strict=True)
    images = channels_last(data)
    batch, *counts, channels = images.shape
    values = reshape_to(images, (batch, *counts, 1, 1, channels))
    patches = broadcast(values, (batch, *counts, *sizes, channels))
    zeros = full((batch, *map(WindowSpec.reach, specs, counts), channels), 0, data.dtype)
    sums = overlap_add(zeros, patches, 1, sizes, steps, dilations)
    return channels_first(framed(sums, [-width for width in before], static_shape(result)[2:]))
