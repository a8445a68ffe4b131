"""Bufferisation: from a graph of values to statements that read and write buffers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from symgrad.compiler.schedule.listing import Listing
from symgrad.compiler.schedule.prepacking import fixed_sources, marked, split_ahead
from symgrad.compiler.schedule.statements import Buffer, Phases
from symgrad.ir.graph import Node, Value
from symgrad.ir.step import Step


@dataclass(frozen=True)
class Interface:
    """The buffers through which a step, or a body, meets its caller."""

    arguments: list[Buffer]
    parameters: list[Buffer]
    outputs: list[Buffer]
    updates: dict[Buffer, Buffer]
    """From a parameter's next value to the parameter."""


@dataclass(frozen=True)
class Bufferized(Interface):
    phases: Phases
    bodies: dict[Node, list[Bufferized]] = field(default_factory=dict)
    """Those of each loop and branch."""
    prepacking: Bufferized | None = None
    """What runs ahead, and again only when a parameter that it reads has changed."""
    fixed: set[Buffer] = field(default_factory=set)
    """What the phases read that only a new prepacking changes."""


def bufferize(step: Step, prepacks: bool = False) -> Bufferized:
    listing = Listing(step)

    def buffers(values: Sequence[Value]) -> list[Buffer]:
        return [listing.sources.get(x) or Buffer(x.shape, x.dtype, x.node) for x in values]

    parameters, count = buffers(step.parameters), len(step.outputs)
    updates = dict(zip(listing.results[count:], [parameters[i] for i in step.updated], strict=True))
    interface = buffers(step.arguments), parameters, listing.results[:count], updates
    statements = [statement for phase in listing.phases for statement in phase]
    bodies = {
        node: [bufferize(Step(body.parameters, (), body.results)) for body in node.attrs["bodies"]]
        for node in (statement.node for statement in statements if statement.is_control)
    }
    if not prepacks:
        return Bufferized(*interface, listing.phases, bodies)
    sources = fixed_sources(statements, set(parameters).difference(updates.values()))
    ahead, kept, each_call = split_ahead(statements, sources, listing.results)
    fixed = sources.union(kept)
    phases = [[marked(s, fixed) for s in phase if s in each_call] for phase in listing.phases]
    return Bufferized(
        *interface, phases, bodies, Bufferized([], parameters, kept, {}, [ahead]), fixed
    )
