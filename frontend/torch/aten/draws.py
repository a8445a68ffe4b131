"""Random tensors. They have torch's distributions, and other numbers than torch would draw."""

from typing import Any

from symgrad import sym
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import Result, Scalar, Sizes, Unsupported, require, rule


def _drawn_in(result: Result) -> str:
    return "float64" if result.dtype == "float64" else "float32"


@rule("rand rand_like")
def _(like: Any, *, result: Result) -> Symbol:
    return sym.rand_uniform(shape=result.shape, dtype=result.dtype)


@rule("uniform")
def _(x: Symbol, low: float, high: float, *, result: Result) -> Symbol:
    return sym.rand_uniform(low, high, result.shape, dtype=result.dtype)


@rule("randn randn_like")
def _(like: Any, *, result: Result) -> Symbol:
    return sym.randn(shape=result.shape, dtype=_drawn_in(result))


@rule("normal_functional")
def _(x: Symbol, mean: float, std: float, *, result: Result) -> Symbol:
    return sym.randn(mean, std, result.shape, dtype=_drawn_in(result))


@rule("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor", promotes=True)
def _(mean: Scalar, std: Scalar, *, result: Result) -> Any:
    return sym.block_grad(mean + std * sym.randn(shape=result.shape, dtype=_drawn_in(result)))


@rule("exponential")
def _(x: Symbol, rate: float, *, result: Result) -> Symbol:
    return sym.rand_gamma(1, 1 / rate, result.shape, dtype=_drawn_in(result))


@rule("randint.low")
def _between(low: Scalar, high: Scalar, size: Sizes) -> Any:
    return sym.randint(low, high, size, dtype="int64")


rule("randint")(lambda high, size: _between(0, high, size))
rule("randint_like")(lambda x, high: _between(0, high, x.shape))
rule("randint_like.low_dtype")(lambda x, low, high: _between(low, high, x.shape))


@rule("multinomial")
def _(weights: Symbol, count: Scalar, replacement: bool) -> Symbol:
    classes = sym.broadcast_to(sym.arange(weights.shape[-1]), weights.shape)
    return sym.random_choice(classes, weights, (count,), replacement)


@rule("randperm")
def _(n: Scalar) -> Symbol:
    return sym.argsort(sym.rand_uniform(shape=(n,), dtype="float64"))


@rule("bernoulli.p bernoulli.Tensor")
def _(x: Symbol, p: Scalar, *, result: Result) -> Any:
    if isinstance(p, Symbol):
        p = sym.cast(p, _drawn_in(result))
        p = require(p, (p >= 0) & (p <= 1), "a probability must be from 0 to 1")
    return sym.rand_uniform(shape=result.shape, dtype=_drawn_in(result)) < p


@rule("native_dropout", promotes=True)
def _(x: Symbol, p: float, train: bool | None) -> list[Symbol]:
    if not isinstance(p, int | float):
        raise Unsupported("with a rate that varies")
    ones = sym.ones(x.shape, "float32")
    if train is False:
        return [x, ones]
    is_kept = sym.dropout(ones, p, training=True) > 0
    return [_survivors(x, is_kept, 1 / (1 - p) if p < 1 else 0), is_kept]


@rule("native_dropout_backward", promotes=True)
def _survivors(x: Symbol, mask: Symbol, scale: float) -> Symbol:
    return sym.where(mask, x * scale, 0)
