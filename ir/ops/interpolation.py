"""Resizing by nearest, linear or cubic interpolation.

Each axis is resampled in turn. The source positions and the filter weights depend only on lengths,
so they are computed with NumPy and enter the graph as constants.
"""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtype_rules import same_dtype
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import round_
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.resampling import repeat
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.taking import take_at
from symgrad.ir.ops.window_specs import Lengths, per_axis, static_shape
from symgrad.ir.shape_rules import axis_indices, forwards
from symgrad.ir.signature import as_number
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
_Mode: TypeAlias = Literal["nearest", "linear", "bilinear", "trilinear", "cubic", "bicubic"]
_Floats: TypeAlias = Annotated[tuple[float, ...], _finite_numbers]
_Distance = TypeVar("_Distance", Value, Array)

CUBIC_A = -0.75
"""The coefficient of Keys' cubic kernel that PyTorch and OpenCV use."""
_ANTIALIASING_CUBIC_A = -0.5  # Pillow's
_LARGEST_DENOMINATOR = 2**34  # keeps float32 scales exact, and reads the float 1 / 3 as a third

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def cubic_inner(distance: _Distance, a: float) -> _Distance:
    """Keys' cubic kernel at a distance from 0 to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_outer(past_one: _Distance, short_of_two: _Distance, a: float) -> _Distance:
    """Keys' cubic kernel at a distance `d` from 1 to 2, given `d - 1` and `2 - d`."""
    return a * past_one * short_of_two * short_of_two


class _ResizedAxis(NamedTuple):
    old_length: int
    new_length: int
    scale: Fraction

    def sources(self, coordinates: Coordinates) -> Array:
        """The position in the input that each output element samples."""
        index = np.arange(self.new_length, dtype=np.float64)

        def unscaled(x: Array) -> Array:
            return np.asarray(x * self.scale.denominator / self.scale.numerator)

        match coordinates:
            case "asymmetric":
                return unscaled(index)
            case "tf_half_pixel_for_nn":
                return unscaled(index + 0.5)
            case "pytorch_half_pixel" if self.new_length == 1:
                return index
            case "half_pixel_symmetric":
                covered = self.new_length / float(self.old_length * self.scale)
                return unscaled(index + 0.5) - 0.5 + self.old_length / 2 * (1 - covered)
        return unscaled(index + 0.5) - 0.5

    def sources_between(self, start: float, end: float) -> Array:
        """Evenly spaced positions from `start` to `end`, which are fractions of the input."""
        index, last = np.arange(self.new_length, dtype=np.float64), self.old_length - 1
        if self.new_length == 1:
            return index + (start + end) * last / 2
        return start * last + index * (end - start) * last / (self.new_length - 1)

    def corner_aligned_sources(self) -> Array:
        return np.zeros(1) if self.new_length == 1 else self.sources_between(0, 1)


def _filter_taps(sources: Array, width: float, cubic_a: float | None) -> tuple[Array, Array]:
    """The positions and weights, as (taps, sources), of a filter that is stretched by `width`.

    The filter is linear if `cubic_a` is `None`.
    """
    reach = math.ceil(width * (1 if cubic_a is None else 2))
    positions = np.floor(sources) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(positions - sources) / width
    if cubic_a is None:
        return positions, np.maximum(1 - distance, 0)
    outer = np.where(distance < 2, cubic_outer(distance - 1, 2 - distance, cubic_a), 0)
    return positions, np.where(distance < 1, cubic_inner(distance, cubic_a), outer)


def _slices_at(data: Value, axis: int, positions: Array) -> Value:
    """Gathers at `positions`, clamped to the axis. Plain repetition needs no gather."""
    length = data.shape[axis]
    positions = np.clip(positions, 0, length - 1).astype(np.int64)
    copies = positions.size // length
    if np.array_equal(positions, np.arange(length).repeat(copies)):
        return data if copies == 1 else repeat(data, copies, axis)
    return take_at(data, constant(positions, DType.int64), axis)


