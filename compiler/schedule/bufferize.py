"""Bufferisation: from a graph of values to statements that read and write buffers.

A temporary may be overwritten at its last use. So may an input that is *donated* to a result: a
parameter to its next value, a loop's carry to its next value, or a branch's operand to a result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from symgrad.compiler.schedule.in_place import ancestry, elidable_copies, elide_copies
from symgrad.compiler.schedule.listing import Listing
from symgrad.compiler.schedule.prepacking import fixed_sources, marked, split_ahead
from symgrad.compiler.schedule.statements import Access, Buffer, Phases, Statement
from symgrad.compiler.schedule.widened_weights import widen_at_each_use
from symgrad.ir.graph import Node, Value
from symgrad.ir.layout import Layout
from symgrad.ir.ops.barriers import milestone
from symgrad.ir.ops.control import loop
from symgrad.ir.primitives import Gather
from symgrad.ir.step import Step
from symgrad.ir.types import Ints

_MOST_PREPACKED = 1 << 25  # elements of frozen matrices


@dataclass(frozen=True)
class Interface:
    """The storage through which a step, or a body, meets its caller.

    A result that was written in place in a donated input is that very buffer.
    """

    arguments: list[Buffer]
    parameters: list[Buffer]
    outputs: list[Buffer]
    updates: dict[Buffer, Buffer]
    """From a parameter's next value to the parameter."""
    output_shapes: Sequence[Ints] = field(default=(), kw_only=True)
    """As the caller sees them. A reshaped value keeps the buffer of its source."""
    is_frugal: bool = field(default=False, kw_only=True)
    """Whether its order was chosen to save memory, by a limit or by checkpoints."""


@dataclass(frozen=True)
class Bufferized(Interface):
    phases: Phases
    bodies: dict[Node, list[Bufferized]] = field(default_factory=dict)
    """Those of each loop and branch."""
    prepacking: Bufferized | None = None
    """What runs ahead, and again only when a parameter that it reads has changed."""
    fixed: set[Buffer] = field(default_factory=set)
    """What the phases read that only a new prepacking changes."""


_Donations = dict[int, int]
"""From the position of a result to that of the input, among arguments and then parameters."""


def bufferize(step: Step, prepacks: bool = False, reads_halves: bool = False) -> Bufferized:
    first_update, first_parameter = len(step.outputs), len(step.arguments)
    wanted = {first_update + at: first_parameter + i for at, i in enumerate(step.updated)}
    (bufferized,), _ = _donating([_Draft(step, reads_halves, prepacks)], wanted)
    is_frugal = step.memory_limit is not None or milestone in step.operators
    return replace(bufferized, is_frugal=is_frugal)


def _donating(drafts: Sequence[_Draft], wanted: _Donations) -> tuple[list[Bufferized], _Donations]:
    """Makes the donations that work out in every draft. Half of one would corrupt its input."""
    donations = {y: x for y, x in wanted.items() if all(d.origin(y) == x for d in drafts)}
    while True:
        finished, worked = zip(*(draft.finish(donations) for draft in drafts), strict=True)
        kept = {y: x for y, x in donations.items() if all(y in positions for positions in worked)}
        if kept == donations:
            return [*finished], donations
        donations = kept


