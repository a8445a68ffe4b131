"""The fusion pass: from statements to regions, each of which becomes one kernel."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from symgrad.compiler.schedule.bufferize import Bufferized, Interface
from symgrad.compiler.schedule.regions import CostModel, Region, form_regions
from symgrad.compiler.schedule.reuse import reuse_outputs
from symgrad.compiler.schedule.statements import Buffer, Statement


class ControlFlow(NamedTuple):
    """A loop or a branch, with its bodies fused in their turn."""

    statement: Statement
    bodies: list[Fused]
    is_tiled: bool = False
    """Whether it is a loop round one region, whose tiles never read what other tiles wrote."""

    @property
    def stages(self) -> list[list[Statement]]:
        return [[self.statement]]


@dataclass(frozen=True)
class Fused(Interface):
    """A step as regions over buffers. The last two fields are as in `Bufferized`."""

    parts: list[Region | ControlFlow]
    prepacking: Fused | None = None
    fixed: set[Buffer] = field(default_factory=set)

    def escaping(self) -> set[Buffer]:
        """The buffers that are seen outside the part that writes them, or share their memory."""
        homes: dict[Buffer, Region | ControlFlow] = {}
        escaping = {*self.outputs, *self.updates}
        for part in self.parts:
            touched = [b for stage in part.stages for s in stage for b, _ in s.accesses]
            escaping.update(shared for b in touched if b.alias_of for shared in (b, b.alias_of))
            escaping.update(b for b in touched if homes.setdefault(b, part) is not part)
        return escaping


def fuse(ir: Bufferized, model: CostModel) -> Fused:
    def control_flow(statement: Statement) -> ControlFlow:
        return ControlFlow(statement, [fuse(b, model) for b in ir.bodies[statement.node]])

    regions = reuse_outputs(form_regions(ir.phases, model, ir.updates), ir.outputs, ir.updates)
    parts = [part if isinstance(part, Region) else control_flow(part) for part in regions]
    prepacking = fuse(ir.prepacking, model) if ir.prepacking else None
    interface = ir.arguments, ir.parameters, ir.outputs, ir.updates
    shapes = ir.output_shapes
    return Fused(
        *interface, parts, prepacking, ir.fixed, output_shapes=shapes, is_frugal=ir.is_frugal
    )
