"""Formulas: Python's arithmetic on the lengths of tensors, recorded before those are known."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.types import is_known

ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}
_GREATEST_EXPONENT = 64


class Axis(NamedTuple):
    """The length of one axis of a tensor."""

    source: Any
    """The tensor: a `Value`, or in a node's attributes its position among that node's inputs."""
    axis: int


Term: TypeAlias = Axis | float | str


@dataclass(frozen=True, repr=False)
class Formula:
    """Lengths, numbers and the signs of `ARITHMETIC` in postfix order, so that nothing recurses."""

    terms: tuple[Term, ...]

    @property
    def axes(self) -> list[Axis]:
        return [term for term in self.terms if isinstance(term, Axis)]

    @property
    def is_float(self) -> bool:
        return any(isinstance(term, float) or term == "/" for term in self.terms)

    def over(self, source: Callable[[Any], Any]) -> Formula:
        """The same formula, with each tensor replaced."""
        terms = (Axis(source(x.source), x.axis) if isinstance(x, Axis) else x for x in self.terms)
        return Formula((*terms,))

    def fold(self, length: Callable[[Axis], Any], combine: Callable[[str, Any, Any], Any]) -> Any:
        stack: list[Any] = []
        for term in self.terms:
            if isinstance(term, str):
                stack[-2:] = [combine(term, *stack[-2:])]
            else:
                stack.append(length(term) if isinstance(term, Axis) else term)
        (result,) = stack
        return result

    def evaluated(self, length: Callable[[Axis], int]) -> Any:
        """What Python gives. Integer arithmetic keeps a `Size` symbolic, and any other fixes it."""
        return self.fold(length, combined)

    def text(self, length: Callable[[Axis], str]) -> str:
        text = self.fold(length, lambda sign, left, right: f"({left} {sign} {right})")
        return str(text[1:-1] if len(self.terms) > 1 else text)

    def __repr__(self) -> str:
        return self.text(lambda leaf: f"input{leaf.source}.shape[{leaf.axis}]")


def combined(sign: str, left: Any, right: Any) -> Any:
    """One operation. A result that is no number of the formula's type is a `TypeMismatch`."""
    if sign == "**" and is_known(left) and is_known(right) and not 0 <= right <= _GREATEST_EXPONENT:
        raise TypeMismatch(f"{left} ** {right} is no 64-bit integer: write the base as a float")
    try:
        result = ARITHMETIC[sign](left, right)
    except ArithmeticError:
        result = None
    if result is None or isinstance(result, complex):
        raise TypeMismatch(f"the lengths give {left} {sign} {right}, which has no value")
    return result


def checked_formula(formula: Any) -> Formula:
    """Refuses what `fold` could not evaluate: a file may hold anything."""
    if not isinstance(formula, Formula):
        raise TypeError(f"expected a formula, not {formula!r:.60}")
    depth = 0
    for term in formula.terms:
        is_sign = isinstance(term, str)
        depth += -1 if is_sign else 1
        if isinstance(term, Axis):
            is_valid = all(type(number) is int and number >= 0 for number in term)
        else:
            is_valid = term in ARITHMETIC if is_sign else type(term) in (int, float)
        if not is_valid or depth < 1:
            raise ValueError(f"a formula cannot have {term!r:.60} there")
    if depth != 1:
        raise ValueError("a formula must give one number")
    return formula


def parts_of(attribute: Any, kind: type) -> Iterator[Any]:
    """The instances of `kind` in an attribute, at any depth."""
    if isinstance(attribute, kind):
        yield attribute
    elif isinstance(attribute, slice):
        yield from parts_of((attribute.start, attribute.stop, attribute.step), kind)
    elif isinstance(attribute, tuple | list | Mapping):
        for item in attribute.values() if isinstance(attribute, Mapping) else attribute:
            if type(item) is not int:
                yield from parts_of(item, kind)


def holds(attribute: Any, kind: type) -> bool:
    return any(True for _ in parts_of(attribute, kind))


def with_parts(attribute: Any, kind: Any, replace: Callable[[Any], Any]) -> Any:
    """An attribute with each instance of `kind` replaced. Lists become tuples."""
    if isinstance(attribute, kind):
        return replace(attribute)
    if isinstance(attribute, slice):
        return slice(*with_parts((attribute.start, attribute.stop, attribute.step), kind, replace))
    if isinstance(attribute, tuple | list):
        return tuple(with_parts(item, kind, replace) for item in attribute)
    return attribute