class _Draft:
    """A step's statements, before any copy is elided."""

    def __init__(self, step: Step, reads_halves: bool, prepacks: bool = False) -> None:
        listing, self._reads_halves = Listing(step, reads_halves), reads_halves

        def buffers(values: Sequence[Value]) -> list[Buffer]:
            return [listing.sources.get(x) or Buffer(x.shape, x.dtype, x.node) for x in values]

        self._step, self._results = step, listing.results
        self._arguments, self._parameters = buffers(step.arguments), buffers(step.parameters)
        self._inputs = [*self._arguments, *self._parameters]
        self._bodies: dict[Node, list[Bufferized]] = {}
        self._prepacking: Bufferized | None = None
        self._fixed: set[Buffer] = set()
        phases = self._without_prepacking(listing.phases) if prepacks else listing.phases
        self._phases = [[s for listed in phase for s in self._expanded(listed)] for phase in phases]
        self._copies = elidable_copies(self._phases, set(self._results))

    def _without_prepacking(self, phases: Phases) -> Phases:
        frozen = {b for at, b in enumerate(self._parameters) if at not in self._step.updated}
        phases, widened = widen_at_each_use(phases, frozen, self._results)
        statements = [statement for phase in phases for statement in phase]
        sources = fixed_sources(statements, frozen - _too_many_to_copy(statements, frozen))
        ahead, kept, each_call = split_ahead(statements, sources, [*self._results, *widened])
        self._prepacking = Bufferized([], self._parameters, kept, {}, [ahead])
        self._fixed = sources.union(kept)
        return [[marked(s, self._fixed) for s in phase if s in each_call] for phase in phases]

    def _expanded(self, statement: Statement) -> Iterator[Statement]:
        """Control flow whose bodies write in place becomes a copy, and then a write to the copy."""
        if not statement.is_control:
            yield statement
            return
        node, is_loop = statement.node, statement.op is loop
        steps = (Step(body.parameters, (), body.results) for body in node.attrs["bodies"])
        drafts = [_Draft(step, self._reads_halves) for step in steps]
        if not drafts:  # a callback, which writes nothing in place
            self._bodies[node] = []
            yield statement
            return
        if is_loop:
            wanted = {at: at for at in range(node.attrs["carries"])}
        else:
            claims = {drafts[0].origin(at): at for at in range(len(statement.writes))}
            wanted = {result: operand for operand, result in claims.items() if operand is not None}
        self._bodies[node], donations = _donating(drafts, wanted)
        reads, first = [*statement.reads], 0 if is_loop else 1  # after a branch's predicate
        for result, operand in donations.items():
            target = statement.writes[result]
            yield _whole_copy(node, reads[first + operand].buffer, target.buffer)
            reads[first + operand] = target
        yield replace(statement, reads=(*reads,))

    def origin(self, result: int) -> int | None:
        """The position of the input that a result is a partly overwritten copy of."""
        first = ancestry(self._results[result], self._copies)[-1]
        return self._inputs.index(first) if first.source and first in self._inputs else None

    def finish(self, donations: _Donations) -> tuple[Bufferized, set[int]]:
        """Also gives the positions of the results whose donation worked out."""
        donated = {b for at in donations for b in ancestry(self._results[at], self._copies)}
        copies = {
            new: old
            for new, old in self._copies.items()
            if new in donated or not (old.source or old in self._fixed)
        }
        phases, aliases = elide_copies(self._phases, copies, donated, set(self._parameters))
        results = [aliases.get(buffer, buffer).storage for buffer in self._results]
        count, updated = len(self._step.outputs), (self._parameters[i] for i in self._step.updated)
        updates = dict(zip(results[count:], updated, strict=True))
        interface = self._arguments, self._parameters, results[:count], updates
        worked = {y for y, x in donations.items() if results[y] is self._inputs[x]}
        rest = phases, self._bodies, self._prepacking, self._fixed
        shapes = [value.shape for value in self._step.outputs]
        return Bufferized(*interface, *rest, output_shapes=shapes), worked


def _too_many_to_copy(statements: Sequence[Statement], frozen: set[Buffer]) -> set[Buffer]:
    """The matrices of a large model. Its products of a few rows need them as they are stored."""
    computing = (statement for statement in statements if not isinstance(statement.op, Gather))
    read = {buffer for statement in computing for buffer, _ in statement.reads}
    matrices = {buffer for buffer in read & frozen if len(buffer.shape) == 2}
    return matrices if sum(buffer.size for buffer in matrices) > _MOST_PREPACKED else set()


def _whole_copy(node: Node, source: Buffer, target: Buffer) -> Statement:
    layout = Layout.dense(tuple(length for length in target.shape if length != 1))
    return Statement(node, None, layout.shape, (Access(source, layout),), (Access(target, layout),))
