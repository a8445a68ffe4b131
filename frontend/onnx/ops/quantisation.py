"""Linear quantisation, and products of quantised tensors, whose sums are exact in int32."""

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.arithmetic import round_
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.products import matmul
from symgrad.ir.ops.resampling import repeat
from symgrad.ir.ops.views import reshape_to, slice_axis
from symgrad.ir.shape_rules import axis_index, replaced
from symgrad.ir.types import Ints
from symgrad.onnx.ops.convolution import conv
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.geometry import AutoPad
from symgrad.onnx.ops.registry import converts, dtype_of


def _spread(parameter: Value, shape: Ints, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point, for the whole tensor, each slice or each block, to broadcast."""
    if parameter.size == 1:
        return reshape_to(parameter, ())
    along = axis_index(axis, len(shape))
    length = shape[along]
    wanted = replaced(shape, along, -(-length // block_size)) if block_size > 0 else (length,)
    if parameter.shape != wanted:
        raise TypeMismatch(f"a scale or a zero point has the shape {parameter.shape}, not {wanted}")
    if block_size > 0:
        return slice_axis(repeat(parameter, min(block_size, length), along), along, 0, length)
    return reshape_to(parameter, replaced((1,) * len(shape), along, length))


def _centred(data: Value, zero_point: Value | None) -> Value:
    wide = in_dtype(data, DType.int32)
    return wide if zero_point is None else wide - in_dtype(zero_point, DType.int32)


def _saturated(steps: Value, zero_point: Value | None, dtype: DType) -> Value:
    whole = round_(in_dtype(steps, steps.dtype.widened))
    return cast(whole if zero_point is None else whole + cast(zero_point, whole.dtype), dtype)


@converts("QuantizeLinear")
def _quantize_linear(
    data: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """`saturate` concerns only the 8-bit floats."""
    dtype = dtype_of(output_dtype) if output_dtype else DType.uint8
    if zero_point is not None:
        dtype, zero_point = zero_point.dtype, _spread(zero_point, data.shape, axis, block_size)
    if not dtype.is_integer:
        raise TypeMismatch(f"it cannot quantise to {dtype}")
    real = dtype_of(precision) if precision else scale.dtype
    real = real if real.is_float else DType.float64
    steps = in_dtype(data, real) / in_dtype(_spread(scale, data.shape, axis, block_size), real)
    return _saturated(steps, zero_point, dtype)


@converts("DequantizeLinear")
def _dequantize_linear(
    data: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    if zero_point is not None:
        zero_point = _spread(zero_point, data.shape, axis, block_size)
    step = in_dtype(_spread(scale, data.shape, axis, block_size), dtype.widened)
    return in_dtype(cast(_centred(data, zero_point), dtype.widened) * step, dtype)


def _by_line(parameter: Value, matrices: Value, axis: int) -> Value:
    """A vector has an entry for each row or column. Anything larger broadcasts as it is."""
    return parameter if parameter.ndim > 1 else _spread(parameter, matrices.shape, axis)


@converts("MatMulInteger")
def _matmul_integer(
    a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    rows = None if a_zero_point is None else _by_line(a_zero_point, a, -2)
    columns = None if b_zero_point is None else _by_line(b_zero_point, b, -1)
    return matmul(_centred(a, rows), _centred(b, columns))


def _requantised(sums: Value, lhs: Value, rhs: Value, scale: Value, zero_point: Value) -> Value:
    """`lhs` and `rhs` are the factors' scales, and the other two describe the result."""
    if scale.size != 1 or zero_point.size != 1:
        raise TypeMismatch("the result must have one scale and one zero point")
    lhs, rhs, scale = (in_dtype(each, DType.float32) for each in (lhs, rhs, reshape_to(scale, ())))
    steps = cast(sums, DType.float32) * (lhs * rhs / scale)
    return _saturated(steps, reshape_to(zero_point, ()), zero_point.dtype)


@converts("QLinearMatMul")
def _qlinear_matmul(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    if min(a.ndim, b.ndim) < 2 and max(a_scale.size, b_scale.size) > 1:
        raise TypeMismatch("a product with a vector must have one scale for each factor")
    sums = _matmul_integer(a, b, a_zero_point, b_zero_point)
    scales = _by_line(a_scale, a, -2), _by_line(b_scale, b, -1)
    return _requantised(sums, *scales, y_scale, y_zero_point)


@converts("ConvInteger")
def _conv_integer(
    data: Value,
    weight: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    return conv(
        _centred(data, None if x_zero_point is None else reshape_to(x_zero_point, ())),
        _centred(weight, None if w_zero_point is None else _spread(w_zero_point, weight.shape, 0)),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )


@converts("QLinearConv")
def _qlinear_conv(
    data: Value,
    x_scale: Value,
    x_zero_point: Value,
    weight: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    sums = conv(
        _centred(data, reshape_to(x_zero_point, ())),
        _centred(weight, _spread(w_zero_point, weight.shape, 0)),
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    scales = reshape_to(x_scale, ()), _spread(w_scale, sums.shape, 1)
    return _requantised(sums, *scales, y_scale, y_zero_point)
