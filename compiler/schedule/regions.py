"""Tile fusion: which statements share one parallel loop over tiles, and so one kernel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from symgrad.compiler.schedule.clusters import cluster
from symgrad.compiler.schedule.order import delay_overwrites
from symgrad.compiler.schedule.stages import form_stages
from symgrad.compiler.schedule.statements import Buffer, Dependence, Phases, Statement
from symgrad.compiler.schedule.tiling import (
    UNTILED,
    TiledAxes,
    legal_tiled_axes,
    slab_stride,
    stays_in_tile,
)
from symgrad.ir.sizes import is_symbolic, most, typical

_MAX_TILINGS = 8  # alternatives that a growing region keeps open
_NEARLY_EQUAL = 1.005
_SHORT_AXIS = 16
_SERIAL_READ = 4  # times the usual traffic, as one core fetches all that the others stored


class Cost(NamedTuple):
    """The cost of some statements under one tiling, in a back end's own unit of time."""

    work: float
    per_tile: float = 0
    """What each further tile adds."""
    reread_bytes: float = 0
    """What a tile reads out of order, for each position along the tiled axes."""
    multiple: int = 1
    """Tile lengths should be multiples of this power of two."""
    cores: int | None = None
    """How many a schedule is for, if not for machines of every size."""

    def plus(self, other: Cost) -> Cost:
        return Cost(
            self.work + other.work,
            self.per_tile + other.per_tile,
            self.reread_bytes + other.reread_bytes,
            max(self.multiple, other.multiple),
        )


class CostModel(Protocol):
    """A back end's preferences. They depend on typical lengths, never on timings or threads."""

    @property
    def most_statements(self) -> int:
        """The most statements in one region."""

    @property
    def longest_stage(self) -> int:
        """The most statements in one stage."""

    @property
    def cached_bytes(self) -> float:
        """The largest buffer whose parts stay in the caches of the cores that last used them."""

    def stands_alone(self, statement: Statement) -> bool:
        """Whether the back end parallelises it by itself, so that it is an untiled region."""

    def cost(self, statement: Statement, tiled: TiledAxes) -> Cost: ...

    def time(self, cost: Cost, extent: int) -> float:
        """The estimated time of one kernel, with its best tile length."""

    def traffic(self, buffer: Buffer) -> float:
        """The time saved by keeping a buffer inside a tile."""


class Tiling(NamedTuple):
    time: float
    extent: int
    cost: Cost
    tiled_axes: Mapping[Statement, TiledAxes]


@dataclass(frozen=True, eq=False)
class Region:
    """A parallel loop over tiles of one axis. Each tile runs the stages in order."""

    stages: list[list[Statement]]
    tiling: Tiling

    @property
    def statements(self) -> list[Statement]:
        return [statement for stage in self.stages for statement in stage]


def form_regions(
    phases: Phases, model: CostModel, overwrites: Mapping[Buffer, Buffer] = {}
) -> list[Region | Statement]:
    """The regions, and between them the control flow, in the order in which they run.

    `overwrites` maps results to the buffers whose place they would like to take.
    """

    def tilings(statement: Statement) -> list[Tiling]:
        if statement.is_control or model.stands_alone(statement):
            return []
        options = []
        for tiled in legal_tiled_axes(statement):
            extent, cost = tiled.extent(statement), model.cost(statement, tiled)
            options.append(
                Tiling(model.time(cost, _parallelism(extent)), extent, cost, {statement: tiled})
            )
        return _best_first(options)

    def combine(
        first: list[Tiling], second: list[Tiling], edges: list[Dependence], cause: Dependence
    ) -> list[Tiling] | None:
        options = _best_first(
            [
                _joined(a, b, model)
                for a in first
                for b in second
                if a.extent == b.extent
                and all(
                    stays_in_tile(e, a.tiled_axes[e.earlier], b.tiled_axes[e.later]) for e in edges
                )
            ]
        )
        if not options:
            return None
        # Two writers of one buffer, such as padding and what it surrounds, hand nothing over.
        handed = (e for e in (*edges, cause) if not (e.access in e.later.writes or e.is_slight))
        shared = {e.access.buffer: _SERIAL_READ if e.feeds_a_scatter else 1 for e in handed}
        saved = sum(model.traffic(buffer) * factor for buffer, factor in shared.items())
        apart = first[0].time + second[0].time + saved
        return options if options[0].time <= apart else None

    homes = _Homes(overwrites.values(), model)
    runs: list[_Run] = []
    for statements in phases:
        groups = cluster(statements, tilings, combine, model.most_statements)
        groups = delay_overwrites(groups, overwrites)
        chosen = [(group.members, homes.choose(group.state)) for group in groups]
        runs += _join_serial_neighbours(chosen, model)
    return [_part(*run, model) for run in runs]


