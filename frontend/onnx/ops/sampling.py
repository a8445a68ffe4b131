"""Operators that interpolate images at places known only at run time."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.activations import clip
from symgrad.ir.ops.arithmetic import ceil, floor, maximum, round_
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.conversion import block_grad, cast, checked_index, full, ones_like
from symgrad.ir.ops.convolution import conv_nd
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.reductions import max_, sum_
from symgrad.ir.ops.reshaping import expand_dims, stack
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.taking import take_at
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.ops.window_specs import channels_first, channels_last
from symgrad.ir.types import Ints
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.geometry import kernel_of, laid_out, spatial_lengths
from symgrad.onnx.ops.indexing import positions_along
from symgrad.onnx.ops.registry import converts

_Mode: TypeAlias = Literal["linear", "nearest", "cubic"]
_CUBIC_A = -0.75


class _Taps(NamedTuple):
    """For each place, the cells of one axis that it reads and their weights: (*places, taps)."""

    cells: Value
    weights: Value


def _cubic_weights(t: Value) -> list[Value]:
    """Keys' kernel, at the four cells round a place that lies `t` past the second."""
    a, u = _CUBIC_A, 1 - t
    near = [((a + 2) * each - (a + 3)) * each * each + 1 for each in (t, u)]
    return [a * t * u * u, *near, a * u * t * t]


def _taps(places: Value, mode: _Mode = "linear") -> _Taps:
    if mode == "nearest":
        first, weights = round_(places), [ones_like(places)]
    else:
        below = floor(places)
        t = places - below
        first, weights = (below, [1 - t, t]) if mode == "linear" else (below - 1, _cubic_weights(t))
    cells = cast(expand_dims(first, -1), DType.int64) + iota(len(weights))
    return _Taps(cells, stack(*weights, axis=-1))


def _terms(images: Value, which: Value, taps: Sequence[_Taps]) -> Value:
    """The weighted cells of channels-last images, as (*places, cells, channels).

    `which` is the image of each place. Cells beyond an image are 0.
    """
    *counts, channels = images.shape
    rank = len(taps)

    def on_axis(each: Value, axis: int) -> Value:
        own = [each.shape[-1] if at == axis else 1 for at in range(rank)]
        return reshape_to(each, (*each.shape[:-1], *own))

    position = expand_dims(which, -1, rank)
    weight, is_inside = full((), 1, images.dtype), full((), True, DType.bool)
    for axis, (length, (cells, weights)) in enumerate(zip(counts[1:], taps, strict=True)):
        held = clip(cells, 0, length - 1)
        position = position * length + on_axis(held, axis)
        is_inside = is_inside & on_axis(equal(held, cells), axis)
        weight = weight * on_axis(weights, axis)
    values = take_at(reshape_to(images, (math.prod(counts), channels)), position, 0)
    terms = where(expand_dims(is_inside, -1), values * expand_dims(weight, -1), 0)
    places, cells_each = position.shape[:-rank], math.prod(position.shape[-rank:])
    return reshape_to(terms, (*places, cells_each, channels))


def _reflected(cells: Value, length: int, align_corners: int) -> Value:
    """The mirrors stand on the outermost cells, or else at their edges."""
    period = 2 * (length - 1 if align_corners else length)
    phase = cells % period
    return where(phase < length, phase, period - phase - (0 if align_corners else 1))


