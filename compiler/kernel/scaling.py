"""Schedules for a symbolic extent: the back end's choices at several sizes, as step functions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from symgrad.compiler.kernel.loops import Schedule
from symgrad.compiler.schedule.regions import Cost, Region
from symgrad.ir.sizes import ceil_div, greatest, least, surely_at_most, typical

_SCALES = [2.0**power for power in range(-6, 7)]


def scaled_schedule(region: Region, choose: Callable[[Cost, int], Schedule]) -> Schedule:
    """`choose` gives the best schedule for a cost and an extent that is a number."""
    cost, extent = region.tiling.cost, region.tiling.extent
    work = max((math.prod(statement.shape) for statement in region.statements), key=typical)
    thresholds, tile_counts, task_counts = list[int](), list[int](), list[int]()
    for scale in _SCALES:
        threshold = math.ceil(typical(work) * scale / math.sqrt(2))
        if thresholds and surely_at_most(work, threshold):
            break
        length = math.ceil(typical(extent) * scale)
        chosen = choose(cost._replace(work=cost.work * scale), length)
        thresholds.append(threshold)
        tile_counts.append(_power_of_two_from(ceil_div(length, chosen.tile)))
        task_counts.append(_power_of_two_from(chosen.tasks(length)))
    tiles = _stepped(work, thresholds, tile_counts)
    if tiles == 1:
        return Schedule(extent)
    tile = ceil_div(extent, tiles * cost.multiple) * cost.multiple
    if tile_counts == task_counts:
        return Schedule(tile)
    tasks = _stepped(work, thresholds, task_counts)
    return Schedule(tile, ceil_div(ceil_div(extent, tile), tasks))


def _power_of_two_from(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _stepped(work: int, thresholds: Sequence[int], counts: Sequence[int]) -> int:
    """The count of the last threshold that `work` reaches. One that is still growing goes on."""
    counts = [*itertools.accumulate(counts, max)]
    total = counts[0]
    for threshold, (before, after) in zip(thresholds[1:], itertools.pairwise(counts), strict=True):
        if after > before:
            total += (after - before) * least(work // threshold, 1)
    if len(counts) == len(_SCALES) and counts[-1] > counts[-2]:
        return greatest(total, work // (2 * thresholds[-1]) * counts[-1])
    return total
