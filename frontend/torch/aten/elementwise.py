"""Arithmetic, comparisons and activations."""

from collections.abc import Callable
from typing import Any

import symgrad.numpy as snp
from symgrad import special, sym
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import (
    Result,
    Scalar,
    frozen_where,
    in_dtype,
    pullback,
    require,
    rule,
)

_AS_THEY_ARE: dict[str, Callable[..., Any]] = {
    "acos": sym.arccos,
    "acosh": sym.arccosh,
    "asin": sym.arcsin,
    "asinh": sym.arcsinh,
    "atan": sym.arctan,
    "atanh": sym.arctanh,
    "bitwise_and.Scalar bitwise_and.Tensor": sym.bitwise_and,
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar": sym.left_shift,
    "bitwise_not": sym.invert,
    "bitwise_or.Scalar bitwise_or.Tensor": sym.bitwise_or,
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar": sym.right_shift,
    "bitwise_xor.Scalar bitwise_xor.Tensor": sym.bitwise_xor,
    "ceil": sym.ceil,
    "cos": sym.cos,
    "cosh": sym.cosh,
    "digamma": sym.digamma,
    "eq.Scalar eq.Tensor": sym.equal,
    "erf": sym.erf,
    "erfc": sym.erfc,
    "erfinv": special.erfinv,
    "exp2": snp.exp2,
    "expm1": sym.expm1,
    "floor": sym.floor,
    "ge.Scalar ge.Tensor": sym.greater_equal,
    "gt.Scalar gt.Tensor": sym.greater,
    "hypot": snp.hypot,
    "i0": special.i0,
    "isinf": sym.isinf,
    "isnan": sym.isnan,
    "le.Scalar le.Tensor": sym.less_equal,
    "lgamma": sym.lgamma,
    "log": sym.log,
    "log10": sym.log10,
    "log1p": sym.log1p,
    "log2": sym.log2,
    "logical_and": sym.logical_and,
    "logical_not": sym.logical_not,
    "logical_or": sym.logical_or,
    "logical_xor": sym.logical_xor,
    "lt.Scalar lt.Tensor": sym.less,
    "maximum": sym.maximum,
    "minimum": sym.minimum,
    "ne.Scalar ne.Tensor": sym.not_equal,
    "relu": sym.relu,
    "round": sym.round,
    "rsqrt": sym.rsqrt,
    "sigmoid": sym.sigmoid,
    "signbit": snp.signbit,
    "silu": sym.silu,
    "sin": sym.sin,
    "sinh": sym.sinh,
    "special_erfcx": special.erfcx,
    "special_i0e": special.i0e,
    "special_i1": special.i1,
    "special_i1e": special.i1e,
    "special_ndtri": special.ndtri,
    "sqrt": sym.sqrt,
    "tan": sym.tan,
    "tanh": sym.tanh,
    "trunc": sym.trunc,
    "__lshift__.Scalar __lshift__.Tensor": sym.left_shift,
    "__rshift__.Scalar __rshift__.Tensor": sym.right_shift,
}
_ALSO_COMPLEX: dict[str, Callable[..., Any]] = {
    "abs": sym.abs,
    "angle": sym.angle,
    "div.Scalar div.Tensor true_divide.Tensor": sym.divide,
    "exp": sym.exp,
    "neg": sym.negative,
    "where.self": sym.where,
}
for _names, _function in (_AS_THEY_ARE | _ALSO_COMPLEX).items():
    rule(_names, promotes=True, takes_complex=_names in _ALSO_COMPLEX)(_function)


def times(x: Any, factor: Scalar) -> Any:
    return x if isinstance(factor, int | float) and factor == 1 else x * factor


@rule("add.Scalar add.Tensor", promotes=True, takes_complex=True)
def _(x: Symbol, y: Scalar, alpha: Scalar) -> Symbol:
    return (sym.logical_or if x.dtype == "bool" else sym.add)(x, times(y, alpha))


@rule("sub.Scalar sub.Tensor", promotes=True, takes_complex=True)
def _(x: Symbol, y: Scalar, alpha: Scalar) -> Symbol:
    return sym.subtract(x, times(y, alpha))


@rule("mul.Scalar mul.Tensor", promotes=True, takes_complex=True)
def _(x: Scalar, y: Scalar, *, result: Result) -> Any:
    return (sym.logical_and if result.dtype == "bool" else sym.multiply)(x, y)


@rule("reciprocal", promotes=True, takes_complex=True)
def _(x: Symbol) -> Symbol:
    return sym.divide(1, x)


def _divisor(y: Scalar, result: Result) -> Any:
    """In torch, an integer that is divided by 0 is an error."""
    if "int" not in result.dtype or (isinstance(y, int) and y):
        return y
    y = sym.cast(y, result.dtype)
    return require(y, sym.not_equal(y, 0), "an integer was divided by zero")


@rule("remainder.Scalar remainder.Scalar_Tensor remainder.Tensor", promotes=True)
def _(x: Scalar, y: Scalar, *, result: Result) -> Any:
    return sym.mod(x, _divisor(y, result))


@rule("fmod.Scalar fmod.Tensor", promotes=True)
def _(x: Symbol, y: Scalar, *, result: Result) -> Symbol:
    return sym.fmod(x, _divisor(y, result))


