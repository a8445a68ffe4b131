"""Which tasks to repeat. Nothing here knows of gradients: it sees only what is held, and when.

Memory climbs to a *turn* and falls again, once for each backward pass that follows another. A
result is *saved* if it is made on the climb and read after the turn.
"""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symgrad.passes.recomputation.tasks import Task, last_reads, profile, replay, totals

_NEGLIGIBLE = 1 / 16  # one size beside another, as a row's mean is beside the row


def lean_tasks(tasks: Sequence[Task], budget: float) -> Sequence[Task]:
    """Tasks that hold about `budget` bytes at each turn, or as few as can be.

    Maps are repeated first, as they cost little. If that is not enough, whole segments are.
    """
    for choose in _cheap_maps, _whole_segments:
        dropped = {
            climb.turn: [climb.start + position for position in choose(climb)]
            for climb in _climbs(tasks, budget)
        }
        tasks = replay(tasks, dropped)
    return tasks


class _Climb(NamedTuple):
    """The tasks from a valley to a turn. Positions in them count from `start`."""

    start: int
    tasks: list[Task]
    saved: set[int]
    room: float
    """The budget, less what was held in the valley."""

    @property
    def turn(self) -> int:
        return self.start + len(self.tasks)


def _climbs(tasks: Sequence[Task], budget: float) -> Iterator[_Climb]:
    """Those that end above the budget."""
    held, last = profile(tasks), last_reads(tasks)
    for start, turn in _valleys_and_turns(held):
        if held[turn] > budget:
            own = [
                task._replace(reads=tuple(read - start for read in task.reads if read >= start))
                for task in tasks[start:turn]
            ]
            saved = {position - start for position in range(start, turn) if last[position] >= turn}
            yield _Climb(start, own, saved, max(budget - held[start], 0))


def _valleys_and_turns(held: Sequence[int]) -> Iterator[tuple[int, int]]:
    """A rise or a fall counts only if it doubles or halves what is held, and is no mere ripple."""
    ripple = max(held, default=0) / 8
    valley = 0
    turn: int | None = 0 if held else None
    for position, nbytes in enumerate(held):
        if turn is None:
            if nbytes < held[valley]:
                valley = position
            elif nbytes > 2 * held[valley]:
                turn = position
        elif nbytes > held[turn]:
            turn = position
        elif held[turn] > max(2 * nbytes, ripple):
            yield valley, turn
            valley, turn = position, None
    if turn is not None:
        yield valley, turn


def _cheap_maps(climb: _Climb) -> set[int]:
    """The maps that follow from what is saved anyway, or from one smaller result in their stead.

    A map that outlives other work is no candidate. It could link each layer's repeats to those of
    the one before, and then all would come back at once.
    """
    tasks, saved = climb.tasks, climb.saved
    others_before = list(itertools.accumulate((not task.is_cheap for task in tasks), initial=0))
    lacks: list[set[int]] = []  # what else must be saved for a reader to have each result again
    candidates: dict[int, set[int]] = {}
    gains: Counter[int] = Counter()
    for position, (task, last) in enumerate(zip(tasks, last_reads(tasks), strict=True)):
        lacking = (root for read in task.reads for root in lacks[read])
        roots = {root for root in lacking if tasks[root].nbytes > task.nbytes * _NEGLIGIBLE}
        if task.is_cheap and len(roots) <= 1 and others_before[last] == others_before[position]:
            candidates[position] = roots
            gains.update(dict.fromkeys(roots, task.nbytes * (position in saved)))
        else:
            roots = {position}
        lacks.append(set() if position in saved else roots)
    worth_saving = {root for root, gain in gains.items() if gain > tasks[root].nbytes}
    return {position for position, roots in candidates.items() if roots <= worth_saving}


def _whole_segments(climb: _Climb) -> set[int]:
    """For the least room, from the climb's own up, that will do."""
    segments, room = _Segments(climb), climb.room
    while (dropped := segments.dropped(room)) is None:
        room = max(room * 1.05, segments.least_room)
    return dropped


class _Segments:
    """Cuts a climb into segments, and keeps only what passes between them.

    A segment comes back whole, beside all that earlier ones keep, so they shorten towards the turn.
    The last is never dropped.
    """

    def __init__(self, climb: _Climb) -> None:
        self._tasks, self._saved, self._last = climb.tasks, climb.saved, last_reads(climb.tasks)
        sizes = [task.nbytes * (i in climb.saved) for i, task in enumerate(climb.tasks)]
        self.least_room = max([1, *sizes])
        self._saved_before = list(itertools.accumulate(sizes, initial=0))
        spans = [(i + 1, self._last[i], task.nbytes) for i, task in enumerate(climb.tasks)]
        self._widths = totals(spans, len(spans) + 1)
        """The bytes that pass over a cut before each position."""

    def dropped(self, room: float) -> set[int] | None:
        dropped, start = set(), 0
        while self._saved_before[-1] - self._saved_before[start] > room:
            if (stop := self._next_cut(start, room)) is None:
                return None
            for position in range(start, stop):
                task, is_passed_on = self._tasks[position], self._last[position] >= stop
                if task.is_repeatable and not is_passed_on:
                    dropped.add(position)
                elif is_passed_on or position in self._saved:
                    room -= task.nbytes
            start = stop
        return dropped

    def _next_cut(self, start: int, room: float) -> int | None:
        """The first after which the rest fits, or else the narrowest for what it lets go."""
        before, widths = self._saved_before, self._widths
        first, stop = (bisect.bisect(before, before[start] + extra) for extra in (0, room))
        for cut in range(first, stop):
            if widths[cut] + before[-1] - before[cut] <= room:
                return cut
        cuts = reversed(range(first, stop))
        return min(cuts, key=lambda cut: widths[cut] / (before[cut] - before[start]), default=None)
