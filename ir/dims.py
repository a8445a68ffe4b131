"""Integer expressions for extents and addresses: polynomials over loop counters and sizes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, cast

Term: TypeAlias = tuple[tuple[str, ...], int]
"""Variables in sorted order, and the coefficient of their product."""

SIZE_MARK = "$"
"""Starts the variables that stand for symbolic lengths, and no loop counter."""


@dataclass(slots=True, unsafe_hash=True)  # frozen, it would take three times as long to make
class Index:
    """Immutable, and always in one normal form, so `==` compares values."""

    terms: tuple[Term, ...] = ()

    @staticmethod
    def of(value: Index | int | str) -> Index:
        if isinstance(value, Index):
            return value
        if isinstance(value, str):
            return Index((((value,), 1),))
        if (index := getattr(value, "index", None)) is not None:  # a `Size`
            return cast(Index, index)
        return Index((((), value),) if value else ())

    @staticmethod
    def linear(offset: int, strides: Mapping[str, int]) -> Index:
        """`offset` plus each variable times its stride. Any of the numbers may be a `Size`."""
        terms = [*Index.of(offset).terms]
        for name, stride in strides.items():
            if type(stride) is not int:
                terms += (Index.of(name) * stride).terms
            elif stride:
                terms.append(((name,), stride))
        return Index._sum(terms)

    @staticmethod
    def _sum(terms: Sequence[Term]) -> Index:
        if len(terms) < 2:  # none has a coefficient of zero
            return Index(tuple(terms))
        totals: dict[tuple[str, ...], int] = {}
        for variables, coefficient in terms:
            totals[variables] = totals.get(variables, 0) + coefficient
        return Index(tuple(sorted([term for term in totals.items() if term[1]])))

    def __add__(self, other: Index | int) -> Index:
        other = Index.of(other)
        if not (self.terms and other.terms):
            return self if self.terms else other
        return Index._sum(self.terms + other.terms)

    def __mul__(self, other: Index | int) -> Index:
        if type(other) is int:
            return Index(tuple([(names, a * other) for names, a in self.terms]) if other else ())
        return Index._sum(
            [
                (tuple(sorted(mine + theirs)), a * b)
                for mine, a in self.terms
                for theirs, b in Index.of(other).terms
            ]
        )

    def __sub__(self, other: Index) -> Index:
        return self + other * -1

    def divided(self, divisor: Index) -> tuple[Index, Index]:
        """Long division, which gives the quotient and the terms that it could not take out."""
        names, factor = max(divisor.terms, key=_degree)
        quotient, remainder, pending = Index(), Index(), self
        while pending.terms:
            variables, coefficient = term = max(pending.terms, key=_degree)
            spare = Counter(variables)
            spare.subtract(names)
            times = coefficient // factor if not variables or coefficient % factor == 0 else 0
            if times and min(spare.values(), default=0) >= 0:
                part = Index((((*spare.elements(),), times),))
                quotient, pending = quotient + part, pending - part * divisor
            else:
                remainder, pending = remainder + Index((term,)), pending - Index((term,))
        return quotient, remainder

    def substituted(self, variable: str, value: Index) -> Index:
        result = self.at_zero(variable)
        for names, coefficient in self.terms:
            if variable in names:
                others = Index(((tuple(name for name in names if name != variable), coefficient),))
                result += math.prod([value] * names.count(variable), start=others)
        return result

    def evaluated(self, values: Mapping[str, int]) -> int:
        total = 0
        for names, term in self.terms:
            for name in names:
                term *= values[name]
            total += term
        return total

    @property
    def variables(self) -> list[str]:
        return [*dict.fromkeys(name for names, _ in self.terms for name in names)]

    @property
    def is_uniform(self) -> bool:
        """Whether it is the same throughout a call, as it uses only symbolic lengths."""
        return all(name.startswith(SIZE_MARK) for name in self.variables)

    @property
    def is_symbolic(self) -> bool:
        return any(name.startswith(SIZE_MARK) for name in self.variables)

    @property
    def is_atomic(self) -> bool:
        """Whether it is one number or one variable."""
        return len(self.terms) == 1 and len(self.terms[0][0]) + (self.terms[0][1] != 1) <= 1

    def __contains__(self, variable: str) -> bool:
        return variable in [name for names, _ in self.terms for name in names]

    def stride(self, variable: str) -> Index:
        """How much this grows with each step of a variable in which it is linear."""
        return Index._sum(
            [
                (tuple([name for name in variables if name != variable]), coefficient)
                for variables, coefficient in self.terms
                if variable in variables
            ]
        )

    def is_linear_in(self, variable: str) -> bool:
        return all(variables.count(variable) < 2 for variables, _ in self.terms)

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

    def text(self, texts: Mapping[str, str]) -> str:
        """As algebra is written, given the text of each variable."""
        text = ""
        for names, factor in sorted(self.terms, key=lambda term: (term[1] < 0, not term[0])):
            number = [str(abs(factor))] if abs(factor) != 1 or not names else []
            product = "*".join([*number, *(texts.get(name, name) for name in names)])
            text += f" {'-' if factor < 0 else '+'} {product}"
        return text.removeprefix(" + ").replace(" - ", "-", text.startswith(" - ")) or "0"


def _degree(term: Term) -> tuple[int, tuple[str, ...]]:
    """A graded order of monomials, which multiplication preserves."""
    return len(term[0]), term[0]
