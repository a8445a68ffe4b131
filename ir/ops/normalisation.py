"""Normalisation layers."""

from typing import Annotated, Literal

from symgrad.ir.constraints import Clash, Typing
from symgrad.ir.dtype_rules import floats
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import chain
from symgrad.ir.ops.reductions import reduce_mean
from symgrad.ir.ops.special import rsqrt, sqrt
from symgrad.ir.shape_rules import axis_index, same_shape, tie_shapes
from symgrad.ir.signature import Learned
from symgrad.ir.types import Ints

EpsilonOn = Literal["var", "std"]


def moments(data: Value, axes: Ints) -> tuple[Value, Value]:
    """The deviations from the mean, and their mean square: two passes, so nothing cancels."""
    centred = data - reduce_mean(data, axes)
    return centred, reduce_mean(centred * centred, axes)


def _inverse_spread(variance: Value, epsilon: float, epsilon_on: EpsilonOn) -> Value:
    return rsqrt(variance + epsilon) if epsilon_on == "var" else 1 / (sqrt(variance) + epsilon)


@composition(same_shape, floats, public=False)
def standardize(data: Value, axes: Ints, epsilon: float, epsilon_on: EpsilonOn = "var") -> Value:
    """Shifts and scales to mean 0 and variance 1 over `axes`."""
    centred, variance = moments(data, axes)
    return centred * _inverse_spread(variance, epsilon, epsilon_on)


@standardize.gradient_of("data", typed=True)
def _(
    g: Value, out: Value, data: Value, axes: Ints, epsilon: float, epsilon_on: EpsilonOn
) -> Value:
    _, variance = moments(data, axes)
    inverse = _inverse_spread(variance, epsilon, epsilon_on)
    stretch = chain(
        reduce_mean(chain(g, out), axes), inverse if epsilon_on == "var" else rsqrt(variance)
    )
    return chain(g - reduce_mean(g, axes), inverse) - chain(stretch, out)


def _layer_norm_shapes(t: Typing) -> None:
    if not t.attrs["epsilon"] >= 0:
        raise Clash("epsilon must not be negative")
    tie_shapes(t["data"], t.out)
    if t.out.shape is not None:
        normalised = t.out.shape[axis_index(t.attrs["base_axis"], len(t.out.shape)) :]
        t["gamma"].learn_shape(normalised)
        t["beta"].learn_shape(normalised)


@composition(_layer_norm_shapes, floats)
def layer_norm(
    data: Value,
    gamma: Annotated[Value, Learned(1.0)],
    beta: Annotated[Value, Learned(0.0)],
    base_axis: int = -1,
    epsilon: float = 1e-5,
    epsilon_on: EpsilonOn = "var",
) -> Value:
    """`gamma * (data - mean) / sqrt(variance + epsilon) + beta`, over the axes from `base_axis` on.

    The variance is the biased one. `epsilon_on='std'` divides by `sqrt(variance) + epsilon`.
    """
    axes = range(base_axis % data.ndim, data.ndim)
    return standardize(data, axes, epsilon, epsilon_on) * gamma + beta
