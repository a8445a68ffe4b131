"""Operators that keep running statistics, and assignment.

Each gives the next values of its state as its last outputs, so its expansion is a pure function.

Args:
    data: The input, such as (N, C, H, W).
    gamma: The scale. All four parameters share one shape, like `(C,)` or `(1, C, 1, 1)`.
    beta: The shift.
    moving_mean: The running mean, which training updates.
    moving_var: The running variance, likewise.
    axis: The axis of channels, or several. Statistics are taken over all the others.
    epsilon: Added to the variance, so that nothing is divided by 0.
    center: Whether `beta` is applied.
    scale: Whether `gamma` is applied.
    training: Whether to use this batch's statistics, and to update the running ones.
    momentum: The share of the running statistics that an update keeps: 1 minus PyTorch's.
    output_stat: Whether to give the mean and the variance that were used too.
"""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Literal, TypeAlias

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import Domain, promote, tie_dtypes
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Attrs, Value
from symgrad.ir.op import Op, composition
from symgrad.ir.ops.activations import relu
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.length_arithmetic import as_float, weak
from symgrad.ir.ops.normalisation import standardize
from symgrad.ir.ops.optimisation import moving_average
from symgrad.ir.ops.reductions import reduced_axes
from symgrad.ir.ops.special import rsqrt
from symgrad.ir.ops.statistics import moments
from symgrad.ir.ops.views import broadcast, reshape_to
from symgrad.ir.shape_rules import axis_indices, tie_shapes
from symgrad.ir.signature import Learned
from symgrad.ir.sizes import greatest
from symgrad.ir.types import Ints

_Ones: TypeAlias = Annotated[Value, Learned(1.0)]
_Zeros: TypeAlias = Annotated[Value, Learned(0.0)]
_StateOfOnes: TypeAlias = Annotated[Value, Learned(1.0, trainable=False)]
_StateOfZeros: TypeAlias = Annotated[Value, Learned(0.0, trainable=False)]


def _batch_norm_shapes(t: Typing) -> None:
    if not t.attrs["epsilon"] >= 0:
        raise TypeMismatch("epsilon must not be negative")
    if not 0 <= t.attrs["momentum"] <= 1:
        raise TypeMismatch("momentum must lie between 0 and 1")
    tie_shapes(t["data"], t["residual"], t.out)
    gamma = t["gamma"]
    per_channel = [gamma, t["beta"], t["moving_mean"], t["moving_var"], *t.outputs[1:]]
    tie_shapes(*per_channel)
    if (data := t.out.shape) is not None:
        kept = axis_indices(t.attrs["axis"], len(data))
        has_all_axes = gamma.shape is not None and len(gamma.shape) == len(data)
        axes = range(len(data)) if has_all_axes else sorted(kept)
        gamma.unify_shape(tuple(data[axis] if axis in kept else 1 for axis in axes))
        tie_shapes(*per_channel)


def _floats_throughout(t: Typing) -> None:
    promote(t.inputs, t.out, Domain.FLOATS)
    tie_dtypes(*t.outputs)


def _batch_norm_output_count(attrs: Attrs) -> int:
    return int(1 + 2 * attrs["output_stat"] + 2 * attrs["training"])


def _moving_statistics(attrs: Attrs) -> Sequence[tuple[str, int]]:
    count = _batch_norm_output_count(attrs)
    return [("moving_mean", count - 2), ("moving_var", count - 1)] if attrs["training"] else []


def _normalising(function: Callable[..., list[Value]]) -> Op:
    facts = {"output_count": _batch_norm_output_count, "state": _moving_statistics}
    return composition(_batch_norm_shapes, _floats_throughout, tracks_state=True, **facts)(function)


@_normalising
def batch_norm(
    data: Value,
    gamma: _Ones,
    beta: _Zeros,
    moving_mean: _StateOfZeros,
    moving_var: _StateOfOnes,
    axis: Ints = (1,),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    training: bool = False,
    momentum: float = 0.9,
    output_stat: bool = False,
) -> list[Value]:
    """Batch normalisation: `gamma * (data - mean) / sqrt(variance + epsilon) + beta`.

    Inference reads the moving statistics. Training uses the batch's mean and biased variance, and
    once a call sets `moving = momentum * moving + (1 - momentum) * batch`, with the variance made
    unbiased.

    Returns:
        A tensor in the shape of `data`, and with `output_stat` the mean and the variance.

    Example:
        >>> x = sym.Variable("x", shape=(2, 1))
        >>> f = sg.compile(sym.batch_norm(x, training=True, name="bn"), [x])
        >>> f([[1.0], [3.0]]).round(3).tolist(), f.params["bn_moving_mean"].round(3)
        ([[-1.0], [1.0]], array([0.2], dtype=float32))
    """
    axes = reduced_axes(data.ndim, axis, exclude=True)
    aligned = [1 if position in axes else length for position, length in enumerate(data.shape)]
    if training:
        found = moments(data, axes)
        mean = reshape_to(found.mean, moving_mean.shape)
        variance = reshape_to(found.variance, moving_var.shape)
        y = standardize(data, axes, epsilon)
        y = y * reshape_to(gamma, aligned) if scale else y
    else:
        mean, variance = moving_mean, moving_var
        factor = gamma * rsqrt(variance + epsilon) if scale else rsqrt(variance + epsilon)
        y = (data - reshape_to(mean, aligned)) * reshape_to(factor, aligned)
    outputs = [y + reshape_to(beta, aligned) if center else y]
    if output_stat:
        outputs += [mean, variance]
    if training:
        count = math.prod(data.shape[position] for position in axes)
        unbiased = variance * weak(as_float(count) / greatest(count - 1, 1))
        for moving, batch in (moving_mean, mean), (moving_var, unbiased):
            outputs.append(moving_average(moving, batch, momentum) if count else moving)
    return outputs


