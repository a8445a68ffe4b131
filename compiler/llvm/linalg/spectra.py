"""What the methods for eigenvalues and singular values share: a convergence test and the output."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symgrad.compiler.llvm.linalg.scaling import epsilon
from symgrad.compiler.llvm.linalg.teams import Operand, Team, WorkArray
from symgrad.compiler.llvm.values import Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.orthogonal_routines import PREFERENCE


def significance(coupling: Reg, first: Reg, second: Reg, is_slow: Reg, ulps: int = 1) -> Reg:
    """Whether an element of a normalised matrix matters beside two on the diagonal.

    Unless progress `is_slow` the test is relative, which keeps a graded matrix's small values.
    """
    eps, tiny = epsilon(coupling.dtype), float(np.finfo(coupling.dtype.numpy).tiny)
    floor = is_slow.select(coupling.like(eps * eps), tiny)
    return coupling * coupling > abs(first * second) * (ulps * eps) ** 2 + floor


def store_spectrum(
    team: Team,
    found: WorkArray,
    scale: Reg,
    bases: Sequence[WorkArray],
    outputs: Sequence[Operand],
    is_symmetric: bool,
) -> None:
    """Stores the values in the row `found`, sorted and scaled, and the rows of `bases` as vectors.

    The second basis takes the sign of a negative singular value.
    """
    builder, (values, *vectors) = team.builder, outputs
    size = values.columns

    def key(at: Reg) -> Reg:
        return found[0, at] if is_symmetric else -abs(found[0, at])

    with team.each(0, size) as i:
        own, rank = key(i), builder.variable(builder.constant(0, lanes=found.lanes))
        with builder.loop(0, size) as j:
            other = key(j)
            rank.set(rank.get() + (j < i).select(~(other > own), other < own).to(DType.int64))
        place = rank.get()
        # Adding 0 hides the sign that a zero may owe to the other lanes' number of sweeps.
        values[0, place] = (own if is_symmetric else -own) * scale + 0
        if bases:
            sign = _orientation(bases[0], i, size) + scale * 0  # or NaN
            other_sign = (found[0, i] < 0).select(-sign, sign)
            with builder.loop(0, size) as j:
                vectors[0][j, place] = bases[0][i, j] * sign + 0
                if not is_symmetric:
                    vectors[1][place, j] = bases[1][i, j] * other_sign + 0


def _orientation(basis: WorkArray, row: Reg, size: Reg) -> Reg:
    """The sign of the element that `leading_weights` picks."""
    builder, one = row.builder, basis.number(1)
    greatest, least = (builder.variable(basis.number(0)) for _ in range(2))
    slope = PREFERENCE / size.to(one.dtype)
    with builder.loop(0, size) as j:
        weighted = basis[row, j] * (1 - slope * j.to(one.dtype))
        greatest.set(greatest.get().max(weighted))
        least.set(least.get().min(weighted))
    return (greatest.get() + least.get() < 0).select(-one, one)
