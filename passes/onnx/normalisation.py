"""Normalisation layers, and dropout as it is in inference."""

from typing import Literal

from symgrad.ir.constraints import Clash
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.normalisation import moments, standardize
from symgrad.ir.ops.reductions import reduce_mean
from symgrad.ir.ops.special import rsqrt
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.shape_rules import axis_index, check_broadcasts
from symgrad.passes.onnx.elementwise import in_dtype
from symgrad.passes.onnx.registry import Known, converts, dtype_of


def _stashed(data: Value, stash_type: int = 1) -> Value:
    """The data in the precision of its statistics. More than was asked for does no harm."""
    stash = dtype_of(stash_type)
    return in_dtype(data, stash if stash is DType.float64 else data.dtype.widened)


def _per_channel(parameter: Value, data: Value, rank: int = 1) -> Value:
    """Lines a parameter up with `rank` axes of the data, from axis 1 on."""
    wanted = data.shape[1 : 1 + rank] or (1,)
    if parameter.shape != wanted:
        raise Clash(f"a parameter has the shape {parameter.shape}, not {wanted}")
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
    """Without `spatial`, which only old opsets have, each position has statistics of its own."""
    x, rank = _stashed(data), 1 if spatial else data.ndim - 1
    gamma, beta, centre, spread = (_per_channel(p, x, rank) for p in (scale, bias, mean, variance))
    if not training_mode:
        return [in_dtype((x - centre) * (gamma * rsqrt(spread + epsilon)) + beta, data.dtype)]
    axes = (0, *range(1 + rank, x.ndim))

    def running(old: Value, batch: Value) -> Value:
        new = in_dtype(old, x.dtype) * momentum + reshape_to(batch, old.shape) * (1 - momentum)
        return in_dtype(new, old.dtype)

    return [
        in_dtype(standardize(x, axes, epsilon) * gamma + beta, data.dtype),
        running(mean, reduce_mean(x, axes)),
        running(variance, moments(x, axes)[1]),
    ]


def _axes_from(axis: int, data: Value) -> range:
    return range(axis_index(axis, data.ndim), data.ndim)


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
    x, axes = _stashed(data, stash_type), tuple(_axes_from(axis, data))
    result = in_dtype(standardize(x, axes, epsilon), data.dtype) * scale
    result = result if bias is None else result + bias
    check_broadcasts(result.shape, data.shape)
    if outputs == 1:
        return [result]
    statistics = reduce_mean(x, axes), rsqrt(moments(x, axes)[1] + epsilon)
    return [result, *(in_dtype(each, dtype_of(stash_type)) for each in statistics)]


@converts("Dropout")
def _dropout(
    data: Value, ratio: Known | None = None, training_mode: Known | None = None, *, seed: int = 0
) -> list[Value]:
    if training_mode is not None and training_mode.item() and (ratio is None or ratio.item()):
        raise Clash("training mode is not supported: export the model for inference")
    return [data, full(data.shape, True, DType.bool)]
