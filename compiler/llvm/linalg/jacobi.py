"""Eigenvalues and singular values by two-sided Jacobi rotations, in round-robin order.

Each round diagonalises disjoint 2 x 2 blocks, so it suits many threads. Only the number of sweeps
depends on the data, and a sweep leaves a converged matrix as it is, so it suits vector lanes too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from symgrad.compiler.llvm.linalg.rotations import Rotation
from symgrad.compiler.llvm.linalg.scaling import (
    greatest_in_row,
    load_square,
    normalise,
    set_identity,
)
from symgrad.compiler.llvm.linalg.spectra import significance, store_spectrum
from symgrad.compiler.llvm.linalg.teams import Extent, Operand, Team, WorkArray
from symgrad.compiler.llvm.values import Reg

_USUAL_SWEEPS, _MOST_SWEEPS = 30, 200  # clusters may converge only linearly
_Pair: TypeAlias = tuple[Reg, Reg]


class _Turn(NamedTuple):
    """A rotation as a correction, after Rutishauser. Many small ones do not add up to a stretch."""

    sine: Reg
    half_tangent: Reg

    @staticmethod
    def of(rotation: Rotation) -> _Turn:
        return _Turn(rotation.sine, rotation.sine / (1 + rotation.cosine))

    def __call__(self, x: Reg, y: Reg) -> _Pair:
        s, t = self
        return x + s * (y - t * x), y - s * (x + t * y)


@dataclass(frozen=True)
class Jacobi:
    is_symmetric: bool
    sides: int
    """How many matrices of vectors it gives."""

    @property
    def name(self) -> str:
        return f"jacobi_{'eigh' if self.is_symmetric else 'svd'}{self.sides}"

    def work_arrays(self, operands: Sequence[Extent]) -> list[Extent]:
        """The matrix, padded to an even size; a spare row; a round's rotations; and the bases."""
        size = operands[0][0]
        pairs = (size + 1) // 2
        return [(2 * pairs, 2 * pairs), (1, size), (pairs, 4), *[(2 * pairs, size)] * self.sides]

    def run(self, team: Team, operands: Sequence[Operand], arrays: Sequence[WorkArray]) -> None:
        builder, (data, *outputs), (a, spare, rotations, *bases) = team.builder, operands, arrays
        load_square(team, data, a, self.is_symmetric)
        scale = normalise(team, [a], spare)
        for basis in bases:
            set_identity(team, basis)
        sweeps, goes_on = builder.variable(builder.index(0)), builder.variable(data.rows > 0)
        is_left = builder.variable(a.number(0) > 0)
        with builder.while_(goes_on.get):
            is_slow = sweeps.get() > _USUAL_SWEEPS
            is_left.set(self._is_unfinished(team, a, spare, is_slow))
            goes_on.set(is_left.get().any() & (sweeps.get() < _MOST_SWEEPS))
            with builder.loop(0, goes_on.get().select(a.rows - 1, 0)) as turn:
                self._round(team, a, rotations, bases, turn, is_slow)
            sweeps.set(sweeps.get() + 1)
        with team.each(0, data.rows) as i:
            spare[0, i] = a[i, i]
        scale = is_left.get().select(math.nan, scale)
        store_spectrum(team, spare, scale, bases, outputs, self.is_symmetric)

    def _matters(self, a: WorkArray, p: Reg, q: Reg, is_slow: Reg) -> Reg:
        coupling = a[p, q] if self.is_symmetric else abs(a[p, q]).max(abs(a[q, p]))
        return significance(coupling, a[p, p], a[q, q], is_slow)

    def _is_unfinished(self, team: Team, a: WorkArray, flags: WorkArray, is_slow: Reg) -> Reg:
        with team.each(0, flags.columns) as p:
            found = team.builder.variable(a.number(0))
            with team.builder.loop(0, p) as q:
                found.set(self._matters(a, p, q, is_slow).select(1, found.get()))
            flags[0, p] = found.get()
        return greatest_in_row(flags, 0) > 0

    def _round(
        self,
        team: Team,
        a: WorkArray,
        rotations: WorkArray,
        bases: Sequence[WorkArray],
        turn: Reg,
        is_slow: Reg,
    ) -> None:
        pairs, last = rotations.rows, a.rows - 1

        def pair(at: Reg) -> _Pair:
            """The last index stays put, and the others go round a circle."""
            p, q = turn + at, turn - at
            p, q = (p < last).select(p, p - last), (q < 0).select(q + last, q)
            return p, at.eq(0).select(last, q)

        def rotation(at: Reg, side: int) -> _Turn:
            return _Turn(rotations[at, 2 * side], rotations[at, 2 * side + 1])

        with team.each(0, pairs) as at:
            left, right = self._diagonalise(a, *pair(at), is_slow)
            for place, value in enumerate((*left, *right)):
                rotations[at, place] = value
        with (
            team.grid(pairs, pairs) as (i, j),
            team.builder.when(j < i if self.is_symmetric else j.ne(i)),
        ):
            rows, (p, q), left, right = pair(i), pair(j), rotation(i, 0), rotation(j, 1)
            turned = [right(a[row, p], a[row, q]) for row in rows]
            for column, elements in zip((p, q), zip(*turned, strict=True), strict=True):
                for row, value in zip(rows, left(*elements), strict=True):
                    a[row, column] = value
                    if self.is_symmetric:
                        a[column, row] = value
        if bases:
            with team.grid(pairs, bases[0].columns) as (at, j):
                p, q = pair(at)
                for side, basis in enumerate(bases):
                    basis[p, j], basis[q, j] = rotation(at, side)(basis[p, j], basis[q, j])

    def _diagonalise(self, a: WorkArray, p: Reg, q: Reg, is_slow: Reg) -> tuple[_Turn, _Turn]:
        """Clears one block's corners, and gives the rotations of its rows and of its columns."""
        is_idle = ~self._matters(a, p, q, is_slow)
        first, coupling, second = a[p, p], a[p, q], a[q, q]
        if not self.is_symmetric:
            symmetrising = _symmetrising(first + second, a[q, p] - coupling).unless(is_idle)
            first, _ = symmetrising(first, a[q, p])
            coupling, second = symmetrising(coupling, second)
        ratio = (first - second) / (2 * coupling)
        tangent = 1 / (ratio + (1 + ratio * ratio).intrinsic("sqrt").intrinsic("copysign", ratio))
        tangent = (is_idle | coupling.eq(0)).select(0, tangent)
        cosine = 1 / (1 + tangent * tangent).intrinsic("sqrt")
        left = right = Rotation(cosine, tangent * cosine)
        if not self.is_symmetric:
            sine, cosine = right(symmetrising.sine, symmetrising.cosine)  # the angles add
            left = Rotation(cosine, sine)
        a[p, p], a[q, q] = first + tangent * coupling, second - tangent * coupling
        a[p, q], a[q, p] = (is_idle.select(x, 0) for x in (a[p, q], a[q, p]))
        return _Turn.of(left), _Turn.of(right)


def _symmetrising(trace: Reg, skew: Reg) -> Rotation:
    """The least rotation of a block's rows that makes it symmetric."""
    larger = abs(trace).max(abs(skew)).intrinsic("copysign", trace)
    x, y = trace / larger, skew / larger
    reciprocal = 1 / (x * x + y * y).intrinsic("sqrt")
    return Rotation(x * reciprocal, y * reciprocal).unless(skew.eq(0))
