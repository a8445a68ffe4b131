"""The fusion pass: from a graph of primitives to regions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from symgrad.compiler.schedule.listing import Listing
from symgrad.compiler.schedule.prepacking import fixed_sources, marked, split_ahead
from symgrad.compiler.schedule.regions import CostModel, Phases, Region, form_regions
from symgrad.compiler.schedule.statements import Buffer, Statement
from symgrad.ir.attributes import attribute_text
from symgrad.ir.graph import Value
from symgrad.ir.ops.sources import constant, variable
from symgrad.ir.step import Step
from symgrad.ir.types import quoted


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
class Fused:
    """A step as regions over buffers."""

    arguments: list[Buffer]
    parameters: list[Buffer]
    outputs: list[Buffer]
    updates: dict[Buffer, Buffer]
    """From a parameter's next value to the parameter."""
    parts: list[Region | ControlFlow]
    prepacking: Fused | None = None
    """What runs ahead, and again only when a parameter that it reads has changed."""
    fixed: set[Buffer] = field(default_factory=set)
    """What the parts read that only a new prepacking changes."""

    def escaping(self) -> set[Buffer]:
        """The buffers that are seen outside the part that writes them."""
        homes: dict[Buffer, Region | ControlFlow] = {}
        escaping = {*self.outputs, *self.updates}
        for part in self.parts:
            touched = (b for stage in part.stages for each in stage for b, _ in each.accesses)
            escaping.update(b for b in touched if homes.setdefault(b, part) is not part)
        return escaping

    def __str__(self) -> str:
        return "\n".join(_Printer().lines(self))


Grouping = Callable[[Phases, CostModel, Mapping[Buffer, Buffer]], list[Region | Statement]]


def fuse(
    step: Step, model: CostModel, group: Grouping = form_regions, prepacks: bool = False
) -> Fused:
    listing = Listing(step)

    def buffers(values: Sequence[Value]) -> list[Buffer]:
        return [listing.sources.get(x) or Buffer(x.shape, x.dtype, x.node) for x in values]

    def control_flow(statement: Statement) -> ControlFlow:
        bodies = statement.node.attrs["bodies"]
        return ControlFlow(
            statement, [fuse(Step(b.parameters, (), b.results), model, group) for b in bodies]
        )

    parameters = buffers(step.parameters)
    count = len(step.outputs)
    updates = dict(zip(listing.results[count:], [parameters[i] for i in step.updated], strict=True))

    def parts(phases: Phases) -> list[Region | ControlFlow]:
        regions = group(phases, model, updates)
        return [each if isinstance(each, Region) else control_flow(each) for each in regions]

    interface = buffers(step.arguments), parameters, listing.results[:count], updates
    if not prepacks:
        return Fused(*interface, parts(listing.phases))
    statements = [statement for phase in listing.phases for statement in phase]
    sources = fixed_sources(statements, set(parameters).difference(updates.values()))
    ahead, kept, each_call = split_ahead(statements, sources, listing.results)
    fixed = sources.union(kept)
    phases = [
        [marked(each, fixed) for each in phase if each in each_call] for phase in listing.phases
    ]
    prepacking = Fused([], parameters, kept, {}, parts([ahead]))
    return Fused(*interface, parts(phases), prepacking, fixed)


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Buffer, str] = {}

    def _numbered(self, buffer: Buffer) -> str:
        return self._names.setdefault(buffer, f"%{len(self._names)}")

    def _name(self, buffer: Buffer) -> str:
        source = buffer.source
        if source is None or buffer in self._names:
            return self._numbered(buffer)
        if source.op is variable:
            return f"%{quoted(source.name)}"
        return attribute_text(source.attrs["array"]) if source.op is constant else source.op.name

    def _statement(self, statement: Statement) -> str:
        operands = ", ".join(self._name(buffer) for buffer, _ in statement.reads)
        results = ", ".join(f"{self._name(buffer)}: {buffer}" for buffer, _ in statement.writes)
        return f"{results} = {statement.op.name if statement.op else 'copy'}({operands})"

    def lines(self, fused: Fused) -> Iterator[str]:
        if fused.prepacking and fused.prepacking.parts:
            yield "prepack {"
            yield from (f"  {line}" for line in self.lines(fused.prepacking))
            yield "}"
        for part in fused.parts:
            yield from self._region(part) if isinstance(part, Region) else self._control(part)
        for new, old in fused.updates.items():
            yield f"update {self._name(old)} = {self._name(new)}"
        yield f"return {', '.join(map(self._name, fused.outputs))}"

    def _region(self, region: Region) -> Iterator[str]:
        extent = region.tiling.extent
        yield f"region, tiled over {extent} {{" if extent > 1 else "region {"
        for stage in region.stages:
            start, stop = region.tiling.tiled_axes[stage[0]]
            axes = [f"{n}{'*' * (start <= axis < stop)}" for axis, n in enumerate(stage[0].shape)]
            yield f"  stage [{', '.join(axes)}]"
            yield from (f"    {self._statement(statement)}" for statement in stage)
        yield "}"

    def _control(self, flow: ControlFlow) -> Iterator[str]:
        yield self._statement(flow.statement) + ", tile by tile" * flow.is_tiled
        for body in flow.bodies:
            yield f"  body({', '.join(map(self._numbered, body.arguments))}) {{"
            yield from (f"    {line}" for line in self.lines(body))
            yield "  }"
