"""Convolutions, and `Col2Im`, which adds up patches as their adjoints do."""

import math

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.graph import Value
from symgrad.ir.ops.channels import bias_add
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.convolution import conv_nd, conv_transpose_nd
from symgrad.ir.ops.views import reshape_to, transpose
from symgrad.ir.ops.window_specs import WindowSpec, channels_first, channels_last, framed
from symgrad.ir.ops.windows import overlap_add
from symgrad.ir.types import Ints
from symgrad.onnx.ops.geometry import (
    AutoPad,
    kernel_of,
    laid_out,
    listed,
    spatial_lengths,
    stated_sweeps,
    with_padding,
)
from symgrad.onnx.ops.registry import Known, converts, ints


@converts("Conv")
def conv(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    taps = kernel_of(weight.shape, kernel_shape)
    sweeps, _ = laid_out(data.shape, taps, strides, dilations, pads, auto_pad)
    _, strides, dilations, before, after = zip(*sweeps, strict=True)
    window = {"strides": strides, "dilation": dilations, "padding": before + after}
    return conv_nd(data, weight, bias, groups=group, use_bias=bias is not None, **window)


def _cropped(images: Value, sweeps: list[WindowSpec], lengths: Ints) -> Value:
    """Channels-last images without their padding, and with zeros where they fall short."""
    return channels_first(framed(images, [-sweep.before for sweep in sweeps], lengths))


@converts("ConvTranspose")
def _conv_transpose(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    counts, taps = spatial_lengths(data.shape), kernel_of(weight.shape, kernel_shape)
    rank = len(counts)
    sweeps = stated_sweeps(rank, taps, strides, dilations, pads if auto_pad == "NOTSET" else ())
    _, strides, dilations, *_ = zip(*sweeps, strict=True)
    extra = listed("output_padding", output_padding, rank, 0)
    whole = [s.reach(n) + more for s, n, more in zip(sweeps, counts, extra, strict=True)]
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = tuple(map(int.__mul__, counts, strides))
    if output_shape:
        # Some exporters list the batch and the channels too.
        spatial = output_shape[2:] if len(output_shape) == data.ndim else output_shape
        lengths = listed("output_shape", spatial, rank, 1)
        totals = (max(have - want, 0) for have, want in zip(whole, lengths, strict=True))
        sweeps = [with_padding(s, n, auto_pad) for s, n in zip(sweeps, totals, strict=True)]
    else:
        lengths = tuple(n - s.before - s.after for n, s in zip(whole, sweeps, strict=True))
    if min(lengths) < 1:
        raise TypeMismatch(f"the padding {pads} leaves no output")
    window = {"strides": strides, "dilation": dilations}
    spread = conv_transpose_nd(data, weight, groups=group, use_bias=False, **window)
    result = _cropped(channels_last(spread), sweeps, lengths)
    return result if bias is None else bias_add(result, bias)


@converts("Col2Im")
def _col2im(
    columns: Value,
    image_shape: Known,
    block_shape: Known,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    lengths, sizes = ints(image_shape), ints(block_shape)
    sweeps, counts = laid_out((1, 1, *lengths), sizes, strides, dilations, pads)
    cells, blocks = math.prod(sizes), math.prod(counts)
    if columns.ndim != 3 or columns.shape[1] % cells or columns.shape[2] != blocks:
        raise TypeMismatch(f"the shape {columns.shape} does not hold {blocks} blocks of {sizes}")
    batch, channels = columns.shape[0], columns.shape[1] // cells
    patches = transpose(reshape_to(columns, (batch, channels, cells, blocks)), (0, 3, 2, 1))
    patches = reshape_to(patches, (batch, *counts, *sizes, channels))
    zeros = full((batch, *map(WindowSpec.reach, sweeps, counts), channels), 0, columns.dtype)
    _, strides, dilations, *_ = zip(*sweeps, strict=True)
    return _cropped(overlap_add(zeros, patches, 1, sizes, strides, dilations), sweeps, lengths)
