"""Linear quantisation, and quantised matmuls and convolutions, which accumulate in int32."""

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.linear_quantisation import (
    aligned_parameter,
    dequantize,
    minus_zero_point,
    quantize,
)
from symgrad.ir.ops.products import matmul
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.types import Ints
from symgrad.onnx.ops.convolution import conv
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.geometry import AutoPad
from symgrad.onnx.ops.registry import converts, dtype_of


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
    dtype = dtype if zero_point is None else zero_point.dtype
    real = dtype_of(precision) if precision else scale.dtype
    real = real if real.is_float else DType.float64
    data, scale, block_size = in_dtype(data, real), in_dtype(scale, real), max(block_size, 0)
    if real.is_half:  # ONNX rounds the quotient to 16 bits, and `quantize` would not
        quotient = data / aligned_parameter(scale, data.shape, axis, block_size)
        return quantize(quotient, 1, zero_point, dtype, axis, block_size)
    return quantize(data, scale, zero_point, dtype, axis, block_size)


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
    scale = in_dtype(scale, dtype.widened)
    return in_dtype(dequantize(data, scale, zero_point, axis, max(block_size, 0)), dtype)


def _per_row_or_column(parameter: Value, matrices: Value, axis: int) -> Value:
    """Aligns a per-row or per-column vector with `matrices`. A higher rank already broadcasts."""
    return parameter if parameter.ndim > 1 else aligned_parameter(parameter, matrices.shape, axis)


@converts("MatMulInteger")
def _matmul_integer(
    a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    rows = None if a_zero_point is None else _per_row_or_column(a_zero_point, a, -2)
    columns = None if b_zero_point is None else _per_row_or_column(b_zero_point, b, -1)
    return matmul(minus_zero_point(a, rows), minus_zero_point(b, columns))


def _requantised(sums: Value, lhs: Value, rhs: Value, scale: Value, zero_point: Value) -> Value:
    """Quantises int32 `sums` by `scale` and `zero_point`. `lhs` and `rhs` are the input scales."""
    if scale.size != 1 or zero_point.size != 1:
        raise TypeMismatch("the result must have one scale and one zero point")
    lhs, rhs, scale = (
        in_dtype(given, DType.float32) for given in (lhs, rhs, reshape_to(scale, ()))
    )
    steps = cast(sums, DType.float32) * (lhs * rhs / scale)
    return quantize(steps, 1, zero_point, zero_point.dtype)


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
        raise TypeMismatch("a matmul with a vector must have one scale for each operand")
    sums = _matmul_integer(a, b, a_zero_point, b_zero_point)
    scales = _per_row_or_column(a_scale, a, -2), _per_row_or_column(b_scale, b, -1)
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
        minus_zero_point(data, None if x_zero_point is None else reshape_to(x_zero_point, ())),
        minus_zero_point(
            weight,
            None if w_zero_point is None else aligned_parameter(w_zero_point, weight.shape, 0),
        ),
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
        minus_zero_point(data, reshape_to(x_zero_point, ())),
        minus_zero_point(weight, aligned_parameter(w_zero_point, weight.shape, 0)),
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    scales = reshape_to(x_scale, ()), aligned_parameter(w_scale, sums.shape, 1)
    return _requantised(sums, *scales, y_scale, y_zero_point)
