"""Resizing by nearest, linear or cubic interpolation.

Each axis is resampled in turn. The source positions and the filter weights depend only on lengths,
so they enter the graph as constants, unless a length is symbolic.
"""

import math
import operator
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtype_rules import same_dtype
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import ceil, chain, floor, maximum, minimum, round_
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.length_arithmetic import (
    Numbers,
    applied,
    arranged,
    as_float,
    counter,
    surely_equal,
    typed,
)
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.reductions import reduce_sum, sum_
from symgrad.ir.ops.resampling import repeat
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.special import log2
from symgrad.ir.ops.taking import take_at
from symgrad.ir.ops.window_specs import Lengths, per_axis, static_shape
from symgrad.ir.shape_rules import axis_indices, forwards
from symgrad.ir.signature import as_number
from symgrad.ir.sizes import ceil_div, greatest, is_symbolic
from symgrad.ir.types import Ints, Shape, TensorType, is_known


def _finite_numbers(given: Any) -> tuple[float, ...]:
    numbers = tuple(
        float(as_number(x)) for x in (given if isinstance(given, Iterable) else [given])
    )
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"{given} must be finite")
    return numbers


Coordinates: TypeAlias = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn"
]
Rounding: TypeAlias = Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
_Mode: TypeAlias = Literal[
    "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "cubic", "bicubic"
]
_Floats: TypeAlias = Annotated[tuple[float, ...], _finite_numbers]
_Distance = TypeVar("_Distance", Value, Array)

CUBIC_A = -0.75
"""The coefficient of Keys' cubic kernel that PyTorch and OpenCV use."""
_ANTIALIASING_CUBIC_A = -0.5  # Pillow's
_LARGEST_DENOMINATOR = 2**34  # keeps float32 scales exact, and reads the float 1 / 3 as a third

_NEAREST_COORDINATES: dict[str, Coordinates] = {
    "nearest": "asymmetric",
    "nearest-exact": "tf_half_pixel_for_nn",
}
_ROUNDINGS: dict[str, Callable[[Numbers], Numbers]] = {
    "round_prefer_floor": lambda x: applied(ceil, x - 0.5),
    "round_prefer_ceil": lambda x: applied(floor, x + 0.5),
    "floor": lambda x: applied(floor, x),
    "ceil": lambda x: applied(ceil, x),
}


def cubic_inner(distance: _Distance, a: float) -> _Distance:
    """Keys' cubic kernel at a distance from 0 to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_outer(past_one: _Distance, short_of_two: _Distance, a: float) -> _Distance:
    """Keys' cubic kernel at a distance `d` from 1 to 2, given `d - 1` and `2 - d`."""
    return a * past_one * short_of_two * short_of_two


def _as_fraction(scale: float) -> Fraction:
    return Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR) or Fraction(scale)


def _scaled_length(length: int, scale: float) -> int:
    """`floor(length * scale)` as floats compute it, in whole numbers where that is the same."""
    if is_symbolic(length):
        ratio = _as_fraction(scale)
        scaled, error = length * ratio.numerator, Fraction(scale) / ratio - 1
        is_close = ratio.numerator <= _LARGEST_DENOMINATOR and abs(error) <= 2**-53
        may_fall_short = error < -(2**-54)  # of a whole product, as 90 * 0.7 does
        if is_close and scaled < 2**50 and (not may_fall_short or scaled % ratio.denominator > 0):
            return scaled // ratio.denominator
    return math.floor(length * scale)


