"""Proves inequalities between polynomials whose variables have ranges."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from symgrad.ir.dims import Index

_MOST_ELIMINATIONS = 6


class Atom(NamedTuple):
    """A variable of the polynomials: a named length, or an operation on two earlier polynomials."""

    operator: Literal["length", "//", "min", "max"]
    operands: tuple[Index, ...]
    low: int
    high: int
    serial: int


def lower_bound(index: Index, atoms: Mapping[str, Atom]) -> int:
    """Interval arithmetic about the least corner, so that `n * m - n` keeps its sign."""
    shifted: dict[tuple[str, ...], int] = {}
    for variables, coefficient in index.terms:
        expansion: list[tuple[tuple[str, ...], int]] = [((), coefficient)]
        for name in variables:
            at_low = [(names, factor * atoms[name].low) for names, factor in expansion]
            expansion = at_low + [((*names, name), factor) for names, factor in expansion]
        for names, factor in expansion:
            shifted[names] = shifted.get(names, 0) + factor
    return sum(
        factor * math.prod(atoms[name].high - atoms[name].low for name in names)
        for names, factor in shifted.items()
        if factor < 0 or not names
    )


def upper_bound(index: Index, atoms: Mapping[str, Atom]) -> int:
    return -lower_bound(index * -1, atoms)


def is_nonnegative(
    index: Index, atoms: Mapping[str, Atom], budget: int = _MOST_ELIMINATIONS
) -> bool:
    """False means unproved. Where intervals fail, it eliminates the newest linear variable."""
    if lower_bound(index, atoms) >= 0:
        return True
    linear = [name for name in index.variables if index.is_linear_in(name)]
    if not budget or not linear:
        return False
    name = max(linear, key=lambda name: atoms[name].serial)
    atom, rest, slope = atoms[name], index.at_zero(name), index.stride(name)
    is_either_enough = False
    match atom.operator, atom.operands:
        case "//", [dividend, divisor] if (scale := divisor.constant) is not None:
            # The quotient is (dividend - remainder) / divisor, and the result is a whole number.
            rest, cases = rest * scale + (scale - 1), [dividend, dividend + (1 - scale)]
        case "min" | "max", operands:
            cases, sign = [*operands], 1 if atom.operator == "max" else -1
            is_either_enough = lower_bound(slope * sign, atoms) >= 0
        case _:
            cases = [Index.of(atom.low), Index.of(atom.high)]
    proofs = (is_nonnegative(rest + slope * case, atoms, budget - 1) for case in cases)
    return any(proofs) if is_either_enough else all(proofs)