def untiled_region(stages: list[list[Statement]]) -> Region:
    tiled_axes = {statement: UNTILED for stage in stages for statement in stage}
    return Region(stages, Tiling(0, 1, Cost(0), tiled_axes))


def _part(members: list[Statement], tiling: Tiling | None, model: CostModel) -> Region | Statement:
    if tiling is not None:
        return Region(form_stages(members, tiling.tiled_axes, model.longest_stage), tiling)
    return members[0] if members[0].is_control else untiled_region([members])


def _parallelism(extent: int) -> int:
    """How many tiles to count on. A short symbolic axis may be 2 or 3, and share out badly."""
    if not is_symbolic(extent):
        return extent
    return min(typical(extent), 4) if most(extent) < _SHORT_AXIS else typical(extent)


def _best_first(options: list[Tiling]) -> list[Tiling]:
    return sorted(options, key=lambda option: option.time)[:_MAX_TILINGS]


class _Homes:
    """Cache affinity: prefers to tile an updated buffer as it was last tiled."""

    def __init__(self, updated: Iterable[Buffer], model: CostModel) -> None:
        self._updated = {buffer for buffer in updated if buffer.typical_bytes <= model.cached_bytes}
        self._model = model
        self._strides: dict[Buffer, int] = {}

    def choose(self, options: list[Tiling]) -> Tiling | None:
        """Among near equals, a longer axis leaves more freedom to make tiles fit a cache."""
        if not options:
            return None
        times = [option.time + self._moving_time(option) for option in options]
        limit = _NEARLY_EQUAL * min(times)
        close = (option for option, time in zip(options, times, strict=True) if time <= limit)
        chosen = max(close, key=lambda option: typical(option.extent))
        self._strides |= self._shares(chosen)
        return chosen

    def _moving_time(self, tiling: Tiling) -> float:
        shares = self._shares(tiling).items()
        moved = (buffer for buffer, stride in shares if self._strides.get(buffer, stride) != stride)
        return 2 * sum(map(self._model.traffic, moved))  # and back again for the next call

    def _shares(self, tiling: Tiling) -> dict[Buffer, int]:
        return {
            buffer: stride
            for statement, tiled in tiling.tiled_axes.items()
            for buffer, layout in statement.reads
            if buffer in self._updated
            and tiled != UNTILED
            and (stride := slab_stride(layout, tiled))
        }


def _joined(first: Tiling, second: Tiling, model: CostModel) -> Tiling:
    cost = first.cost.plus(second.cost)
    tiled_axes = {**first.tiled_axes, **second.tiled_axes}
    return Tiling(model.time(cost, _parallelism(first.extent)), first.extent, cost, tiled_axes)


_Run = tuple[list[Statement], Tiling | None]


def _join_serial_neighbours(runs: list[_Run], model: CostModel) -> list[_Run]:
    """Successive regions of one tile each might as well be one kernel."""
    joined: list[_Run] = []
    for members, tiling in runs:
        earlier, previous = joined[-1] if joined else ([], None)
        fits = len(earlier) + len(members) <= model.most_statements
        if tiling and previous and tiling.extent == previous.extent == 1 and fits:
            joined[-1] = earlier + members, _joined(previous, tiling, model)
        else:
            joined.append((members, tiling))
    return joined
