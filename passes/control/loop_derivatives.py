"""Both derivatives of one iteration, whichever loop repeats it.

A loop body takes its carries, a row of each stack and the invariants. It gives the next carries and
a row of each further output. Positions count through those parameters, or through those results.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from symgrad.ir.body import Body, body_of
from symgrad.ir.graph import Value, toposort
from symgrad.ir.ops.arithmetic import copy
from symgrad.ir.ops.conversion import ensure_like, widen, zeros_like
from symgrad.ir.types import TensorType
from symgrad.passes.control.bodies import backward, floats, forward
from symgrad.passes.control.large_carries import reads_of_large_carries
from symgrad.passes.forward import reached


class LoopBody(NamedTuple):
    body: Body
    carries: int
    scanned: int

    @property
    def rows(self) -> range:
        """The positions of the parameters that are rows."""
        return range(self.carries, self.carries + self.scanned)


def is_unchanged(body: Body, index: int) -> bool:
    """Whether a loop's body hands a carried value on as it came, if only through inner loops."""
    value = body.results[index]
    while True:
        node, at = value.node, value.index
        is_carried = at < node.attrs.get("carries", 0)
        if node.op in (ensure_like, copy) or (
            is_carried and is_unchanged(node.attrs["bodies"][-1], at)
        ):
            value = node.inputs[at]
        else:
            return value is body.parameters[index]


class Tangent(NamedTuple):
    """A loop that computes tangents beside the values, and so keeps no tape."""

    loop: LoopBody
    parameters: list[tuple[int, bool]]
    """For each, the position of the original's that it follows, and whether it is a tangent."""
    results: list[tuple[int, bool]]

    def operands(self, values: Mapping[int, Value], tangents: Mapping[int, Value]) -> list[Value]:
        """The operands that stand for some of the original's, given the tangents of some."""
        return [
            tangents.get(index, zeros_like(values[index])) if is_tangent else values[index]
            for index, is_tangent in self.parameters
            if index in values
        ]

    def tangents(self, outputs: Sequence[Value]) -> dict[int, Value]:
        """The tangents among its first outputs, by the position of the original's."""
        pairs = zip(self.results, outputs, strict=False)
        return {index: value for (index, is_tangent), value in pairs if is_tangent}


def tangent_of(loop: LoopBody, moved: Collection[int]) -> Tangent:
    """The forward derivative of a typed loop, whose operands at the positions `moved` have one."""
    (body, carries, _), wrt = loop, set(moved)
    nodes = toposort(body.results)
    while True:  # fixed point: a carry has a tangent if it does after any number of iterations
        active = reached(nodes, (body.parameters[index] for index in wrt))
        wanted = {index for index, result in enumerate(body.results) if result in active}
        if wrt.issuperset(carried := {index for index in wanted if index < carries}):
            break
        wrt |= carried
    wanted |= {index for index in wrt if index < carries}
    both = forward(body, sorted(wrt), sorted(wanted))

    def grouped(values: Sequence[Value], tangents: set[int]) -> dict[tuple[int, bool], Value]:
        """Each tangent follows its value, so carries, rows and invariants each stay together."""
        roles = [(index, False) for index in range(len(values) - len(tangents))]
        roles += [(index, True) for index in sorted(tangents)]
        return dict(sorted(zip(roles, values, strict=True), key=lambda pair: pair[0]))

    parameters, results = grouped(both.parameters, wrt), grouped(both.results, wanted)
    joint = LoopBody(
        Body((*parameters.values(),), (*results.values(),)),
        carries=sum(index < carries for index, _ in parameters),
        scanned=sum(index in loop.rows for index, _ in parameters),
    )
    return Tangent(joint, [*parameters], [*results])


class Adjoint(NamedTuple):
    """A loop's gradient: a loop in the other direction, which recomputes each iteration.

    It carries the cotangents of `carried` and then the sums for `shared`. It scans the cotangents
    of the rows `seeded`, then the `saved` values, then the original's rows. Its invariants are the
    operands `fixed`. Its rows are the cotangents of the original's `rows`.
    """

    loop: LoopBody
    saved: tuple[Value, ...]
    """The values of the original body that the forward loop must record."""
    carried: list[int]
    shared: list[int]
    seeded: list[int]
    rows: list[int]
    fixed: list[int]

    def start(self, cotangents: Mapping[int, Value], operands: Mapping[int, Value]) -> list[Value]:
        """Its first carries, from the original's operands and its last carries' cotangents."""
        state = [
            cotangents.get(index, zeros_like(operands[index]))
            for index in (*self.carried, *self.shared)
        ]
        return [*state[: len(self.carried)], *map(widen, state[len(self.carried) :])]


def adjoint_of(loop: LoopBody, seeded: Iterable[int], wrt: Collection[int]) -> Adjoint:
    """The gradient of a typed loop's results `seeded`, for its operands `wrt`."""
    (body, carries, _), seeded = loop, floats(loop.body.results, seeded)
    invariants = range(loop.rows.stop, len(body.parameters))
    constant = [index for index in range(carries) if is_unchanged(body, index)]
    changing = [index for index in range(carries) if index not in constant]
    behind = _carries_behind(body, carries, seeded)
    carried = [index for index in behind if index in changing]
    shared = [index for index in behind if index in constant]
    shared += floats(body.parameters, (index for index in invariants if index in wrt))
    rows = floats(body.parameters, (index for index in loop.rows if index in wrt))
    seeded = [index for index in seeded if index >= carries]
    reads = reads_of_large_carries(body, carries)
    step = backward(body, carried + seeded, carried + shared + rows, saved=reads)
    order = [*changing, *loop.rows, *constant, *invariants]
    first, totals = len(carried), len(carried) + len(shared)

    def iteration(*parameters: Value) -> list[Value]:
        split = len(parameters) - len(order)
        own = dict(zip(order, parameters[split:], strict=True))
        found = step(*parameters[:first], *parameters[totals:split], *(own[i] for i in sorted(own)))
        terms = zip(parameters[first:totals], found[first:totals], strict=True)
        return [*found[:first], *(total + widen(term) for total, term in terms), *found[totals:]]

    saved = (*reads, *(body.parameters[index] for index in changing))
    types = [
        *(body.results[index].type for index in carried),
        # Sums are in float32 at least: in float16, 2048 + 1 is 2048.
        *(TensorType(x.shape, x.dtype.widened) for x in (body.parameters[i] for i in shared)),
        *(body.results[index].type for index in seeded),
        *(value.type for value in reads),
        *(body.parameters[index].type for index in order),
    ]
    adjoint = LoopBody(body_of(types, iteration), totals, len(seeded) + len(saved) + loop.scanned)
    return Adjoint(adjoint, saved, carried, shared, seeded, rows, [*constant, *invariants])


def _carries_behind(body: Body, carries: int, seeded: Sequence[int]) -> list[int]:
    """The float carries that the `seeded` results depend on. A zero for another could give NaN."""
    live = set(seeded)
    while True:
        used = {node.out for node in toposort(body.results[index] for index in live)}
        found = floats(body.parameters, (i for i in range(carries) if body.parameters[i] in used))
        if live.issuperset(found):
            return sorted(index for index in live if index < carries)
        live.update(found)