class _ResizedAxis(NamedTuple):
    """An axis whose scale is `numerator / denominator`."""

    old_length: int
    new_length: int
    numerator: int
    denominator: int

    def _counter(self, count: int) -> Numbers:
        return applied(cast, counter(count, *self), dtype=DType.float64)

    def sources(self, coordinates: Coordinates) -> Numbers:
        """The position in the input that each output element samples."""
        index = self._counter(self.new_length)

        def unscaled(x: Numbers) -> Numbers:
            return x * as_float(self.denominator) / as_float(self.numerator)

        match coordinates:
            case "asymmetric":
                return unscaled(index)
            case "tf_half_pixel_for_nn":
                return unscaled(index + 0.5)
            case "pytorch_half_pixel" if self.new_length == 1:
                return index
            case "half_pixel_symmetric":
                exact = as_float(self.old_length * self.numerator) / as_float(self.denominator)
                covered = as_float(self.new_length) / exact
                return unscaled(index + 0.5) - 0.5 + as_float(self.old_length) / 2 * (1 - covered)
        return unscaled(index + 0.5) - 0.5

    def sources_between(self, start: float, end: float) -> Numbers:
        """Evenly spaced positions from `start` to `end`, which are fractions of the input."""
        index, last = self._counter(self.new_length), as_float(self.old_length - 1)
        if self.new_length == 1:
            return index + (start + end) * last / 2
        return start * last + index * (end - start) * last / (self.new_length - 1)

    def corner_aligned_sources(self) -> Numbers:
        return self._counter(1) if self.new_length == 1 else self.sources_between(0, 1)

    def is_beyond(self, sources: Numbers) -> Numbers:
        """Boxes often come from float32, so a position that close to an end is on it."""
        length = as_float(self.old_length)
        slack = 2.0 ** (applied(floor, applied(log2, length)) - 23)  # its last place in float32
        return (sources < -slack) | (sources > length - 1 + slack)

    def filter_taps(
        self, sources: Numbers, antialias: bool, cubic_a: float | None
    ) -> tuple[Numbers, Numbers]:
        """A filter's positions and weights, as (taps, sources). With no `cubic_a` it is linear."""
        unit = self.numerator if antialias else 1
        span = greatest(self.denominator, unit) if antialias else 1  # it stretches by `span / unit`
        reach = ceil_div(span * (1 if cubic_a is None else 2), unit)
        offsets = arranged(self._counter(2 * reach), (2 * reach, 1)) + (1 - reach)
        positions = applied(floor, sources) + offsets
        distance = abs(positions - sources) / (as_float(span) / as_float(unit))
        if cubic_a is None:
            return positions, applied(maximum, 1 - distance, 0)
        outer = applied(where, distance < 2, cubic_outer(distance - 1, 2 - distance, cubic_a), 0)
        return positions, applied(where, distance < 1, cubic_inner(distance, cubic_a), outer)


def _nearest(sources: Numbers, rounding: Rounding) -> Numbers:
    """Scales often come from float32, so a position that close to an element is on it."""
    snapped = applied(cast, applied(cast, sources, dtype=DType.float32), dtype=DType.float64)
    return _ROUNDINGS[rounding](snapped)


