"""`sweeps`: a while loop and its derivatives, as loops that hand tapes to one another.

The first sweep runs while a test holds. Each later one replays the tapes of the one before it, last
row first. A gradient appends the adjoints of all the sweeps, in reverse:

    S1 ... Sk   ->   S1 ... Sk  Ak ... A1

So the family is closed under both modes, and no tape is ever a value that needs a derivative.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from symgrad.ir.body import Body, body_of, placeholder
from symgrad.ir.constraints import Typing
from symgrad.ir.dtype_rules import tie_dtypes
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.control import loop
from symgrad.ir.ops.conversion import zeros
from symgrad.ir.ops.sources import constant
from symgrad.ir.shape_rules import tie_shapes
from symgrad.ir.types import Ints, TensorType
from symgrad.passes.control.bodies import no_rule, typed
from symgrad.passes.control.loop_derivatives import Adjoint, LoopBody, adjoint_of, tangent_of
from symgrad.passes.decompose import decompose

# It lets a replay count its iterations even if it needs none of the rows.
_TICK = TensorType((0,), DType.bool)


class Sweep(NamedTuple):
    loop: LoopBody
    operands: Sequence[Value]
    """Its first carries, and then its invariants."""

    @property
    def given(self) -> list[int]:
        """The positions of the parameters that `operands` are for."""
        return [i for i in range(len(self.loop.body.parameters)) if i not in self.loop.rows]


class Chain(NamedTuple):
    """Sweeps, with the test and the iteration limit of the first."""

    test: Body
    limit: int | None
    sweeps: Sequence[Sweep]

    def typed(self) -> Chain:
        found, rows = list[Sweep](), list[TensorType]()
        for (body, carries, _), operands in self.sweeps:
            types = [value.type for value in operands]
            body = typed(body, [*types[:carries], *rows, *types[carries:], *types[:carries]])
            found.append(Sweep(LoopBody(body, carries, len(rows)), operands))
            rows = [value.type for value in body.results[carries:]]
        test = typed(self.test, [value.type for value in found[0].operands])
        return Chain(test, self.limit, found)

    def run(self) -> list[Sequence[Value]]:
        """The last carries of each sweep."""
        outputs = sweeps.outputs(
            *(value for sweep in self.sweeps for value in sweep.operands),
            bodies=(self.test, *(sweep.loop.body for sweep in self.sweeps)),
            carried=self._carried,
            given=self._given,
            limit=self.limit,
        )
        return [outputs[span] for span in spans(self._carried)]

    def lowered(self) -> list[Value]:
        """The last carries of all the sweeps of a typed chain, from `loop` primitives."""
        finals, tapes = list[Value](), tuple[Value, ...]()
        for number, ((body, carries, _), operands) in enumerate(self.sweeps, start=1):
            if number < len(self.sweeps):
                body = Body(body.parameters, _inserted(body.results, carries, [zeros(*_TICK)]))
            if tapes:
                ticks = _inserted(body.parameters, carries, [placeholder(_TICK)])
                bodies = (Body(ticks, body.results).after(decompose),)
                inputs = _inserted(operands, carries, tapes)
                outputs = loop.outputs(*inputs, bodies=bodies, carries=carries, scanned=len(tapes))
            else:
                outputs = self._while(body, carries, operands)
            finals += outputs[:carries]
            tapes = outputs[carries:]
        return finals

    def _while(self, body: Body, carries: int, operands: Sequence[Value]) -> tuple[Value, ...]:
        """The primitive carries the test's result, an iteration count and the user's values."""

        def verdict(iterations: Value, values: Sequence[Value]) -> Value:
            (holds,) = self.test(*values)
            return holds if self.limit is None else holds & (iterations < self.limit)

        def iteration(_: Value, iterations: Value, *values: Value) -> list[Value]:
            results = body(*values)
            goes_on = verdict(iterations + 1, [*results[:carries], *values[carries:]])
            return decompose([goes_on, iterations + 1, *results])

        none_yet = constant(0, DType.int64)
        start = [verdict(none_yet, operands), none_yet, *operands]
        bodies = (body_of([value.type for value in start], iteration),)
        return loop.outputs(*start, bodies=bodies, carries=2 + carries)[2:]

    def pushed_forward(self, tangents: Mapping[int, Value]) -> dict[int, Value]:
        """A typed chain's forward rule. Positions count through all its operands or its results."""
        joints, grown, moving_rows = [], [], list[int]()
        for sweep, span in zip(self.sweeps, spans(self._given), strict=True):
            places = zip(sweep.given, range(span.start, span.stop), strict=True)
            own = {index: tangents[at] for index, at in places if at in tangents}
            carries = sweep.loop.carries
            joint = tangent_of(sweep.loop, [*own, *(carries + row for row in moving_rows)])
            moving_rows = [i - carries for i, moves in joint.results if moves and i >= carries]
            values = dict(zip(sweep.given, sweep.operands, strict=True))
            joints.append(joint)
            grown.append(Sweep(joint.loop, joint.operands(values, own)))
        pairs = zip(joints[0].parameters, grown[0].operands, strict=True)
        seen = [
            placeholder(x.type) if moves else self.test.parameters[i] for (i, moves), x in pairs
        ]
        finals = Chain(Body((*seen,), self.test.results), self.limit, grown).run()
        return {
            span.start + index: tangent
            for joint, values, span in zip(joints, finals, spans(self._carried), strict=True)
            for index, tangent in joint.tangents(values).items()
        }

    def pulled_back(self, cotangents: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
        """A typed chain's gradient rule, with positions as for `pushed_forward`."""
        parts = [*zip(self.sweeps, spans(self._given), spans(self._carried), strict=True)]
        adjoints, starts, seeded_rows = list[Adjoint](), list[list[Value]](), list[int]()
        for sweep, given, results in reversed(parts):
            carries = sweep.loop.carries
            own = {
                i: cotangents[results.start + i]
                for i in range(carries)
                if results.start + i in cotangents
            }
            wanted = [index for at, index in enumerate(sweep.given, given.start) if at in wrt]
            seeded = [*own, *(carries + row for row in seeded_rows)]
            adjoint = adjoint_of(sweep.loop, seeded, [*wanted, *sweep.loop.rows])
            seeded_rows = [index - carries for index in adjoint.rows]
            values = dict(zip(sweep.given, sweep.operands, strict=True))
            adjoints.insert(0, adjoint)
            starts.insert(0, [*adjoint.start(own, values), *(values[i] for i in adjoint.fixed)])

        # Each sweep passes on the histories of those before it, until their adjoints take them.
        recording, replaying, passing = list[Sweep](), list[Sweep](), list[TensorType]()
        for sweep, adjoint, start in zip(self.sweeps, adjoints, starts, strict=True):
            history = [*adjoint.saved, *(sweep.loop.body.parameters[i] for i in sweep.loop.rows)]
            recorder = _passing_on(sweep.loop, sweep.loop.rows.stop, passing, history)
            recording.append(Sweep(recorder, sweep.operands))
            after_seeds = adjoint.loop.carries + len(adjoint.seeded)
            replaying.insert(0, Sweep(_passing_on(adjoint.loop, after_seeds, passing), start))
            passing += [value.type for value in history]
        finals = Chain(self.test, self.limit, [*recording, *replaying]).run()

        found = {}
        for (sweep, given, _), adjoint, sums in zip(parts, adjoints, finals[::-1], strict=False):
            for index, g in zip([*adjoint.carried, *adjoint.shared], sums, strict=True):
                found[given.start + sweep.given.index(index)] = g
        return found

    @property
    def _given(self) -> list[int]:
        return [len(sweep.operands) for sweep in self.sweeps]

    @property
    def _carried(self) -> list[int]:
        return [sweep.loop.carries for sweep in self.sweeps]


def spans(counts: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(counts, initial=0))]


