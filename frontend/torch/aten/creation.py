"""Filled, counted and random tensors."""

from typing import Any

from symgrad import sym
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import Result, Scalar, Sizes, Unsupported, rule


def filled(value: Scalar, result: Result) -> Symbol:
    if type(value) in (bool, int) or (type(value) is float and "float" in result.dtype):
        return sym.full(result.shape, value, result.dtype)
    return stretched(sym.cast(value, result.dtype), result)


def stretched(x: Symbol, result: Result) -> Symbol:
    return sym.broadcast_to(x, result.shape) if result.sizes else x


@rule(
    "empty.memory_format empty_like empty_permuted empty_strided new_empty new_empty_strided"
    " new_zeros zeros zeros_like",
    takes_complex=True,
)
def _(*_: Any, result: Result) -> Symbol:
    return filled(0, result)


@rule("new_ones ones ones_like", takes_complex=True)
def _(*_: Any, result: Result) -> Symbol:
    return filled(1, result)


@rule("fill.Scalar fill.Tensor full full_like new_full scalar_tensor")
def _(*arguments: Any, result: Result) -> Symbol:
    return filled(arguments[-1], result)


@rule("arange")
def _(end: Scalar, *, result: Result) -> Symbol:
    return sym.arange(*result.shape)


@rule("arange.start_step")
def _(start: Scalar, end: Scalar, step: Scalar, *, result: Result) -> Any:
    counter = sym.arange(*result.shape)
    return start + step * (sym.cast(counter, "float64") if "float" in result.dtype else counter)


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


@rule("randint randint_like")
def _(*arguments: Any, result: Result) -> Symbol:
    high = next(x for x in arguments if not isinstance(x, Symbol))
    return sym.randint(0, high, result.shape, dtype="int64")


@rule("randint.low")
def _(low: Scalar, high: Scalar, size: Sizes, *, result: Result) -> Symbol:
    return sym.randint(low, high, result.shape, dtype="int64")


@rule("randperm")
def _(n: Scalar) -> Symbol:
    return sym.argsort(sym.rand_uniform(shape=(n,), dtype="float64"))


@rule("bernoulli.p")
def _(x: Symbol, p: float, *, result: Result) -> Any:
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
