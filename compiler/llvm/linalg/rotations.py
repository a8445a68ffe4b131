"""Plane rotations."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symgrad.compiler.llvm.linalg.scaling import least_square
from symgrad.compiler.llvm.values import Reg


class Rotation(NamedTuple):
    cosine: Reg
    sine: Reg

    def __call__(self, x: Reg, y: Reg) -> tuple[Reg, Reg]:
        c, s = self
        return c * x + s * y, c * y - s * x

    def unless(self, is_idle: Reg) -> Rotation:
        return Rotation(is_idle.select(1, self.cosine), is_idle.select(0, self.sine))


def direction(*parts: Reg) -> tuple[list[Reg], Reg]:
    """A vector of scalars, whose squares do not overflow, as a unit vector and a length.

    The direction of zero is the first axis.
    """
    builder, limits = parts[0].builder, np.finfo(parts[0].dtype.numpy)
    length, *unit = (builder.variable(parts[0]) for _ in range(len(parts) + 1))

    def squared(vector: list[Reg]) -> Reg:
        return sum((x * x for x in vector[1:]), vector[0] * vector[0])

    def usual() -> None:
        length.set(total.intrinsic("sqrt"))
        for variable, x in zip(unit, parts, strict=True):
            variable.set(x / length.get())

    def underflowing() -> None:
        scale = 2.0 ** (limits.nmant * 3 // 2 - limits.minexp // 2 + 1)
        scaled = [x * scale for x in parts]
        root = squared(scaled).intrinsic("sqrt")
        length.set(root / scale)
        for at, (variable, x) in enumerate(zip(unit, scaled, strict=True)):
            variable.set(root.eq(0).select(at == 0, x / root))

    total = squared([*parts])
    builder.branch(total > least_square(total.dtype), usual, underflowing)
    return [variable.get() for variable in unit], length.get()


def givens(x: Reg, y: Reg) -> tuple[Rotation, Reg]:
    """The rotation that takes two scalars to their length and 0, and that length."""
    unit, length = direction(x, y)
    return Rotation(*unit), length
