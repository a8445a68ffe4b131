"""QR factorisation by Householder reflections, one at a time, with LAPACK's choice of signs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symgrad.compiler.llvm.linalg.scaling import least_square, load_columns, set_identity
from symgrad.compiler.llvm.linalg.teams import Extent, Operand, Team, WorkArray
from symgrad.compiler.llvm.values import Reg


class Reflection(NamedTuple):
    """`I - tau * outer(v, v)` takes a vector to `head` times its first axis.

    `v` is 1, followed by `factor` times the vector's tail.
    """

    head: Reg
    tau: Reg
    factor: Reg

    @staticmethod
    def of(first: Reg, tail_squared: Reg) -> Reflection:
        """The vector is from a normalised matrix, so a tail that underflows is negligible."""
        is_idle = tail_squared <= least_square(first.dtype)
        head = -(first * first + tail_squared).intrinsic("sqrt").intrinsic("copysign", first)
        tau, factor = (head - first) / head, 1 / (first - head)
        return Reflection(
            is_idle.select(first, head), is_idle.select(0, tau), is_idle.select(0, factor)
        )


@dataclass(frozen=True)
class Householder:
    """Works on the transposes, in which each vector is a row."""

    name = "householder"

    def work_arrays(self, operands: Sequence[Extent]) -> list[Extent]:
        (height, width), (_, wanted), _ = operands
        return [(width, height), (wanted, height), (1, width), (1, width), (1, width + wanted)]

    def run(self, team: Team, operands: Sequence[Operand], arrays: Sequence[WorkArray]) -> None:
        builder, (data, q, r), (a, basis, scales, taus, dots) = team.builder, operands, arrays
        height = data.rows

        def tail_dot(step: Reg, rows: WorkArray, row: Reg) -> Reg:
            total = builder.variable(a.number(0))
            with builder.loop(step + 1, height) as j:
                total.set(total.get() + a[step, j] * rows[row, j])
            return total.get()

        def reflect(step: Reg, rows: WorkArray, first: Reg) -> None:
            with team.each(first, rows.rows) as i:
                dots[0, i] = dot = (rows[i, step] + tail_dot(step, rows, i)) * taus[0, step]
                rows[i, step] -= dot
            with team.grid(rows.rows - first, height - step - 1) as (i, j):
                rows[first + i, step + 1 + j] -= dots[0, first + i] * a[step, step + 1 + j]

        load_columns(team, data, a, scales)
        with builder.loop(0, r.rows) as step:
            reflection = Reflection.of(a[step, step], tail_dot(step, a, step))
            with team.each(step, height) as j:
                a[step, j] = j.eq(step).select(reflection.head, a[step, j] * reflection.factor)
            with team.once():
                taus[0, step] = reflection.tau
            reflect(step, a, step + 1)
        with team.grid(r.rows, r.columns) as (i, j):
            r[i, j] = (i <= j).select(a[j, i] * scales[0, j], 0)
        set_identity(team, basis)
        with builder.loop(0, r.rows) as done:
            step = r.rows - 1 - done
            reflect(step, basis, step)
        with team.grid(q.rows, q.columns) as (i, j):
            q[i, j] = basis[j, i]
