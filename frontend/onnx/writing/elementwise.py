"""Elementwise operators. Extra nodes handle what ONNX leaves undefined, such as division by 0."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad.compiler.llvm.maths.coefficients import ERFC_DENOMINATOR, ERFC_NUMERATOR
from symgrad.compiler.llvm.maths.error_function import ERFC_SLOPE
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.sources import converted
from symgrad.onnx.writing.builder import Length, OnnxBuilder, OnnxValue, Unwritable, element_type
from symgrad.onnx.writing.rules import translates

_EQUIVALENTS = {
    "Abs": "abs",
    "Acos": "arccos",
    "Add": "add elemwise_add",
    "And": "logical_and",
    "Asin": "arcsin",
    "Atan": "arctan",
    "Cos": "cos",
    "Div": "divide elemwise_div",
    "Equal": "equal",
    "Erf": "erf",
    "Exp": "exp",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Log": "log",
    "Max": "maximum",
    "Min": "minimum",
    "Mul": "multiply elemwise_mul",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Sin": "sin",
    "Softplus": "softplus",
    "Softsign": "softsign",
    "Sqrt": "sqrt",
    "Sub": "subtract elemwise_sub",
    "Tan": "tan",
    "Tanh": "tanh",
    "Where": "where",
}


def _equivalent(kind: str, g: OnnxBuilder, *operands: OnnxValue) -> OnnxValue:
    return g.op(kind, *operands)


def _rounding(kind: str, g: OnnxBuilder, data: OnnxValue) -> OnnxValue:
    return g.op(kind, data) if data.dtype.is_float else data


def _bitwise(kind: str, g: OnnxBuilder, *operands: OnnxValue) -> OnnxValue:
    return g.op(kind if operands[0].dtype is DType.bool else f"Bitwise{kind}", *operands)


for _kind, _names in _EQUIVALENTS.items():
    translates(*_names.split())(functools.partial(_equivalent, _kind))
for _kind in ("Floor", "Ceil", "Round"):
    translates(_kind.lower())(functools.partial(_rounding, _kind))
for _kind in ("And", "Or", "Xor"):
    translates(f"bitwise_{_kind.lower()}")(functools.partial(_bitwise, _kind))
translates("invert")(functools.partial(_bitwise, "Not"))


def where(condition: OnnxValue, x: OnnxValue | float, y: OnnxValue | float) -> OnnxValue:
    return condition.builder.op("Where", condition, x, y)


def equal(lhs: OnnxValue, rhs: Length | float) -> OnnxValue:
    return lhs.builder.op("Equal", lhs, rhs)


@translates("copy", "block_grad", "contiguous", "barrier")
def _(g: OnnxBuilder, data: OnnxValue, *_: OnnxValue, **__: Any) -> OnnxValue:
    return data


@translates("custom_gradient")
def _(g: OnnxBuilder, *operands: OnnxValue, values: int, **_: Any) -> Sequence[OnnxValue]:
    return operands[:values]


@translates("python_call", varying=["types"])
def _(g: OnnxBuilder, *operands: OnnxValue, **_: Any) -> OnnxValue:
    raise Unwritable("it calls Python, which a file cannot")


@translates("milestone")
def _(g: OnnxBuilder, *reached: OnnxValue) -> OnnxValue:
    return g.constant(True)


@translates("elemwise_sum")
def _(g: OnnxBuilder, *terms: OnnxValue, num_args: int) -> OnnxValue:
    return functools.reduce(OnnxValue.__add__, terms)


@translates("cast")
def cast(g: OnnxBuilder, data: OnnxValue, dtype: DType) -> OnnxValue:
    """Floats saturate at the ends of an integer dtype, and NaN gives 0."""
    if data.array is not None and data.dtype is not dtype:
        return g.constant(converted(data.array, dtype))
    if not (data.dtype.is_float and dtype.is_integer):
        return g.cast(data, dtype)
    wide, (low, high) = g.cast(data, data.dtype.widened), dtype.limits
    whole = where(
        wide >= float(high + 1), high, where(wide <= float(low), low, g.cast(wide, dtype))
    )
    return where(g.op("IsNaN", wide), 0, whole).shaped(data.known_shape)


@translates("bitcast")
def _(g: OnnxBuilder, data: OnnxValue, dtype: DType) -> OnnxValue:
    g.opset = max(g.opset, 26)
    return g.node("BitCast", [data], [dtype], to=element_type(dtype))[0]


@translates("chain")
def chain(g: OnnxBuilder, gradient: OnnxValue, derivative: OnnxValue) -> OnnxValue:
    product = gradient * derivative
    is_finite = not derivative.dtype.is_float or (
        derivative.array is not None and np.isfinite(derivative.array).all()
    )
    return product if is_finite else where(equal(gradient, 0), gradient, product)


@translates("chain_both")
def _(g: OnnxBuilder, first: OnnxValue, second: OnnxValue) -> OnnxValue:
    return where(equal(second, 0), second, chain(g, first, second))


@translates("product_term")
def _(g: OnnxBuilder, lhs: OnnxValue, rhs: OnnxValue) -> OnnxValue:
    return lhs * rhs


@translates("trunc")
def _(g: OnnxBuilder, data: OnnxValue) -> OnnxValue:
    return where(data < 0, g.op("Ceil", data), g.op("Floor", data)) if data.dtype.is_float else data


def _divided(g: OnnxBuilder, lhs: OnnxValue, rhs: OnnxValue) -> tuple[OnnxValue, OnnxValue]:
    """The quotient, rounded down, and the remainder."""
    dtype = lhs.dtype
    if dtype.is_float:
        remainder = g.op("Mod", lhs, rhs, fmod=1)
        quotient = where(equal(rhs, 0), lhs / rhs, g.op("Round", (lhs - remainder) / rhs))
    else:
        # Division by 0 or -1 can trap. Multiplying by either gives symgrad's quotient.
        traps = equal(rhs, 0) | equal(rhs, -1) if dtype.is_signed else equal(rhs, 0)
        quotient = where(traps, lhs * rhs, lhs // where(traps, 1, rhs))
        remainder = where(traps, 0, lhs - quotient * rhs)
        if not dtype.is_signed:
            return quotient, remainder
    overshot = ~equal(remainder, 0) & ((remainder < 0) ^ (rhs < 0))
    return where(overshot, quotient - 1, quotient), where(overshot, remainder + rhs, remainder)


translates("floor_divide")(lambda g, lhs, rhs: _divided(g, lhs, rhs)[0])
translates("mod")(lambda g, lhs, rhs: _divided(g, lhs, rhs)[1])


@translates("power")
def _(g: OnnxBuilder, base: OnnxValue, exponent: OnnxValue) -> OnnxValue:
    """Integers use exponentiation by squaring, since onnxruntime's Pow rounds through floats."""
    dtype, known = base.dtype, exponent.array
    if dtype.is_float:
        return base**exponent
    result, square, rest = g.constant(1, dtype), base, exponent
    if dtype.is_signed:
        rest = where(exponent < 0, g.op("BitwiseAnd", exponent, 1), exponent)
    bits = dtype.bits if known is None else int(known.max(initial=1)).bit_length()
    for _ in range(bits):
        result = where(equal(g.op("BitwiseAnd", rest, 1), 1), result * square, result)
        square, rest = square * square, rest // 2
    return where((exponent < 0) & ~equal(abs(base), 1), 0, result) if dtype.is_signed else result


