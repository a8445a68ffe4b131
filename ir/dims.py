"""Integer expressions for extents and addresses: polynomials over loop counters and sizes."""

from __future__ import annotations

from collections.abc import Sequence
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
    def _sum(terms: Sequence[Term]) -> Index:
        if len(terms) < 2:  # none has a coefficient of zero
            return Index(tuple(terms))
        totals: dict[tuple[str, ...], int] = {}
        for variables, coefficient in terms:
            totals[variables] = totals.get(variables, 0) + coefficient
        return Index(tuple(sorted(term for term in totals.items() if term[1])))

    def __add__(self, other: Index | int) -> Index:
        other = Index.of(other)
        if not (self.terms and other.terms):
            return self if self.terms else other
        return Index._sum(self.terms + other.terms)

    def __mul__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return Index(tuple([(names, a * other) for names, a in self.terms]) if other else ())
        return Index._sum(
            [
                (tuple(sorted(mine + theirs)), a * b)
                for mine, a in self.terms
                for theirs, b in other.terms
            ]
        )

    def __contains__(self, variable: str) -> bool:
        return any(variable in variables for variables, _ in self.terms)

    def stride(self, variable: str) -> Index:
        """How much this grows with each step of a variable in which it is linear."""
        return Index._sum(
            [
                (tuple([name for name in variables if name != variable]), coefficient)
                for variables, coefficient in self.terms
                if variable in variables
            ]
        )

    def at_zero(self, *zeroed: str) -> Index:
        is_kept = set(zeroed).isdisjoint
        return Index(tuple([term for term in self.terms if is_kept(term[0])]))

    @property
    def constant(self) -> int | None:
        """The value, if it is known at compile time."""
        variables, coefficient = self.terms[-1] if self.terms else ((), 0)  # a number sorts first
        return None if variables else coefficient

    def __int__(self) -> int:
        if (value := self.constant) is None:
            raise ValueError(f"{self} is not known at compile time")
        return value

    def __str__(self) -> str:
        products = [
            "*".join([*variables, *([str(factor)] if factor != 1 or not variables else [])])
            for variables, factor in self.terms
        ]
        return " + ".join(products) or "0"
