"""Normalisation, softmax, attention and the classification loss."""

import functools
from collections.abc import Sequence
from typing import Any

from symgrad import sym
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import Result, Scalar, Sizes, Unsupported, pullback, rule

_MEAN = 1  # among the codes of reductions


@rule("_softmax", promotes=True, needs_an_axis=True)
def _(x: Symbol, dim: int, half_to_float: bool) -> Symbol:
    return sym.softmax(x, dim)


@rule("_log_softmax", promotes=True, needs_an_axis=True)
def _(x: Symbol, dim: int, half_to_float: bool) -> Symbol:
    return sym.log_softmax(x, dim)


def _affine(x: Symbol, weight: Symbol | None, bias: Symbol | None, trailing: int = 0) -> Symbol:
    """`trailing` axes of `x` come after those that the weight and the bias run along."""
    key = (..., *[None] * trailing)
    x = x if weight is None else x * weight[key]
    return x if bias is None else x + bias[key]


def _statistics(x: Symbol, axes: Sequence[int], eps: float, keepdims: bool) -> list[Symbol]:
    return [sym.mean(x, axes, keepdims), sym.rsqrt(sym.var(x, axes, keepdims) + eps)]


def _standardized(x: Symbol, axes: Sequence[int], eps: float) -> Symbol:
    if eps >= 0:
        return sym.standardize(x, axes, eps)
    mean, scale = _statistics(x, axes, eps, keepdims=True)  # torch lets it be negative
    return (x - mean) * scale


@rule("native_layer_norm", promotes=True)
def _(x: Symbol, shape: Sizes, weight: Symbol | None, bias: Symbol | None, eps: float) -> Any:
    axes = [*range(x.ndim - len(shape), x.ndim)]
    return [_affine(_standardized(x, axes, eps), weight, bias), *_statistics(x, axes, eps, True)]


@rule("native_group_norm", promotes=True)
def _(x: Symbol, weight: Any, bias: Any, n: Any, c: Any, area: Any, groups: int, eps: float) -> Any:
    grouped = sym.reshape(x, (n, groups, c // groups, area))
    y = sym.reshape(_standardized(grouped, (2, 3), eps), x.shape)
    return [_affine(y, weight, bias, x.ndim - 2), *_statistics(grouped, (2, 3), eps, False)]


@rule("_native_batch_norm_legit_no_training", promotes=True)
def _in_evaluation(
    x: Symbol, weight: Any, bias: Any, mean: Symbol, variance: Symbol, momentum: Any, eps: float
) -> list[Symbol | None]:
    weight = sym.ones_like(mean) if weight is None else weight
    bias = sym.zeros_like(mean) if bias is None else bias
    nothing = sym.zeros((0,), x.dtype)
    return [sym.batch_norm(x, weight, bias, mean, variance, epsilon=eps), nothing, nothing]


@rule("_native_batch_norm_legit.no_stats", promotes=True)
def _in_training(
    x: Symbol, weight: Any, bias: Any, training: bool, momentum: Any, eps: float
) -> list[Symbol]:
    axes = [0, *range(2, x.ndim)]
    y = _affine(_standardized(x, axes, eps), weight, bias, x.ndim - 2)
    return [y, *_statistics(x, axes, eps, keepdims=False)]


@rule("_native_batch_norm_legit_functional", promotes=True)
def _(
    x: Symbol,
    weight: Symbol | None,
    bias: Symbol | None,
    mean: Symbol,
    variance: Symbol,
    training: bool,
    momentum: Scalar,
    eps: float,
) -> list[Any]:
    if not training:
        return [*_in_evaluation(x, weight, bias, mean, variance, momentum, eps), mean, variance]
    axes = [0, *range(2, x.ndim)]
    pairs = (mean, sym.mean(x, axes)), (variance, sym.var(x, axes, ddof=1))
    moved = [(1 - momentum) * old + momentum * sym.block_grad(batch) for old, batch in pairs]
    return [*_in_training(x, weight, bias, training, momentum, eps), *moved]


@rule("_weight_norm_interface_backward", promotes=True)
def _(g: Symbol, direction: Symbol, size: Symbol, _norms: None, dim: int) -> list[Symbol]:
    axes = [axis for axis in range(direction.ndim) if axis != dim]
    return pullback(lambda v, size: v * (size / sym.norm(v, None, axes, True)), g, direction, size)


@rule("scaled_dot_product_attention")
def _attention(
    q: Symbol,
    k: Symbol,
    v: Symbol,
    mask: Symbol | None,
    dropout: float,
    causal: bool,
    *,
    scale: Scalar,
    enable_gqa: bool = True,
) -> Symbol:
    if mask is not None and mask.dtype != "bool":
        mask = sym.cast(mask, q.dtype)
    grouped = enable_gqa and q.ndim > 2 and q.shape[-3] != k.shape[-3]
    if dropout == 1:
        raise Unsupported("with a dropout of 1")
    return sym.attention(q, k, v, mask, causal, scale, grouped=grouped, dropout=dropout)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _(
    q: Symbol, k: Symbol, v: Symbol, dropout: float, causal: bool, *, attn_mask: Any, scale: Scalar
) -> list[Symbol | None]:
    return [_attention(q, k, v, attn_mask, dropout, causal, scale=scale), None]


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _(
    g: Symbol,
    q: Symbol,
    k: Symbol,
    v: Symbol,
    _out: None,
    _logsumexp: None,
    dropout: float,
    causal: bool,
    *,
    attn_mask: Symbol | None,
    scale: Scalar,
) -> list[Symbol]:
    """torch takes this kernel only without dropout."""
    attend = functools.partial(_attention, mask=attn_mask, dropout=0.0, causal=causal, scale=scale)
    return pullback(attend, g, q, k, v)


@rule("nll_loss_backward")
def _(
    g: Symbol,
    x: Symbol,
    target: Symbol,
    weight: Symbol | None,
    reduction: int,
    ignore_index: int,
    total_weight: Symbol,
    *,
    result: Result,
) -> Symbol:
    """As a selection, which fuses with the gradient of `log_softmax`, and not as a scatter."""
    g, target = -g / total_weight if reduction == _MEAN else -g, sym.cast(target, "int64")
    if x.ndim == 2:
        g, target = g[..., None], target[:, None]
    is_chosen = sym.equal(sym.arange(result.shape[-1]), target) & (target != ignore_index)
    return sym.where(is_chosen, g if weight is None else g * weight, 0)
