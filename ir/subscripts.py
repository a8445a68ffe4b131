"""Einstein's notation: what a text of subscripts means, and the order to multiply in."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from symgrad.ir.constraints import TypeMismatch

Labels: TypeAlias = tuple[str, ...]
"""A name for each axis: a letter, or for one under `...`, its distance from the last of those."""

Order: TypeAlias = "int | tuple[Order, Order]"
"""An operand's position, or the product of two orders."""

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_SEARCHED_OPERANDS = 8  # the exhaustive search takes 3 ** n steps


def as_subscripts(spec: Any) -> str:
    """A well-formed text, without its spaces."""
    if not isinstance(spec, str):
        raise TypeError(f"expected a string such as 'ij,jk->ik', not {type(spec).__name__}")
    text = spec.replace(" ", "")
    inputs, _, output = text.partition("->")
    for term in [*inputs.split(","), output]:
        if not _TERM.fullmatch(term):
            raise ValueError(f"{term!r} is not letters with at most one '...'")
    for letter in output.replace(".", ""):
        if output.count(letter) > 1 or letter not in inputs:
            raise ValueError(f"{letter!r} must be in an input, and in the output only once")
    return text


def input_terms(spec: str) -> list[str]:
    return spec.partition("->")[0].split(",")


def _spelt_out(term: str, elided: int) -> Labels:
    before, _, after = term.partition("...")
    return (*before, *map(str, reversed(range(elided))), *after)


class Equation(NamedTuple):
    inputs: list[Labels]
    output: Labels

    @staticmethod
    def read(spec: str, ranks: Sequence[int]) -> "Equation":
        terms = input_terms(spec)
        elided = [n - len(term.replace(".", "")) for term, n in zip(terms, ranks, strict=True)]
        for term, rank, count in zip(terms, ranks, elided, strict=True):
            if count < 0 or (count and "..." not in term):
                raise TypeMismatch(f"subscripts {term!r} do not fit an operand with {rank} axes")
        inputs, arrow, output = spec.partition("->")
        if not arrow:
            output = "..." + "".join(
                sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1)
            )
        if any(elided) and "..." not in output:
            raise TypeMismatch("the output needs a '...' for the axes that the inputs' stand for")
        return Equation(list(map(_spelt_out, terms, elided)), _spelt_out(output, max(elided)))


def contraction_order(equation: Equation, lengths: Mapping[str, int]) -> Order:
    """The pairwise products that take the fewest multiplications.

    Beyond a few operands, the cheapest pairs are first taken greedily.
    """
    inputs = list(map(frozenset, equation.inputs))

    @functools.cache
    def surviving(group: frozenset[int]) -> frozenset[str]:
        """The axes of the product of these operands."""
        inside: set[str] = set()
        outside = set(equation.output)
        for position, labels in enumerate(inputs):
            (inside if position in group else outside).update(labels)
        return frozenset(inside & outside)

    def cost(left: frozenset[int], right: frozenset[int]) -> int:
        return math.prod(lengths[label] for label in surviving(left) | surviving(right))

    groups: dict[frozenset[int], Order] = {frozenset([i]): i for i in range(len(inputs))}
    while len(groups) > _SEARCHED_OPERANDS:
        left, right = min(itertools.combinations(groups, 2), key=lambda pair: cost(*pair))
        groups[left | right] = groups.pop(left), groups.pop(right)
    return _cheapest(groups, cost)


def _cheapest(
    groups: Mapping[frozenset[int], Order], cost: Callable[[frozenset[int], frozenset[int]], int]
) -> Order:
    """Dynamic programming over the subsets of `groups`, smaller ones first."""
    best = {group: (0, order) for group, order in groups.items()}
    for size in range(2, len(groups) + 1):
        for first, *others in itertools.combinations(groups, size):
            whole = first.union(*others)
            splits: list[tuple[int, Order]] = []
            for count in range(len(others)):
                for companions in itertools.combinations(others, count):
                    left = first.union(*companions)
                    right = whole - left
                    total = best[left][0] + best[right][0] + cost(left, right)
                    splits.append((total, (best[left][1], best[right][1])))
            best[whole] = min(splits, key=lambda split: split[0])
    return best[frozenset().union(*groups)][1]
