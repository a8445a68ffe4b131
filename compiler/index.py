"""Integer expressions for extents and addresses: polynomials over loop counters and sizes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

Term: TypeAlias = tuple[tuple[str, ...], int]
"""Variables in sorted order, and the coefficient of their product."""


@dataclass(frozen=True)
class Index:
    """Always in one normal form, so `==` compares values."""

    terms: tuple[Term, ...] = ()

    @staticmethod
    def of(value: Index | int | str) -> Index:
        if isinstance(value, Index):
            return value
        if isinstance(value, str):
            return Index((((value,), 1),))
        return Index((((), value),) if value else ())

    @staticmethod
    def _sum(terms: Iterable[Term]) -> Index:
        totals: dict[tuple[str, ...], int] = {}
        for variables, coefficient in terms:
            totals[variables] = totals.get(variables, 0) + coefficient
        return Index(tuple(sorted(term for term in totals.items() if term[1])))

    def __add__(self, other: Index | int) -> Index:
        return Index._sum(self.terms + Index.of(other).terms)

    def __mul__(self, other: Index | int) -> Index:
        return Index._sum(
            (tuple(sorted(mine + theirs)), a * b)
            for mine, a in self.terms
            for theirs, b in Index.of(other).terms
        )

    def __contains__(self, variable: str) -> bool:
        return any(variable in variables for variables, _ in self.terms)

    def stride(self, variable: str) -> Index:
        """How much this grows with each step of a variable in which it is linear."""
        return Index._sum(
            (tuple(each for each in variables if each != variable), coefficient)
            for variables, coefficient in self.terms
            if variable in variables
        )

    def at_zero(self, *zeroed: str) -> Index:
        return Index(tuple(term for term in self.terms if set(zeroed).isdisjoint(term[0])))

    @property
    def constant(self) -> int | None:
        """The value, if it is known at compile time."""
        if any(variables for variables, _ in self.terms):
            return None
        return sum(coefficient for _, coefficient in self.terms)

    def __str__(self) -> str:
        products = [
            "*".join([*variables, *([str(factor)] if factor != 1 or not variables else [])])
            for variables, factor in self.terms
        ]
        return " + ".join(products) or "0"
