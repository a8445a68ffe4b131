"""Fits a formula over operand lengths to an integer that varies among sample expansions."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

Formula: TypeAlias = "int | Sampled | tuple[Any, ...]"
"""A number, a length, or the name of an ONNX operator followed by its operands' formulas."""

_COMBINATIONS: dict[str, Callable[[int, int], int]] = {
    "Add": int.__add__,
    "Sub": int.__sub__,
    "Max": max,
    "Min": min,
}
_MOST_FACTORS = 4
_FEWEST_WITNESSES = 3  # any two points lie on a line


class Sampled(str):
    """A symbolic length that is known by its value in each sample of one `sampling.survey`."""

    __slots__ = ("survey", "values")
    survey: int
    values: tuple[int, ...]

    def __new__(cls, survey: int, values: Iterable[int]) -> Sampled:
        values = tuple(values)
        name = super().__new__(cls, f"<{survey}: {values}>")
        name.survey, name.values = survey, values
        return name


def formula_for(wanted: Sampled, lengths: Iterable[str]) -> Formula | None:
    """The simplest formula over `lengths` that gives the right number in every sample."""
    known = [x for x in lengths if isinstance(x, Sampled) and x.survey == wanted.survey]
    for fit in (_line, _clamped_line):
        for term, values in itertools.chain(_products(known), _pairs(known)):
            if (formula := fit(term, values, wanted.values)) is not None:
                return formula
    return None


def _products(lengths: Sequence[Sampled]) -> Iterator[tuple[Formula, list[int]]]:
    for count in range(1, _MOST_FACTORS + 1):
        for factors in itertools.combinations_with_replacement(lengths, count):
            term: Formula = factors[0]
            term = functools.reduce(_times, factors[1:], term)
            yield term, [*map(math.prod, zip(*(length.values for length in factors), strict=True))]


def _times(first: Formula, second: Formula) -> Formula:
    return first if second == 1 else ("Mul", first, second)


def _plus(first: Formula, second: int) -> Formula:
    return ("Add", first, second) if second else first


def _pairs(lengths: Sequence[Sampled]) -> Iterator[tuple[Formula, list[int]]]:
    for first, second in itertools.combinations(lengths, 2):
        for kind, combine in _COMBINATIONS.items():
            yield (kind, first, second), [*map(combine, first.values, second.values)]


def _line(term: Formula, xs: Sequence[int], ys: Sequence[int]) -> Formula | None:
    """`(a * term + b) / c`, where the division is exact."""
    points = sorted(set(zip(xs, ys, strict=True)))
    (x0, y0), (x1, y1) = points[0], points[-1]
    if x0 == x1:
        return None
    a, c = Fraction(y1 - y0, x1 - x0).as_integer_ratio()
    b = c * y0 - a * x0
    if any(a * x + b != c * y for x, y in points):
        return None
    line = _plus(_times(term, a), b)
    return line if c == 1 else ("Div", line, c)


def _clamped_line(term: Formula, xs: Sequence[int], ys: Sequence[int]) -> Formula | None:
    """`a * term + b`, clamped to the range of the sampled values."""
    low, high = min(ys), max(ys)
    inner = {(x, y) for x, y in zip(xs, ys, strict=True) if low < y < high}
    if len(inner) < _FEWEST_WITNESSES:
        return None
    (x0, y0), (x1, y1) = min(inner), max(inner)
    if x0 == x1 or (y1 - y0) % (x1 - x0):
        return None
    a = (y1 - y0) // (x1 - x0)
    b = y0 - a * x0
    straight = [a * x + b for x in xs]
    if [min(max(y, low), high) for y in straight] != [*ys]:
        return None
    formula = _plus(_times(term, a), b)
    formula = ("Max", formula, low) if min(straight) < low else formula
    return ("Min", formula, high) if max(straight) > high else formula
