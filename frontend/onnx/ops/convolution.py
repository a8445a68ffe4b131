"""`Conv`, `ConvTranspose`, `DeformConv` and `Col2Im`."""

import math
import operator

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.graph import Value
from symgrad.ir.ops.channels import bias_add
from symgrad.ir.ops.convolution import conv_nd, conv_transpose_nd, deform_conv_nd
from symgrad.ir.ops.patches import fold
from symgrad.ir.ops.window_specs import channels_first, channels_last, framed
from symgrad.ir.types import Ints
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.geometry import (
    AutoPad,
    kernel_of,
    laid_out,
    listed,
    spatial_lengths,
    stated_specs,
    window_arguments,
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
    specs, _ = laid_out(data.shape, taps, strides, dilations, pads, auto_pad)
    window = window_arguments(specs)
    return conv_nd(data, weight, bias, groups=group, use_bias=bias is not None, **window)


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
    specs = stated_specs(rank, taps, strides, dilations, pads if auto_pad == "NOTSET" else ())
    _, strides, dilations, *_ = zip(*specs, strict=True)
    extra = listed("output_padding", output_padding, rank, 0)
    whole = [s.reach(n) + more for s, n, more in zip(specs, counts, extra, strict=True)]
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = tuple(map(operator.mul, counts, strides))
    if output_shape:
        # Some exporters list the batch and the channels too.
        spatial = output_shape[2:] if len(output_shape) == data.ndim else output_shape
        lengths = listed("output_shape", spatial, rank, 1)
        totals = (max(have - want, 0) for have, want in zip(whole, lengths, strict=True))
        specs = [with_padding(s, n, auto_pad) for s, n in zip(specs, totals, strict=True)]
    else:
        lengths = tuple(n - s.before - s.after for n, s in zip(whole, specs, strict=True))
    if any(length < 1 for length in lengths):
        raise TypeMismatch(f"the padding {pads} leaves no output")
    window = {"strides": strides, "dilation": dilations}
    spread = conv_transpose_nd(data, weight, groups=group, use_bias=False, **window)
    # This crops the padding, and fills with zeros up to the lengths that were asked for.
    shifts = [-spec.before for spec in specs]
    result = channels_first(framed(channels_last(spread), shifts, lengths))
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
    specs, _ = laid_out((1, 1, *lengths), sizes, strides, dilations, pads)
    return fold(columns, lengths, sizes, **window_arguments(specs))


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
    sizes = kernel_of(weight.shape, kernel_shape)
    specs, counts = laid_out(data.shape, sizes, strides, dilations, pads)
    wanted = (data.shape[0], offset_group * math.prod(sizes) * len(sizes), *counts)
    if offset.shape != wanted:
        raise TypeMismatch(f"the offset has the shape {offset.shape}, not {wanted}")
    options = {"groups": group, "use_bias": bias is not None, **window_arguments(specs)}
    return deform_conv_nd(data, in_dtype(offset, data.dtype), weight, bias, mask, **options)
