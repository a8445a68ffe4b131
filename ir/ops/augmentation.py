"""Random changes to training data. Each sample has a draw of its own.

Args:
    data: A batch of samples.
    base_axis: The axes before this one index the samples.
"""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeAlias

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import holding, same_dtype
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.activations import clip
from symgrad.ir.ops.arithmetic import floor, minimum
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.draws import Draws, drawing
from symgrad.ir.ops.indirect import gather
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.reductions import reduce_max
from symgrad.ir.ops.slicing import flip
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.special import sqrt
from symgrad.ir.ops.stateful import batch_rank
from symgrad.ir.ops.surrogate import straight_through
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.shape_rules import axis_indices, same_shape
from symgrad.ir.signature import Number, as_number
from symgrad.ir.streams import Seed, Stream
from symgrad.ir.types import Ints, Shape, is_known


def _per_sample(data: Value, base_axis: int, axis: int) -> Ints:
    """The shape of a per-sample draw for a change along `axis`, which it cannot vary along."""
    leading = min(batch_rank(base_axis, data.ndim), axis)
    return data.shape[:leading] + (1,) * (data.ndim - leading)


def positions_along(length: int, axis: int, rank: int, dtype: DType = DType.int64) -> Value:
    along_axis = [length if position == axis else 1 for position in range(rank)]
    return reshape_to(cast(iota(length), dtype), along_axis)


def _trailing(rank: int, amounts: Ints | None) -> Iterator[tuple[int, int]]:
    """Pairs each amount with one of the last axes."""
    amounts = amounts or ()
    if len(amounts) > rank:
        raise TypeMismatch(f"{amounts} lists more than the {rank} axes that there are")
    if any(amount < 0 for amount in amounts):
        raise TypeMismatch(f"{amounts} must not be negative")
    return enumerate(amounts, rank - len(amounts))


def with_trailing(data: Shape, lengths: Ints | None) -> Shape:
    return tuple((dict(enumerate(data)) | dict(_trailing(len(data), lengths))).values())


def _cropped(t: Typing) -> None:
    if (data := t["data"].shape) is not None:
        batch_rank(t.attrs["base_axis"], len(data))
        for axis, length in _trailing(len(data), t.attrs["shape"]):
            if is_known(whole := data[axis]) and length > whole:
                raise TypeMismatch(f"cannot crop {length} elements from an axis of length {whole}")
        t.out.unify_shape(with_trailing(data, t.attrs["shape"]))


@drawing(_cropped, same_dtype)
def random_crop(
    data: Value, shape: Ints | None = None, base_axis: int = 1, seed: Seed = -1, *, stream: Stream
) -> list[Value]:
    """Cuts a window out of each sample, at any offset with equal probability.

    Args:
        shape: The window's lengths along the last axes. `None` keeps everything.

    Returns:
        The windows, which have `shape` as their last lengths.
    """
    draws = Draws(stream)
    for axis, length in _trailing(data.ndim, shape):
        if slack := data.shape[axis] - length:
            offset = cast(draws.below(slack + 1, _per_sample(data, base_axis, axis)), DType.int64)
            data = gather(data, offset + positions_along(length, axis, data.ndim), axis)
    return [data, draws.rest()]


def _flipped_axes(rank: int, axes: Ints | None) -> Ints:
    return axis_indices((-1,) if axes is None else axes, rank)


def _flipped(t: Typing) -> None:
    same_shape(t)
    if t.out.shape is not None:
        batch_rank(t.attrs["base_axis"], len(t.out.shape))
        _flipped_axes(len(t.out.shape), t.attrs["axes"])


@drawing(_flipped, same_dtype)
def random_flip(
    data: Value, axes: Ints | None = None, base_axis: int = 1, seed: Seed = -1, *, stream: Stream
) -> list[Value]:
    """Reverses axes of each sample, each with a probability of one half.

    Args:
        axes: The axes that may be reversed, by default the last.

    Returns:
        The samples, in the shape of `data`.
    """
    draws = Draws(stream)
    for axis in _flipped_axes(data.ndim, axes):
        data = where(draws.coins(0.5, _per_sample(data, base_axis, axis)), flip(data, axis), data)
    return [data, draws.rest()]


def _shifted(t: Typing) -> None:
    same_shape(t)
    if t.out.shape is not None:
        batch_rank(t.attrs["base_axis"], len(t.out.shape))
        _trailing(len(t.out.shape), t.attrs["shifts"])


