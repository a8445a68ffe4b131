"""`scan`: a loop with a fixed trip count. Its gradient is another scan, run in reverse."""

from collections.abc import Mapping, Sequence
from typing import Any

from symgrad.ir.body import Body
from symgrad.ir.constraints import Typing
from symgrad.ir.graph import Attrs, Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.control import loop
from symgrad.passes.control.bodies import lowered, no_rule, typed
from symgrad.passes.control.large_carries import (
    scattered_rows,
    sunk_accumulators,
)
from symgrad.passes.control.loop_derivatives import LoopBody, adjoint_of, tangent_of
from symgrad.passes.control.rows import relate_rows, row_types


def _scan_types(t: Typing) -> None:
    relate_rows(t, t.attrs["bodies"][0], t.attrs["carries"], t.attrs["scanned"], t.attrs["length"])


def _typed_loop(node: Node) -> LoopBody:
    carries, scanned = node.attrs["carries"], node.attrs["scanned"]
    body = typed(node.attrs["bodies"][0], row_types(node.inputs, carries, scanned))
    return LoopBody(body, carries, scanned)


def _run(like: Node, loop: LoopBody, operands: Sequence[Value], reverse: bool) -> Sequence[Value]:
    """A scan with as many iterations as `like`."""
    body, carries, scanned = loop
    length = None if scanned else _length(like.inputs, **like.attrs)
    counts = {"carries": carries, "scanned": scanned, "length": length}
    return scan.outputs(*operands, bodies=(body,), reverse=reverse, **counts)


def _length(
    operands: Sequence[Value], carries: int, scanned: int, length: int | None, **_: Any
) -> int:
    found = operands[carries].shape[0] if scanned else length
    assert found is not None
    return found


def _pullback(node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    own, inputs, reverse = _typed_loop(node), node.inputs, node.attrs["reverse"]
    adjoint = adjoint_of(own, cotangents, wrt)
    if not (wanted := [*adjoint.carried, *adjoint.shared, *adjoint.rows]):
        return {}
    recording = Body(own.body.parameters, (*own.body.results, *adjoint.saved))
    history = _run(node, own._replace(body=recording), inputs, reverse)[len(node.outputs) :]
    operands = [
        *adjoint.start(
            {i: g for i, g in cotangents.items() if i < own.carries}, dict(enumerate(inputs))
        ),
        *(cotangents[index] for index in adjoint.seeded),
        *history,
        *(inputs[index] for index in (*own.rows, *adjoint.fixed)),
    ]
    return dict(zip(wanted, _run(node, adjoint.loop, operands, not reverse), strict=True))


def _pushforward(node: Node, tangents: Mapping[int, Value], _: Sequence[int]) -> dict[int, Value]:
    joint = tangent_of(_typed_loop(node), tangents)
    operands = joint.operands(dict(enumerate(node.inputs)), tangents)
    return joint.tangents(_run(node, joint.loop, operands, node.attrs["reverse"]))


def carried_state(attrs: Attrs) -> list[tuple[int, int]]:
    """The last of a loop's carried values are the variables that its body mutates."""
    return [
        (index, index) for index in range(attrs["carries"] - attrs["stateful"], attrs["carries"])
    ]


@composition(
    no_rule,
    _scan_types,
    output_count=lambda attrs: len(attrs["bodies"][0].results),
    pullback=_pullback,
    pushforward=_pushforward,
    state=carried_state,
    public=False,
    takes_complex=True,
)
def scan(
    *operands: Value,
    bodies: Any,
    carries: int,
    scanned: int,
    length: int | None = None,
    reverse: bool = False,
    stateful: int = 0,
    history: bool = False,
) -> Sequence[Value]:
    """As the primitive `loop`. `history` does nothing, but files of format 1 name it."""
    body = lowered(bodies[0], row_types(operands, carries, scanned))
    length = _length(operands, carries, scanned, length)
    sunk = sunk_accumulators(body, operands[:carries], length)
    extended = Body(body.parameters, body.results + sum(sunk.values(), ()))
    outputs = loop.outputs(
        *operands,
        bodies=(extended,),
        carries=carries,
        scanned=scanned,
        length=length,
        reverse=reverse,
    )
    results, stacks = [*outputs[: len(body.results)]], iter(outputs[len(body.results) :])
    for at, rows in sunk.items():
        results[at] = scattered_rows(operands[at], [next(stacks) for _ in rows])
    return results
