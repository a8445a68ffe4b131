"""The eigenvalues and vectors of a general matrix, from its Schur form.

The matrix is balanced, and rotated to Hessenberg form. Francis's double-shift iteration then leaves
blocks of at most 2 x 2 on the diagonal. Up to there a real matrix stays real, so its values are
exactly real or conjugate. Complex rotations make it triangular, and substitution finds the vectors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symgrad.compiler.llvm.linalg.complexes import Number, Planes
from symgrad.compiler.llvm.linalg.rotations import direction
from symgrad.compiler.llvm.linalg.scaling import (
    epsilon,
    least_square,
    load_square,
    normalise,
    power_of_two_below,
)
from symgrad.compiler.llvm.linalg.teams import Extent, Operand, Team, WorkArray
from symgrad.compiler.llvm.values import Reg
from symgrad.ir.dtypes import DType

_MOST_BALANCINGS = 100
_PATIENCE = 10  # sweeps without a deflation, after which an arbitrary shift breaks a cycle
_USUAL_SWEEPS, _MOST_SWEEPS = 100, 1000  # for one deflation


@dataclass(frozen=True)
class Schur:
    planes: int
    """How many parts the matrix has."""
    has_vectors: bool

    @property
    def name(self) -> str:
        return f"schur{self.planes}{'_vectors' * self.has_vectors}"

    def work_arrays(self, operands: Sequence[Extent]) -> list[Extent]:
        """A spare row, and both planes of the matrix, the basis and the triangle's vectors."""
        size = operands[0][0]
        return [(1, size), *[(size, size)] * (6 if self.has_vectors else 2)]

    def run(self, team: Team, operands: Sequence[Operand], arrays: Sequence[WorkArray]) -> None:
        (spare, *squares), planes = arrays, self.planes
        with team.grid(spare.columns, spare.columns) as at:
            for square in squares:
                square[at] = 0
        for data, square in zip(operands[:planes], squares, strict=False):
            load_square(team, data, square)
        scale = normalise(team, squares[:planes], spare)
        first, last = (
            _Similarity(team, Planes(squares[:n]), Planes(squares[2:4][:n])) for n in (planes, 2)
        )
        first.balance(spare)
        first.reduce()
        scale = first.iterate().select(scale, math.nan)
        last.triangularise(is_real=planes == 1)
        last.store(operands[planes:], scale, Planes(squares[4:]))


class _Rotation(NamedTuple):
    """The unitary matrix whose first column is `(c, s)`."""

    c: Number
    s: Number

    @staticmethod
    def along(x: Number, y: Number) -> tuple[_Rotation, Number]:
        """Its adjoint takes the vector to its length, which comes too, and 0."""
        (unit, length), count = direction(*x.parts, *y.parts), len(x.parts)
        return _Rotation(Number(unit[:count]), Number(unit[count:])), x.like(length)

    def of_columns(self, x: Number, y: Number) -> tuple[Number, Number]:
        c, s = self
        return c * x + s * y, c.conjugate * y - s.conjugate * x

    def of_rows(self, x: Number, y: Number) -> tuple[Number, Number]:
        return _Rotation(self.c.conjugate, self.s.conjugate).of_columns(x, y)


