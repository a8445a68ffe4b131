"""`GridSample` and `RoiAlign`."""

from typing import Literal

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.grid_sampling import grid_sample
from symgrad.ir.ops.region_pooling import roi_align
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.registry import converts

_MODES = {"linear": "bilinear", "nearest": "nearest", "cubic": "bicubic"}


@converts("GridSample")
def _grid_sample(
    data: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "nearest", "cubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Value:
    images = data if data.dtype.is_float else in_dtype(data, DType.float64)
    samples = grid_sample(images, grid, _MODES[mode], padding_mode, align_corners)
    return in_dtype(samples, data.dtype)


@converts("RoiAlign")
def _roi_align(
    data: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    if sampling_ratio < 0:
        raise TypeMismatch("sampling_ratio must not be negative")
    size, aligned = (output_height, output_width), coordinate_transformation_mode == "half_pixel"
    return roi_align(data, rois, size, spatial_scale, sampling_ratio, aligned, mode, batch_indices)
