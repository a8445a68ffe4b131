"""The recomputation pass: the least extra work with which a step fits in its memory limit.

Only the plan knows what fusion keeps out of memory. So estimates choose what to repeat, the plan
judges the choice, and its verdict corrects the budget for the next.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from symgrad.ir.errors import InputError
from symgrad.ir.graph import toposort
from symgrad.ir.step import Step
from symgrad.passes.recomputation.choice import lean_tasks
from symgrad.passes.recomputation.footprint import Footprint
from symgrad.passes.recomputation.phases import frugal_phases
from symgrad.passes.recomputation.rebuild import rebuild
from symgrad.passes.recomputation.tasks import Task, list_tasks

_CORRECTIONS = 4
_MARGIN = 0.97


def fit_in_memory(step: Step, peak_memory: Callable[[Step], int]) -> Step:
    """A lowered step that computes the same within its `memory_limit`, if it has one."""
    limit = step.memory_limit
    if limit is None or (unlimited := peak_memory(step)) <= limit:
        return step
    nodes = toposort(step.results)
    footprint = Footprint(nodes, step.results)
    tasks = list_tasks(frugal_phases(step, nodes, footprint), footprint)

    @functools.cache
    def planned(lean: tuple[Task, ...]) -> tuple[Step, int]:
        candidate = rebuild(step, lean, footprint)
        return candidate, peak_memory(candidate)

    budget = float(limit)
    for attempt in range(1, _CORRECTIONS + 1):
        candidate, nbytes = planned((*lean_tasks(tasks, budget),))
        if nbytes <= limit:
            return candidate
        budget *= limit / nbytes * _MARGIN**attempt
    # These do not depend on the limit, so the figure that an error gives will be reached again.
    last_resorts = (planned((*lean_tasks(tasks, budget),)) for budget in (0, math.inf))
    candidate, nbytes = min([(step, unlimited), *last_resorts], key=lambda each: each[1])
    if nbytes > limit:
        problem = f"memory_limit={limit:_} cannot be met for these shapes"
        raise InputError(f"{problem}, but recomputation can reach memory_limit={nbytes:_}")
    return candidate
