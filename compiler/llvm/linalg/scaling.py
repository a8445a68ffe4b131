"""Copies matrices into a workspace, scaled by powers of two so that no square overflows.

A matrix that holds NaN or infinity gets a scale of NaN, which all of its results then inherit.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from symgrad.compiler.llvm.linalg.teams import Operand, Team, WorkArray
from symgrad.compiler.llvm.values import Reg
from symgrad.ir.dtypes import DType


def epsilon(dtype: DType) -> float:
    return float(np.finfo(dtype.numpy).eps)


def least_square(dtype: DType) -> float:
    """A smaller sum of squares may have lost digits to underflow."""
    return float(np.finfo(dtype.numpy).tiny) / epsilon(dtype)


def _bits(x: Reg) -> Reg:
    """They order as the magnitudes do, with NaN greatest."""
    return abs(x).bitcast(DType[f"int{x.dtype.bits}"])


def power_of_two_below(x: Reg) -> Reg:
    """It and its reciprocal are normal numbers. It is NaN unless `x` is finite."""
    tiny = float(np.finfo(x.dtype.numpy).tiny)
    power = (_bits(x) & _bits(x.like(math.inf))).bitcast(x.dtype)
    return (power < math.inf).select(power.max(tiny).min(1 / tiny), math.nan)


def greatest_in_row(array: WorkArray, row: Reg | int) -> Reg:
    """The greatest magnitude, or NaN."""
    builder = array.start.builder
    greatest = builder.variable(_bits(array.number(0)))
    with builder.loop(0, array.columns) as column:
        greatest.set(greatest.get().max(_bits(array[row, column])))
    return greatest.get().bitcast(array.start.dtype)


def load_padded(
    team: Team, target: WorkArray, rows: Reg, columns: Reg, read: Callable[[Reg, Reg], Reg]
) -> None:
    """Fills `target` with a matrix that is not empty, and zeros beyond it."""
    with team.grid(target.rows, target.columns) as (i, j):
        inside = (i < rows) & (j < columns)
        target[i, j] = inside.select(read(i.min(rows - 1), j.min(columns - 1)), 0)


def load_square(team: Team, data: Operand, target: WorkArray, is_symmetric: bool = False) -> None:
    """Of a symmetric matrix, only the lower triangle is read."""

    def read(i: Reg, j: Reg) -> Reg:
        return data[i.max(j), i.min(j)] if is_symmetric else data[i, j]

    load_padded(team, target, data.rows, data.rows, read)


def normalise(team: Team, parts: Sequence[WorkArray], spare: WorkArray) -> Reg:
    """Divides matrices by one scale, and gives it. `spare` has a column for each of their rows."""
    dtype = spare.start.dtype
    with team.each(0, spare.columns) as row:
        first, *others = (greatest_in_row(part, row.min(part.rows - 1)) for part in parts)
        for other in others:
            first = _bits(first).max(_bits(other)).bitcast(dtype)
        spare[0, row] = first
    scale = power_of_two_below(greatest_in_row(spare, 0))
    reciprocal = 1 / scale
    with team.each(0, parts[0].rows) as i, team.builder.loop(0, parts[0].columns) as j:
        for part in parts:
            part[i, j] *= reciprocal
    return scale


def load_columns(team: Team, data: Operand, target: WorkArray, scales: WorkArray) -> None:
    """Makes each column a row of `target`, with a scale of its own."""
    load_padded(team, target, data.columns, data.rows, lambda i, j: data[j, i])
    with team.each(0, data.columns) as i:
        scales[0, i] = scale = power_of_two_below(greatest_in_row(target, i))
        reciprocal = 1 / scale
        with team.builder.loop(0, data.rows) as j:
            target[i, j] *= reciprocal


def set_identity(team: Team, target: WorkArray) -> None:
    with team.each(0, target.rows) as i, team.builder.loop(0, target.columns) as j:
        target[i, j] = i.eq(j).select(target.number(1), 0)