def _shifted(g: OnnxBuilder, data: OnnxValue, count: OnnxValue, direction: str) -> OnnxValue:
    """A logical shift. A negative count is a huge unsigned one, and so gives 0."""
    bits, count = g.cast(data, DType.uint64), g.cast(count, DType.uint64)
    moved = g.op("BitShift", bits, g.op("BitwiseAnd", count, 63), direction=direction)
    return where(count < data.dtype.bits, g.cast(moved, data.dtype), 0)


@translates("left_shift")
def _(g: OnnxBuilder, data: OnnxValue, count: OnnxValue) -> OnnxValue:
    return _shifted(g, data, count, "LEFT")


@translates("right_shift")
def _(g: OnnxBuilder, data: OnnxValue, count: OnnxValue) -> OnnxValue:
    if not data.dtype.is_signed:
        return _shifted(g, data, count, "RIGHT")
    signs = -g.cast(data < 0, data.dtype)
    return g.op("BitwiseXor", _shifted(g, g.op("BitwiseXor", data, signs), count, "RIGHT"), signs)


@translates("expm1")
def _(g: OnnxBuilder, data: OnnxValue) -> OnnxValue:
    """Kahan's formula near 0: `(u - 1) * x / log(u)` cancels the rounding in `u = exp(x)`."""
    power = g.op("Exp", data)
    near = where(equal(power, 1), data, (power - 1) * (data / g.op("Log", power)))
    return where(abs(data) < 0.5, near, power - 1)


@translates("log1p")
def _(g: OnnxBuilder, data: OnnxValue) -> OnnxValue:
    """Kahan's formula near 0: `log(u) * x / (u - 1)` cancels the rounding in `u = 1 + x`."""
    total = data + 1
    plain = g.op("Log", total)
    return where(abs(data) < 0.5, where(equal(total, 1), data, plain * (data / (total - 1))), plain)


@translates("log2")
def _(g: OnnxBuilder, data: OnnxValue) -> OnnxValue:
    rough = g.op("Log", data) * math.log2(math.e)
    whole = g.op("Round", rough)
    return where(equal(2**whole, data), whole, rough)


@translates("horner")
def horner(g: OnnxBuilder, data: OnnxValue, coefficients: Sequence[float]) -> OnnxValue:
    first = g.constant(coefficients[-1], data.dtype)
    return functools.reduce(lambda total, term: total * data + term, coefficients[-2::-1], first)


@translates("erfc")
def _(g: OnnxBuilder, data: OnnxValue) -> OnnxValue:
    """The compiler's own approximation, since `1 - Erf` cancels in the tail."""
    a = g.op("Min", abs(data), 30)  # where the tail has underflowed
    p, q = (horner(g, a, table[data.dtype]) for table in (ERFC_NUMERATOR, ERFC_DENOMINATOR))
    tail = g.op("Exp", -a * a) / (1 + a * (ERFC_SLOPE + p / q))
    return where(data < 0, 2 - tail, tail)


@translates("arctan2")
def _(g: OnnxBuilder, y: OnnxValue, x: OnnxValue) -> OnnxValue:
    def is_negative(data: OnnxValue) -> OnnxValue:
        return (data < 0) | (1 / data < 0)  # including -0

    # Two zeros and two infinities have no quotient.
    ratio = where(equal(abs(y), abs(x)), g.cast(abs(y) > 0, y.dtype), abs(y / x))
    acute = g.op("Atan", ratio)
    angle = where(is_negative(x), math.pi - acute, acute)
    return where(is_negative(y), -angle, angle)


@translates("checked")
def checked(g: OnnxBuilder, data: OnnxValue, holds: OnnxValue, **_: Any) -> OnnxValue:
    """ONNX has no assertion, so a failed check becomes an out-of-range Gather."""
    passed = g.op("Gather", g.constant([True]), g.cast(~holds, DType.int64))
    return where(passed, data, data)
