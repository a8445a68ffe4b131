"""The tests that keep a loop nest's padded reads in bounds, and the box that needs none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from symgrad.compiler.kernel.loops import Inside, Range
from symgrad.ir.dtypes import DType
from symgrad.ir.layout import Bound
from symgrad.ir.sizes import greatest, least, typical
from symgrad.ir.types import Ints

Box: TypeAlias = tuple[Bound, ...]


class Edges(NamedTuple):
    guards: dict[Box, Inside]
    interior: tuple[Range, ...]


def edges_of(shape: Ints, boxes: Sequence[Box], to_range: Callable[[Bound], Range]) -> Edges:
    """The interior lies inside the boxes that typically hold the middle of `shape`, and clear of
    the others. That is so at any lengths, though it may then be small or empty.
    """

    def share(bound: Bound) -> float:
        return (typical(bound.high) - typical(bound.low)) / typical(shape[bound.axis])

    def holds_middle(bound: Bound) -> bool:
        return typical(bound.low) <= typical(shape[bound.axis]) // 2 < typical(bound.high)

    def beside(bound: Bound) -> list[Bound]:
        axis, low, high = bound
        return [Bound(axis, 0, low), Bound(axis, high, shape[axis])]

    guards, interior = {}, dict[int, Bound]()
    for box in dict.fromkeys(boxes):
        is_central = all(map(holds_middle, box))
        guards[box] = Inside(DType.bool, (*map(to_range, box),), is_central)
        limits = box if is_central else [max((x for b in box for x in beside(b)), key=share)]
        for axis, low, high in limits:
            before = interior.get(axis, Bound(axis, 0, shape[axis]))
            interior[axis] = Bound(axis, greatest(before.low, low), least(before.high, high))
    return Edges(guards, (*map(to_range, interior.values()),))
