"""`Resize`."""

import math
from fractions import Fraction
from typing import Any, Literal, TypeAlias

import numpy as np

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.interpolation import Rounding, interpolate
from symgrad.ir.shape_rules import axis_indices
from symgrad.ir.types import Ints
from symgrad.onnx.ops.registry import Known, converts, ints
from symgrad.passes.size_arrays import scaled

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


def _lengths_and_scales(
    lengths: Ints, scales: Array | None, sizes: Array | None, policy: _Policy
) -> tuple[Ints, list[float] | None]:
    """The output's lengths, and the scales, unless they are just the ratios of the lengths."""
    given = [array for array in (scales, sizes) if array is not None and array.size]
    if [array.shape for array in given] != [(len(lengths),)]:
        raise TypeMismatch(
            f"it needs either scales or sizes, with one for each of {len(lengths)} axes"
        )
    if given[0] is scales:
        scales = np.array(scales.tolist(), np.float32)
        if not np.all(np.isfinite(scales) & (scales > 0)):
            raise TypeMismatch(f"the scales must be positive, not {scales}")
        # In float32, as in onnxruntime, a length of 10 times 0.7 is 7 and not 6.
        return (*map(scaled, lengths, scales.tolist()),), scales.tolist()
    wanted = ints(given[0])
    if any(new < 0 or (new and not old) for new, old in zip(wanted, lengths, strict=True)):
        raise TypeMismatch(f"lengths of {lengths} cannot become {wanted}")
    if policy == "stretch":
        return wanted, None
    ratios = [Fraction(int(new), int(old) or 1) for new, old in zip(wanted, lengths, strict=True)]
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return tuple(math.floor(int(n) * ratio + Fraction(1, 2)) for n in lengths), [float(ratio)]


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
    nearest_mode: Rounding = "round_prefer_floor",
) -> Value:
    axes = axis_indices(axes or range(data.ndim), data.ndim)
    lengths = tuple(data.shape[axis] for axis in axes)
    size, scale_factor = _lengths_and_scales(lengths, scales, sizes, keep_aspect_ratio_policy)
    shape = [size[axes.index(axis)] if axis in axes else n for axis, n in enumerate(data.shape)]
    if 0 in shape:
        return full(shape, 0, data.dtype)
    placement: dict[str, Any] = {"coordinates": coordinate_transformation_mode}
    if coordinate_transformation_mode == "align_corners":
        placement = {"align_corners": True}
    elif coordinate_transformation_mode == "tf_crop_and_resize":
        if roi is None or roi.shape != (2 * len(axes),) or not np.isfinite(roi).all():
            raise TypeMismatch(f"roi must hold a start and an end for each of {len(axes)} axes")
        placement = {"box": roi.tolist(), "fill_value": extrapolation_value}
    return interpolate(
        data,
        size,
        scale_factor,
        mode,
        antialias=antialias,
        axes=axes,
        rounding=nearest_mode,
        cubic_a=cubic_coeff_a,
        exclude_outside=exclude_outside,
        **placement,
    )
