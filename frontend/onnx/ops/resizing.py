"""`Resize`. Each axis is resampled in turn, with positions and weights that are constants."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.arithmetic import round_
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.resampling import repeat
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.taking import take_at
from symgrad.ir.shape_rules import axis_indices
from symgrad.ir.types import Ints
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.registry import Known, converts, ints
from symgrad.passes.static_values import exact_constant

_Transformation: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
]
_Policy: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]
_Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Stretch(NamedTuple):
    """What becomes of one axis."""

    length: int
    cells: int
    scale: Fraction

    def sources(self, transformation: _Transformation, start: float, end: float) -> Array:
        """Where in the input each cell of the output lies."""
        at, last = np.arange(self.cells, dtype=np.float64), self.length - 1
        exact_cells = float(self.length * self.scale)

        def shrunk(x: Array) -> Array:
            return np.asarray(x * self.scale.denominator / self.scale.numerator)

        match transformation:
            case "asymmetric":
                return shrunk(at)
            case "tf_half_pixel_for_nn":
                return shrunk(at + 0.5)
            case "align_corners":
                return at * last / max(self.cells - 1, 1)
            case "tf_crop_and_resize" if self.cells > 1:
                return start * last + at * (end - start) * last / (self.cells - 1)
            case "tf_crop_and_resize":
                return at + (start + end) * last / 2
            case "pytorch_half_pixel" if self.cells == 1:
                return at
            case "half_pixel_symmetric":
                return shrunk(at + 0.5) - 0.5 + self.length / 2 * (1 - self.cells / exact_cells)
        return shrunk(at + 0.5) - 0.5


def _stretches(
    lengths: Ints, scales: Array | None, sizes: Array | None, policy: _Policy
) -> list[_Stretch]:
    given = [each for each in (scales, sizes) if each is not None and each.size]
    if [each.shape for each in given] != [(len(lengths),)]:
        raise TypeMismatch(
            f"it needs either scales or sizes, with one for each of {len(lengths)} axes"
        )
    if given[0] is scales:
        if not np.all(np.isfinite(scales) & (scales > 0)):
            raise TypeMismatch(f"the scales must be positive, not {scales}")
        # In float32, as in onnxruntime, 10 cells times 0.7 are 7 and not 6.
        cells = ints(np.array(lengths, np.float32) * scales)
        return list(map(_Stretch, lengths, cells, map(Fraction, scales.tolist())))
    cells = ints(given[0])
    if any(new < 0 or (new and not old) for new, old in zip(cells, lengths, strict=True)):
        raise TypeMismatch(f"lengths of {lengths} cannot become {cells}")
    ratios = [Fraction(new, old or 1) for new, old in zip(cells, lengths, strict=True)]
    if policy == "stretch":
        return list(map(_Stretch, lengths, cells, ratios))
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return [_Stretch(n, math.floor(n * ratio + Fraction(1, 2)), ratio) for n in lengths]


def _cubic(distance: Array, a: float) -> Array:
    """Keys' kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _taps(sources: Array, width: float, cubic_coeff_a: float | None) -> tuple[Array, Array]:
    """The positions near each source and their weights, as (taps, cells), for a widened filter."""
    reach = math.ceil(width * (1 if cubic_coeff_a is None else 2))
    positions = np.floor(sources) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(positions - sources) / width
    if cubic_coeff_a is None:
        return positions, np.maximum(1 - distance, 0)
    return positions, _cubic(distance, cubic_coeff_a)


def _picked(data: Value, axis: int, positions: Array) -> Value:
    """The slices at `positions`, which stop at the ends. Plain repetition needs no gather."""
    length = data.shape[axis]
    positions = np.clip(positions, 0, length - 1).astype(np.int64)
    copies = positions.size // length
    if np.array_equal(positions, np.arange(length).repeat(copies)):
        return data if copies == 1 else repeat(data, copies, axis)
    return take_at(data, exact_constant(positions), axis)


def _along(numbers: Array, axis: int, rank: int) -> Array:
    return numbers.reshape([-1 if each == axis else 1 for each in range(rank)])


def _blended(data: Value, axis: int, positions: Array, weights: Array) -> Value:
    totals = weights.sum(0)
    weights = weights / np.where(totals == 0, 1, totals)
    terms = []
    for tap, shares in zip(positions, weights, strict=True):
        if np.all(shares == 1):
            terms.append(_picked(data, axis, tap))
        elif shares.any() or not weights.any():
            factors = constant(_along(shares, axis, data.ndim), data.dtype)
            terms.append(_picked(data, axis, tap) * factors)
    return sum(terms[1:], terms[0])


@converts("Resize")
def _resize(
    data: Value,
    roi: Known | None = None,
    scales: Known | None = None,
    sizes: Known | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: _Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: _Policy = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: _Rounding = "round_prefer_floor",
) -> Value:
    axes = axis_indices(axes or range(data.ndim), data.ndim)
    lengths = tuple(data.shape[axis] for axis in axes)
    found = _stretches(lengths, scales, sizes, keep_aspect_ratio_policy)
    stretches = dict(zip(axes, found, strict=True))
    shape = [stretches[a].cells if a in axes else n for a, n in enumerate(data.shape)]
    if 0 in shape:
        return full(shape, 0, data.dtype)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    boxes = {axis: [0.0, 1.0] for axis in axes}
    if crops:
        if roi is None or roi.shape != (2 * len(axes),) or not np.isfinite(roi).all():
            raise TypeMismatch(f"roi must hold a start and an end for each of {len(axes)} axes")
        boxes = dict(zip(axes, roi.reshape(2, -1).T.tolist(), strict=True))

    result, is_outside = data, np.zeros((), bool)
    if mode != "nearest":
        exact = DType.float32 if data.dtype.bits <= 16 else DType.float64
        result = in_dtype(data, data.dtype.widened if data.dtype.is_float else exact)
    # Gathering along the last axis costs most, so it goes before the others have grown.
    for axis in sorted(axes, reverse=True):
        length, _, scale = stretch = stretches[axis]
        if scale == 1 and boxes[axis] == [0, 1]:
            continue
        sources = stretch.sources(coordinate_transformation_mode, *boxes[axis])
        # Scales and boxes come in float32, so a source that close to a cell is meant to be on it.
        rounded = sources.astype(np.float32)
        if crops:
            slack = float(np.spacing(np.float32(length)))
            beyond = (sources < -slack) | (sources > length - 1 + slack)
            is_outside = is_outside | _along(beyond, axis, data.ndim)
        if mode == "nearest":
            result = _picked(result, axis, _ROUNDINGS[nearest_mode](rounded.astype(np.float64)))
            continue
        width = max(float(1 / scale), 1) if antialias else 1
        positions, weights = _taps(sources, width, cubic_coeff_a if mode == "cubic" else None)
        if exclude_outside:
            weights = weights * ((positions >= 0) & (positions < length))
        result = _blended(result, axis, positions, weights)
    if result.dtype.is_float and not data.dtype.is_float:
        result = round_(result)
    result = in_dtype(result, data.dtype)
    if is_outside.any():
        filler = in_dtype(constant(extrapolation_value, DType.float32), data.dtype)
        result = where(exact_constant(is_outside), filler, result)
    return result
