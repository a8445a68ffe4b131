"""Activation functions."""

import math

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import floats, numbers
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import chain, maximum, minimum
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.reductions import exp_shift, reduce_max, reduce_sum, sum_
from symgrad.ir.ops.special import erfc, exp, expm1, log, log1p, sigmoid, sigmoid_slope
from symgrad.ir.shape_rules import broadcasting, same_shape, same_shape_with_axis


@composition(same_shape, numbers, gradient=[lambda g, out, x: where(out > 0, g, 0)])
def relu(data: Value) -> Value:
    """The rectified linear unit, `maximum(data, 0)`. Its derivative at 0 is 0.

    Example:
        >>> sym.relu(sg.Tensor([-1.0, 2.0]))
        Tensor([0., 2.], float64)
    """
    return maximum(data, 0)


@composition(same_shape, floats)
def leaky_relu(data: Value, alpha: float = 0.25) -> Value:
    """The leaky ReLU: `data` above 0, and `alpha * data` elsewhere.

    Example:
        >>> sym.leaky_relu(sg.Tensor([-1.0, 2.0]), alpha=0.5)
        Tensor([-0.5,  2. ], float64)
    """
    return where(data > 0, data, alpha * data)


@composition(same_shape, floats)
def elu(data: Value, alpha: float = 1.0) -> Value:
    """The exponential linear unit: `data` from 0 up, and `alpha * (exp(data) - 1)` below."""
    return where(data >= 0, data, alpha * expm1(data))


@composition(same_shape, floats)
def hard_sigmoid(data: Value, slope: float = 0.2, offset: float = 0.5) -> Value:
    """The line `slope * data + offset`, clipped to [0, 1]. Its derivative is 0 at the corners."""
    line = slope * data + offset
    return where(line <= 0, 0, where(line >= 1, 1, line))


@composition(same_shape, floats, gradient=[lambda g, out, x: chain(g, (1 / (1 + abs(x))) ** 2)])
def softsign(data: Value) -> Value:
    """The soft sign, `data / (1 + abs(data))`."""
    return data / (1 + abs(data))


@composition(same_shape, floats, gradient=[lambda g, out, x: chain(g, sigmoid(x))])
def softplus(data: Value) -> Value:
    """A smooth ReLU, `log(1 + exp(data))`, computed without overflow.

    Example:
        >>> sym.softplus(sg.Tensor([0.0, 10.0])).data.round(2)
        array([ 0.69, 10.  ])
    """
    return maximum(data, 0) + log1p(exp(-abs(data)))


@composition(same_shape, floats)
def log_sigmoid(data: Value) -> Value:
    """The value of `log(sigmoid(data))`, computed without overflow."""
    return -softplus(-data)


@composition(
    same_shape,
    floats,
    gradient=[
        lambda g, out, data, gate: chain(g, gate),
        lambda g, out, data, gate: where(equal(gate, 0), 0, chain(g, data)),
    ],
    public=False,
)
def gated(data: Value, gate: Value) -> Value:
    """`data * gate`, for a gate that decays to 0. There the result and both gradients are 0."""
    return chain(gate, data)


@composition(same_shape, floats)
def swish(data: Value, beta: float = 1.0) -> Value:
    """The swish activation, `data * sigmoid(beta * data)`."""
    return gated(data, sigmoid(beta * data))


@swish.gradient_of("data")
def _(g: Value, out: Value, data: Value, beta: float) -> Value:
    scaled = beta * data
    gate = sigmoid(scaled)
    return chain(g, gate + gated(scaled, sigmoid_slope(scaled)))


@composition(same_shape, floats)
def silu(data: Value) -> Value:
    """The sigmoid linear unit, `data * sigmoid(data)`.

    Example:
        >>> sym.silu(sg.Tensor([0.0, 1.0])).data.round(3)
        array([0.   , 0.731])
    """
    return swish(data)


_GELU_LINEAR = math.sqrt(8 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


def _gelu_logit(data: Value) -> Value:
    """The tanh form's `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, which does not cancel."""
    return data * (_GELU_LINEAR + _GELU_CUBIC * (data * data))


def _gelu_gate(data: Value, approximate: bool) -> Value:
    return sigmoid(_gelu_logit(data)) if approximate else 0.5 * erfc(data * -math.sqrt(0.5))


@composition(same_shape, floats)
def gelu(data: Value, approximate: bool = False) -> Value:
    """The Gaussian error linear unit: `data` times its standard normal CDF.

    With `approximate`, the CDF is replaced by the usual tanh approximation.

    Example:
        >>> sym.gelu(sg.Tensor([0.0, 1.0])).data.round(3)
        array([0.   , 0.841])
    """
    return gated(data, _gelu_gate(data, approximate))


@gelu.gradient_of("data")
def _(g: Value, out: Value, data: Value, approximate: bool) -> Value:
    gate = _gelu_gate(data, approximate)
    if approximate:
        steepness = _GELU_LINEAR + 3 * _GELU_CUBIC * (data * data)
        density = gated(steepness, sigmoid_slope(_gelu_logit(data)))
    else:
        density = exp(-0.5 * (data * data)) * (1 / math.sqrt(2 * math.pi))
    return chain(g, gate + gated(data, density))


@composition(same_shape_with_axis, floats)
def softmax(data: Value, axis: int = -1) -> Value:
    """The probabilities `exp(data)`, scaled to sum to 1 along `axis`.

    Example:
        >>> sym.softmax(sg.Tensor([[0.0, 0.0], [0.0, 1.0]])).data.round(3)
        array([[0.5  , 0.5  ],
               [0.269, 0.731]])
    """
    weights = exp(data - reduce_max(data, axis % data.ndim))
    return weights * (1 / reduce_sum(weights, axis % data.ndim))


@softmax.gradient_of("data")
def _(g: Value, out: Value, data: Value, axis: int) -> Value:
    return chain(g - sum_(chain(g, out), axis, keepdims=True), out)


@composition(same_shape_with_axis, floats)
def log_softmax(data: Value, axis: int = -1) -> Value:
    """The logarithm of `softmax(data, axis)`, computed without overflow or underflow.

    Example:
        >>> sym.log_softmax(sg.Tensor([0.0, 1000.0]))
        Tensor([-1000.,     0.], float64)
    """
    shifted = data - exp_shift(data, axis % data.ndim)
    return shifted - log(reduce_sum(exp(shifted), axis % data.ndim))


def _clipped(t: Typing) -> None:
    if len(t.inputs) == 1:
        raise TypeMismatch("needs a_min, a_max or both")
    broadcasting(t)


@composition(_clipped, numbers)
def clip(data: Value, a_min: Value | None = None, a_max: Value | None = None) -> Value:
    """Limits each element to an interval. At least one bound is needed.

    The gradient passes on the closed interval, and goes to the active bound outside it.

    Args:
        data: The values to limit.
        a_min: The lower bound, a number or a tensor. All three inputs broadcast.
        a_max: The upper bound, likewise.

    Returns:
        The clipped values, which are `a_max` where the bounds cross.

    Example:
        >>> sym.clip(sg.Tensor([-2.0, 0.5, 3.0]), 0, 1)
        Tensor([0. , 0.5, 1. ], float64)
    """
    if a_min is not None:
        data = where(data >= a_min, data, maximum(data, a_min))
    if a_max is not None:
        data = where(data <= a_max, data, minimum(data, a_max))
    return data
