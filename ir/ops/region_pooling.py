"""Pooling over regions that are known only at run time."""

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import Domain, promote
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import floor_divide, maximum, minimum, round_
from symgrad.ir.ops.conversion import cast, checked_index
from symgrad.ir.ops.indirect import gather
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.pooling import first_rank
from symgrad.ir.ops.reductions import reduce_max
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.views import reshape_to, slice_axis
from symgrad.ir.ops.window_specs import Lengths, channels_first, channels_last, per_axis
from symgrad.ir.ops.windows import contiguous

_NOWHERE = 2**31 - 1


def _region_shapes(t: Typing) -> None:
    data, rois = t["data"], t["rois"]
    data.unify_shape((None,) * 4)
    rois.unify_shape((None, 5))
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
        reshape_to(slice_axis(corners, 1, each, 1), (corners.shape[0], 1, 1))
        for each in (column, column + 2)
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
    """Cuts regions of NCHW data into `output_size` bins, and gives each bin's maximum, or 0.

    A row of `rois` is (image, x0, y0, x1, y1). Its corners are scaled, rounded half to even, and
    inclusive. Of an extent `L`, bin `i` of `m` spans `floor(i * L / m)` up to
    `ceil((i + 1) * L / m)`. Each bin's first maximum takes the gradient, and `rois` gets none.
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
