"""Interpolation at positions that are known only at run time.

`taps_at` and `weighted_taps` also serve `roi_align` and `deform_conv_nd`.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import Domain, promote
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.activations import clip
from symgrad.ir.ops.arithmetic import floor, round_
from symgrad.ir.ops.conversion import cast, full, ones_like
from symgrad.ir.ops.grids import positions_along
from symgrad.ir.ops.interpolation import CUBIC_A, cubic_inner, cubic_outer
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.reductions import sum_
from symgrad.ir.ops.reshaping import expand_dims, stack
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.taking import take_at
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.ops.window_specs import channels_first, channels_last

_Mode: TypeAlias = Literal["bilinear", "nearest", "bicubic"]


class Taps(NamedTuple):
    """The indices on one axis that each sample reads, and their weights, as (*samples, taps)."""

    indices: Value
    weights: Value


def taps_at(positions: Value, mode: _Mode = "bilinear") -> Taps:
    """The taps that interpolate one axis at float `positions`. They may lie beyond the axis."""
    if mode == "nearest":
        first, weights = round_(positions), [ones_like(positions)]
    else:
        first = floor(positions)
        t = positions - first
        u = 1 - t
        weights = [u, t]
        if mode == "bicubic":
            inner = cubic_inner(t, CUBIC_A), cubic_inner(u, CUBIC_A)
            weights = [cubic_outer(t, u, CUBIC_A), *inner, cubic_outer(u, t, CUBIC_A)]
            first -= 1
    indices = cast(expand_dims(first, -1), DType.int64) + iota(len(weights))
    return Taps(indices, stack(*weights, axis=-1))


def weighted_taps(images: Value, image_index: Value, taps: Sequence[Taps]) -> Value:
    """The terms that sum to each sample of channels-last images, as (*samples, terms, channels).

    `image_index` gives each sample's image, and `taps` has an entry for each spatial axis. There is
    a term for every combination of taps, which is 0 if it lies outside the image.
    """
    *lengths, channels = images.shape
    rank = len(taps)

    def on_axis(per_tap: Value, axis: int) -> Value:
        tap_axes = [per_tap.shape[-1] if other == axis else 1 for other in range(rank)]
        return reshape_to(per_tap, (*per_tap.shape[:-1], *tap_axes))

    position = expand_dims(image_index, -1, rank)
    weight, is_inside = full((), 1, images.dtype), full((), True, DType.bool)
    for axis, (length, (indices, weights)) in enumerate(zip(lengths[1:], taps, strict=True)):
        clamped = clip(indices, 0, length - 1)
        position = position * length + on_axis(clamped, axis)
        is_inside = is_inside & on_axis(equal(clamped, indices), axis)
        weight = weight * on_axis(weights, axis)
    values = take_at(reshape_to(images, (math.prod(lengths), channels)), position, 0)
    terms = where(expand_dims(is_inside, -1), values * expand_dims(weight, -1), 0)
    return reshape_to(terms, (*position.shape[:-rank], math.prod(position.shape[-rank:]), channels))


def _reflected(indices: Value, length: int, align_corners: bool) -> Value:
    """Reflects about the outermost elements' centres if `align_corners`, and else their edges."""
    period = 2 * (length - 1 if align_corners else length)
    phase = indices % period
    return where(phase < length, phase, period - phase - (0 if align_corners else 1))


def _sampled_shapes(t: Typing) -> None:
    data, grid = t["data"], t["grid"]
    if (known := grid.shape if data.shape is None else data.shape) is None:
        return
    if (rank := len(known) - 2) < 1:
        raise TypeMismatch("needs a batch axis, one of channels and at least one spatial axis")
    data.unify_shape((None,) * len(known))
    grid.unify_shape((None, *[None] * rank, rank))
    assert data.shape is not None and grid.shape is not None
    if 0 in data.shape[2:]:
        raise TypeMismatch("the images are empty")
    t.out.unify_shape((same_dim(data.shape[0], grid.shape[0]), data.shape[1], *grid.shape[1:-1]))


def _sampled_dtypes(t: Typing) -> None:
    """A float grid keeps its own dtype, since 16-bit data often needs finer coordinates."""
    grid = t["grid"]
    keeps_dtype = grid.dtype is not None and grid.dtype.is_float and grid.literal is None
    promote([t["data"]] if keeps_dtype else t.inputs, t.out, Domain.FLOATS)


@composition(_sampled_shapes, _sampled_dtypes)
def grid_sample(
    data: Value,
    grid: Value,
    mode: _Mode = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> Value:
    """Interpolates images at the points of a grid, as PyTorch's `grid_sample` does.

    Args:
        data: The images, `(N, C, *spatial)`, with any number of spatial axes.
        grid: The points, `(N, *out, rank)`, each of which lists the last spatial axis first, as in
            (x, y). It gets a gradient too, and may have another float dtype than `data`.
        mode: The interpolation: `'bilinear'`, `'nearest'` or `'bicubic'`.
        padding_mode: What lies outside: `'zeros'`, the `'border'` or a `'reflection'`.
        align_corners: Whether -1 and 1 are the centres of the outermost elements, instead of their
            outer edges.

    Returns:
        The samples, `(N, C, *out)`.
    """
    taps = []
    for axis, length in enumerate(data.shape[2:]):
        shifted = getitem(grid, (..., -1 - axis)) + 1
        positions = shifted / 2 * (length - 1) if align_corners else (shifted * length - 1) / 2
        if padding_mode != "reflection":  # nothing changes further out, and infinity has no taps
            positions = clip(positions, -3, length + 2)
        indices, weights = taps_at(positions, mode)
        if padding_mode == "border":
            indices = clip(indices, 0, length - 1)
        elif padding_mode == "reflection":
            indices = _reflected(indices, length, align_corners)
        taps.append(Taps(indices, cast(weights, data.dtype)))
    terms = weighted_taps(channels_last(data), positions_along(grid.shape[:-1], 0), taps)
    return channels_first(sum_(terms, -2))