def _along(vector: Array, axis: int, rank: int) -> Array:
    return vector.reshape([-1 if other == axis else 1 for other in range(rank)])


def _filtered(data: Value, axis: int, positions: Array, weights: Array) -> Value:
    """The weighted sum over the taps, with the weights of each output normalised to sum to 1."""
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
        new = tuple(math.floor(n * scale) if is_known(n) else None for n, scale in pairs)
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
    """Resizes the spatial axes of (N, C, *spatial) data, or `axes`, with PyTorch's conventions.

    The new lengths are `size`, or else `floor(length * scale_factor)`. The scale `s` of an axis is
    its `scale_factor`, or else the ratio of its lengths. `mode` is `'nearest'`, `'linear'` or
    `'cubic'`; the prefixes `bi` and `tri` change nothing. Integers are rounded to the nearest.

    Output `i` samples the input at a position that `coordinates` chooses: `'asymmetric'`, the
    default of `'nearest'`, is `i / s`, and `'half_pixel'`, the default otherwise, is
    `(i + 0.5) / s - 0.5`. The other three are those of ONNX's `Resize`. `'nearest'` rounds the
    position by `rounding`. Instead, `align_corners` spaces the samples from the first element to
    the last, and `box` between fractions of that span: every axis's start, then every end.
    Samples of a box that lie outside the data are `fill_value`.

    `antialias` widens the filter by `1 / s` when shrinking. `cubic_a` is the coefficient of Keys'
    kernel: -0.75, or -0.5 with `antialias`. Taps beyond an edge repeat it, or are dropped under
    `exclude_outside`, which defaults to `antialias`.

    Results differ from PyTorch's for `antialias` with `align_corners`, and for a `scale_factor`
    other than 1 that leaves a length unchanged, which is applied here like any other.
    """
    axes, is_nearest = _resized_axes(data.ndim, axes), mode == "nearest"
    coordinates = coordinates or ("asymmetric" if is_nearest else "half_pixel")
    if cubic_a is None:
        cubic_a = _ANTIALIASING_CUBIC_A if antialias else CUBIC_A
    resized, is_outside = data, np.zeros((), bool)
    if not is_nearest and not data.dtype.is_float:
        resized = cast(data, DType.float32 if data.dtype.bits <= 16 else DType.float64)
    # Gathering along the last axis costs most, so it goes before the others have grown.
    for axis in sorted(axes, reverse=True):
        index, old, new = axes.index(axis), data.shape[axis], static_shape(result)[axis]
        scale = Fraction(new, old)
        if scale_factor is not None:
            given = Fraction(_scales(scale_factor, len(axes))[index])
            scale = given.limit_denominator(_LARGEST_DENOMINATOR) or given
        span = (0, 1) if box is None else box[index :: len(axes)]
        if old == new and scale == 1 and span == (0, 1):
            continue
        along = _ResizedAxis(old, new, scale)
        # Scales and boxes often come from float32, so a position that close to an element is on it.
        if box is not None:
            sources, slack = along.sources_between(*span), float(np.spacing(np.float32(old)))
            beyond = (sources < -slack) | (sources > old - 1 + slack)
            is_outside = is_outside | _along(beyond, axis, data.ndim)
        else:
            sources = (
                along.corner_aligned_sources() if align_corners else along.sources(coordinates)
            )
        if is_nearest:
            snapped = sources.astype(np.float32).astype(np.float64)
            resized = _slices_at(resized, axis, _ROUNDINGS[rounding](snapped))
            continue
        width = max(float(1 / scale), 1) if antialias else 1
        positions, weights = _filter_taps(sources, width, cubic_a if "cubic" in mode else None)
        if antialias if exclude_outside is None else exclude_outside:
            weights = weights * ((positions >= 0) & (positions < old))
        resized = _filtered(resized, axis, positions, weights)
    if resized.dtype is not data.dtype:
        resized = cast(round_(resized), data.dtype)
    if is_outside.any():
        return where(constant(is_outside, DType.bool), constant(fill_value, data.dtype), resized)
    return resized
