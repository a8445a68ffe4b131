"""Which tasks to repeat. Nothing here knows of gradients: it sees only what is held, and when.

Memory is greatest at some position, the *turn*, which in training is where the backward pass
begins. A result is *saved* if it is made before the turn and read after it.
"""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Sequence

from symgrad.passes.recomputation.tasks import Task, last_reads, peak, replay, totals

_MOST_ROUNDS = 6  # each lowers one peak, and a step with several backward passes has several
_TOLERANCE = 1.25  # the budget leaves out what the backward pass itself works on
_WORTHWHILE = 0.95
_LONGEST_CHAIN = 3  # of saved results that are derived from each other, and so come back together


def lean_tasks(tasks: Sequence[Task], budget: float) -> Sequence[Task]:
    """Tasks that save about `budget` bytes, or as few as can be."""
    held, turn = peak(tasks)
    if held <= budget:
        return tasks
    best = tasks = replay(tasks, turn, _cheap_to_repeat(tasks, turn))
    lowest, turn = peak(tasks)
    held, allowed = lowest, budget
    for _ in range(_MOST_ROUNDS):
        if held <= allowed or not (dropped := _Segments(tasks, turn).dropped(budget)):
            break
        tasks, allowed = replay(tasks, turn, dropped), budget * _TOLERANCE
        held, turn = peak(tasks)
        if held < lowest * _WORTHWHILE:
            best, lowest = tasks, held
    return best


def _saved(tasks: Sequence[Task], turn: int) -> set[int]:
    return {read for task in tasks[turn:] for read in task.reads if read < turn}


def _cheap_to_repeat(tasks: Sequence[Task], turn: int) -> set[int]:
    """The maps that follow from what is saved anyway, or from one smaller result in their stead."""
    saved = _saved(tasks, turn)
    lacks: list[set[int]] = []  # what else must be saved for a reader to have each result again
    chains: list[int] = []
    candidates: dict[int, set[int]] = {}
    gains: Counter[int] = Counter()
    for position, task in enumerate(tasks[:turn]):
        roots = set().union(*(lacks[read] for read in task.reads))
        chain = max((chains[read] for read in task.reads), default=0) + (position in saved)
        if task.is_cheap and len(roots) <= 1 and chain <= _LONGEST_CHAIN:
            candidates[position] = roots
            gains.update(dict.fromkeys(roots, task.nbytes * (position in saved)))
        else:
            roots, chain = {position}, 0
        lacks.append(set() if position in saved else roots)
        chains.append(chain)
    worth_saving = {root for root, gain in gains.items() if gain > tasks[root].nbytes}
    return {position for position, roots in candidates.items() if roots <= worth_saving}


class _Segments:
    """Cuts what precedes the turn into segments, and keeps only what passes between them.

    A segment comes back whole, beside all that earlier ones keep, so they shorten towards the turn.
    The last is never dropped. This is the scheme of Chen, Xu, Zhang and Guestrin (2016).
    """

    def __init__(self, tasks: Sequence[Task], turn: int) -> None:
        self._tasks = tasks[:turn]
        self._saved = _saved(tasks, turn)
        self._last = last_reads(self._tasks)
        sizes = (task.nbytes * (i in self._saved) for i, task in enumerate(self._tasks))
        self._saved_before = list(itertools.accumulate(sizes, initial=0))
        spans = [(i + 1, self._last[i], task.nbytes) for i, task in enumerate(self._tasks)]
        self._widths = totals(spans, turn + 1)
        """The bytes that pass over a cut before each position."""

    def dropped(self, budget: float) -> set[int]:
        """For the least budget, from this one up, that can be met."""
        while (dropped := self._within(budget)) is None:
            budget = budget * 1.1 + 1
        return dropped

    def _within(self, room: float) -> set[int] | None:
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
