"""Activation functions."""

from typing import Literal

from symgrad.ir.graph import Value
from symgrad.ir.ops import activations
from symgrad.ir.ops.conversion import block_grad, cast, zeros_like
from symgrad.ir.ops.grids import positions_along
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.reductions import argmax, exp_shift, max_, reduce_sum, sum_
from symgrad.ir.ops.special import exp, expm1, log1p, tanh
from symgrad.ir.shape_rules import axis_index
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.registry import converts


@converts("Relu")
def _relu(data: Value) -> Value:
    return activations.relu(data)


@converts("LeakyRelu")
def _leaky_relu(data: Value, *, alpha: float = 0.01) -> Value:
    return activations.leaky_relu(data, alpha)


@converts("PRelu")
def _prelu(data: Value, slope: Value) -> Value:
    return where(data > 0, data, data * slope)


@converts("ThresholdedRelu")
def _thresholded_relu(data: Value, *, alpha: float = 1.0) -> Value:
    return where(data > alpha, data, zeros_like(data))


@converts("Elu")
def _elu(data: Value, *, alpha: float = 1.0) -> Value:
    return activations.elu(data, alpha)


@converts("Selu")
def _selu(
    data: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return gamma * activations.elu(data, alpha)


@converts("Celu")
def _celu(data: Value, *, alpha: float = 1.0) -> Value:
    return where(data > 0, data, alpha * expm1(data / alpha))


@converts("HardSigmoid")
def _hard_sigmoid(data: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return activations.hard_sigmoid(data, alpha, beta)


@converts("HardSwish")
def _hard_swish(data: Value) -> Value:
    return data * activations.hard_sigmoid(data, 1 / 6, 0.5)


@converts("Softplus")
def _softplus(data: Value) -> Value:
    return activations.softplus(data)


@converts("Softsign")
def _softsign(data: Value) -> Value:
    return activations.softsign(data)


@converts("Mish")
def _mish(data: Value) -> Value:
    return data * tanh(activations.softplus(data))


@converts("Swish")
def _swish(data: Value, *, alpha: float = 1.0) -> Value:
    return activations.swish(data, alpha)


@converts("Gelu")
def _gelu(data: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return activations.gelu(data, approximate == "tanh")


@converts("Shrink")
def _shrink(data: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    shrunk = where(data < -lambd, data + bias, where(data > lambd, data - bias, 0.0))
    return cast(shrunk, data.dtype)


@converts("Softmax")
def _softmax(data: Value, *, axis: int = -1) -> Value:
    if not data.dtype.is_half:
        return activations.softmax(data, axis)
    # The standard defines it as these steps, and its tests expect each to be rounded.
    weights = exp(data - block_grad(max_(data, axis, keepdims=True)))
    return weights / sum_(weights, axis, keepdims=True)


@converts("LogSoftmax")
def log_softmax(data: Value, *, axis: int = -1) -> Value:
    """Uses `log1p`, since ONNX's tests expect a nonzero result for a probability very near 1."""
    wide, along = in_dtype(data, data.dtype.widened), axis_index(axis, data.ndim)
    shifted = wide - exp_shift(wide, along)
    is_greatest = cast(equal(shifted, 0), wide.dtype)
    rest = reduce_sum(exp(shifted) - is_greatest, along) + (reduce_sum(is_greatest, along) - 1)
    return in_dtype(shifted - log1p(rest), data.dtype)


@converts("Hardmax")
def _hardmax(data: Value, *, axis: int = -1) -> Value:
    positions = positions_along(data.shape, axis_index(axis, data.ndim))
    return cast(equal(positions, argmax(data, axis, keepdims=True)), data.dtype)
