"""Complex scalars as pairs of registers. A real one has no second, and costs nothing for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from symgrad.compiler.llvm.linalg.rotations import direction
from symgrad.compiler.llvm.linalg.teams import At, WorkArray
from symgrad.compiler.llvm.values import Reg


@dataclass(frozen=True, eq=False)
class Number:
    parts: Sequence[Reg]
    """As many in each operand of a sum."""

    def __add__(self, other: Number) -> Number:
        return Number([x + y for x, y in zip(self.parts, other.parts, strict=True)])

    def __sub__(self, other: Number) -> Number:
        return Number([x - y for x, y in zip(self.parts, other.parts, strict=True)])

    def __mul__(self, other: Number | Reg | float) -> Number:
        if not isinstance(other, Number):
            return Number([x * other for x in self.parts])
        if len(other.parts) == 1:
            return self * other.parts[0]
        (a, b), (c, d) = self.parts, other.parts
        return Number([a * c - b * d, a * d + b * c])

    def __truediv__(self, other: Number | Reg) -> Number:
        if not isinstance(other, Number):
            return Number([x / other for x in self.parts])
        unit, length = direction(*other.parts)
        return self * Number(unit).conjugate / length

    @property
    def conjugate(self) -> Number:
        return Number([self.parts[0], *(-x for x in self.parts[1:])])

    @property
    def size(self) -> Reg:
        """The sum of the parts' magnitudes, which needs no square."""
        return sum(map(abs, self.parts[1:]), abs(self.parts[0]))

    def like(self, real: Reg | float) -> Number:
        return Number([self.parts[0].like(real), *(x.like(0) for x in self.parts[1:])])

    def unless(self, condition: Reg, other: Number) -> Number:
        pairs = zip(other.parts, self.parts, strict=True)
        return Number([condition.select(*pair) for pair in pairs])

    def root(self) -> Number:
        """A square root of a complex number. That of a real one is real or imaginary, exactly."""
        (x, y), (_, length) = self.parts, direction(*self.parts)
        greater = ((abs(x) + length) / 2).intrinsic("sqrt")
        lesser = greater.eq(0).select(0, y / (2 * greater))
        return Number([greater, lesser]).unless(x < 0, Number([lesser, greater]))


@dataclass(frozen=True, eq=False)
class Planes:
    """A matrix of numbers, with a work array for each part."""

    parts: Sequence[WorkArray]

    def __getitem__(self, at: At) -> Number:
        return Number([plane[at] for plane in self.parts])

    def __setitem__(self, at: At, value: Number | float) -> None:
        parts: Sequence[Reg | float] = value.parts if isinstance(value, Number) else [value, 0]
        for plane, part in zip(self.parts, parts, strict=False):
            plane[at] = part
