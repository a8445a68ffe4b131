"""Operators that roll, repeat and resample along axes.

Args:
    data: The images, (N, C, H, W) unless `layout` says otherwise.
    layout: The order of the axes of `data` and of the result: `'NCHW'` or `'NHWC'`.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import floats, same_dtype
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import minimum
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.length_arithmetic import applied, arranged, counter, surely_equal, typed
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.sources import constant, iota
from symgrad.ir.ops.taking import take_at
from symgrad.ir.ops.views import broadcast, concatenate, reshape_to, slice_axis, transpose
from symgrad.ir.shape_rules import axis_index, forwards, replaced, same_shape
from symgrad.ir.sizes import as_int, is_symbolic, surely_at_most
from symgrad.ir.types import Dim, Ints, Shape, TensorType, is_known, product

Layout: TypeAlias = Literal["NCHW", "NHWC"]
Method: TypeAlias = Literal["NEAREST_NEIGHBOR", "BILINEAR"]


def _shifts(shift: Ints, axis: Ints) -> list[tuple[int, int]]:
    """Pairs each shift with its axis. A lone one of either serves all of the other."""
    if len(shift) != len(axis) and 1 not in (len(shift), len(axis)):
        raise TypeMismatch(f"{len(shift)} shifts do not match {len(axis)} axes")
    count = len(axis) if len(shift) == 1 else len(shift)
    return list(zip((shift * count)[:count], (axis * count)[:count], strict=True))


def _rolled(t: Typing) -> None:
    same_shape(t)
    if t.attrs["axis"] is not None:
        for _, axis in _shifts(**t.attrs):
            if t.out.shape is not None:
                axis_index(axis, len(t.out.shape))


@composition(_rolled, same_dtype, takes_complex=True)
def roll(data: Value, shift: Ints, axis: Ints | None = None) -> Value:
    """The elements of `data`, moved `shift` places along `axis` and wrapped round the end.

    Either may list several. With no `axis`, they are rolled as if flattened.

    Example:
        >>> sym.roll(sg.Tensor([1, 2, 3]), 1)
        Tensor([3, 1, 2], int64)
    """
    if axis is None:
        return reshape_to(roll(reshape_to(data, [data.size]), shift, 0), data.shape)
    for places, along in _shifts(shift, axis):
        length = data.shape[along]
        wrapped = places % max(length, 1)
        if any(is_symbolic(n) and not surely_at_most(2, n) for n in (wrapped, length - wrapped)):
            # A piece that may have 0 or 1 elements would need a variant for each.
            sources = iota(length) - wrapped
            data = take_at(data, where(sources < 0, sources + length, sources), along % data.ndim)
        elif wrapped:
            head = slice_axis(data, along, length - wrapped, wrapped)
            data = concatenate(head, slice_axis(data, along, 0, length - wrapped), axis=along)
    return data


def _counts(spec: Any) -> Ints:
    counts = tuple(map(as_int, spec if isinstance(spec, Iterable) else [spec]))
    if any(count < 0 for count in counts):
        raise ValueError("a count cannot be negative")
    return counts


def _repeated(data: Shape, repeats: Ints, axis: int | None) -> Shape:
    if axis is None:
        data, axis = (product(data),), 0
    axis = axis_index(axis, len(data))
    if len(repeats) == 1:
        return replaced(data, axis, product([data[axis], *repeats]))
    same_dim(data[axis], len(repeats))
    return replaced(data, axis, sum(repeats))


@composition(forwards(_repeated), same_dtype, takes_complex=True)
def repeat(
    data: Value, repeats: Annotated[Ints, _counts], axis: int | None = None, *, result: TensorType
) -> Value:
    """The slices of `data` along `axis`, each repeated `repeats` times, as in NumPy.

    `repeats` is one count for all, or one for each. With no `axis`, `data` is flattened first.

    Example:
        >>> sym.repeat(sg.Tensor([1, 2]), 2)
        Tensor([1, 1, 2, 2], int64)
    """
    if axis is None:
        data, axis = reshape_to(data, [data.size]), 0
    axis %= data.ndim
    length = data.shape[axis]
    if len(repeats) != 1:
        return take_at(data, constant(np.repeat(np.arange(length), np.array(repeats, int))), axis)
    spaced = reshape_to(data, replaced(data.shape, axis, length, 1))
    return reshape_to(broadcast(spaced, replaced(data.shape, axis, length, *repeats)), result.shape)


def _check_images(data: Shape) -> None:
    if len(data) != 4:
        raise TypeMismatch(f"needs a batch of images, with 4 axes, not {len(data)}")


def _check_positive(name: str, *numbers: int) -> None:
    if any(number < 1 for number in numbers):
        raise TypeMismatch(f"{name} must be positive")


def _divided(length: Dim, divisor: int) -> Dim:
    if is_known(length) and length % divisor:
        raise TypeMismatch(f"length {length} is not a multiple of {divisor}")
    return length // divisor if is_known(length) else None


def _deepened(data: Shape, block_size: int) -> Shape:
    _check_images(data)
    _check_positive("block_size", block_size)
    batch, channels, *space = data
    return batch, product([channels, block_size**2]), *(_divided(n, block_size) for n in space)


@composition(forwards(_deepened), same_dtype)
def space_to_depth(data: Value, block_size: int, *, result: TensorType) -> Value:
    """The NCHW images `data`, with each square of `block_size` moved into the channels.

    With `r = block_size`, pixel `(r * y + i, r * x + j)` of channel `c` goes to channel
    `(i * r + j) * C + c`, so the result is (N, C * r * r, H / r, W / r).
    """
    (batch, channels, height, width), r = data.shape, block_size
    blocks = reshape_to(data, (batch, channels, height // r, r, width // r, r))
    return reshape_to(transpose(blocks, (0, 3, 5, 1, 2, 4)), result.shape)


def _spread_out(data: Shape, block_size: int) -> Shape:
    _check_images(data)
    _check_positive("block_size", block_size)
    batch, channels, *space = data
    return batch, _divided(channels, block_size**2), *(product([n, block_size]) for n in space)


@composition(forwards(_spread_out), same_dtype)
def depth_to_space(data: Value, block_size: int, *, result: TensorType) -> Value:
    """The NCHW images `data`, with channels moved out into squares of `block_size`.

    It is the inverse of `space_to_depth`.
    """
    (batch, channels, height, width), r = data.shape, block_size
    blocks = reshape_to(data, (batch, r, r, channels // r**2, height, width))
    return reshape_to(transpose(blocks, (0, 3, 4, 1, 5, 2)), result.shape)


def _resampled_dtype(t: Typing) -> None:
    (floats if t.attrs["method"] == "BILINEAR" else same_dtype)(t)


def _resized(data: Shape, size: Ints, layout: Layout, **_: Any) -> Shape:
    _check_images(data)
    if len(size) != 2:
        raise TypeMismatch(f"size is a height and a width, not {size}")
    _check_positive("size", *size)
    first = layout.index("H")
    if 0 in data[first : first + 2]:
        raise TypeMismatch("an empty image has nothing to sample")
    return (*data[:first], *size, *data[first + 2 :])


def _resample(data: Value, axis: int, count: int, method: Method, align_corners: bool) -> Value:
    length = data.shape[axis]
    if surely_equal(count, length):
        return data
    # Whole numbers keep a sample that falls on a pixel exactly there.
    pixels, gaps = (length - 1, max(count - 1, 1)) if align_corners else (length, count)
    scaled = counter(count, length) * pixels
    near = scaled // gaps
    beyond = scaled - near * gaps
    if method == "NEAREST_NEIGHBOR":
        nearest = near + (2 * beyond >= gaps) if align_corners else near
        return take_at(data, typed(nearest, DType.int64), axis)
    far = applied(minimum, near + 1, length - 1)
    share = applied(where, far > near, applied(cast, beyond, dtype=DType.float64) / gaps, 0)
    share = arranged(share, (count, *[1] * (data.ndim - axis - 1)))
    near_share, far_share = typed(1 - share, data.dtype), typed(share, data.dtype)
    before, after = (take_at(data, typed(at, DType.int64), axis) for at in (near, far))
    # A neighbour with no share must not turn an infinity into NaN.
    return where(share > 0, before * near_share + after * far_share, before)


@composition(forwards(_resized), _resampled_dtype)
def resize(
    data: Value,
    size: Ints,
    layout: Layout = "NCHW",
    method: Method = "BILINEAR",
    align_corners: bool = False,
) -> Value:
    """Resamples images with no half-pixel offset. For half-pixel centres, use `interpolate`.

    `interpolate(data, size, mode="bilinear")` resizes as PyTorch, TensorFlow 2 and OpenCV do.

    Args:
        size: The new height and width.
        method: `'BILINEAR'` or `'NEAREST_NEIGHBOR'`, which rounds positions down, or half up with
            `align_corners`.
        align_corners: Whether output position `i` samples `i * (in - 1) / (out - 1)`, instead of
            `i * in / out`.

    Returns:
        The resized images.
    """
    for axis, count in enumerate(size, layout.index("H")):
        data = _resample(data, axis, count, method, align_corners)
    return data


def _upsampled(data: Shape, scale: int, layout: Layout, method: Method) -> Shape:
    _check_images(data)
    _check_positive("scale", scale)
    named = zip(layout, data, strict=True)
    return tuple(product([dim, scale]) if name in "HW" else dim for name, dim in named)


@composition(forwards(_upsampled), _resampled_dtype)
def upsampling(
    data: Value, scale: int, layout: Layout = "NCHW", method: Method = "NEAREST_NEIGHBOR"
) -> Value:
    """Enlarges images by a whole factor.

    Args:
        scale: The factor on the height and on the width.
        method: `'NEAREST_NEIGHBOR'`, or `'BILINEAR'`, which is `resize` without aligned corners.

    Returns:
        The enlarged images.
    """
    for axis in map(layout.index, "WH"):
        if method == "BILINEAR":
            data = _resample(data, axis, data.shape[axis] * scale, method, align_corners=False)
        else:
            data = repeat(data, scale, axis)
    return data


def _unshuffled(data: Shape, downscale_factor: int) -> Shape:
    _check_positive("downscale_factor", downscale_factor)
    return _deepened(data, downscale_factor)


@composition(forwards(_unshuffled), same_dtype)
def pixel_unshuffle(data: Value, downscale_factor: int, *, result: TensorType) -> Value:
    """The NCHW images `data`, with each square of `downscale_factor` moved into the channels.

    It is `space_to_depth` in PyTorch's order of channels, which is `(c * r + i) * r + j`.
    """
    (batch, channels, height, width), r = data.shape, downscale_factor
    blocks = reshape_to(data, (batch, channels, height // r, r, width // r, r))
    return reshape_to(transpose(blocks, (0, 1, 3, 5, 2, 4)), result.shape)


def _shuffled(data: Shape, upscale_factor: int) -> Shape:
    _check_positive("upscale_factor", upscale_factor)
    return _spread_out(data, upscale_factor)


@composition(forwards(_shuffled), same_dtype)
def pixel_shuffle(data: Value, upscale_factor: int, *, result: TensorType) -> Value:
    """The NCHW images `data`, with channels moved out into squares of `upscale_factor`.

    It is the inverse of `pixel_unshuffle`.
    """
    (batch, channels, height, width), r = data.shape, upscale_factor
    blocks = reshape_to(data, (batch, channels // r**2, r, r, height, width))
    return reshape_to(transpose(blocks, (0, 1, 4, 2, 5, 3)), result.shape)
