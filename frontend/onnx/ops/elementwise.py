"""Arithmetic, comparisons and casts."""

import functools
from collections.abc import Callable
from typing import Literal

import numpy as np

from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops import arithmetic, float_parts, hyperbolic, logic, special, trigonometry
from symgrad.ir.ops.activations import clip
from symgrad.ir.ops.conversion import cast, full_like
from symgrad.ir.ops.logic import equal, not_equal, where
from symgrad.ir.ops.reinterpretation import bitcast
from symgrad.ir.types import TensorType
from symgrad.onnx.ops.registry import converts, dtype_of

_UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": arithmetic.abs_,
    "Acos": trigonometry.arccos,
    "Acosh": hyperbolic.arccosh,
    "Asin": trigonometry.arcsin,
    "Asinh": hyperbolic.arcsinh,
    "Atan": trigonometry.arctan,
    "Atanh": hyperbolic.arctanh,
    "BitwiseNot": logic.invert,
    "Ceil": arithmetic.ceil,
    "Cos": trigonometry.cos,
    "Cosh": hyperbolic.cosh,
    "Erf": special.erf,
    "Exp": special.exp,
    "Expm1": special.expm1,
    "Floor": arithmetic.floor,
    "Identity": lambda data: data,
    "IsNaN": logic.isnan,
    "Log": special.log,
    "Log1p": special.log1p,
    "Neg": arithmetic.negative,
    "Not": logic.logical_not,
    "Reciprocal": lambda data: 1 / data,
    "Round": arithmetic.round_,
    "Sigmoid": special.sigmoid,
    "Sign": arithmetic.sign,
    "Sin": trigonometry.sin,
    "Sinh": hyperbolic.sinh,
    "Sqrt": special.sqrt,
    "Tan": trigonometry.tan,
    "Tanh": special.tanh,
}
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": arithmetic.add,
    "And": logic.logical_and,
    "BitwiseAnd": logic.bitwise_and,
    "BitwiseOr": logic.bitwise_or,
    "BitwiseXor": logic.bitwise_xor,
    "Equal": equal,
    "Greater": logic.greater,
    "GreaterOrEqual": logic.greater_equal,
    "Less": logic.less,
    "LessOrEqual": logic.less_equal,
    "Mul": arithmetic.multiply,
    "Or": logic.logical_or,
    "Sub": arithmetic.subtract,
    "Xor": not_equal,
}
_FOLDS = {"Max": arithmetic.maximum, "Min": arithmetic.minimum, "Sum": arithmetic.add}


def _unary(operator: Callable[[Value], Value]) -> Callable[..., Value]:
    return lambda data: operator(data)


def _binary(operator: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda lhs, rhs: operator(lhs, rhs)


def _fold(operator: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda first, *rest: functools.reduce(operator, rest, first)


for _kind, _of_one in _UNARY.items():
    converts(_kind)(_unary(_of_one))
for _kind, _of_two in _BINARY.items():
    converts(_kind)(_binary(_of_two))
for _kind, _step in _FOLDS.items():
    converts(_kind)(_fold(_step))


@converts("Mean")
def _mean(first: Value, *rest: Value) -> Value:
    return functools.reduce(arithmetic.add, rest, first) / (1 + len(rest))


def _is_rounded_away(lhs: Value, rhs: Value) -> Value:
    """Where floor division differs from the truncating division that ONNX specifies."""
    # The signs are tested first, so that folding a symbolic length never asks for its remainder.
    return not_equal(where(not_equal(lhs < 0, rhs < 0), lhs % rhs, 0), 0)


@converts("Div")
def divide(lhs: Value, rhs: Value) -> Value:
    if lhs.dtype.is_float:
        return lhs / rhs
    return lhs // rhs + cast(_is_rounded_away(lhs, rhs), lhs.dtype)


@converts("Mod")
def _mod(lhs: Value, rhs: Value, *, fmod: int = 0) -> Value:
    return float_parts.fmod(lhs, rhs) if fmod else lhs % rhs


@converts("Pow")
def _pow(base: Value, exponent: Value) -> Value:
    if exponent.dtype.is_float and not base.dtype.is_float:
        return cast(cast(base, DType.float64) ** cast(exponent, DType.float64), base.dtype)
    return base ** in_dtype(exponent, base.dtype)


@converts("BitShift")
def _bit_shift(lhs: Value, rhs: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return lhs << rhs if direction == "LEFT" else lhs >> rhs


@converts("IsInf")
def _is_inf(data: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    found = full_like(logic.isinf(data), False)
    if detect_negative:
        found |= equal(data, -np.inf)
    return found | equal(data, np.inf) if detect_positive else found


@converts("Where")
def _where(condition: Value, x: Value, y: Value) -> Value:
    return where(condition, x, y)


@converts("Clip")
def _clip(data: Value, low: Value | None = None, high: Value | None = None) -> Value:
    return data if low is None and high is None else clip(data, low, high)


def in_dtype(data: Value, dtype: DType) -> Value:
    return data if data.dtype is dtype else cast(data, dtype)


# `saturate` and `round_mode` concern only the 8-bit floats, which the importer refuses.


@converts("Cast")
def _cast(data: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return in_dtype(data, dtype_of(to))


@converts("CastLike")
def _cast_like(
    data: Value, like: TensorType, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    assert like.dtype is not None
    return in_dtype(data, like.dtype)


@converts("BitCast")
def _bit_cast(data: Value, *, to: int) -> Value:
    """A bool is a byte that holds 0 or 1."""
    stored = cast(data, DType.uint8) if data.dtype is DType.bool else data
    if (dtype := dtype_of(to)) is DType.bool:
        return not_equal(bitcast(stored, DType.uint8), 0)
    return bitcast(stored, dtype)
