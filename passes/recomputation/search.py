"""The recomputation pass: the least extra work with which a step fits in its memory limit.

Only the plan knows what fusion keeps out of memory. So estimates propose a ladder of ever leaner
steps, and a bisection plans a few of them.
"""

from __future__ import annotations

from collections.abc import Callable

from symgrad.ir.errors import InputError
from symgrad.ir.graph import toposort
from symgrad.ir.step import Step
from symgrad.passes.footprint import Footprint
from symgrad.passes.phases import frugal_phases
from symgrad.passes.recomputation.choice import lean_tasks
from symgrad.passes.recomputation.rebuild import rebuild
from symgrad.passes.recomputation.tasks import Task, list_tasks, peak

_RUNGS = 31
_RATIO = 0.89  # of one rung's budget to the one before


def fit_in_memory(step: Step, peak_memory: Callable[[Step], int]) -> Step:
    """A lowered step that computes the same within its `memory_limit`, if it has one."""
    limit = step.memory_limit
    if limit is None or (least := peak_memory(step)) <= limit:
        return step
    nodes = toposort(step.results)
    footprint = Footprint(nodes, step.results)
    tasks = list_tasks(frugal_phases(step, nodes, footprint), footprint)
    tried: dict[tuple[Task, ...], tuple[Step, int]] = {}
    fitting = None
    # The first rung only reorders, and is tried first. The rungs that a failing search tries do not
    # depend on the limit, so the figure that it reports will be found again.
    rung, low, high = 0, 0, _RUNGS if tasks else -1
    while low <= high:
        lean = tuple(lean_tasks(tasks, peak(tasks)[0] * _RATIO**rung))
        if lean not in tried:
            candidate = rebuild(step, lean, footprint)
            tried[lean] = candidate, peak_memory(candidate)
        candidate, nbytes = tried[lean]
        if nbytes <= limit:
            fitting, high = candidate, rung - 1
        else:
            least, low = min(least, nbytes), rung + 1
        rung = (low + high) // 2
    if fitting is None:
        raise InputError(
            f"memory_limit={limit:_} cannot be met: the least that recomputation reaches is "
            f"memory_limit={least:_}"
        )
    return fitting