@_normalising
def fused_batch_norm(
    data: Value,
    gamma: _Ones,
    beta: _Zeros,
    moving_mean: _StateOfZeros,
    moving_var: _StateOfOnes,
    residual: Value | None = None,
    activation: Literal["relu"] = "relu",
    axis: Ints = (1,),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    training: bool = False,
    momentum: float = 0.9,
    output_stat: bool = False,
) -> list[Value]:
    """Batch normalisation, a residual sum and a ReLU: `relu(batch_norm(data) + residual)`.

    Args:
        residual: An optional tensor in the shape of `data`, which the statistics ignore.
        activation: Only `'relu'`.

    Returns:
        A tensor in the shape of `data`, and with `output_stat` the mean and the variance.
    """
    options = axis, epsilon, center, scale, training, momentum, output_stat
    y, *others = batch_norm.outputs(data, gamma, beta, moving_mean, moving_var, *options)
    return [relu(y if residual is None else y + residual), *others]


def batch_rank(base_axis: int, rank: int) -> int:
    """How many axes come before `base_axis`, which may be all of them or none."""
    if not -rank <= base_axis <= rank:
        raise TypeMismatch(f"base_axis {base_axis} is out of range for {rank} axes")
    return base_axis + rank if base_axis < 0 else base_axis


def _mean_subtraction_shapes(t: Typing) -> None:
    tie_shapes(t["data"], t.out)
    t["count"].unify_shape((1,))
    if (data := t.out.shape) is not None:
        t["running_mean"].unify_shape(data[batch_rank(t.attrs["base_axis"], len(data)) :])
    for state, following in zip(t.inputs[1:], t.outputs[1:], strict=False):
        tie_shapes(state, following)


def _mean_subtraction_dtypes(t: Typing) -> None:
    promote(t.inputs[:2], t.out, Domain.FLOATS)
    count = t["count"]
    if count.dtype is None:
        starts_as_integer = count.fallback and count.fallback.is_integer
        count.unify_dtype(count.fallback if starts_as_integer else DType.int64)
    if count.dtype and not count.dtype.is_integer:
        raise TypeMismatch(f"count must be an integer tensor, not {count.dtype}")
    for state, following in zip([t.out, count], t.outputs[1:], strict=False):
        tie_dtypes(state, following)


@composition(
    _mean_subtraction_shapes,
    _mean_subtraction_dtypes,
    output_count=lambda attrs: 3 if attrs["training"] else 1,
    state=lambda attrs: [("running_mean", 1), ("count", 2)] if attrs["training"] else [],
)
def mean_subtraction(
    data: Value,
    running_mean: _StateOfZeros,
    count: _StateOfZeros,
    base_axis: int = 1,
    training: bool = False,
) -> list[Value]:
    """Subtracts the mean of all the batches so far.

    Args:
        running_mean: That mean, in the shape of one sample.
        count: The number of batches so far, an integer tensor of shape `(1,)`.
        base_axis: The axes before this one are the batch.
        training: Whether first to take this batch's mean into `running_mean`, and add 1 to `count`.
            The gradient allows for the batch's share in the new mean.

    Returns:
        `data - running_mean`.
    """
    if not training:
        return [data - running_mean]
    if data.size == 0:
        return [data, running_mean, count]
    batch = moments(data, tuple(range(batch_rank(base_axis, data.ndim)))).mean
    count += count < count.dtype.limits[1]  # it stops rather than wraps
    batches = cast(reshape_to(count, ()), data.dtype)
    updated = running_mean + (reshape_to(batch, running_mean.shape) - running_mean) / batches
    return [data - updated, updated, count]


def _assigned_shape(t: Typing) -> None:
    is_number = t["src"].literal is not None and t["src"].shape == ()
    tie_shapes(*(t.inputs[:1] if is_number else t.inputs), *t.outputs)


def _assigned_dtype(t: Typing) -> None:
    tie_dtypes(*(t.inputs if t["src"].literal is None else t.inputs[:1]), *t.outputs)
    t["src"].wanted = t.out.dtype


@composition(
    _assigned_shape,
    _assigned_dtype,
    output_count=lambda attrs: 2,
    state=lambda attrs: [("dst", 1)],
)
def assign(dst: Value, src: Value) -> list[Value]:
    """The value `src`, which also becomes that of the parameter `dst` once the call ends.

    The two have one shape and dtype, or `src` is a number. The gradient goes to `src` alone.

    Example:
        >>> count = sym.Variable("count", init=0.0)
        >>> tick = sg.compile(sym.assign(count, count + 1))
        >>> float(tick()), float(tick())
        (1.0, 2.0)
    """
    return [broadcast(src, dst.shape)] * 2
