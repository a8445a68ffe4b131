"""FFT building blocks: complex numbers in register pairs, roots of unity, and butterflies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symgrad.compiler.llvm.builder import Builder
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.fourier import prime_factors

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
            self.real.intrinsic("fmuladd", other.real, -(self.imag * other.imag)),
            self.real.intrinsic("fmuladd", other.imag, self.imag * other.real),
        )

    def plus_times(self, other: Complex, factor: float) -> Complex:
        return Complex(
            other.real.intrinsic("fmuladd", factor, self.real),
            other.imag.intrinsic("fmuladd", factor, self.imag),
        )

    def scaled(self, factor: float) -> Complex:
        return self if factor == 1 else Complex(self.real * factor, self.imag * factor)

    def splat(self, lanes: int) -> Complex:
        return Complex(self.real.splat(lanes), self.imag.splat(lanes))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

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

    def load(self, lanes: int = SCALAR) -> Complex:
        return Complex(self.real.load(lanes), self.imag.load(lanes))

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
    """A transform whose length is odd or a power of two, as straight-line code."""
    if (radix := len(inputs)) % 2:
        return _odd_butterfly(inputs)
    even, odd = butterfly(inputs[::2]), butterfly(inputs[1::2])
    pairs = [_plus_and_minus(even[k], odd[k], k / radix) for k in range(radix // 2)]
    return [pair[side] for side in (0, 1) for pair in pairs]


def _plus_and_minus(a: Complex, b: Complex, turns: float) -> tuple[Complex, Complex]:
    """`a ± b * exp(-2 pi i turns)`, for less than half a turn."""
    if turns >= 0.25:
        b, turns = b.turned(), turns - 0.25
    if not turns:
        return a + b, a - b
    # With the cosine taken out, what is left of the rotation is a sum.
    cosine, slope = math.cos(2 * math.pi * turns), math.tan(2 * math.pi * turns)
    b = b + b.turned() if turns == 1 / 8 else b.plus_times(b.turned(), slope)
    return a.plus_times(b, cosine), a.plus_times(b, -cosine)


def _odd_butterfly(inputs: Sequence[Complex]) -> list[Complex]:
    """Inputs `j` and `-j` share their cosines and sines, and so do outputs `k` and `-k`."""
    radix, first = len(inputs), inputs[0]
    half = range(1, radix // 2 + 1)
    sums = [inputs[j] + inputs[-j] for j in half]
    differences = [(inputs[j] - inputs[-j]).turned() for j in half]
    results = {0: sum(sums, first)}
    for k in half:
        angles = [2 * math.pi * math.remainder(j * k, radix) / radix for j in half]
        even, odd = first, differences[0].scaled(math.sin(angles[0]))
        for term, angle in zip(sums, angles, strict=True):
            even = even.plus_times(term, math.cos(angle))
        for term, angle in zip(differences[1:], angles[1:], strict=True):
            odd = odd.plus_times(term, math.sin(angle))
        results[k], results[radix - k] = even + odd, even - odd
    return [results[k] for k in range(radix)]


def untangled(
    ahead: Complex, behind: Complex, twiddle: Complex, inverse: bool
) -> tuple[Complex, Complex]:
    """Twice the bins `k` and `m - k` of `2m` real samples, from those of their `m` pairs.

    `twiddle` is `-i exp(-pi i k / m)`. The `inverse` goes back, but exchanges the two, so that a
    forward transform then gives the pairs.
    """
    a, b = (ahead.conjugate(), behind) if inverse else (ahead, behind.conjugate())
    even, odd = a + b, (b - a if inverse else a - b) * twiddle
    return even + odd, (even - odd).conjugate()


def untangled_ends(first: Complex, factor: float) -> tuple[Complex, Complex]:
    """`untangled` for the bins 0 and `m`, which are real, times `factor`."""
    zero, (real, imag) = first.real.like(0), (first.real, first.imag)
    return Complex((real + imag) * (2 * factor), zero), Complex((real - imag) * (2 * factor), zero)


def tangled_ends(first: Complex, last: Complex, factor: float) -> Complex:
    """The inverse of `untangled` for those bins."""
    return Complex(first.real + last.real, first.real - last.real).scaled(factor)


def radices_of(length: int, greatest_even: int) -> list[int]:
    """The radices of an FFT: the prime factors, greatest first, with the twos merged evenly."""
    primes = prime_factors(length)
    twos = primes.count(2)
    passes = -(-twos // (greatest_even.bit_length() - 1))
    return sorted([*(1 << (twos + at) // passes for at in range(passes)), *primes[twos:]])[::-1]
