"""`scan`: a loop with a fixed trip count. Its gradient is another scan, run in reverse."""

from collections.abc import Mapping, Sequence
from typing import Any

from symgrad.ir.body import Body, body_of
from symgrad.ir.constraints import Typing
from symgrad.ir.graph import Attrs, Node, Value, toposort
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import copy
from symgrad.ir.ops.control import loop
from symgrad.ir.ops.conversion import ensure_like, widen, zeros_like
from symgrad.passes.control.bodies import backward, floats, lowered, no_rule, typed
from symgrad.passes.control.large_carries import (
    reads_of_large_carries,
    scattered_rows,
    sunk_accumulators,
)
from symgrad.passes.control.rows import relate_rows, row_types


def _scan_types(t: Typing) -> None:
    (body,), carries = t.attrs["bodies"], t.attrs["carries"]
    if t.attrs["history"]:
        body = _with_history(body, carries)
    relate_rows(t, body, carries, t.attrs["scanned"], t.attrs["length"])


def _with_history(body: Body, carries: int) -> Body:
    return Body(body.parameters, body.results + body.parameters[:carries])


def _output_count(attrs: Attrs) -> int:
    return int(len(attrs["bodies"][0].results) + attrs["carries"] * attrs["history"])


def _carries_behind(body: Body, carries: int, seeded: Sequence[int]) -> list[int]:
    """The float carries that the `seeded` results depend on. A zero for another could give NaN."""
    live = set(seeded)
    while True:
        reached = {node.out for node in toposort(body.results[index] for index in live)}
        found = floats(
            body.parameters, (i for i in range(carries) if body.parameters[i] in reached)
        )
        if live.issuperset(found):
            return sorted(index for index in live if index < carries)
        live.update(found)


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


def _pullback(node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    """Each iteration recomputes its body from the carries that it began with."""
    inputs, carries, scanned = node.inputs, node.attrs["carries"], node.attrs["scanned"]
    own = typed(node.attrs["bodies"][0], row_types(inputs, carries, scanned))
    body = _with_history(own, carries)
    reads = reads_of_large_carries(own, carries)
    saving = {"bodies": (Body(own.parameters, own.results + reads),)} if reads else {}
    history = scan.outputs(*inputs, **{**node.attrs, **saving, "history": True})[len(own.results) :]

    behind = _carries_behind(body, carries, floats(node.outputs, cotangents))
    carried = [index for index in behind if not is_unchanged(body, index)]
    seeded = floats(node.outputs, (index for index in cotangents if index >= carries))
    rows = floats(inputs, (index for index in wrt if carries <= index < carries + scanned))
    # What every iteration sees whole gets a sum, in float32 at least: in float16, 2048 + 1 is 2048.
    shared = [index for index in behind if index not in carried]
    shared += floats(inputs, (index for index in wrt if index >= carries + scanned))
    step = backward(body, carried + seeded, carried + shared + rows, saved=reads)
    first, totals = len(carried), len(carried) + len(shared)

    def iteration(*parameters: Value) -> list[Value]:
        found = step(*parameters[:first], *parameters[totals:])
        terms = zip(parameters[first:totals], found[first:totals], strict=True)
        sums = [total + widen(term) for total, term in terms]
        return [*found[:first], *sums, *found[totals:]]

    def start(index: int) -> Value:
        return (
            cotangents[index]
            if index < carries and index in cotangents
            else zeros_like(inputs[index])
        )

    state = [*map(start, carried), *(widen(start(index)) for index in shared)]
    stacks = [
        *(cotangents[index] for index in seeded),
        *history,
        *inputs[carries : carries + scanned],
    ]
    operands = [*state, *stacks, *inputs[carries + scanned :]]
    if not state and not rows:
        return {}
    results = scan.outputs(
        *operands,
        bodies=(body_of(row_types(operands, totals, len(stacks)), iteration),),
        carries=totals,
        scanned=len(stacks),
        length=node.attrs["length"],
        reverse=not node.attrs["reverse"],
    )
    return dict(zip(carried + shared + rows, results, strict=True))


def carried_state(attrs: Attrs) -> list[tuple[int, int]]:
    """The last of a loop's carried values are the variables that its body mutates."""
    return [
        (index, index) for index in range(attrs["carries"] - attrs["stateful"], attrs["carries"])
    ]


@composition(
    no_rule,
    _scan_types,
    output_count=_output_count,
    pullback=_pullback,
    state=carried_state,
    public=False,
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
    """As the primitive `loop`. `history` adds the carried values that each iteration began with.

    The loop always records them, so that it merges with the one in its gradient. If nothing reads
    them they are pruned.
    """
    body = _with_history(lowered(bodies[0], row_types(operands, carries, scanned)), carries)
    length = operands[carries].shape[0] if scanned else length
    assert length is not None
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
    return results if history else results[: len(results) - carries]
