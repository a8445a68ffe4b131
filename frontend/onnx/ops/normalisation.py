"""Normalisation layers."""

from typing import Literal

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.normalisation import standardize
from symgrad.ir.ops.padding import pad
from symgrad.ir.ops.reductions import reduce_mean, sum_
from symgrad.ir.ops.resampling import repeat
from symgrad.ir.ops.special import rsqrt
from symgrad.ir.ops.statistics import moments, vector_norm
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.ops.windows import windows
from symgrad.ir.shape_rules import axis_index, axis_indices, check_broadcasts, replaced
from symgrad.ir.types import Ints
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.geometry import spatial_lengths
from symgrad.onnx.ops.registry import converts, dtype_of


def _stashed(data: Value, stash_type: int = 1) -> Value:
    """Casts to the dtype in which statistics are computed: `stash_type`, but at least float32."""
    stash = dtype_of(stash_type)
    return in_dtype(data, stash if stash is DType.float64 else data.dtype.widened)


def _per_channel(parameter: Value, data: Value, rank: int = 1) -> Value:
    """Reshapes a parameter to broadcast along `rank` axes of the data, from axis 1 on."""
    wanted = data.shape[1 : 1 + rank] or (1,)
    if parameter.shape != wanted:
        raise TypeMismatch(f"a parameter has the shape {parameter.shape}, not {wanted}")
    return reshape_to(in_dtype(parameter, data.dtype), wanted + (1,) * (data.ndim - 1 - rank))


@converts("BatchNormalization")
def _batch_normalization(
    data: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: Literal[0, 1] = 1,
) -> list[Value]:
    """Without `spatial`, which only old opsets have, each position has statistics of its own.

    Only old opsets have the last two outputs, which are the batch's own statistics.
    """
    x, rank = _stashed(data), 1 if spatial else data.ndim - 1
    gamma, beta, centre, spread = (_per_channel(p, x, rank) for p in (scale, bias, mean, variance))
    if not training_mode:
        return [in_dtype((x - centre) * (gamma * rsqrt(spread + epsilon)) + beta, data.dtype)]
    axes = (0, *range(1 + rank, x.ndim))

    def running(old: Value, batch: Value) -> Value:
        new = in_dtype(old, x.dtype) * momentum + reshape_to(batch, old.shape) * (1 - momentum)
        return in_dtype(new, old.dtype)

    batch = moments(x, axes)
    return [
        in_dtype(standardize(x, axes, epsilon) * gamma + beta, data.dtype),
        running(mean, batch.mean),
        running(variance, batch.variance),
        *(
            in_dtype(reshape_to(own, mean.shape), mean.dtype)
            for own in (batch.mean, batch.variance)
        ),
    ]


@converts("InstanceNormalization")
def _instance_normalization(
    data: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    standard = standardize(data, range(2, 2 + len(spatial_lengths(data.shape))), epsilon)
    return standard * _per_channel(scale, data) + _per_channel(bias, data)


@converts("GroupNormalization")
def _group_normalization(
    data: Value,
    scale: Value,
    bias: Value,
    *,
    epsilon: float = 1e-5,
    num_groups: int,
    stash_type: int = 1,
) -> Value:
    """Until opset 21 the scale and the bias were per group, which their lengths show."""
    if data.ndim < 2 or num_groups < 1 or data.shape[1] % num_groups:
        raise TypeMismatch(f"the channels of {data.shape} do not split into {num_groups} groups")
    share = data.shape[1] // num_groups
    grouped = reshape_to(_stashed(data, stash_type), replaced(data.shape, 1, num_groups, share))
    standard = reshape_to(standardize(grouped, range(2, grouped.ndim), epsilon), data.shape)
    gamma, beta = (
        _per_channel(
            repeat(parameter, share) if parameter.shape == (num_groups,) else parameter, data
        )
        for parameter in (scale, bias)
    )
    return in_dtype(standard, data.dtype) * gamma + beta


def _axes_from(axis: int, data: Value) -> Ints:
    return tuple(range(axis_index(axis, data.ndim), data.ndim))


@converts("LayerNormalization")
def _layer_normalization(
    data: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> list[Value]:
    x, axes = _stashed(data, stash_type), _axes_from(axis, data)
    result = in_dtype(standardize(x, axes, epsilon), data.dtype) * scale
    result = result if bias is None else result + bias
    check_broadcasts(result.shape, data.shape)
    if outputs == 1:
        return [result]
    found = moments(x, axes)
    statistics = found.mean, rsqrt(found.variance + epsilon)
    return [result, *(in_dtype(statistic, dtype_of(stash_type)) for statistic in statistics)]


@converts("RMSNormalization")
def _rms_normalization(
    data: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    check_broadcasts(scale.shape, data.shape)
    x = _stashed(data, stash_type)
    normal = x * rsqrt(reduce_mean(x * x, _axes_from(axis, data)) + epsilon)
    return in_dtype(normal, scale.dtype) * scale


@converts("MeanVarianceNormalization")
def _mean_variance_normalization(
    data: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    return standardize(data, axis_indices(axes or range(data.ndim), data.ndim), epsilon, "std")


@converts("LpNormalization")
def _lp_normalization(data: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    x = _stashed(data)
    norm = vector_norm(x, (axis_index(axis, data.ndim),), p)
    return in_dtype(where(equal(norm, 0), 0, x / norm), data.dtype)


@converts("LRN")
def _lrn(
    data: Value, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0, size: int
) -> Value:
    """Unlike our `lrn`, a window of even size reaches one channel further forwards than back."""
    if size < 1:
        raise TypeMismatch(f"size must be positive, not {size}")
    x, last = _stashed(data), data.shape[axis_index(1, data.ndim)] - 1
    back, ahead = min((size - 1) // 2, last), min(size // 2, last)
    squares = pad(x * x, [(back, ahead) if axis == 1 else (0, 0) for axis in range(x.ndim)])
    nearby = sum_(windows(squares, 1, [back + 1 + ahead], [1], [1]), 2)
    return in_dtype(x * (bias + alpha / size * nearby) ** -beta, data.dtype)
