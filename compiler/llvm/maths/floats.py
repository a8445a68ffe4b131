"""The layout of floats, and the small steps that the maths functions share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from symgrad.compiler.llvm.values import Operand, Reg
from symgrad.ir.dtypes import DType

Coefficients: TypeAlias = Mapping[DType, Sequence[float]]
"""A polynomial for each float dtype, constant term first."""

LN2 = Fraction("0.6931471805599453094172321214581765680755")


@dataclass(frozen=True)
class Format:
    integer: DType
    """The signed dtype of the same width."""
    fraction_bits: int
    exponent_bits: int

    @property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - 1

    @property
    def whole(self) -> float:
        """The power of two from which every float is an integer. Adding it rounds to one."""
        return 2.0**self.fraction_bits

    def split(self, constant: Fraction, spare_bits: int = 0) -> tuple[float, float]:
        """A constant in [1/2, 1) as a float that ends in `spare_bits` zeros, and what is left."""
        scale = 1 << (self.fraction_bits + 1 - spare_bits)
        head = Fraction(round(constant * scale), scale)
        return float(head), float(constant - head)

    def parts(self, constant: Fraction, count: int) -> list[float]:
        """Floats that add up to `constant`, each the nearest to what the earlier ones left."""
        parts = []
        for _ in range(count):
            unit = Fraction(2) ** (math.frexp(constant)[1] - self.fraction_bits - 1)
            parts.append(float(round(constant / unit) * unit))
            constant -= Fraction(parts[-1])
        return parts


_FORMATS = {
    DType.float32: Format(DType.int32, fraction_bits=23, exponent_bits=8),
    DType.float64: Format(DType.int64, fraction_bits=52, exponent_bits=11),
}


def format_of(x: Reg) -> Format:
    return _FORMATS[x.dtype]


def bits_of(x: Reg) -> Reg:
    return x.bitcast(format_of(x).integer)


def polynomial(x: Reg, coefficients: Coefficients) -> Reg:
    *lower, leading = coefficients[x.dtype]
    total = x.like(leading)
    for coefficient in reversed(lower):
        total = total.fma(x, coefficient)
    return total


def low_latency_polynomial(x: Reg, coefficients: Coefficients) -> Reg:
    """A long one by Estrin's scheme, whose multiply-adds overlap. The last step is Horner's, as
    that one sets the rounding error."""
    constant, *higher = coefficients[x.dtype]
    if len(higher) < 8:
        return polynomial(x, coefficients)
    return _estrin(x, higher).fma(x, constant)


def correction_polynomial(x: Reg, coefficients: Coefficients) -> Reg:
    """One whose rounding error hardly shows in a result, so that every step can be Estrin's."""
    listed = coefficients[x.dtype]
    return polynomial(x, coefficients) if len(listed) < 6 else _estrin(x, listed)


def _estrin(x: Reg, coefficients: Sequence[float]) -> Reg:
    terms, power = [*map(x.like, coefficients)], x
    while len(terms) > 1:
        pairs = [high.fma(power, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, power = pairs + terms[2 * len(pairs) :], power * power
    return terms[0]


def at_most(x: Reg, limit: float) -> Reg:
    """The lesser of the two. NaN stays NaN."""
    return x.like(limit).min(x)


def at_least(x: Reg, limit: float) -> Reg:
    """The greater of the two. NaN stays NaN."""
    return x.like(limit).max(x)


def with_sign_of(magnitude: Reg, x: Reg) -> Reg:
    return magnitude.intrinsic("copysign", x)


def nearest_integer(magnitude: Reg) -> Reg:
    """Rounds a value in [0, `Format.whole`]. `llvm.roundeven` is a libm call on some machines."""
    whole = format_of(magnitude).whole
    return magnitude + whole - whole


def exact_product(left: Reg, right: Operand) -> tuple[Reg, Reg]:
    """TwoProduct: the rounded product, and its exact rounding error."""
    product = left * right
    return product, left.fma(right, -product)


def exact_sum(larger: Reg, smaller: Reg) -> tuple[Reg, Reg]:
    """Fast2Sum: the rounded sum and its error. `larger` is the larger in magnitude, or zero."""
    total = larger + smaller
    return total, larger - total + smaller


def exact_sum_in_any_order(left: Reg, right: Reg) -> tuple[Reg, Reg]:
    """TwoSum: as `exact_sum` for operands of any magnitudes, at twice the cost."""
    total = left + right
    from_right = total - left
    return total, (left - (total - from_right)) + (right - from_right)


def broadcast(x: Reg, y: Reg) -> tuple[Reg, Reg]:
    """Splats whichever operand is a scalar, if the other is a vector."""
    x = x.splat(x.lanes or y.lanes)
    return x, x.like(y)
