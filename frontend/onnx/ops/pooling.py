"""Pooling."""

import math
from typing import Any, Literal

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.dilated_pooling import avg_pool_nd, lp_pool_nd
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.pooling import max_pool_nd
from symgrad.ir.ops.reductions import reduce_max, reduce_mean
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.statistics import vector_norm
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.ops.window_specs import CeilMode
from symgrad.ir.sizes import greatest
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


def _window(
    data: Value,
    kernel_shape: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: AutoPad,
    ceil_mode: int,
    counts_overhang: bool = False,
) -> dict[str, Any]:
    """A pooling operator's arguments. To count a last window's overhang, it becomes padding."""
    rounding: CeilMode = "clip" if ceil_mode and auto_pad == "NOTSET" else False
    specs, counts = laid_out(data.shape, kernel_shape, strides, dilations, pads, auto_pad, rounding)
    if rounding and counts_overhang:
        rounding = False
        specs = [
            spec._replace(after=greatest(spec.reach(count) - spec.before - length, 0))
            for spec, count, length in zip(specs, counts, data.shape[2:], strict=True)
        ]
    return {"pool_size": kernel_shape, "ceil_mode": rounding, **window_arguments(specs)}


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
    window = _window(data, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if outputs == 1:
        return [max_pool_nd(data, **window)]
    peaks, first = max_pool_nd.outputs(data, **window, return_indices=True)
    batch, channels, *lengths = data.shape
    planes = reshape_to(iota(batch * channels), (batch, channels, *[1] * len(lengths)))
    within = _column_major(first, data.shape[2:]) if storage_order else first
    return [peaks, where(first < 0, -1, planes * math.prod(lengths) + within)]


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
    # PyTorch and onnxruntime do not count what `ceil_mode` adds beyond the padding. The standard's
    # tests do, but only with dilation, which PyTorch lacks.
    is_dilated = max(dilations, default=1) > 1
    window = _window(data, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode, is_dilated)
    return in_dtype(avg_pool_nd(data, **window, count_include_pad=count_include_pad), data.dtype)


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
    window = _window(data, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return in_dtype(lp_pool_nd(data, p, **window), data.dtype)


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
