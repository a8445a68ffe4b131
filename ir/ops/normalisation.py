"""Normalisation layers.

Args:
    epsilon: Added to the variance, so that nothing is divided by 0.
"""

import math
from typing import Annotated, Literal

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import floats
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import chain, maximum, square
from symgrad.ir.ops.channels import bias_add, scale
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.padding import pad
from symgrad.ir.ops.reductions import reduce_mean, reduced_axes, sum_
from symgrad.ir.ops.special import rsqrt, sqrt
from symgrad.ir.ops.statistics import moments, power_norm
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.ops.windows import windows
from symgrad.ir.shape_rules import (
    axis_index,
    axis_indices,
    check_broadcasts,
    same_shape_with_axis,
    tie_shapes,
)
from symgrad.ir.signature import Learned
from symgrad.ir.sizes import most
from symgrad.ir.types import Ints, is_known

EpsilonOn = Literal["var", "std"]


def _inverse_spread(variance: Value, epsilon: float, epsilon_on: EpsilonOn) -> Value:
    return rsqrt(variance + epsilon) if epsilon_on == "var" else 1 / (sqrt(variance) + epsilon)


def _check_epsilon(epsilon: float) -> None:
    if not epsilon >= 0:
        raise TypeMismatch("epsilon must not be negative")


def _standardize_shapes(t: Typing) -> None:
    _check_epsilon(t.attrs["epsilon"])
    tie_shapes(t["data"], t.out)
    if t.out.shape is not None:
        axis_indices(t.attrs["axes"], len(t.out.shape))


@composition(_standardize_shapes, floats)
def standardize(data: Value, axes: Ints, epsilon: float, epsilon_on: EpsilonOn = "var") -> Value:
    """Shifts and scales to mean 0 and variance 1, as instance normalisation does for each image.

    Args:
        data: The input.
        axes: The mean and the biased variance are over these.
        epsilon_on: `'var'`, or `'std'` to divide by `sqrt(variance) + epsilon` instead.

    Returns:
        `(data - mean) / sqrt(variance + epsilon)`.
    """
    centred, variance, _ = moments(data, (*(axis % data.ndim for axis in axes),))
    return centred * _inverse_spread(variance, epsilon, epsilon_on)


@standardize.gradient_of("data", typed=True)
def _(
    g: Value, out: Value, data: Value, axes: Ints, epsilon: float, epsilon_on: EpsilonOn
) -> Value:
    axes = (*(axis % data.ndim for axis in axes),)
    variance = moments(data, axes).variance
    inverse = _inverse_spread(variance, epsilon, epsilon_on)
    stretch = chain(
        reduce_mean(chain(g, out), axes), inverse if epsilon_on == "var" else rsqrt(variance)
    )
    return chain(g - reduce_mean(g, axes), inverse) - chain(stretch, out)


def _layer_norm_shapes(t: Typing) -> None:
    _check_epsilon(t.attrs["epsilon"])
    tie_shapes(t["data"], t.out)
    if t.out.shape is not None:
        normalised = t.out.shape[axis_index(t.attrs["base_axis"], len(t.out.shape)) :]
        t["gamma"].unify_shape(normalised)
        t["beta"].unify_shape(normalised)


@composition(_layer_norm_shapes, floats)
def layer_norm(
    data: Value,
    gamma: Annotated[Value, Learned(1.0)],
    beta: Annotated[Value, Learned(0.0)],
    base_axis: int = -1,
    epsilon: float = 1e-5,
    epsilon_on: EpsilonOn = "var",
) -> Value:
    """Layer normalisation: `gamma * (data - mean) / sqrt(variance + epsilon) + beta`.

    Args:
        data: The input.
        gamma: The scale, in the shape of the normalised axes.
        beta: The shift, likewise.
        base_axis: The mean and the biased variance are over the axes from this one on.
        epsilon_on: `'var'`, or `'std'` to divide by `sqrt(variance) + epsilon` instead.

    Returns:
        A tensor in the shape of `data`.

    Example:
        >>> sym.layer_norm(sg.Tensor([[1.0, 3.0]]), np.ones(2), np.zeros(2)).data.round(3)
        array([[-1.,  1.]])
    """
    axes = range(base_axis % data.ndim, data.ndim)
    return standardize(data, axes, epsilon, epsilon_on) * gamma + beta


def _rms_norm_shapes(t: Typing) -> None:
    _check_epsilon(t.attrs["epsilon"])
    tie_shapes(t["data"], t.out)
    if t.out.shape is not None:
        t["gamma"].unify_shape((t.out.shape[axis_index(-1, len(t.out.shape))],))


