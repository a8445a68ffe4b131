"""Chooses which tasks to recompute, from live ranges alone: nothing here knows of gradients.

Live memory climbs from a valley to a peak and falls again, once for each successive backward pass.
A result is *saved* if it is computed on the climb and read after the peak.
"""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symgrad.passes.recomputation.tasks import Task, last_reads, profile, replay, totals

_NEGLIGIBLE = 1 / 16  # a size ratio, such as that of a row's mean to the row


def lean_tasks(tasks: Sequence[Task], budget: float) -> Sequence[Task]:
    """Adds recomputation so that about `budget` bytes are live at each peak, or as few as can be.

    Cheap tasks are recomputed first. If that is not enough, whole segments are.
    """
    for choose in _cheap_tasks, _whole_segments:
        dropped = {
            climb.peak: [climb.start + position for position in choose(climb)]
            for climb in _climbs(tasks, budget)
        }
        tasks = replay(tasks, dropped)
    return tasks


class _Climb(NamedTuple):
    """The tasks from a valley to a peak. Their positions are relative to `start`."""

    start: int
    tasks: list[Task]
    saved: set[int]
    budget_left: float
    """The budget, less the bytes that are live in the valley."""

    @property
    def peak(self) -> int:
        return self.start + len(self.tasks)


def _climbs(tasks: Sequence[Task], budget: float) -> Iterator[_Climb]:
    """Yields the climbs whose peaks exceed the budget."""
    held, last = profile(tasks), last_reads(tasks)
    for start, peak in _valleys_and_peaks(held):
        if held[peak] > budget:
            own = [
                task._replace(reads=tuple(read - start for read in task.reads if read >= start))
                for task in tasks[start:peak]
            ]
            saved = {position - start for position in range(start, peak) if last[position] >= peak}
            yield _Climb(start, own, saved, max(budget - held[start], 0))


def _valleys_and_peaks(held: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yields `(valley, peak)` positions in a memory profile.

    A rise or a fall counts only if it doubles or halves the live bytes. A fall from less than an
    eighth of the maximum is ignored.
    """
    noise = max(held, default=0) / 8
    valley = 0
    peak: int | None = 0 if held else None
    for position, nbytes in enumerate(held):
        if peak is None:
            if nbytes < held[valley]:
                valley = position
            elif nbytes > 2 * held[valley]:
                peak = position
        elif nbytes > held[peak]:
            peak = position
        elif held[peak] > max(2 * nbytes, noise):
            yield valley, peak
            valley, peak = position, None
    if peak is not None:
        yield valley, peak


def _cheap_tasks(climb: _Climb) -> set[int]:
    """The cheap tasks that can be recomputed from saved results, or from one smaller extra one.

    A task whose result is live across an expensive task is no candidate. It could chain each
    layer's recomputation to that of the layer before, and then all would be live at once.
    """
    tasks, saved = climb.tasks, climb.saved
    others_before = list(itertools.accumulate((not task.is_cheap for task in tasks), initial=0))
    needs: list[set[int]] = []  # per task, the extra results to save so that it can be recomputed
    candidates: dict[int, set[int]] = {}
    gains: Counter[int] = Counter()
    for position, (task, last) in enumerate(zip(tasks, last_reads(tasks), strict=True)):
        needed = (root for read in task.reads for root in needs[read])
        roots = {root for root in needed if tasks[root].nbytes > task.nbytes * _NEGLIGIBLE}
        if task.is_cheap and len(roots) <= 1 and others_before[last] == others_before[position]:
            candidates[position] = roots
            gains.update(dict.fromkeys(roots, task.nbytes * (position in saved)))
        else:
            roots = {position}
        needs.append(set() if position in saved else roots)
    worth_saving = {root for root, gain in gains.items() if gain > tasks[root].nbytes}
    return {position for position, roots in candidates.items() if roots <= worth_saving}


def _whole_segments(climb: _Climb) -> set[int]:
    """The tasks to drop under the smallest feasible budget, searching up from the climb's own."""
    segments, budget_left = _Segments(climb), climb.budget_left
    while (dropped := segments.dropped(budget_left)) is None:
        budget_left = max(budget_left * 1.05, segments.least_budget)
    return dropped


class _Segments:
    """Checkpointing: cuts a climb into segments, and saves only the values that cross a cut.

    A segment is recomputed whole while all earlier checkpoints are live, so segments get shorter
    towards the peak. The last one is never dropped.
    """

    def __init__(self, climb: _Climb) -> None:
        self._tasks, self._saved, self._last = climb.tasks, climb.saved, last_reads(climb.tasks)
        sizes = [task.nbytes * (i in climb.saved) for i, task in enumerate(climb.tasks)]
        self.least_budget = max([1, *sizes])
        self._saved_before = list(itertools.accumulate(sizes, initial=0))
        spans = [(i + 1, self._last[i], task.nbytes) for i, task in enumerate(climb.tasks)]
        self._widths = totals(spans, len(spans) + 1)
        """For each position, the bytes that are live across a cut just before it."""

    def dropped(self, budget_left: float) -> set[int] | None:
        """The positions to recompute so as to stay within `budget_left`, or None if infeasible."""
        dropped, start = set(), 0
        while self._saved_before[-1] - self._saved_before[start] > budget_left:
            if (stop := self._next_cut(start, budget_left)) is None:
                return None
            for position in range(start, stop):
                task, is_passed_on = self._tasks[position], self._last[position] >= stop
                if task.is_repeatable and not is_passed_on:
                    dropped.add(position)
                elif is_passed_on or position in self._saved:
                    budget_left -= task.nbytes
            start = stop
        return dropped

    def _next_cut(self, start: int, budget_left: float) -> int | None:
        """The first cut after which the rest fits, or else the one storing least per byte freed."""
        before, widths = self._saved_before, self._widths
        first, stop = (bisect.bisect(before, before[start] + extra) for extra in (0, budget_left))
        for cut in range(first, stop):
            if widths[cut] + before[-1] - before[cut] <= budget_left:
                return cut
        cuts = reversed(range(first, stop))
        return min(cuts, key=lambda cut: widths[cut] / (before[cut] - before[start]), default=None)
