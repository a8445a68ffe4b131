"""Pooling."""

import math
from collections.abc import Sequence
from typing import Literal

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.dilated_pooling import PoolWindows, avg_pool_nd, lp_pool_nd
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.pooling import first_rank, ranked_max
from symgrad.ir.ops.reductions import reduce_max, reduce_mean
from symgrad.ir.ops.slicing import pad
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.statistics import vector_norm
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.ops.window_specs import WindowSpec, channels_last
from symgrad.ir.types import Ints
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.geometry import (
    AutoPad,
    laid_out,
    spatial_lengths,
    stated_specs,
    window_arguments,
)
from symgrad.onnx.ops.indexing import scatter_elements
from symgrad.onnx.ops.registry import Known, converts, ints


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
    pool = PoolWindows(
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
        return [pool.as_images(peaks)]
    first = cast(pool.as_images(first_rank(patches, peaks, ranks, pool.axes)), DType.int64)
    planes = reshape_to(iota(batch * channels), (batch, channels, *[1] * len(lengths)))
    within = _column_major(first, data.shape[2:]) if storage_order else first
    return [pool.as_images(peaks), where(equal(first, nowhere), -1, planes * cells + within)]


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
    specs, counts = laid_out(
        data.shape, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode
    )
    fitted = _without_ceil_mode(specs, counts, data.shape[2:]) if ceil_mode else specs
    padding = [min(old.after, new.after) for old, new in zip(specs, fitted, strict=True)]
    # PyTorch and onnxruntime do not count what `ceil_mode` adds beyond the padding. The standard's
    # tests do, but only with dilation, which PyTorch lacks. Padding that counts becomes data.
    is_extended = padding != [spec.after for spec in fitted]
    if count_include_pad and is_extended and max(dilations, default=1) == 1:
        pairs = list(zip(fitted, padding, strict=True))
        data = pad(data, [(0, 0), (0, 0), *((spec.before, after) for spec, after in pairs)])
        fitted = [spec._replace(before=0, after=spec.after - after) for spec, after in pairs]
        count_include_pad = 0
    window = window_arguments(fitted)
    means = avg_pool_nd(data, kernel_shape, count_include_pad=count_include_pad, **window)
    return in_dtype(means, data.dtype)


def _without_ceil_mode(
    specs: Sequence[WindowSpec], counts: Ints, lengths: Ints
) -> list[WindowSpec]:
    """The same windows, with just the trailing padding that makes `counts` of them fit.

    ONNX's `ceil_mode` drops a last window that starts beyond the data, and symgrad's keeps it.
    """
    return [
        spec._replace(after=max(spec.reach(count) - spec.before - length, 0))
        for spec, count, length in zip(specs, counts, lengths, strict=True)
    ]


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
    specs, counts = laid_out(
        data.shape, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode
    )
    fitted = _without_ceil_mode(specs, counts, data.shape[2:]) if ceil_mode else specs
    window = window_arguments(fitted)
    return in_dtype(lp_pool_nd(data, p, kernel_shape, **window), data.dtype)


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
    if p < 1:
        raise TypeMismatch(f"p must be positive, not {p}")
    norms = vector_norm(in_dtype(data, data.dtype.widened), _spatial_axes(data), p)
    return in_dtype(norms, data.dtype)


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
    specs = stated_specs(len(counts), kernel_shape, strides, (), pads)
    lengths = (s.reach(n) - s.before - s.after for s, n in zip(specs, counts, strict=True))
    shape = (*data.shape[:2], *lengths) if output_shape is None else ints(output_shape)
    if len(shape) != data.ndim or shape[:2] != data.shape[:2] or any(n < 0 for n in shape):
        raise TypeMismatch(f"data of shape {data.shape} cannot be unpooled to {shape}")
    zeros = full([math.prod(shape)], 0, data.dtype)
    flat = (reshape_to(operand, [data.size]) for operand in (indices, data))
    return reshape_to(scatter_elements(zeros, *flat), shape)