class _Similarity:
    """A matrix `a` as it is transformed, and as rows the basis in which it stands, if wanted."""

    def __init__(self, team: Team, a: Planes, basis: Planes) -> None:
        self._team, self._builder, self._a, self._basis = team, team.builder, a, basis
        self._size, self._dtype = a.parts[0].rows, a.parts[0].start.dtype
        self._zero = a.parts[0].number(0)

    def _rotate(
        self, at: Reg, rotation: _Rotation, edge: Reg, first: Reg, last: Reg, bottom: Reg
    ) -> None:
        """Mixes line `at` with the next, from column `edge` on and down to row `bottom`.

        The values alone need only the block from `first` to `last`.
        """
        team, a, basis, size = self._team, self._a, self._basis, self._size
        with team.each(edge, size if basis.parts else last + 1) as j:
            a[at, j], a[at + 1, j] = rotation.of_rows(a[at, j], a[at + 1, j])
        with team.each(0 if basis.parts else first, bottom + 1) as i:
            a[i, at], a[i, at + 1] = rotation.of_columns(a[i, at], a[i, at + 1])
        if basis.parts:
            with team.each(0, size) as j:
                basis[at, j], basis[at + 1, j] = rotation.of_columns(basis[at, j], basis[at + 1, j])

    def balance(self, scales: WorkArray) -> None:
        """Scales by powers of two until rows are about as large as columns. Starts the basis."""
        builder, a, basis, size = self._builder, self._a, self._basis, self._size
        passes, has_changed = builder.variable(builder.index(0)), builder.variable(size > 0)
        widest = 2.0 ** (np.finfo(self._dtype.numpy).maxexp // 2)
        with self._team.each(0, size) as i:
            scales[0, i] = 1
        with builder.while_(lambda: has_changed.get() & (passes.get() < _MOST_BALANCINGS)):
            has_changed.set(False)
            passes.set(passes.get() + 1)
            with builder.loop(0, size) as i:
                sums = [builder.variable(self._zero) for _ in range(2)]
                with builder.loop(0, size) as j:
                    for total, element in zip(sums, (a[i, j], a[j, i]), strict=True):
                        total.set(total.get() + element.size)
                row, column = (total.get() for total in sums)
                factor = power_of_two_below((2 * row / column).intrinsic("sqrt"))
                gains = column * factor + row / factor < 0.9 * (column + row)
                scale = scales[0, i] * factor
                with builder.when(gains & (row > 0) & (scale < widest) & (scale > 1 / widest)):
                    has_changed.set(True)
                    with self._team.each(0, size) as j, builder.when(j.ne(i)):
                        a[i, j], a[j, i] = a[i, j] / factor, a[j, i] * factor
                    with self._team.once():
                        scales[0, i] = scale
        if basis.parts:
            with self._team.each(0, size) as i:
                basis.parts[0][i, i] = scales[0, i]

    def reduce(self) -> None:
        """To Hessenberg form."""
        builder, a, size = self._builder, self._a, self._size
        with builder.loop(0, size - 2) as column, builder.loop(0, size - 2 - column) as done:
            at = size - 2 - done
            with builder.when(a[at + 1, column].size > 0):
                rotation, length = _Rotation.along(a[at, column], a[at + 1, column])
                self._rotate(at, rotation, column + 1, at.like(0), size - 1, size - 1)
                with self._team.once():
                    a[at, column], a[at + 1, column] = length, 0

    def iterate(self) -> Reg:
        """Gives whether it converged."""
        builder = self._builder
        end, sweeps = builder.variable(self._size - 1), builder.variable(builder.index(0))
        with builder.while_(lambda: (end.get() > 0) & (sweeps.get() < _MOST_SWEEPS)):
            last = end.get()
            first = self._split(last, sweeps.get() > _USUAL_SWEEPS)
            is_done = last - first < 2
            end.set(is_done.select(first - 1, last))
            sweeps.set(is_done.select(0, sweeps.get() + 1))
            with builder.when(~is_done):
                self._sweep(first, last, (sweeps.get() % _PATIENCE).eq(0))
        return end.get() <= 0

    def _split(self, last: Reg, is_slow: Reg) -> Reg:
        """Finds where the unreduced block that ends at `last` starts, and cuts it off there."""
        builder, a, eps = self._builder, self._a, epsilon(self._dtype)
        first = builder.variable(last)

        def is_coupled() -> Reg:
            at = first.get().max(1)
            beside = a[at - 1, at - 1].size + a[at, at].size
            around = a[at - 1, (at - 2).max(0)].size + a[(at + 1).min(last), at].size
            scale = (is_slow | beside.eq(0)).select(beside + around, beside)
            return (first.get() > 0) & (
                a[at, at - 1].size > eps * scale + least_square(self._dtype)
            )

        with builder.while_(is_coupled):
            first.set(first.get() - 1)
        with self._team.each(0, first.get().min(1)):
            a[first.get(), first.get() - 1] = 0
        return first.get()

    def _shifted_column(self, first: Reg, last: Reg, is_arbitrary: Reg) -> list[Number]:
        """Starts the block's first column, under the last corner's characteristic polynomial."""
        a = self._a
        w, x, y, z = (a[last - i, last - j] for i in (1, 0) for j in (1, 0))
        spread = y.like(y.size + a[last - 1, last - 2].size)
        others = z + spread * 0.7, spread * -0.45, spread, z + spread * 0.7
        w, x, y, z = (p.unless(is_arbitrary, q) for p, q in zip((w, x, y, z), others, strict=True))
        top, below = a[first, first], a[first + 1, first]
        scale = (top - w).size + y.size + below.size
        offset, below = (top - w) / scale, below / scale
        return [
            offset * (top - z) - x * (y / scale) + a[first, first + 1] * below,
            below * ((top - w) + (a[first + 1, first + 1] - z)),
            below * a[first + 2, first + 1],
        ]

    def _sweep(self, first: Reg, last: Reg, is_arbitrary: Reg) -> None:
        """Chases a bulge down the block, with two rotations for each column."""
        builder, a = self._builder, self._a
        start = self._shifted_column(first, last, is_arbitrary)
        with builder.loop(first, last) as k:
            is_first, column, third = k.eq(first), (k - 1).max(first), (k + 2).min(last)
            rows = k, k + 1, third
            x, y, z = (a[i, column].unless(is_first, s) for i, s in zip(rows, start, strict=True))
            has_third, bottom = k + 2 <= last, (k + 3).min(last)
            lower, length = _Rotation.along(y, z)
            upper, length = _Rotation.along(x, y.unless(has_third, length))
            with builder.when(has_third):
                self._rotate(k + 1, lower, k, first, last, bottom)
            self._rotate(k, upper, k, first, last, bottom)
            with self._team.once(), builder.when(~is_first):
                a[k, column], a[k + 1, column], a[third, column] = length, 0, 0

    def triangularise(self, is_real: bool) -> None:
        """Rotates each 2 x 2 block's first eigenvector onto its first axis."""
        builder, a = self._builder, self._a
        with builder.loop(0, self._size - 1) as k, builder.when(a[k + 1, k].size > 0):
            w, x, y, z = (a[k + i, k + j] for i in (0, 1) for j in (0, 1))
            scale = power_of_two_below((w - z).size + x.size + y.size)
            half, x, y = (w - z) / (2 * scale), x / scale, y / scale
            root = (half * half + x * y).root()
            is_opposed = (half * root.conjugate).parts[0] < 0
            reach = (half + root).unless(is_opposed, half - root)
            one = z + reach * scale
            other = (z - x * y / reach * scale).unless(reach.size.eq(0), z)
            if is_real:
                other = other.unless(root.parts[1].ne(0), one.conjugate)
            self._rotate(k, _Rotation.along(reach, y)[0], k, k, k + 1, k + 1)
            with self._team.once():
                a[k, k], a[k + 1, k], a[k + 1, k + 1] = one, 0, other

    def _substitute(self, x: Planes, k: Reg) -> None:
        """Leaves the triangle's vector `k` in row `k` of `x`, and keeps its elements below 2."""
        builder, a = self._builder, self._a
        least = epsilon(self._dtype) * a[k, k].size + least_square(self._dtype)
        x[k, k] = 1
        with builder.loop(0, k) as done:
            i = k - 1 - done
            total, gap = self._sum(i + 1, k + 1, lambda j: a[i, j] * x[k, j]), a[k, k] - a[i, i]
            gap = gap.unless(gap.size < least, gap.like(least))
            is_growing = total.size > gap.size
            shrink = is_growing.select(gap.size / total.size, 1)
            with builder.when(is_growing), builder.loop(i + 1, k + 1) as j:
                x[k, j] *= shrink
            x[k, i] = total * shrink / gap

    def _sum(self, start: Reg | int, stop: Reg, term: Callable[[Reg], Number]) -> Number:
        totals = [self._builder.variable(self._zero) for _ in range(2)]
        with self._builder.loop(start, stop) as j:
            for total, part in zip(totals, term(j).parts, strict=True):
                total.set(total.get() + part)
        return Number([total.get() for total in totals])

    def store(self, outputs: Sequence[Operand], scale: Reg, x: Planes) -> None:
        """The values, sorted and scaled, and the vectors."""
        builder, a, size = self._builder, self._a, self._size
        with self._team.each(0, size) as k:
            own, rank = a[k, k], builder.variable(builder.index(0))
            with builder.loop(0, size) as j:
                (p, q), (r, s) = a[j, j].parts, own.parts
                is_before, is_after = (p < r) | (p.eq(r) & (q < s)), (p > r) | (p.eq(r) & (q > s))
                rank.set(rank.get() + (j < k).select(~is_after, is_before).to(DType.int64))
            for output, part in zip(outputs, own.parts, strict=False):
                output[0, rank.get()] = part * scale + 0
            if x.parts:
                self._substitute(x, k)
                with builder.loop(0, size) as i:
                    element = self._sum(0, k + 1, lambda j: x[k, j] * self._basis[j, i])
                    for output, part in zip(outputs[2:], element.parts, strict=True):
                        output[i, rank.get()] = part + scale * 0  # or NaN
