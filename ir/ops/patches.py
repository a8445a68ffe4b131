"""Sliding windows as the columns of a matrix (im2col), and the adjoint of that (col2im).

Args:
    kernel_size: The window's lengths. Here and below, one number serves all spatial axes.
    strides: The step between windows.
    padding: The zeros around the image, as `conv_nd` takes their widths.
    dilation: The step between the elements of a window.
"""

import math
from typing import Any

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtype_rules import numbers, same_dtype
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.views import reshape_to, transpose
from symgrad.ir.ops.window_specs import (
    Lengths,
    Margins,
    WindowSpec,
    channels_first,
    channels_last,
    covered,
    framed,
    per_axis,
    slid,
    static_shape,
    sweeps_of,
    window_counts,
)
from symgrad.ir.ops.windows import overlap_add
from symgrad.ir.shape_rules import forwards
from symgrad.ir.types import Ints, Shape, TensorType, is_known, product


def _specs(
    rank: int, kernel_size: Lengths, strides: Lengths, padding: Margins, dilation: Lengths
) -> list[WindowSpec]:
    if rank < 1:
        raise TypeMismatch("needs at least one spatial axis")
    return sweeps_of(per_axis("kernel_size", kernel_size, rank), strides, padding, dilation)


def _counts(lengths: Ints, specs: list[WindowSpec]) -> Ints:
    return tuple(spec.window_count(n, False) for spec, n in zip(specs, lengths, strict=True))


def _unfolded(data: Shape, **window: Any) -> Shape:
    specs = _specs(len(data) - 2, **window)
    rows = product([data[1], *(spec.size for spec in specs)])
    return data[0], rows, product(window_counts(data[2:], specs, False))


@composition(forwards(_unfolded), same_dtype)
def unfold(
    data: Value,
    kernel_size: Lengths,
    strides: Lengths = 1,
    padding: Margins = 0,
    dilation: Lengths = 1,
    *,
    result: TensorType,
) -> Value:
    """Copies each window of a convolution into a column (im2col).

    Args:
        data: The images, `(N, C, *spatial)`.

    Returns:
        A tensor of shape (N, C * prod(kernel_size), windows), with the windows in row-major order.
    """
    specs = _specs(data.ndim - 2, kernel_size, strides, padding, dilation)
    counts, taps = _counts(data.shape[2:], specs), math.prod(spec.size for spec in specs)
    patches = slid(covered(channels_last(data), specs, counts), specs)
    patches = reshape_to(patches, (data.shape[0], math.prod(counts), taps, data.shape[1]))
    return reshape_to(transpose(patches, (0, 3, 2, 1)), result.shape)


def _folded(data: Shape, output_size: Ints, **window: Any) -> Shape:
    specs = _specs(len(output_size), **window)
    sizes = tuple(spec.size for spec in specs)
    taps, blocks = math.prod(sizes), product(window_counts(output_size, specs, False))
    if (
        len(data) != 3
        or (is_known(data[1]) and data[1] % taps)
        or (is_known(data[2]) and data[2] != blocks)
    ):
        raise TypeMismatch(f"the shape {data} does not hold {blocks} blocks of {sizes}")
    return data[0], data[1] // taps if is_known(data[1]) else None, *output_size


@composition(forwards(_folded), numbers)
def fold(
    data: Value,
    output_size: Lengths,
    kernel_size: Lengths,
    strides: Lengths = 1,
    padding: Margins = 0,
    dilation: Lengths = 1,
    *,
    result: TensorType,
) -> Value:
    """Adds each column to its window in an image of zeros (col2im): the adjoint of `unfold`.

    Args:
        data: The columns, (N, C * prod(kernel_size), windows).
        output_size: A length for every spatial axis.

    Returns:
        The images, `(N, C, *output_size)`.
    """
    batch, channels, *lengths = static_shape(result)
    specs = _specs(len(lengths), kernel_size, strides, padding, dilation)
    sizes, steps, dilations, before, _ = zip(*specs, strict=True)
    counts = _counts(tuple(lengths), specs)
    columns = reshape_to(data, (batch, channels, math.prod(sizes), math.prod(counts)))
    patches = reshape_to(transpose(columns, (0, 3, 2, 1)), (batch, *counts, *sizes, channels))
    zeros = full((batch, *map(WindowSpec.reach, specs, counts), channels), 0, data.dtype)
    sums = overlap_add(zeros, patches, 1, sizes, steps, dilations)
    return channels_first(framed(sums, [-width for width in before], lengths))