def _is_repetition(positions: Array, length: int) -> bool:
    repeated = np.arange(length).repeat(positions.size // length)
    return np.array_equal(np.clip(positions, 0, length - 1), repeated)


def _repeats(along: _ResizedAxis, coordinates: Coordinates, rounding: Rounding) -> int | None:
    """How often nearest sampling repeats each element of a symbolic axis, if that is all it does.

    At a whole scale the pattern has a period of one element, so a short axis shows it.
    """
    copies = along.new_length // along.old_length
    whole = copies * along.old_length, copies * along.denominator
    if is_symbolic(copies) or not surely_equal(whole, (along.new_length, along.numerator)):
        return None
    sample = _ResizedAxis(3, 3 * copies, copies, 1).sources(coordinates)
    return copies if _is_repetition(_nearest(sample, rounding), 3) else None


def _slices_at(data: Value, axis: int, positions: Numbers) -> Value:
    """Gathers at `positions`, clamped to the axis. Plain repetition needs no gather."""
    length = data.shape[axis]
    if not isinstance(positions, Value) and _is_repetition(positions, length):
        return data if positions.size == length else repeat(data, positions.size // length, axis)
    positions = applied(maximum, applied(cast, positions, dtype=DType.int64), 0)
    return take_at(data, typed(applied(minimum, positions, length - 1), DType.int64), axis)


def _along(numbers: Numbers, axis: int, rank: int) -> Numbers:
    """Ready to broadcast, with its last axis in place of `axis` of data that has this rank."""
    return arranged(numbers, (*numbers.shape, *[1] * (rank - axis - 1)))


def _filtered(data: Value, axis: int, positions: Numbers, weights: Numbers) -> Value:
    """The weighted sum over the taps, with the weights of each output normalised to sum to 1."""
    if isinstance(weights, Value):
        return _filtered_in_graph(data, axis, positions, weights)
    totals = weights.sum(0)
    weights = weights / np.where(totals == 0, 1, totals)
    terms = []
    for tap, tap_weights in zip(positions, weights, strict=True):
        if np.all(tap_weights == 1):
            terms.append(_slices_at(data, axis, tap))
        elif tap_weights.any() or not weights.any():
            aligned = constant(_along(tap_weights, axis, data.ndim), data.dtype)
            terms.append(_slices_at(data, axis, tap) * aligned)
    return sum(terms[1:], terms[0])


def _filtered_in_graph(data: Value, axis: int, positions: Value, weights: Value) -> Value:
    """No tap is known to be unused, so `chain` keeps a weight of 0 from spreading an infinity."""
    totals = reduce_sum(weights, [0])
    weights = cast(weights / where(equal(totals, 0), 1, totals), data.dtype)

    def term(at: Value, share: Value) -> Value:
        return chain(_along(share, axis, data.ndim), _slices_at(data, axis, at))

    if is_symbolic(count := weights.shape[0]):
        return sum_(term(positions, weights), axis)
    terms = [term(getitem(positions, tap), getitem(weights, tap)) for tap in range(count)]
    return sum(terms[1:], terms[0])


def _resized_axes(rank: int, axes: Ints | None) -> Ints:
    if not (found := axis_indices(range(2, rank) if axes is None else axes, rank)):
        raise TypeMismatch("there is no axis to resize: give (N, C, *spatial) data, or axes")
    return found


def _scales(scale_factor: tuple[float, ...], count: int) -> tuple[float, ...]:
    if len(scale_factor) not in (1, count) or min(scale_factor) <= 0:
        raise TypeMismatch(f"scale_factor must be positive, with one number or {count}")
    return scale_factor * (count // len(scale_factor))


def _interpolated(
    data: Shape,
    size: Ints | None,
    scale_factor: tuple[float, ...] | None,
    axes: Ints | None,
    align_corners: bool,
    coordinates: str | None,
    box: tuple[float, ...] | None,
    **_: Any,
) -> Shape:
    axes = _resized_axes(len(data), axes)
    if align_corners + (coordinates is not None) + (box is not None) > 1:
        raise TypeMismatch("give at most one of align_corners, coordinates and box")
    if box is not None and len(box) != 2 * len(axes):
        raise TypeMismatch(f"box must hold a start and an end for each of {len(axes)} axes")
    old = [data[axis] for axis in axes]
    if 0 in old:
        raise TypeMismatch("an empty axis has nothing to sample")
    scales = None if scale_factor is None else _scales(scale_factor, len(axes))
    new: Shape
    if size is not None:
        new = per_axis("size", size, len(axes))
    elif scales is not None:
        pairs = zip(old, scales, strict=True)
        new = tuple(_scaled_length(n, scale) if is_known(n) else None for n, scale in pairs)
    else:
        raise TypeMismatch("needs a size or a scale_factor")
    if 0 in new:
        raise TypeMismatch(f"scale_factor {scale_factor} leaves no output")
    lengths = dict(zip(axes, new, strict=True))
    return tuple(lengths.get(axis, dim) for axis, dim in enumerate(data))


@composition(forwards(_interpolated), same_dtype)
def interpolate(
    data: Value,
    size: Lengths | None = None,
    scale_factor: _Floats | None = None,
    mode: _Mode = "nearest",
    align_corners: bool = False,
    antialias: bool = False,
    axes: Ints | None = None,
    coordinates: Coordinates | None = None,
    rounding: Rounding = "floor",
    cubic_a: float | None = None,
    exclude_outside: bool | None = None,
    box: _Floats | None = None,
    fill_value: float = 0.0,
    *,
    result: TensorType,
) -> Value:
    """Resizes by nearest, linear or cubic interpolation, with PyTorch's conventions.

    The scale `s` of an axis is its `scale_factor`, or else the ratio of its lengths. At most one of
    `align_corners`, `coordinates` and `box` says where the samples lie.

    Results differ from PyTorch's for `antialias` with `align_corners`, and for a `scale_factor`
    other than 1 that leaves a length unchanged, which is applied here like any other.

    Args:
        data: The input, `(N, C, *spatial)` unless `axes` is given.
        size: The new lengths, one for all resized axes or one for each.
        scale_factor: Likewise. Without `size`, a length becomes `floor(length * scale_factor)`.
        mode: `'nearest'`, `'linear'` or `'cubic'`. The prefixes `bi` and `tri` change nothing.
            `'nearest-exact'` takes the element under each output's centre, `(i + 0.5) / s`.
        align_corners: Whether the samples are spaced from the first element to the last.
        antialias: Whether the filter widens by `1 / s` when shrinking.
        axes: The axes to resize, by default all from axis 2 on.
        coordinates: Where output `i` samples. `'asymmetric'`, the default of `'nearest'`, is at
            `i / s`, and `'half_pixel'`, the default otherwise, is at `(i + 0.5) / s - 0.5`. The
            other three are those of ONNX's `Resize`.
        rounding: How `'nearest'` rounds that position.
        cubic_a: The coefficient of Keys' kernel: -0.75, or -0.5 with `antialias`.
        exclude_outside: Whether taps beyond an edge are dropped instead of repeating it. It
            defaults to `antialias`.
        box: Fractions of the span from the first element to the last, between which the samples are
            spaced: every axis's start, then every end.
        fill_value: The value of the samples of a `box` that lie outside the data.

    Returns:
        The resized tensor, in the dtype of `data`. Integers are rounded to the nearest.

    Example:
        >>> sym.interpolate(sg.Tensor([[[0.0, 4.0]]]), scale_factor=2, mode="linear")
        Tensor([[[0., 1., 3., 4.]]], float64)
    """
    axes, is_nearest = _resized_axes(data.ndim, axes), mode in _NEAREST_COORDINATES
    coordinates = coordinates or _NEAREST_COORDINATES.get(mode, "half_pixel")
    if cubic_a is None:
        cubic_a = _ANTIALIASING_CUBIC_A if antialias else CUBIC_A
    resized, is_outside = data, np.zeros((), bool)
    if not is_nearest and not data.dtype.is_float:
        resized = cast(data, DType.float32 if data.dtype.bits <= 16 else DType.float64)
    # Gathering along the last axis costs most, so it goes before the others have grown.
    for axis in sorted(axes, reverse=True):
        index, old, new = axes.index(axis), data.shape[axis], static_shape(result)[axis]
        numerator, denominator = new, old
        if scale_factor is not None:
            ratio = _as_fraction(_scales(scale_factor, len(axes))[index])
            numerator, denominator = ratio.numerator, ratio.denominator
        span = (0, 1) if box is None else box[index :: len(axes)]
        # An unchanged axis is left alone. Only these coordinates would otherwise sample elsewhere.
        is_shifted = coordinates == "tf_half_pixel_for_nn" and not (
            is_nearest and rounding == "floor"
        )
        are_equal = operator.eq if is_shifted else surely_equal
        if span == (0, 1) and are_equal((numerator, new), (denominator, old)):
            continue
        along = _ResizedAxis(old, new, numerator, denominator)
        if box is not None:
            sources = along.sources_between(*span)
            is_outside = _along(along.is_beyond(sources), axis, data.ndim) | is_outside
        elif align_corners:
            sources = along.corner_aligned_sources()
        elif is_nearest and is_symbolic(old) and (copies := _repeats(along, coordinates, rounding)):
            resized = repeat(resized, copies, axis)
            continue
        else:
            sources = along.sources(coordinates)
        if is_nearest:
            resized = _slices_at(resized, axis, _nearest(sources, rounding))
            continue
        positions, weights = along.filter_taps(
            sources, antialias, cubic_a if "cubic" in mode else None
        )
        if antialias if exclude_outside is None else exclude_outside:
            weights = weights * ((positions >= 0) & (positions < old))
        resized = _filtered(resized, axis, positions, weights)
    if resized.dtype is not data.dtype:
        resized = cast(round_(resized), data.dtype)
    if isinstance(is_outside, Value) or is_outside.any():
        return where(typed(is_outside, DType.bool), constant(fill_value, data.dtype), resized)
    return resized