@rule("div.Scalar_mode div.Tensor_mode", promotes=True)
def _(x: Symbol, y: Scalar, *, rounding_mode: str | None, result: Result) -> Symbol:
    y = _divisor(y, result)
    if rounding_mode == "trunc" and "int" in result.dtype:
        return sym.floor_divide(x - sym.fmod(x, y), y)
    if rounding_mode == "floor":
        return sym.floor_divide(x, y)
    return sym.trunc(x / y) if rounding_mode else sym.divide(x, y)


@rule("pow.Tensor_Scalar", promotes=True)
def _(x: Symbol, exponent: Scalar) -> Symbol:
    roots = {0.5: sym.sqrt, -0.5: sym.rsqrt}
    return roots[exponent](x) if exponent in roots else sym.power(x, exponent)


@rule("pow.Scalar pow.Tensor_Tensor", promotes=True)
def _(x: Scalar, exponent: Symbol) -> Symbol:
    """In `0 ** 0`, torch gives the exponent a gradient of 0."""
    return sym.power(x, frozen_where(sym.equal(x, 0) & sym.equal(exponent, 0), exponent))


@rule("atan2", promotes=True)
def _(y: Symbol, x: Symbol) -> Symbol:
    is_origin = sym.equal(x, 0) & sym.equal(y, 0)
    return sym.arctan2(frozen_where(is_origin, y), frozen_where(is_origin, x))


@rule("copysign.Scalar copysign.Tensor", promotes=True)
def _(x: Symbol, sign: Scalar) -> Any:
    return snp.copysign(frozen_where(sym.equal(x, 0), x), sign)


@rule("xlogy.Tensor", promotes=True)
def _(x: Scalar, y: Scalar) -> Any:
    return special.xlogy(frozen_where(sym.equal(x, 0) & (y <= 0), x), y)


@rule("polygamma", promotes=True)
def _(order: int, x: Symbol) -> Any:
    return special.polygamma(order, x)


@rule("round.decimals", promotes=True)
def _(x: Symbol, *, decimals: int) -> Any:
    return snp.round(x, decimals)


rule("fmax", promotes=True)(lambda x, y: sym.where((x >= y) | sym.isnan(y), x, y))
rule("fmin", promotes=True)(lambda x, y: sym.where((x <= y) | sym.isnan(y), x, y))


@rule("sign", promotes=True)
def _(x: Symbol) -> Symbol:
    return x if x.dtype == "bool" else sym.where(sym.isnan(x), 0, sym.sign(x))


@rule("clamp clamp.Tensor", promotes=True)
def _(x: Symbol, low: Scalar, high: Scalar) -> Symbol:
    """Where the bounds are tensors that meet, torch gives neither any gradient."""
    if isinstance(low, Symbol) and high is not None:
        low = frozen_where(sym.equal(low, high), low)
    return sym.clip(x, low, high)


@rule("hardtanh", promotes=True)
def _(x: Symbol, low: Scalar, high: Scalar) -> Symbol:
    """Unlike `clamp`, it has no gradient at its bounds."""
    return sym.where(x <= low, low, sym.where(x >= high, high, x))


@rule("hardsigmoid", promotes=True)
def _hardsigmoid(x: Symbol) -> Symbol:
    return sym.hard_sigmoid(x, 1 / 6)


@rule("hardswish", promotes=True)
def _(x: Symbol) -> Symbol:
    return x * _hardsigmoid(x)


@rule("masked_fill.Scalar masked_fill.Tensor", promotes=True)
def _(x: Symbol, mask: Symbol, value: Scalar) -> Symbol:
    return sym.where(mask, in_dtype(value, x.dtype), x)


@rule("leaky_relu", promotes=True)
def _(x: Symbol, slope: Scalar) -> Symbol:
    return sym.leaky_relu(x, slope)


@rule("elu", promotes=True)
def _(x: Symbol, alpha: Scalar, scale: Scalar, input_scale: Scalar) -> Any:
    """At 0, torch takes the slope on the left."""
    return times(sym.where(x > 0, x, alpha * sym.expm1(times(x, input_scale))), scale)


@rule("gelu", promotes=True)
def _gelu(x: Symbol, *, approximate: str) -> Symbol:
    return sym.gelu(x, approximate == "tanh")


@rule("gelu_backward", promotes=True)
def _(g: Symbol, x: Symbol, *, approximate: str) -> Symbol:
    return pullback(lambda x: _gelu(x, approximate=approximate), g, x)[0]


@rule("silu_backward", promotes=True)
def _(g: Symbol, x: Symbol) -> Symbol:
    return pullback(sym.silu, g, x)[0]


@rule("threshold_backward", promotes=True)
def _(g: Symbol, x: Symbol, threshold: Scalar) -> Symbol:
    return sym.where(x <= threshold, 0, g)


@rule("_conj _conj_physical", takes_complex=True)
def _(x: Symbol) -> Symbol:
    return sym.conj(x)


@rule("complex", takes_complex=True)
def _(real: Symbol, imag: Symbol) -> Symbol:
    return sym.complex(real, imag)


@rule("polar", takes_complex=True)
def _(magnitude: Symbol, angle: Symbol) -> Symbol:
    return sym.complex(magnitude * sym.cos(angle), magnitude * sym.sin(angle))


@rule("view_as_real", takes_complex=True)
def _(z: Symbol) -> Symbol:
    return sym.stack(sym.real(z), sym.imag(z), axis=-1)


@rule("view_as_complex", takes_complex=True)
def _(pairs: Symbol) -> Symbol:
    return sym.complex(pairs[..., 0], pairs[..., 1])