@converts("GridSample")
def _grid_sample(
    data: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: _Mode = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Value:
    lengths = spatial_lengths(data.shape)
    if (grid.ndim, grid.shape[:1], grid.shape[-1:]) != (data.ndim, data.shape[:1], (len(lengths),)):
        raise TypeMismatch(f"a grid of shape {grid.shape} does not suit data of shape {data.shape}")
    dtype = data.dtype.widened if data.dtype.is_float else DType.float64
    taps = []
    for axis, length in enumerate(lengths):
        share = in_dtype(getitem(grid, (..., -1 - axis)), grid.dtype.widened) + 1
        places = share / 2 * (length - 1) if align_corners else (share * length - 1) / 2
        if padding_mode != "reflection":  # nothing changes further out, and infinity has no taps
            places = clip(places, -3, length + 2)
        cells, weights = _taps(places, mode)
        if padding_mode == "border":
            cells = clip(cells, 0, length - 1)
        elif padding_mode == "reflection":
            cells = _reflected(cells, length, align_corners)
        taps.append(_Taps(cells, in_dtype(weights, dtype)))
    images = channels_last(in_dtype(data, dtype))
    samples = sum_(_terms(images, positions_along(grid.shape[:-1], 0), taps), -2)
    return in_dtype(channels_first(samples), data.dtype)


class _Bins(NamedTuple):
    """The samples on one axis of every region, in an array of places that has room for the most."""

    taps: _Taps
    is_used: Value
    samples: Value


def _bins(start: Value, extent: Value, length: int, bins: int, ratio: int, axis: int) -> _Bins:
    """Places are (regions, rows of bins, columns of bins, rows of samples, columns of samples)."""
    start, size = (reshape_to(each, (each.size, 1, 1, 1, 1)) for each in (start, extent / bins))
    most = ratio or -(-length // bins) + 1
    count = full((1,) * 5, ratio, size.dtype)
    if not ratio:
        problem = "RoiAlign needs a sampling_ratio for a region so much larger than its image"
        count = checked(ceil(size), ceil(size) <= most, problem)
    shape = (1, bins, bins, most, most)
    which, sample = (cast(positions_along(shape, at + axis), size.dtype) for at in (1, 3))
    places = start + which * size + (sample + 0.5) * size / count
    cells, weights = _taps(clip(places, 0, length - 1))
    is_used = sample < count
    counts = is_used & (places >= -1) & (places <= length)
    return _Bins(_Taps(where(expand_dims(counts, -1), cells, -1), weights), is_used, count)


@converts("RoiAlign")
def _roi_align(
    data: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    """As in PyTorch, the regions get no gradient."""
    if data.ndim != 4 or batch_indices.ndim != 1 or rois.shape != (batch_indices.size, 4):
        raise TypeMismatch(
            "it needs images with 4 axes, and 4 coordinates and an index for each region"
        )
    if min(output_height, output_width) < 1 or sampling_ratio < 0:
        raise TypeMismatch("the output's lengths must be positive, and sampling_ratio not negative")
    dtype, is_shifted = data.dtype.widened, coordinate_transformation_mode == "half_pixel"
    corners = in_dtype(block_grad(rois), dtype) * spatial_scale - (0.5 if is_shifted else 0.0)

    def along(axis: int, bins: int) -> _Bins:
        start, end = (getitem(corners, (..., at - axis)) for at in (1, 3))
        extent = end - start if is_shifted else maximum(end - start, 1)
        return _bins(start, extent, data.shape[2 + axis], bins, sampling_ratio, axis)

    rows, columns = along(0, output_height), along(1, output_width)
    which = expand_dims(checked_index(batch_indices, data.shape[0]), -1, 4)
    terms = _terms(channels_last(in_dtype(data, dtype)), which, [rows.taps, columns.taps])
    count = getitem(maximum(rows.samples, 0) * maximum(columns.samples, 0), (..., 0))
    if mode == "avg":
        pooled = sum_(terms, (3, 4, 5)) / maximum(count, 1)
    else:  # the standard takes the greatest term of any sample, and not the greatest sample
        is_used = expand_dims(rows.is_used & columns.is_used, -1, 2)
        pooled = where(count > 0, max_(where(is_used, terms, -math.inf), (3, 4, 5)), 0)
    return in_dtype(channels_first(pooled), data.dtype)


@converts("DeformConv")
def _deform_conv(
    data: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """What each tap samples becomes a channel, for a convolution with a kernel of one cell."""
    sizes = kernel_of(weight.shape, kernel_shape)
    sweeps, counts = laid_out(data.shape, sizes, strides, dilations, pads)
    (batch, channels, *lengths), rank, cells = data.shape, len(sizes), math.prod(sizes)
    if offset_group < 1 or channels % offset_group:
        raise TypeMismatch(f"{channels} channels do not split into {offset_group} groups")
    for name, given, each in ("offset", offset, rank), ("mask", mask, 1):
        wanted = (batch, offset_group * cells * each, *counts)
        if given is not None and given.shape != wanted:
            raise TypeMismatch(f"the {name} has the shape {given.shape}, not {wanted}")
    stacked, share, dtype = batch * offset_group, channels // offset_group, data.dtype.widened
    shape = (stacked, *sizes, *counts)
    shifts = reshape_to(in_dtype(offset, dtype), (stacked, cells, rank, *counts))
    taps = []
    for axis, sweep in enumerate(sweeps):
        tap, window = positions_along(shape, 1 + axis), positions_along(shape, 1 + rank + axis)
        regular = window * sweep.stride + tap * sweep.dilation - sweep.before
        taps.append(
            _taps(regular + reshape_to(getitem(shifts, (slice(None), slice(None), axis)), shape))
        )
    images = channels_last(reshape_to(in_dtype(data, dtype), (stacked, share, *lengths)))
    samples = in_dtype(sum_(_terms(images, positions_along(shape, 0), taps), -2), data.dtype)
    if mask is not None:
        samples = samples * reshape_to(mask, (*shape, 1))
    columns = reshape_to(channels_first(samples), (batch, channels * cells, *counts))
    kernel = reshape_to(weight, (weight.shape[0], weight.shape[1] * cells, *[1] * rank))
    return conv_nd(columns, kernel, bias, groups=group, use_bias=bias is not None)