@drawing(_shifted, holding("constant_value", same_dtype))
def random_shift(
    data: Value,
    shifts: Ints | None = None,
    border_mode: Literal["nearest", "reflect", "constant"] = "nearest",
    constant_value: Number = 0,
    base_axis: int = 1,
    seed: Seed = -1,
    *,
    stream: Stream,
) -> list[Value]:
    """Moves each sample by a random whole number of positions along its last axes.

    Args:
        shifts: A bound `s` for each of the last axes, which moves by anything from `-s` to `s`.
        border_mode: What fills the gap: the `'nearest'` element, a `'constant'`, or with
            `'reflect'` a mirror image that repeats the edge, as NumPy's `'symmetric'` does.
        constant_value: The number that `'constant'` fills with.

    Returns:
        The samples, in the shape of `data`.
    """
    draws = Draws(stream)
    for axis, reach in _trailing(data.ndim, shifts):
        if reach == 0 or (length := data.shape[axis]) == 0:
            continue
        drawn = cast(draws.below(2 * reach + 1, _per_sample(data, base_axis, axis)), DType.int64)
        source = positions_along(length, axis, data.ndim) - (drawn - reach)
        if border_mode == "reflect":
            source %= 2 * length
            source = minimum(source, 2 * length - 1 - source)
        data = gather(data, clip(source, 0, length - 1), axis)
        if border_mode == "constant":
            data = where((source >= 0) & (source < length), data, cast(constant_value, data.dtype))
    return [data, draws.rest()]


def _range(ends: Any) -> tuple[float, float]:
    low, high = map(as_number, ends)
    if not 0 <= high - low < math.inf:
        raise ValueError(f"expected a finite (low, high), not {ends!r}")
    return low, high


Range: TypeAlias = Annotated[tuple[float, float], _range]


def _erased(t: Typing) -> None:
    if not 0 <= t.attrs["prob"] <= 1 or t.attrs["n"] < 0:
        raise TypeMismatch("prob must lie between 0 and 1, and n must not be negative")
    if t.attrs["area_ratios"][0] < 0 or t.attrs["aspect_ratios"][0] <= 0:
        raise TypeMismatch("area_ratios must not be negative, and aspect_ratios must be positive")
    same_shape(t)
    shape = t.out.shape
    if shape is not None and len(shape) - batch_rank(t.attrs["base_axis"], len(shape)) != 3:
        raise TypeMismatch("from base_axis on there must be three axes: channels, height and width")


def _random_span(draws: Draws, extent: Value, axis: int, length: int) -> Value:
    """Marks a run of `extent` cells along `axis`, or as many as fit, anywhere with equal chance."""
    extent = minimum(floor(extent), length)
    start = floor(draws.uniform(extent.shape) * (length + 1 - extent))
    first, end = cast(start, DType.int32), cast(start + extent, DType.int32)
    cells = positions_along(length, axis, extent.ndim, DType.int32)
    return (cells >= first) & (cells < end)


@drawing(_erased, same_dtype)
def random_erase(
    data: Value,
    prob: float = 0.5,
    area_ratios: Range = (0.02, 0.4),
    aspect_ratios: Range = (0.3, 3.3333),
    replacements: Range = (0.0, 255.0),
    n: int = 1,
    share: bool = True,
    inplace: bool = False,
    base_axis: int = 1,
    seed: Seed = -1,
    channel_last: bool = False,
    ste_fine_grained: bool = True,
    *,
    stream: Stream,
) -> list[Value]:
    """Fills random rectangles of each image with uniform noise.

    Args:
        data: Images, whose three axes from `base_axis` on are (C, H, W).
        prob: The probability that each try erases a rectangle.
        area_ratios: The (low, high) of its share of the image's area, which is uniform.
        aspect_ratios: The same for its height over its width.
        replacements: The same for each new element.
        n: The number of tries for each image.
        share: Whether all channels have the same rectangle.
        inplace: Has no effect.
        channel_last: Whether an image is (H, W, C) instead.
        ste_fine_grained: Whether the gradient is zero inside the rectangles. Otherwise it passes.

    Returns:
        The images, in the shape of `data`.
    """
    draws = Draws(stream)
    down, across, channel = (-3, -2, -1) if channel_last else (-2, -1, -3)
    height, width = data.shape[down], data.shape[across]
    boxes = [n, *data.shape[:-3], 1, 1, 1]
    boxes[channel] = 1 if share else data.shape[channel]
    taken = draws.coins(prob, (*boxes,))
    area = draws.between(*area_ratios, taken.shape) * (height * width)
    aspect = draws.between(*aspect_ratios, taken.shape)
    rows = _random_span(draws, sqrt(area * aspect), taken.ndim + down, height)
    columns = _random_span(draws, sqrt(area / aspect), taken.ndim + across, width)
    inside = reduce_max(taken & rows & columns, [0])
    precision = data.dtype if data.dtype.is_float else DType.float64
    noise = cast(draws.between(*replacements, data.shape, precision), data.dtype)
    erased = where(reshape_to(inside, inside.shape[1:]), noise, data)
    return [erased if ste_fine_grained else straight_through(erased, data), draws.rest()]
