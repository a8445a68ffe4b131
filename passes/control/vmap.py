"""`vmap`: a body applied to every row at once.

Its gradient maps the body's gradient. Differentiating the batched primitives instead would lose
the rules that operators have of their own.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from symgrad.ir.body import Body
from symgrad.ir.constraints import Typing
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.reductions import sum_
from symgrad.passes.batching import Batch, batch
from symgrad.passes.control.bodies import backward, floats, lowered, no_rule, tangents_only, typed
from symgrad.passes.control.rows import relate_rows, row_types


def _vmap_types(t: Typing) -> None:
    relate_rows(t, t.attrs["bodies"][0], 0, t.attrs["mapped"])


def _pullback(node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    mapped = node.attrs["mapped"]
    seeded, wanted = floats(node.outputs, cotangents), floats(node.inputs, wrt)
    if not wanted:
        return {}
    body = backward(
        typed(node.attrs["bodies"][0], row_types(node.inputs, 0, mapped)), seeded, wanted
    )
    seeds = [cotangents[index] for index in seeded]
    found = vmap.outputs(*seeds, *node.inputs, bodies=(body,), mapped=len(seeds) + mapped)
    return {i: g if i < mapped else sum_(g, 0) for i, g in zip(wanted, found, strict=True)}


def _pushforward(
    node: Node, tangents: Mapping[int, Value], wanted: Sequence[int]
) -> dict[int, Value]:
    mapped = node.attrs["mapped"]
    own = typed(node.attrs["bodies"][0], row_types(node.inputs, 0, mapped))
    body, operands = tangents_only(own, [*tangents], wanted), [*node.inputs, *tangents.values()]
    is_mapped = [index < mapped for index in (*range(len(node.inputs)), *tangents)]
    order = sorted(range(len(operands)), key=lambda index: not is_mapped[index])
    body = Body(tuple(body.parameters[index] for index in order), body.results)
    results = vmap.outputs(*(operands[i] for i in order), bodies=(body,), mapped=sum(is_mapped))
    return dict(zip(wanted, results, strict=True))


@composition(
    no_rule,
    _vmap_types,
    output_count=lambda attrs: len(attrs["bodies"][0].results),
    pullback=_pullback,
    pushforward=_pushforward,
    public=False,
    takes_complex=True,
)
def vmap(*operands: Value, bodies: Any, mapped: int) -> list[Value]:
    """The body's results for each row of the first `mapped` operands, stacked."""
    size, body = operands[0].shape[0], lowered(bodies[0], row_types(operands, 0, mapped))
    batches = [Batch(value, index < mapped) for index, value in enumerate(operands)]
    return [result.stacked(size) for result in batch(body, batches, size)]
