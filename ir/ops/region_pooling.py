"""Pooling over regions that are known only at run time.

Args:
    data: The images, (N, C, H, W).
    output_size: The number of bins down and across each region, or one number for both.
    spatial_scale: The factor by which the corners are multiplied.
"""

import math
from typing import Literal, NamedTuple

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import Domain, promote
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.activations import clip
from symgrad.ir.ops.arithmetic import ceil, floor_divide, maximum, minimum, round_
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.conversion import block_grad, cast, checked_index, full
from symgrad.ir.ops.grid_sampling import Taps, taps_at, weighted_taps
from symgrad.ir.ops.grids import positions_along
from symgrad.ir.ops.indirect import gather
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.pool_windows import first_rank
from symgrad.ir.ops.reductions import max_, reduce_max, sum_
from symgrad.ir.ops.reshaping import expand_dims
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.views import reshape_to, slice_axis
from symgrad.ir.ops.window_specs import Lengths, channels_first, channels_last, per_axis
from symgrad.ir.ops.windows import contiguous

_NOWHERE = 2**31 - 1


def _region_shapes(t: Typing, columns: int = 5) -> None:
    data, rois = t["data"], t["rois"]
    data.unify_shape((None,) * 4)
    rois.unify_shape((None, columns))
    assert data.shape is not None and rois.shape is not None
    if 0 in data.shape[2:]:
        raise TypeMismatch("the images are empty")
    bins = per_axis("output_size", t.attrs["output_size"], 2)
    t.out.unify_shape((rois.shape[0], data.shape[1], *bins))


def _region_dtypes(t: Typing) -> None:
    promote([t["data"]], t.out, Domain.NUMBERS)
    if dtype := t["rois"].dtype:
        Domain.NUMBERS.check(dtype)


def _in_bins(corners: Value, column: int, bins: int, length: int) -> Value:
    """Along one axis, whether each cell lies in each bin: (regions, bins, length)."""
    first, last = (
        reshape_to(slice_axis(corners, 1, edge, 1), (corners.shape[0], 1, 1))
        for edge in (column, column + 2)
    )
    extent, index = maximum(last - first + 1, 1), reshape_to(iota(bins), (bins, 1))
    start, stop = floor_divide(index * extent, bins), -floor_divide(-(index + 1) * extent, bins)
    offsets = iota(length) - first
    return (start <= offsets) & (offsets < stop)


def _first_maximum(data: Value, inside: Value, ranks: Value, axis: int) -> tuple[Value, Value]:
    """The maximum of the cells `inside` along an axis, and its rank."""
    candidates = where(inside, data, data.dtype.limits[0])
    peak = reduce_max(candidates, axis)
    return peak, first_rank(candidates, peak, where(inside, ranks, _NOWHERE), (axis,))


@composition(_region_shapes, _region_dtypes)
def roi_pool2d(data: Value, rois: Value, output_size: Lengths, spatial_scale: float = 1.0) -> Value:
    """Cuts regions of images into bins, and takes the maximum of each bin.

    Of an extent `L`, bin `i` of `m` spans `floor(i * L / m)` up to `ceil((i + 1) * L / m)`. Each
    bin's first maximum takes the gradient, and `rois` gets none.

    Args:
        rois: A row (image, x0, y0, x1, y1) for each of R regions. The scaled corners are rounded
            half to even, and are inclusive.

    Returns:
        A tensor of shape `(R, C, *output_size)`. An empty bin gives 0.
    """
    (batch, channels, height, width), regions = data.shape, rois.shape[0]
    down, across = per_axis("output_size", output_size, 2)
    image = checked_index(slice_axis(rois, 1, 0, 1), batch)
    scaled = (rois if rois.dtype.is_float else cast(rois, DType.float64)) * spatial_scale
    corners = cast(cast(round_(scaled), DType.int32), DType.int64)  # saturated, so none overflows

    # The search is separable. Its axes are (regions, down, height, across, width, channels).
    pixels = contiguous(channels_last(data))
    chosen = gather(pixels, reshape_to(image, (regions, 1, 1, 1)), 0)
    cells = reshape_to(chosen, (regions, 1, height, 1, width, channels))
    ranks = reshape_to(iota(height * width, DType.int32), (height, 1, width, 1))
    columns = reshape_to(_in_bins(corners, 1, across, width), (regions, 1, 1, across, width, 1))
    rows = reshape_to(_in_bins(corners, 2, down, height), (regions, down, height, 1, 1, 1))
    row_peaks, row_winners = _first_maximum(cells, columns, ranks, 4)
    _, winners = _first_maximum(row_peaks, rows, row_winners, 2)

    # Reading the winners afresh keeps the gradient as small as the result.
    winners = cast(reshape_to(winners, (regions, down * across, channels)), DType.int64)
    first_cell = reshape_to(image, (regions, 1, 1)) * (height * width)
    positions = first_cell + minimum(winners, height * width - 1)
    table = reshape_to(pixels, (batch * height * width, channels))
    found = gather(table, reshape_to(positions, (regions * down * across, channels)), 0)
    found = where(winners < _NOWHERE, reshape_to(found, winners.shape), 0)
    return channels_first(reshape_to(found, (regions, down, across, channels)))


