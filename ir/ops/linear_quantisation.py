"""Conversion between floats and integers by a scale and a zero point.

Args:
    scale: The size of one step: one number, or one for each slice along `axis`.
    zero_point: The integer that stands for 0, likewise. It is 0 by default.
    axis: The axis along which those vary.
    block_size: If positive, they have the shape of `data` instead, but one entry for each block of
        this many elements along `axis`.
"""

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import Domain, promote
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import round_
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.resampling import repeat
from symgrad.ir.ops.views import reshape_to, slice_axis
from symgrad.ir.shape_rules import axis_index, replaced, tie_shapes
from symgrad.ir.sizes import most
from symgrad.ir.types import Ints, Shape, is_known, is_static, product


def _check_parameter(parameter: Shape, data: Shape, axis: int, block_size: int) -> None:
    """Checks the shape of a scale or a zero point, as far as both shapes are known."""
    if not is_static(parameter) or product(parameter) == 1:
        return
    along = axis_index(axis, len(data))
    length = data[along]
    wanted: Shape = (length,)
    if block_size > 0:
        blocks = -(-length // block_size) if is_known(length) else None
        wanted = (*data[:along], blocks, *data[along + 1 :])
    differs = (is_known(n) and n != own for n, own in zip(wanted, parameter, strict=False))
    if len(parameter) != len(wanted) or any(differs):
        raise TypeMismatch(f"a scale or a zero point has the shape {parameter}, not {wanted}")


def aligned_parameter(parameter: Value, shape: Ints, axis: int, block_size: int = 0) -> Value:
    """A per-tensor, per-axis or per-block scale or zero point, made to broadcast to `shape`."""
    _check_parameter(parameter.shape, shape, axis, block_size)
    if parameter.size == 1:
        return reshape_to(parameter, ())
    along = axis_index(axis, len(shape))
    length = shape[along]
    if block_size > 0:
        return slice_axis(repeat(parameter, min(block_size, most(length)), along), along, 0, length)
    return reshape_to(parameter, replaced((1,) * len(shape), along, length))


def minus_zero_point(data: Value, zero_point: Value | None) -> Value:
    """`data - zero_point` in int32, or in int64 for a dtype that int32 cannot hold."""
    dtype = DType.int32 if data.dtype.limits[1] <= DType.int32.limits[1] else DType.int64
    return cast(data, dtype) if zero_point is None else cast(data, dtype) - cast(zero_point, dtype)


def _shapes(t: Typing) -> None:
    if t.attrs["block_size"] < 0:
        raise TypeMismatch("block_size must not be negative")
    tie_shapes(t["data"], t.out)
    for parameter in t.inputs[1:]:
        if parameter.shape is not None and t.out.shape is not None:
            _check_parameter(parameter.shape, t.out.shape, t.attrs["axis"], t.attrs["block_size"])


def _check_integers(t: Typing, *roles: str) -> None:
    for role in roles:
        if dtype := t[role].dtype:
            Domain.INTEGERS.check(dtype)


def _quantized_dtypes(t: Typing) -> None:
    if not t.attrs["dtype"].is_integer:
        raise TypeMismatch(f"cannot quantise to {t.attrs['dtype']}")
    _check_integers(t, "zero_point")
    promote([t["data"], t["scale"]], None, Domain.FLOATS)
    t.out.unify_dtype(t.attrs["dtype"])


@composition(_shapes, _quantized_dtypes, differentiable=False)
def quantize(
    data: Value,
    scale: Value,
    zero_point: Value | None = None,
    dtype: DType = DType.uint8,
    axis: int = 1,
    block_size: int = 0,
) -> Value:
    """Converts floats to integers, by a scale and a zero point.

    Args:
        data: The floats.
        dtype: The integer dtype of the result.

    Returns:
        `round(data / scale) + zero_point`, rounded half to even and saturated to `dtype`.
    """
    steps = round_(data / aligned_parameter(scale, data.shape, axis, block_size))
    if zero_point is not None:
        steps += cast(aligned_parameter(zero_point, data.shape, axis, block_size), steps.dtype)
    return cast(steps, dtype)


def _dequantized_dtypes(t: Typing) -> None:
    _check_integers(t, "data", "zero_point")
    promote([t["scale"]], t.out, Domain.FLOATS)


@composition(_shapes, _dequantized_dtypes)
def dequantize(
    data: Value, scale: Value, zero_point: Value | None = None, axis: int = 1, block_size: int = 0
) -> Value:
    """Converts integers back to floats. Only `scale` gets a gradient.

    Args:
        data: The integers.

    Returns:
        `(data - zero_point) * scale`, in the dtype of `scale`.
    """
    if zero_point is not None:
        zero_point = aligned_parameter(zero_point, data.shape, axis, block_size)
    steps = cast(minus_zero_point(data, zero_point), scale.dtype)
    return steps * aligned_parameter(scale, data.shape, axis, block_size)
