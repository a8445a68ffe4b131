"""Plans whose loop nests follow from the graph alone, so that all shapes share them.

Which statements share a tile depends on their sizes. Here each stage is therefore a region of its
own, and sizes choose only how it is tiled, which no kernel's code shows.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from symgrad.compiler.cpu.backend import cpu_backend
from symgrad.compiler.cpu.costs import CpuCosts, is_worth_sharing
from symgrad.compiler.dynamic.general import SHORT
from symgrad.compiler.pipeline import Compilation
from symgrad.compiler.plan.actions import Plan
from symgrad.compiler.schedule.fuse import fuse
from symgrad.compiler.schedule.regions import Cost, CostModel, Region, Tiling
from symgrad.compiler.schedule.stages import form_stages
from symgrad.compiler.schedule.statements import Buffer, Phases, Statement
from symgrad.compiler.schedule.tiling import UNTILED, TiledAxes, legal_tiled_axes
from symgrad.ir.graph import Node, Value
from symgrad.ir.primitives import Contraction
from symgrad.ir.step import Step
from symgrad.passes import simplify, thin_matmuls
from symgrad.passes.rewrite import RuleSet
from symgrad.runtime.native import Machine

# The rule left out would give a mean other code whenever the count is a power of two.
_RULES = RuleSet(rule for rule in simplify.RULES if rule.replace != simplify.divide_by_power_of_two)


@_RULES.on(Contraction)
def thin_matmul_as_loops(node: Node) -> Value | None:
    """A single matmul stays on the matmul kernel however small it is."""
    lhs, rhs = node.inputs
    is_single = math.prod(lhs.shape[:-2]) == 1
    if is_single and node.out.dtype.is_float and min(*lhs.shape[-2:], rhs.shape[-1]) > 1:
        return None
    return thin_matmuls.matmul_as_loops(node)


def plan_for_any_size(step: Step, machine: Machine) -> Plan:
    fuse_stages = functools.partial(fuse, model=CpuCosts(machine), group=_stages_apart)
    backend = replace(cpu_backend(machine), rules=_RULES, prepacks=False, fuse=fuse_stages)
    return Compilation(step, backend).plan


def _stages_apart(
    phases: Phases, model: CostModel, overwrites: Mapping[Buffer, Buffer]
) -> list[Region | Statement]:
    stages = [
        stage for phase in phases for stage in form_stages(phase, dict.fromkeys(phase, UNTILED))
    ]
    return [stage[0] if stage[0].is_control else _region(stage, model) for stage in stages]


def _region(stage: list[Statement], model: CostModel) -> Region:
    def tiling(tiled: TiledAxes) -> Tiling:
        cost = functools.reduce(Cost.plus, (model.cost(statement, tiled) for statement in stage))
        extent = tiled.extent(stage[0])
        return Tiling(model.time(cost, extent), extent, cost, dict.fromkeys(stage, tiled))

    best = tiling(UNTILED)
    if is_worth_sharing(best.cost):
        best = min(map(tiling, _shared_tilings(stage)), key=lambda option: option.time)
    return Region([stage], best, any_extent=True)


def _shared_tilings(stage: Sequence[Statement]) -> Iterator[TiledAxes]:
    legal = [set(legal_tiled_axes(statement)) for statement in stage[1:]]
    for tiled in legal_tiled_axes(stage[0]):
        if all(tiled in allowed for allowed in legal) and not _changes_the_form(stage, tiled):
            yield tiled


def _changes_the_form(stage: Sequence[Statement], tiled: TiledAxes) -> bool:
    """Whether it splits a short inner axis, or parts two that would otherwise be walked as one."""
    inner, outer = tiled.start, tiled.start - 1
    if inner == 0 or not stage[0].has_loop_body:
        return False
    return tiled.extent(stage[0]) <= SHORT or all(
        (outer in statement.reduction_axes) == (inner in statement.reduction_axes)
        and all(
            layout.merged_stride(outer, inner + 1) is not None for _, layout in statement.accesses
        )
        for statement in stage
    )
