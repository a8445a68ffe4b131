"""Sets of lengths that ranges and guards describe, searched by interval branch and bound."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from symgrad.ir.bounds import Atom, is_nonnegative
from symgrad.ir.dims import SIZE_MARK, Index
from symgrad.ir.sizes import LONGEST, Guard

Interval: TypeAlias = tuple[int, int]
"""Both ends belong to it."""
Box: TypeAlias = Mapping[str, Interval]
"""A range for the atom of each named length."""
Point: TypeAlias = Mapping[str, int]

_BOXES_BEFORE_PROOF = 32
_MOST_BOXES = 100_000
_MOST_BOXES_WITHOUT_END = 1000  # as no number of them would exhaust such a range
_BOXES_FOR_A_BOUND = 64


class Inconclusive(Exception):
    """A search gave up, with neither a point nor a proof that there is none."""


@dataclass(frozen=True)
class Domain:
    """The points of a box that pass some guards."""

    box: Box
    guards: tuple[Guard, ...] = ()
    atoms: dict[str, Atom] = field(default_factory=dict)
    """One table for all the domains that are derived from this one."""

    def adopted(self, guards: Sequence[Guard], atoms: Mapping[str, Atom]) -> list[Guard]:
        """Guards over another table of atoms, as guards over ours."""
        ours = {atom[:2]: name for name, atom in self.atoms.items()}
        renamed = {name: Index.of(name) for name in self.box}

        def adopt(index: Index) -> Index:
            terms = (
                math.prod(map(renamed.__getitem__, names), start=Index.of(factor))
                for names, factor in index.terms
            )
            return sum(terms, Index())

        lengths = dict.fromkeys(self.box, Atom("length", (), 0, 0, 0))
        self.atoms.update(lengths)
        for name in operations_behind((guard.expression for guard in guards), {**lengths, **atoms}):
            key = atoms[name].operator, (*map(adopt, atoms[name].operands),)
            if key not in ours:
                ours[key] = f"{SIZE_MARK}{len(self.atoms)}"
                self.atoms[ours[key]] = Atom(*key, 0, 0, len(self.atoms))
            renamed[name] = Index.of(ours[key])
        return [Guard(adopt(expression), relation) for expression, relation in guards]

    def __contains__(self, point: Point) -> bool:
        is_inside = all(low <= point[name] <= high for name, (low, high) in self.box.items())
        return is_inside and _passes(point, self.guards, self.atoms)

    def where(self, guard: Guard) -> Domain:
        expression, relation = guard
        match expression.terms:
            case [([name], slope)] | [([], _), ([name], slope)] if (
                name in self.box and relation != "!="
            ):
                (low, high), offset = self.box[name], int(expression.at_zero(name))
                if slope > 0 or relation == "==":
                    low = max(low, -(offset // slope))
                if slope < 0 or relation == "==":
                    high = min(high, -offset // slope)
                return replace(self, box={**self.box, name: (low, high)})
        return self if guard in self.guards else replace(self, guards=(*self.guards, guard))

    def without(self, guards: Iterable[Guard]) -> Iterator[Domain]:
        """Disjoint domains, of the points at which each guard in turn is the first to fail."""
        for guard in guards:
            if guard not in self.guards:
                yield self.where(negation(guard))
                self = self.where(guard)

    def point_near(self, usual: Point) -> Point | None:
        """One of its points, or None if it is empty."""
        if any(low > high for low, high in self.box.values()):
            return None
        point = _clamped(usual, self.box)
        for names, guards in self._subproblems():
            box = {name: self.box[name] for name in self.box if name in names}
            if (found := _search(guards, self.atoms, box, usual)) is None:
                return None
            point |= found
        return point

    def _subproblems(self) -> list[tuple[set[str], list[Guard]]]:
        """The guards on each length alone, and then those on each set of lengths that they join."""
        reads = {guard: _lengths_behind(guard.expression, self.atoms) for guard in self.guards}
        joined: list[set[str]] = []
        for names in reads.values():
            merged = names.union(*(other for other in joined if other & names))
            joined = [*(other for other in joined if not other & names), merged]
        subsets = [*({name} for name in self.box), *(names for names in joined if len(names) > 1)]
        problems = ((names, [g for g in reads if reads[g] <= names]) for names in subsets)
        return [(names, guards) for names, guards in problems if guards]


def negation(guard: Guard) -> Guard:
    if guard.relation == ">=":
        return Guard(guard.expression * -1 + -1, ">=")
    return Guard(guard.expression, "!=" if guard.relation == "==" else "==")


def operations_behind(indices: Iterable[Index], atoms: Mapping[str, Atom]) -> list[str]:
    """The atoms, other than lengths, that some expressions need. Operands come first."""
    needed, pending = set[str](), [name for index in indices for name in index.variables]
    while pending:
        if (name := pending.pop()) not in needed and atoms[name].operands:
            needed.add(name)
            pending += (inner for operand in atoms[name].operands for inner in operand.variables)
    return sorted(needed, key=lambda name: atoms[name].serial)


def _lengths_behind(index: Index, atoms: Mapping[str, Atom]) -> set[str]:
    operands = (x for name in operations_behind([index], atoms) for x in atoms[name].operands)
    return {name for x in (index, *operands) for name in x.variables if not atoms[name].operands}


def _interval(index: Index, intervals: Box) -> Interval:
    low = high = 0
    for names, factor in index.terms:
        least = most = factor
        for name in names:
            corners = [a * b for a in (least, most) for b in intervals[name]]
            least, most = min(corners), max(corners)
        low, high = low + least, high + most
    return low, high


def _intervals(indices: Iterable[Index], atoms: Mapping[str, Atom], box: Box) -> Box:
    """The range of each atom that some expressions need."""
    intervals = dict(box)
    for name in operations_behind(indices, atoms):
        operator, operands, *_ = atoms[name]
        lefts, rights = (_interval(operand, intervals) for operand in operands)
        if operator == "//":  # an earlier guard has the divisor positive
            corners = [a // max(b, 1) for a in lefts for b in rights]
        else:
            corners = [*map(min if operator == "min" else max, lefts, rights)]
        intervals[name] = min(corners), max(corners)
    return intervals


def _verdicts(guards: Sequence[Guard], atoms: Mapping[str, Atom], box: Box) -> list[bool | None]:
    """Whether each guard holds throughout a box, fails throughout it, or may do either."""
    intervals = _intervals((guard.expression for guard in guards), atoms, box)

    def verdict(guard: Guard) -> bool | None:
        low, high = _interval(guard.expression, intervals)
        if guard.relation == ">=":
            return None if low < 0 <= high else low >= 0
        return None if low <= 0 <= high and low < high else (low == 0) == (guard.relation == "==")

    return [*map(verdict, guards)]


def _passes(point: Point, guards: Sequence[Guard], atoms: Mapping[str, Atom]) -> bool:
    return all(_verdicts(guards, atoms, {name: (at, at) for name, at in point.items()}))


def _clamped(point: Point, box: Box) -> dict[str, int]:
    return {name: min(max(point[name], low), high) for name, (low, high) in box.items()}


def _halves(box: Box, name: str) -> list[Box]:
    """A wide range is cut near its low end, where most of what happens does."""
    low, high = box[name]
    middle = min((low + high) // 2, max(math.isqrt(low * high), 64))
    return [{**box, name: half} for half in ((low, middle), (middle + 1, high))]


def _search(
    guards: Sequence[Guard], atoms: Mapping[str, Atom], whole: Box, usual: Point
) -> Point | None:
    """Best first, by the distance from `usual`. What is too far from that may hold at a corner."""
    serials, is_endless = itertools.count(), any(high == LONGEST for _, high in whole.values())
    pending = [(0, next(serials), whole)]
    for visited in range(_MOST_BOXES_WITHOUT_END if is_endless else _MOST_BOXES):
        if not pending or (visited == _BOXES_BEFORE_PROOF and _contradict(guards, atoms, whole)):
            return None
        *_, box = heapq.heappop(pending)
        if False in _verdicts(guards, atoms, box):
            continue
        if _passes(point := _clamped(usual, box), guards, atoms):
            return point
        for half in _halves(box, max(box, key=lambda name: box[name][1] - box[name][0])):
            distance = sum(abs(at - usual[name]) for name, at in _clamped(usual, half).items())
            heapq.heappush(pending, (distance, next(serials), half))
    for corner in itertools.product(*whole.values()):
        if _passes(point := dict(zip(whole, corner, strict=True)), guards, atoms):
            return point
    raise Inconclusive


def _contradict(guards: Sequence[Guard], atoms: Mapping[str, Atom], box: Box) -> bool:
    """Whether algebra refutes one or two of the guards, as intervals cannot `n > m >= n`."""
    intervals = _intervals((guard.expression for guard in guards), atoms, box)
    ranged = {
        name: atoms[name]._replace(low=low, high=high) for name, (low, high) in intervals.items()
    }
    facts = [Index(), *(expression for expression, relation in guards if relation != "!=")]
    facts += (expression * -1 for expression, relation in guards if relation == "==")

    def follows(index: Index) -> bool:
        return any(is_nonnegative(index - fact, ranged) for fact in facts)

    zeros = (expression for expression, relation in guards if relation == "!=")
    return any(follows(fact * -1 + -1) for fact in facts) or any(
        follows(expression) and follows(expression * -1) for expression in zeros
    )


def upper_bound_in(box: Box, index: Index, atoms: Mapping[str, Atom]) -> int:
    """At least the greatest value of an expression in a box, and seldom much more."""

    def bound(part: Box) -> int:
        return _interval(index, _intervals([index], atoms, part))[1]

    serials, names = itertools.count(), sorted(_lengths_behind(index, atoms))
    at_top = bound({name: (high, high) for name, (_, high) in box.items()})
    pending = [(-bound(box), next(serials), box)]
    for _ in range(_BOXES_FOR_A_BOUND):
        negated, _, part = pending[0]
        name = max(names, key=lambda name: (part[name][1] + 1) / (part[name][0] + 1), default=None)
        if -negated <= at_top or name is None or part[name][0] == part[name][1]:
            break
        heapq.heappop(pending)
        for half in _halves(part, name):
            heapq.heappush(pending, (-bound(half), next(serials), half))
    return -pending[0][0]
