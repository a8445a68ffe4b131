"""The rematerialisation pass: finds the least recomputation that meets a step's memory limit.

Only the memory plan knows which values fusion keeps out of memory. So each attempt chooses by
estimates, measures the planned peak, and scales the next attempt's budget by the overshoot.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator

from symgrad.ir.errors import InputError
from symgrad.ir.graph import toposort
from symgrad.ir.ops.control import loop
from symgrad.ir.step import Step
from symgrad.passes.recomputation.choice import lean_tasks
from symgrad.passes.recomputation.footprint import Footprint
from symgrad.passes.recomputation.loops import checkpoint_loops
from symgrad.passes.recomputation.phases import frugal_phases
from symgrad.passes.recomputation.rebuild import rebuild
from symgrad.passes.recomputation.tasks import Task, list_tasks

_CORRECTIONS = 4
_MARGIN = 0.97
_MOST_LEVELS = 4


def fit_in_memory(step: Step, peak_memory: Callable[[Step], int]) -> Step:
    """Returns an equivalent lowered step within `step.memory_limit`, if it has one.

    `peak_memory` plans a candidate and returns its bytes. Raises InputError if none fits.
    """
    limit = step.memory_limit
    if limit is None:
        return step
    reachable = math.inf
    for variant in _with_loops_checkpointed(step):
        candidate, nbytes = _rematerialised(variant, limit, peak_memory)
        if nbytes <= limit:
            return candidate
        reachable = min(reachable, nbytes)
    problem = f"memory_limit={limit:_} cannot be met for these shapes"
    raise InputError(f"{problem}, but recomputation can reach memory_limit={reachable:_}")


def _with_loops_checkpointed(step: Step) -> Iterator[Step]:
    """The step, and then each that differs from it by one more level of checkpoints."""
    yield step
    seen = {step.fingerprint}
    for levels in range(2, _MOST_LEVELS + 1) if loop in step.operators else ():
        variant = step.after(functools.partial(checkpoint_loops, levels=levels))
        if variant.fingerprint not in seen:
            seen.add(variant.fingerprint)
            yield variant


def _rematerialised(step: Step, limit: int, peak_memory: Callable[[Step], int]) -> tuple[Step, int]:
    """The first candidate within `limit`, or else the smallest, with its bytes."""
    if (unlimited := peak_memory(step)) <= limit:
        return step, unlimited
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
            return candidate, nbytes
        budget *= limit / nbytes * _MARGIN**attempt
    # These do not depend on the limit, so the limit that the error suggests is sure to be met.
    last_resorts = (planned((*lean_tasks(tasks, budget),)) for budget in (0, math.inf))
    return min([(step, unlimited), *last_resorts], key=lambda pair: pair[1])
