"""Layered (Sugiyama-style) graph layout, in near linear time. Every arrow points down.

An arrow that passes a row takes a lane in it. One that would pass very many is not routed at all:
training graphs have an arrow from each forward layer to its gradient, and lanes for those would
take quadratic time to place, and hide the rest.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

Point: TypeAlias = tuple[float, float]

_LONGEST_ARROW = 24  # in rows
_ROW_GAP, _COLUMN_GAP = 30, 18
_SWEEPS = 2


class Size(NamedTuple):
    width: float
    height: float


class Arrow(NamedTuple):
    source: int
    user: int
    route: list[Point]
    """Empty if the two are too far apart."""


class Layout(NamedTuple):
    size: Size
    corners: list[Point]
    """The top left of each box."""
    arrows: list[Arrow]


@dataclass(eq=False, slots=True)
class _RowItem:
    """The room that a box or a lane takes in a row."""

    row: int
    size: Size = Size(0, 0)  # noqa: RUF009
    priority: int = 0
    """Of slots that want one place, the highest gets it. That keeps the longest path straight."""
    x: float = 0
    above: list[_RowItem] = field(default_factory=list)
    below: list[_RowItem] = field(default_factory=list)


def lay_out(sizes: Sequence[Size], sources: Sequence[Iterable[int]]) -> Layout:
    """Boxes go by position, and each comes after its sources."""
    earlier = [list(dict.fromkeys(own)) for own in sources]
    later: list[list[int]] = [[] for _ in sizes]
    for user, own in enumerate(earlier):
        for source in own:
            later[source].append(user)
    ranks, lengths = _rows_and_path_lengths(earlier, later)
    boxes = list(map(_RowItem, ranks, sizes, lengths))
    rows: list[list[_RowItem]] = [[] for _ in range(max(ranks, default=-1) + 1)]
    lanes = []
    for box, users in zip(boxes, later, strict=True):
        lanes.append(_connect(box, [boxes[user] for user in users]))
        for slot in lanes[-1]:
            rows[slot.row].append(slot)
    width = _place(rows)

    heights = (max((slot.size.height for slot in row), default=0) + _ROW_GAP for row in rows)
    tops = list(itertools.accumulate(heights, initial=0))
    arrows = [
        Arrow(source, user, route)
        for user, own in enumerate(earlier)
        for source, route in zip(
            own, _routes([lanes[at] for at in own], boxes[user], tops), strict=True
        )
    ]
    corners = [(box.x - box.size.width / 2, tops[box.row]) for box in boxes]
    return Layout(Size(width, max(tops[-1] - _ROW_GAP, 0)), corners, arrows)


def _rows_and_path_lengths(
    earlier: Sequence[list[int]], later: Sequence[list[int]]
) -> tuple[list[int], list[int]]:
    """For each box, its row and the length of the longest path through it.

    A box with no users is as high as it can be, and any other sits just above its first user.
    """
    depths: list[int] = []
    for sources in earlier:
        depths.append(1 + max((depths[source] for source in sources), default=-1))
    rows, heights = depths.copy(), [0] * len(depths)
    for box, users in reversed(list(enumerate(later))):
        heights[box] = 1 + max((heights[user] for user in users), default=0)
        rows[box] = min((rows[user] - 1 for user in users), default=depths[box])
    return rows, [depth + height for depth, height in zip(depths, heights, strict=True)]


def _connect(box: _RowItem, users: Sequence[_RowItem]) -> list[_RowItem]:
    """The slots of a box and of its lane, row by row. All arrows from the box share that lane."""
    near = [user for user in users if user.row - box.row <= _LONGEST_ARROW]
    end = max((user.row for user in near), default=0)
    lane = [box, *map(_RowItem, range(box.row + 1, end))]
    arrivals = ((lane[user.row - box.row - 1], user) for user in near)
    for upper, lower in (*itertools.pairwise(lane), *arrivals):
        upper.below.append(lower)
        lower.above.append(upper)
    return lane


def _place(rows: list[list[_RowItem]]) -> float:
    """Gives each slot its `x`, and returns the width that they span."""
    for sweep in range(2 * _SWEEPS + 1):
        is_down = sweep % 2 == 0
        for row in rows if is_down else reversed(rows):
            _arrange(
                row, (lambda s: s.above or s.below) if is_down else lambda s: s.below or s.above
            )
    slots = [slot for row in rows for slot in row]
    left = min((slot.x - slot.size.width / 2 for slot in slots), default=0)
    for slot in slots:
        slot.x -= left
    return max((slot.x + slot.size.width / 2 for slot in slots), default=0)


class _Run(NamedTuple):
    """A block of adjacent slots that move together. Those of the top priority set its position."""

    first: int
    priority: int
    total_shift: float
    voters: int

    @property
    def shift(self) -> float:
        return self.total_shift / self.voters

    def joined(self, other: _Run) -> _Run:
        if self.priority != other.priority:
            return max(self, other, key=lambda run: run.priority)._replace(first=self.first)
        total, voters = self.total_shift + other.total_shift, self.voters + other.voters
        return _Run(self.first, self.priority, total, voters)


def _arrange(row: list[_RowItem], neighbours: Callable[[_RowItem], Sequence[_RowItem]]) -> None:
    """Sorts a row by where the slots' neighbours are, and moves each as near to them as it can."""
    row.sort(key=lambda slot: _middle(neighbours(slot) or [slot]))
    steps = ((a.size.width + b.size.width) / 2 + _COLUMN_GAP for a, b in itertools.pairwise(row))
    packed = list(itertools.accumulate(steps, initial=0))
    runs: list[_Run] = []
    for position, slot in enumerate(row):
        others = neighbours(slot) or [slot]
        top = max(neighbour.priority for neighbour in others)
        wish = _middle([neighbour for neighbour in others if neighbour.priority == top])
        run = _Run(position, slot.priority, wish - packed[position], 1)
        while runs and runs[-1].shift > run.shift:
            run = runs.pop().joined(run)
        runs.append(run)
    end = len(row)
    for run in reversed(runs):
        for position in range(run.first, end):
            row[position].x = packed[position] + run.shift
        end = run.first


def _middle(slots: Sequence[_RowItem]) -> float:
    return sum(slot.x for slot in slots) / len(slots)


def _routes(
    lanes: Sequence[list[_RowItem]], user: _RowItem, tops: Sequence[float]
) -> list[list[Point]]:
    """The arrows into a box. They arrive side by side, and bend only in the gaps between rows."""
    passed = [
        lane[: user.row - lane[0].row] if user.row - lane[0].row <= _LONGEST_ARROW else []
        for lane in lanes
    ]
    arriving = sorted((slots[-1] for slots in passed if slots), key=lambda slot: slot.x)
    step = min(_COLUMN_GAP, user.size.width / (len(arriving) + 1))
    ports = {s: user.x + (i - (len(arriving) - 1) / 2) * step for i, s in enumerate(arriving)}
    routes: list[list[Point]] = []
    for slots in passed:
        routes.append([(box.x, tops[box.row] + box.size.height) for box in slots[:1]])
        for upper, lower in itertools.pairwise([*slots, user]):
            x = ports[upper] if lower is user else lower.x
            if x != upper.x or lower is user:
                routes[-1] += [(upper.x, tops[lower.row] - _ROW_GAP), (x, tops[lower.row])]
    return routes
