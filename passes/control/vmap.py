"""`vmap`: a body applied to every row at once.

Its gradient maps the body's gradient. Differentiating the batched primitives instead would lose
the rules that operators have of their own.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from symgrad.ir.constraints import Typing
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.reductions import sum_
from symgrad.passes.batching import Batch, batch
from symgrad.passes.control.bodies import backward, floats, lowered, no_rule, typed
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


@composition(
    no_rule,
    _vmap_types,
    output_count=lambda attrs: len(attrs["bodies"][0].results),
    pullback=_pullback,
    public=False,
)
def vmap(*operands: Value, bodies: Any, mapped: int) -> list[Value]:
    """The body's results for each row of the first `mapped` operands, stacked."""
    size, body = operands[0].shape[0], lowered(bodies[0], row_types(operands, 0, mapped))
    batches = [Batch(value, index < mapped) for index, value in enumerate(operands)]
    return [result.stacked(size) for result in batch(body, batches, size)]
