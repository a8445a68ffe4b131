"""Pooling."""

import math
from collections.abc import Sequence
from typing import Literal

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.arithmetic import maximum
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.pooling import first_rank, ranked_max
from symgrad.ir.ops.reductions import reduce_max, reduce_mean, reduce_sum
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.statistics import vector_norm
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.ops.window_specs import WindowSpec, channels_first, channels_last, covered, slid
from symgrad.ir.types import Ints
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.geometry import AutoPad, laid_out, spatial_lengths, stated_sweeps
from symgrad.onnx.ops.registry import Known, converters, converts, ints


class _Windows:
    """The windows on channels-last images: (batch, *positions, *cells of a window, channels)."""

    def __init__(self, sweeps: Sequence[WindowSpec], counts: Ints) -> None:
        self.sweeps, self.counts = sweeps, counts
        self.axes = tuple(range(len(counts) + 1, 2 * len(counts) + 1))

    def patches(self, images: Value, fill: float = 0) -> Value:
        return slid(covered(images, self.sweeps, self.counts, fill), self.sweeps)

    def sums(self, images: Value) -> Value:
        return reduce_sum(self.patches(images), self.axes)

    def finished(self, reduced: Value) -> Value:
        images = reshape_to(reduced, (reduced.shape[0], *self.counts, reduced.shape[-1]))
        return channels_first(images)


def _column_major(positions: Value, lengths: Ints) -> Value:
    found = positions % lengths[-1]
    for later, length in zip(lengths[:0:-1], lengths[-2::-1], strict=True):
        positions = positions // later
        found = found * length + positions % length
    return found


@converts("MaxPool")
def _max_pool(
    data: Value,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    storage_order: Literal[0, 1] = 0,
    strides: Ints = (),
    outputs: int,
) -> list[Value]:
    pool = _Windows(
        *laid_out(data.shape, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    )
    batch, channels, *lengths = data.shape
    cells = math.prod(lengths)
    dtype = DType.int32 if cells < 2**31 else DType.int64
    nowhere = dtype.limits[1]
    ranks = pool.patches(reshape_to(iota(cells, dtype), (1, *lengths, 1)), nowhere)
    patches = pool.patches(channels_last(data), data.dtype.limits[0])
    peaks = ranked_max(patches, ranks, pool.axes)
    if outputs == 1:
        return [pool.finished(peaks)]
    first = cast(pool.finished(first_rank(patches, peaks, ranks, pool.axes)), DType.int64)
    planes = reshape_to(iota(batch * channels), (batch, channels, *[1] * len(lengths)))
    within = _column_major(first, data.shape[2:]) if storage_order else first
    return [pool.finished(peaks), where(equal(first, nowhere), -1, planes * cells + within)]


@converts("AveragePool")
def _average_pool(
    data: Value,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    sweeps, counts = laid_out(
        data.shape, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode
    )
    pool = counted = _Windows(sweeps, counts)
    lengths = list(data.shape[2:])
    if count_include_pad:
        lengths = [each.before + n + each.after for each, n in zip(sweeps, lengths, strict=True)]
        # PyTorch and onnxruntime do not count the cells that `ceil_mode` adds beyond the padding.
        # The standard's tests do, but only with dilation, which PyTorch lacks.
        if max(dilations, default=1) > 1:
            lengths = list(map(WindowSpec.reach, sweeps, counts))
        counted = _Windows([each._replace(before=0) for each in sweeps], counts)
    wide = data.dtype.widened
    cells = maximum(counted.sums(full((1, *lengths, 1), 1, wide)), 1)
    means = pool.sums(channels_last(in_dtype(data, wide))) / cells
    return in_dtype(pool.finished(means), data.dtype)


def _lp_norm(data: Value, axes: Ints, p: int) -> Value:
    if p < 1:
        raise TypeMismatch(f"p must be positive, not {p}")
    return in_dtype(vector_norm(in_dtype(data, data.dtype.widened), axes, p), data.dtype)


@converts("LpPool")
def _lp_pool(
    data: Value,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    pool = _Windows(
        *laid_out(data.shape, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    )
    return pool.finished(_lp_norm(pool.patches(channels_last(data)), pool.axes, p))


def _spatial_axes(data: Value) -> Ints:
    return tuple(range(2, 2 + len(spatial_lengths(data.shape))))


@converts("GlobalAveragePool")
def _global_average_pool(data: Value) -> Value:
    return reduce_mean(data, _spatial_axes(data))


@converts("GlobalMaxPool")
def _global_max_pool(data: Value) -> Value:
    return reduce_max(data, _spatial_axes(data))


@converts("GlobalLpPool")
def _global_lp_pool(data: Value, *, p: int = 2) -> Value:
    return _lp_norm(data, _spatial_axes(data), p)


@converts("MaxUnpool")
def _max_unpool(
    data: Value,
    indices: Value,
    output_shape: Known | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """Windows that overlap can name one cell twice, so values are stored and not added."""
    if indices.shape != data.shape:
        raise TypeMismatch(f"the indices have the shape {indices.shape}, not {data.shape}")
    counts = spatial_lengths(data.shape)
    sweeps = stated_sweeps(len(counts), kernel_shape, strides, (), pads)
    lengths = (s.reach(n) - s.before - s.after for s, n in zip(sweeps, counts, strict=True))
    shape = (*data.shape[:2], *lengths) if output_shape is None else ints(output_shape)
    if len(shape) != data.ndim or shape[:2] != data.shape[:2] or min(shape) < 0:
        raise TypeMismatch(f"data of shape {data.shape} cannot be unpooled to {shape}")
    zeros, scatter = full([math.prod(shape)], 0, data.dtype), converters()["ScatterElements"]
    flat = (reshape_to(each, [data.size]) for each in (indices, data))
    return reshape_to(scatter.function(zeros, *flat), shape)
