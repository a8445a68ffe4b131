"""onnxruntime's operators on quantised tensors. Products of two of them sum in int32."""

from collections.abc import Callable
from typing import Literal

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops import arithmetic
from symgrad.ir.ops.activations import leaky_relu, softmax
from symgrad.ir.ops.axes import moveaxis
from symgrad.ir.ops.conversion import cast, full, widen
from symgrad.ir.ops.linear_quantisation import aligned_parameter, dequantize, quantize
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.padding import pad
from symgrad.ir.ops.products import matmul
from symgrad.ir.ops.reductions import max_, min_
from symgrad.ir.ops.reshaping import swapaxes
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.special import sigmoid
from symgrad.ir.ops.taking import take
from symgrad.ir.ops.views import concatenate, reshape_to, slice_axis
from symgrad.ir.shape_rules import axis_index
from symgrad.ir.types import Ints
from symgrad.onnx.ops import quantisation  # noqa: F401  (it registers two that are repeated here)
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.geometry import AutoPad
from symgrad.onnx.ops.microsoft_layers import biased
from symgrad.onnx.ops.registry import converts, standard

for _kind in "QuantizeLinear", "DequantizeLinear":
    converts(f"com.microsoft.{_kind}")(standard(_kind))


@converts("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = cast(standard("MatMulInteger")(a, b, a_zero_point, b_zero_point), DType.float32)
    scales = (reshape_to(x, ()) if x.size == 1 else x for x in map(widen, (a_scale, b_scale)))
    return in_dtype(biased(sums * arithmetic.multiply(*scales), bias), a_scale.dtype)


@converts("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero_point: Value | None = None, bias: Value | None = None
) -> Value:
    """Quantises `a` to uint8 over its own range, which is stretched to hold 0."""
    low = high = full((), 0, a.dtype)
    if a.size:
        low, high = arithmetic.minimum(min_(a), 0), arithmetic.maximum(max_(a), 0)
    scale = where(high > low, (high - low) / 255, 1)
    zero_point = quantize(-low, scale)
    steps = quantize(a, scale, zero_point)
    return matmul_integer_to_float(steps, b, scale, b_scale, zero_point, b_zero_point, bias)


@converts("com.microsoft.QGemm")
def _qgemm(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = (swapaxes(x, 0, 1) if swaps else x for x, swaps in [(a, transA), (b, transB)])
    sums = biased(standard("MatMulInteger")(a, b, a_zero_point, b_zero_point), c)
    result = cast(sums, DType.float32) * (alpha * a_scale * b_scale)
    return result if y_scale is None else _quantised(result, y_scale, y_zero_point, a)


def _unpacked(packed: Value, bits: int, run: int = 1) -> Value:
    """The fields of some bytes, along the last axis: the lowest of each of `run`, then the next."""
    if packed.dtype is not DType.uint8:
        raise TypeMismatch(f"packed numbers must be held in uint8, not {packed.dtype}")
    if bits == 8:
        return packed
    *outer, count = packed.shape
    shifts = constant([[shift] for shift in range(0, 8, bits)], DType.uint8)
    fields = reshape_to(packed, (*outer, count // run, 1, run)) >> shifts & 2**bits - 1
    return reshape_to(fields, (*outer, count * 8 // bits))


def _from_blocks(
    steps: Value, scales: Value, zero_points: Value | None, bits: int, block_size: int
) -> Value:
    """Dequantises rows with a scale for each block. Zero is mid-range by default."""
    scales = widen(scales)
    if zero_points is None:
        zero_points = full((), 2 ** (bits - 1), DType.uint8)
    elif zero_points.dtype.is_float:
        shifts, widths = (
            aligned_parameter(widen(x), steps.shape, -1, block_size) for x in (zero_points, scales)
        )
        return (cast(steps, scales.dtype) - shifts) * widths
    else:
        zero_points = slice_axis(_unpacked(zero_points, bits), steps.ndim - 1, 0, scales.shape[-1])
    return dequantize(steps, scales, zero_points, -1, block_size)


@converts("com.microsoft.MatMulNBits")
def _matmul_nbits(
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    accuracy_level: int = 0,
    bits: Literal[2, 4, 8] = 4,
    block_size: int,
    weight_prepacked: Literal[0] = 0,
) -> Value:
    """`accuracy_level` is the least precision that `a` may be cut to. It is never cut here."""

    def in_rows(x: Value) -> Value:
        return reshape_to(x, (N, x.size // N))

    if block_size < 8 or block_size % 8 or a.shape[-1] != K:
        raise TypeMismatch(f"it needs {K} features, and a block_size that is a multiple of 8")
    blocks, run, outer = -(-K // block_size), block_size * bits // 8, a.shape[:-1]
    zero_points = None if zero_points is None else in_rows(zero_points)
    steps = _unpacked(in_rows(b), bits, run)
    weight = _from_blocks(steps, in_rows(scales), zero_points, bits, block_size)
    # To interleave fields would take a shuffle for each vector of weights, so `a` is reordered.
    whole = pad(widen(a), [(0, 0)] * len(outer) + [(0, blocks * block_size - K)])
    in_runs = swapaxes(reshape_to(whole, (*outer, blocks, run, 8 // bits)), -1, -2)
    product = matmul(reshape_to(in_runs, whole.shape), weight, transpose_b=True)
    return in_dtype(biased(product, bias), a.dtype)


@converts("com.microsoft.GatherBlockQuantized")
def _gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: Literal[0] = 0,
    quantize_axis: int = 1,
) -> Value:
    if data.ndim < 2 or axis_index(quantize_axis, data.ndim) != data.ndim - 1:
        raise TypeMismatch("quantize_axis must be the last axis, and not the first")
    rows, own_scales = take(data, indices, 0), take(scales, indices, 0)
    own_zeros = None if zero_points is None else take(zero_points, indices, 0)
    real = _from_blocks(_unpacked(rows, bits), own_scales, own_zeros, bits, block_size)
    return in_dtype(real, scales.dtype)


# The rest dequantise their operands, apply a float operator and quantise its result.


def _real(data: Value, scale: Value, zero_point: Value | None) -> Value:
    zero_point = None if zero_point is None else reshape_to(zero_point, ())
    return dequantize(data, reshape_to(scale, ()), zero_point)


def _quantised(data: Value, scale: Value, zero_point: Value | None, like: Value) -> Value:
    if zero_point is None:
        return quantize(data, reshape_to(scale, ()), dtype=like.dtype)
    return quantize(data, reshape_to(scale, ()), reshape_to(zero_point, ()), zero_point.dtype)


def _binary(operator: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def converter(
        a: Value,
        a_scale: Value,
        a_zero: Value | None,
        b: Value,
        b_scale: Value,
        b_zero: Value | None,
        scale: Value,
        zero: Value | None = None,
    ) -> Value:
        result = operator(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero))
        return _quantised(result, scale, zero, a)

    return converter


converts("com.microsoft.QLinearAdd")(_binary(arithmetic.add))
converts("com.microsoft.QLinearMul")(_binary(arithmetic.multiply))


@converts("com.microsoft.QLinearWhere")
def _qlinear_where(condition: Value, *operands: Value) -> Value:
    return _binary(lambda x, y: where(condition, x, y))(*operands)


@converts("com.microsoft.QLinearConcat")
def _qlinear_concat(scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    pieces = (_real(*triples[at : at + 3]) for at in range(0, len(triples), 3))
    return _quantised(concatenate(*pieces, axis=axis), scale, zero, zero)


@converts("com.microsoft.QLinearSigmoid")
def _qlinear_sigmoid(
    x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None = None
) -> Value:
    return _quantised(sigmoid(_real(x, x_scale, x_zero)), scale, zero, x)


@converts("com.microsoft.QLinearLeakyRelu")
def _qlinear_leaky_relu(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    return _quantised(leaky_relu(_real(x, x_scale, x_zero), alpha), scale, zero, x)


@converts("com.microsoft.QLinearSoftmax")
def _qlinear_softmax(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value,
    *,
    axis: int = -1,
    opset: int,
) -> Value:
    """`opset` is that of the `Softmax` it replaces. Before 13, all axes from `axis` on are one."""
    real, along = _real(x, x_scale, x_zero), axis_index(axis, x.ndim)
    if opset < 13:
        real = standard("Flatten")(real, axis=along)
    shares = reshape_to(softmax(real, 1 if opset < 13 else along), x.shape)
    return _quantised(shares, scale, zero, x)


def _pooled(pool: Callable[[Value], Value], data: Value, channels_last: int) -> Value:
    return moveaxis(pool(moveaxis(data, -1, 1)), 1, -1) if channels_last else pool(data)


@converts("com.microsoft.QLinearGlobalAveragePool")
def _qlinear_global_average_pool(
    x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value, *, channels_last: int = 0
) -> Value:
    means = _pooled(standard("GlobalAveragePool"), _real(x, x_scale, x_zero), channels_last)
    return _quantised(means, scale, zero, x)


@converts("com.microsoft.QLinearAveragePool")
def _qlinear_average_pool(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    def pool(data: Value) -> Value:
        window = {"kernel_shape": kernel_shape, "pads": pads, "strides": strides}
        edges = {
            "auto_pad": auto_pad,
            "ceil_mode": ceil_mode,
            "count_include_pad": count_include_pad,
        }
        means: Value = standard("AveragePool")(data, **window, **edges)
        return means

    return _quantised(_pooled(pool, _real(x, x_scale, x_zero), channels_last), scale, zero, x)