def _aligned_shapes(t: Typing) -> None:
    if "batch_indices" not in t.roles:
        _region_shapes(t)
        return
    _region_shapes(t, columns=4)
    assert t.out.shape is not None
    t["batch_indices"].unify_shape(t.out.shape[:1])


def _aligned_dtypes(t: Typing) -> None:
    promote([t["data"]], t.out, Domain.FLOATS)
    for slot in t.inputs[1:]:
        if slot.dtype:
            Domain.NUMBERS.check(slot.dtype)


class _BinSamples(NamedTuple):
    """The samples along one axis of all regions' bins, padded to the most that a bin can have.

    The axes are (regions, rows of bins, columns of bins, rows of samples, columns of samples).
    """

    taps: Taps
    is_used: Value
    per_bin: Value


def _bin_samples(
    start: Value, extent: Value, length: int, bins: int, ratio: int, axis: int
) -> _BinSamples:
    """`ratio` is the number of samples in a bin, or 0 for the bin's size rounded up."""
    start, size = (reshape_to(x, (x.size, 1, 1, 1, 1)) for x in (start, extent / bins))
    most = ratio or -(-length // bins) + 1
    count = full((1,) * 5, ratio, size.dtype)
    if not ratio:
        problem = "RoI align needs a sampling_ratio for a region so much larger than its image"
        count = checked(ceil(size), ceil(size) <= most, problem)
    shape = (1, bins, bins, most, most)
    bin_index, sample = (cast(positions_along(shape, at + axis), size.dtype) for at in (1, 3))
    positions = start + bin_index * size + (sample + 0.5) * size / count
    indices, weights = taps_at(clip(positions, 0, length - 1))
    is_used = sample < count
    contributes = is_used & (positions >= -1) & (positions <= length)
    taps = Taps(where(expand_dims(contributes, -1), indices, -1), weights)
    return _BinSamples(taps, is_used, count)


@composition(_aligned_shapes, _aligned_dtypes)
def roi_align(
    data: Value,
    rois: Value,
    output_size: Lengths,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    mode: Literal["avg", "max"] = "avg",
    batch_indices: Value | None = None,
) -> Value:
    """Cuts regions of images into bins, and averages bilinear samples in each.

    Args:
        rois: A row (image, x0, y0, x1, y1) for each of R regions. It gets no gradient.
        sampling_ratio: The samples along each axis of a bin. If not positive, it is the bin's size
            rounded up, and a region much larger than its image raises `ValueError`.
        aligned: Whether the scaled corners move by -0.5. Otherwise a region is at least 1 by 1.
        mode: `'avg'`, or `'max'` for the greatest of the four weighted terms of any sample, as ONNX
            defines it.
        batch_indices: The image of each region, (R,), if `rois` holds only the corners.

    Returns:
        A tensor of shape `(R, C, *output_size)`.
    """
    if batch_indices is None:
        batch_indices, rois = getitem(rois, (..., 0)), slice_axis(rois, 1, 1, 4)
    corners = cast(block_grad(rois), data.dtype) * spatial_scale - (0.5 if aligned else 0.0)

    def along(axis: int, bins: int) -> _BinSamples:
        start, end = (getitem(corners, (..., at - axis)) for at in (1, 3))
        extent = end - start if aligned else maximum(end - start, 1)
        return _bin_samples(start, extent, data.shape[2 + axis], bins, max(sampling_ratio, 0), axis)

    rows, columns = map(along, range(2), per_axis("output_size", output_size, 2))
    image_index = expand_dims(checked_index(batch_indices, data.shape[0]), -1, 4)
    terms = weighted_taps(channels_last(data), image_index, [rows.taps, columns.taps])
    count = getitem(maximum(rows.per_bin, 0) * maximum(columns.per_bin, 0), (..., 0))
    if mode == "avg":
        return channels_first(sum_(terms, (3, 4, 5)) / maximum(count, 1))
    is_used = expand_dims(rows.is_used & columns.is_used, -1, 2)
    return channels_first(where(count > 0, max_(where(is_used, terms, -math.inf), (3, 4, 5)), 0))