@composition(_rms_norm_shapes, floats)
def rms_norm(data: Value, gamma: Annotated[Value, Learned(1.0)], epsilon: float = 1e-6) -> Value:
    """RMS normalisation over the last axis: `gamma * data / sqrt(mean(data**2) + epsilon)`.

    Args:
        data: The input, (..., F).
        gamma: The scale, (F,).
        epsilon: Keeps the divisor above 0.

    Returns:
        A tensor in the shape of `data`.

    Example:
        >>> sym.rms_norm(sg.Tensor([1.0, 7.0]), np.ones(2)).data.round(3)
        array([0.2, 1.4])
    """
    return data * rsqrt(reduce_mean(square(data), (data.ndim - 1,)) + epsilon) * gamma


def _group_norm_shapes(t: Typing) -> None:
    _check_epsilon(t.attrs["epsilon"])
    if (groups := t.attrs["groups"]) < 1:
        raise TypeMismatch("groups must be positive")
    tie_shapes(t["data"], t.out)
    if t.out.shape is not None:
        channels = t.out.shape[axis_index(1, len(t.out.shape))]
        if is_known(channels) and channels % groups:
            raise TypeMismatch(f"{channels} channels do not split into {groups} groups")
        t["gamma"].unify_shape((channels,))
        t["beta"].unify_shape((channels,))


@composition(_group_norm_shapes, floats)
def group_norm(
    data: Value,
    gamma: Annotated[Value, Learned(1.0)],
    beta: Annotated[Value, Learned(0.0)],
    groups: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    """Group normalisation: standardises each sample within groups of consecutive channels.

    Args:
        data: The input, (N, C, ...).
        gamma: The scale that is then applied to each channel, (C,).
        beta: The shift, likewise.
        groups: The number of groups, which divides C. Each has its own mean and biased variance.

    Returns:
        A tensor in the shape of `data`.
    """
    batch, channels, *rest = data.shape
    grouped = reshape_to(data, (batch, groups, channels // groups, *rest))
    standard = standardize(grouped, range(2, grouped.ndim), epsilon)
    return bias_add(scale(reshape_to(standard, data.shape), gamma), beta)


def _lrn_shapes(t: Typing) -> None:
    if t.attrs["size"] < 1:
        raise TypeMismatch("size must be positive")
    same_shape_with_axis(t)


@composition(_lrn_shapes, floats)
def lrn(data: Value, size: int, axis: int, alpha: float, beta: float, bias: float) -> Value:
    """Local response normalisation: `data / (bias + alpha * S / size) ** beta`.

    Args:
        data: The input.
        size: S is the sum of the squares within `size // 2` positions, cut off at the ends.
        axis: The axis along which S is summed, usually that of the channels.
        alpha: The factor on S.
        beta: The exponent.
        bias: The constant term.

    Returns:
        A tensor in the shape of `data`.
    """
    if data.size == 0:
        return data
    axis %= data.ndim
    reach = min(size // 2, most(data.shape[axis]) - 1)
    squares = pad(square(data), [(reach, reach) if a == axis else (0, 0) for a in range(data.ndim)])
    nearby = sum_(windows(squares, axis, [2 * reach + 1], [1], [1]), axis + 1)
    return data * (bias + alpha / size * nearby) ** -beta


def _same_shape_with_axes(t: Typing) -> None:
    tie_shapes(t["data"], t.out)
    if t.out.shape is not None:
        reduced_axes(len(t.out.shape), t.attrs["axis"])


def _l2_normalize_shapes(t: Typing) -> None:
    _check_epsilon(t.attrs["eps"])
    _same_shape_with_axes(t)


@composition(_l2_normalize_shapes, floats)
def l2_normalize(data: Value, eps: float, axis: Ints | None) -> Value:
    """The unit vectors `data / sqrt(max(sum(data**2), eps))`, computed without overflow.

    The sum is over `axis`, which is one axis, several, or `None` for all.
    """
    return data / maximum(power_norm(data, reduced_axes(data.ndim, axis)), math.sqrt(eps))


def _clip_by_norm_shapes(t: Typing) -> None:
    limit = t["clip_norm"]
    if limit.literal is not None and limit.literal.ndim == 0 and not limit.literal > 0:
        raise InputError(f"clip_by_norm: clip_norm must be positive, not {limit.literal}")
    _same_shape_with_axes(t)
    if t.out.shape is not None and limit.shape is not None:
        check_broadcasts(limit.shape, t.out.shape)


@composition(_clip_by_norm_shapes, floats)
def clip_by_norm(data: Value, clip_norm: Value, axis: Ints | None = None) -> Value:
    """Scales a tensor down so that its Euclidean norm stays within a limit.

    Within the limit, zeros included, values and gradients pass unchanged.

    Args:
        data: The input.
        clip_norm: The limit: a tensor that broadcasts to `data`, or a positive number. Any other
            number raises `ValueError`.
        axis: The axes of the norm, by default all.

    Returns:
        A tensor in the shape of `data`.

    Example:
        >>> sym.clip_by_norm(sg.Tensor([6.0, 8.0]), 5)
        Tensor([3., 4.], float64)
    """
    size = power_norm(data, reduced_axes(data.ndim, axis))
    return data * where(size <= clip_norm, 1, clip_norm / size)
