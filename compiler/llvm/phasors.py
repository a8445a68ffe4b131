"""FFT building blocks: complex numbers in register pairs, roots of unity, and butterflies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symgrad.compiler.llvm.builder import Builder
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.fourier import prime_factors

BUTTERFLY_RADICES = (2, 4)

_TAYLOR_TERMS = {DType.float32: 6, DType.float64: 9}  # enough up to an eighth of a turn


@dataclass(frozen=True)
class Complex:
    real: Reg
    imag: Reg

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
        )

    def turned(self) -> Complex:
        """Times `-i`."""
        return Complex(self.imag, -self.real)


class Planes(NamedTuple):
    """The address of a complex number whose parts lie in separate arrays."""

    real: Pointer
    imag: Pointer

    @staticmethod
    def parameters(builder: Builder, name: str, dtype: DType) -> Planes:
        return Planes(*(builder.pointer_parameter(f"{name}_{p}", dtype) for p in Planes._fields))

    @staticmethod
    def stacked(start: Pointer, length: Reg | int) -> Planes:
        return Planes(start, start + length)

    def at(self, offset: Reg | int) -> Planes:
        return Planes(self.real + offset, self.imag + offset)

    def load(self, mask: Reg | None = None) -> Complex:
        return Complex(self.real.load(mask=mask), self.imag.load(mask=mask))

    def store(self, value: Complex, mask: Reg | None = None) -> None:
        self.real.store(value.real, mask)
        self.imag.store(value.imag, mask)


def unit_root(power: Reg, order: Reg, dtype: DType) -> Complex:
    """`exp(-2 pi i power / order)`, for whole float64 numbers with `0 <= power < order`.

    Quarter turns are taken off exactly, so the error does not grow with the angle or the order.
    """
    quarters = (power * (4 / order) + 0.5).to(DType.int32)
    angle = (4 * power - quarters.to(DType.float64) * order) * (math.pi / 2 / order)
    square, terms = angle * angle, range(_TAYLOR_TERMS[dtype])
    cosine = _polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in terms]).to(dtype)
    sinc = _polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])
    sine = (angle * sinc).to(dtype)
    odd, opposite = (quarters & 1).ne(0), (quarters & 2).ne(0)
    real, imag = odd.select(-sine, cosine), odd.select(-cosine, -sine)
    return Complex(opposite.select(-real, real), opposite.select(-imag, imag))


def _polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def butterfly(inputs: Sequence[Complex]) -> list[Complex]:
    """A transform whose length is one of `BUTTERFLY_RADICES`, and so needs no multiplication."""
    if len(inputs) == 2:
        return [inputs[0] + inputs[1], inputs[0] - inputs[1]]
    even, odd = butterfly(inputs[::2]), butterfly(inputs[1::2])
    odd[1] = odd[1].turned()
    return [even[0] + odd[0], even[1] + odd[1], even[0] - odd[0], even[1] - odd[1]]


def radices_of(length: int) -> list[int]:
    """The radices of an FFT: the prime factors, greatest first, with pairs of 2 merged into 4."""
    primes = prime_factors(length)
    twos = primes.count(2)
    return sorted([*[4] * (twos // 2), *[2] * (twos % 2), *primes[twos:]], reverse=True)