def _inserted(values: Sequence[Value], at: int, new: Sequence[Value]) -> tuple[Value, ...]:
    return (*values[:at], *new, *values[at:])


def _passing_on(
    loop: LoopBody, at: int, types: Sequence[TensorType], also: Sequence[Value] = ()
) -> LoopBody:
    """The loop with more rows from position `at`, which it records again, followed by `also`."""
    (body, carries, scanned), rows = loop, [*map(placeholder, types)]
    grown = Body(_inserted(body.parameters, at, rows), (*body.results, *rows, *also))
    return LoopBody(grown, carries, scanned + len(rows))


def _chain(
    operands: Sequence[Value], bodies: Sequence[Body], carried: Ints, given: Ints, limit: int | None
) -> Chain:
    parts = zip(bodies[1:], carried, spans(given), strict=True)
    found = [Sweep(LoopBody(body, carries, 0), operands[span]) for body, carries, span in parts]
    return Chain(bodies[0], limit, found).typed()


def _like_the_carries(t: Typing) -> None:
    parts = zip(spans(t.attrs["given"]), t.attrs["carried"], strict=True)
    firsts = (slot for span, carries in parts for slot in t.inputs[span][:carries])
    for first, last in zip(firsts, t.outputs, strict=True):
        tie_shapes(first, last)
        tie_dtypes(first, last)


@composition(
    no_rule,
    _like_the_carries,
    output_count=lambda attrs: sum(attrs["carried"]),
    pullback=lambda node, g, wrt: _chain(node.inputs, **node.attrs).pulled_back(g, wrt),
    pushforward=lambda node, t, _: _chain(node.inputs, **node.attrs).pushed_forward(t),
    public=False,
    takes_complex=True,
)
def sweeps(
    *operands: Value, bodies: Any, carried: Ints, given: Ints, limit: int | None = None
) -> list[Value]:
    """The last carries of each sweep. The bodies are the test and then the sweeps'.

    Each sweep takes the next `given` operands, of which the first `carried` are its carries.
    """
    return _chain(operands, bodies, carried, given, limit).lowered()
