"""Ways to schedule a region whose lengths are symbolic, given the back end's choice."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from symgrad.compiler.kernel.loops import Schedule
from symgrad.compiler.schedule.regions import Cost, Region
from symgrad.ir.dims import Index
from symgrad.ir.sizes import (
    ShapeEnv,
    ceil_div,
    env_of,
    greatest,
    least,
    surely_at_most,
    typical,
)
from symgrad.runtime.processors import thread_count

_SCALES = [2.0**power for power in range(-6, 7)]


Choice: TypeAlias = Callable[[Cost, int, float], Schedule]
"""The best schedule for a cost, an extent, and how many times wider than typical a position is."""
Scaling: TypeAlias = Callable[[Region, Choice], Schedule]


def direct_schedule(region: Region, choose: Choice) -> Schedule:
    """For a back end whose choice takes a symbolic extent."""
    return choose(region.tiling.cost, region.tiling.extent, 1)


def stepped_schedule(region: Region, choose: Choice, follows_threads: bool = True) -> Schedule:
    """The choices at several sizes, as step functions that native code can evaluate.

    Unless tiles add up, how many there are changes no bit. Few threads then get fewer tiles.
    """
    cost, extent = region.tiling.cost, region.tiling.extent
    if (env := env_of(extent)) is None:
        return direct_schedule(region, choose)
    tiles, tasks = _counts(region, choose, cost)
    if tiles == 1:
        return Schedule(extent)
    has_one_tile_each = tiles == tasks
    if follows_threads and not _adds_up(region):
        for_a_pair, _ = _counts(region, choose, cost._replace(cores=2))
        if for_a_pair != tiles:
            tiles = least(tiles, for_a_pair * ceil_div(env.threads(thread_count()), 2))
    tile = ceil_div(extent, tiles * cost.multiple) * cost.multiple
    return Schedule(tile, 1 if has_one_tile_each else ceil_div(ceil_div(extent, tile), tasks))


def _counts(region: Region, choose: Choice, cost: Cost) -> tuple[int, int]:
    """The numbers of tiles and of tasks, as functions of the work."""
    work = _work(region)
    thresholds, tile_counts, task_counts = list[int](), list[int](), list[int]()
    for scale in _SCALES:
        threshold = math.ceil(typical(work) * scale / math.sqrt(2))
        if thresholds and surely_at_most(work, threshold):
            break
        length = math.ceil(typical(region.tiling.extent) * scale)
        chosen = choose(cost._replace(work=cost.work * scale), length, 1)
        thresholds.append(threshold)
        tile_counts.append(_power_of_two_from(ceil_div(length, chosen.tile)))
        task_counts.append(_power_of_two_from(chosen.tasks(length)))
    return _stepped(work, thresholds, tile_counts), _stepped(work, thresholds, task_counts)


def deferred_schedule(env: ShapeEnv, region: Region, choose: Choice) -> Schedule:
    """Leaves the choice to `env.values_at`, which makes it for each call's own lengths."""
    cost, extent = region.tiling.cost, region.tiling.extent
    # Partial results of a few partial results would need combining in their turn, without end.
    if typical(extent) <= (2 if _adds_up(region) else 1):
        return Schedule(extent)
    work = _work(region)
    usual_extent, usual_work = typical(extent), max(typical(work), 1)

    @functools.lru_cache(16)
    def chosen(length: int, iterations: int) -> Schedule:
        scale = iterations / usual_work
        width = scale * usual_extent / length
        scaled = Cost(
            cost.work * scale, cost.per_tile * width, cost.reread_bytes * width, cost.multiple
        )
        return choose(scaled, length, width)

    def part(at: int) -> int:
        def rule(values: Mapping[str, int]) -> int:
            return chosen(*[max(Index.of(n).evaluated(values), 1) for n in (extent, work)])[at]

        return env.deferred(rule, chosen(usual_extent, usual_work)[at])

    return Schedule(part(0), part(1))


def _adds_up(region: Region) -> bool:
    return any(tiled.crosses(s) for s, tiled in region.tiling.tiled_axes.items())


def _work(region: Region) -> int:
    return max((math.prod(statement.shape) for statement in region.statements), key=typical)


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
