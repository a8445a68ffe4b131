"""`checkpoint`: a body whose gradient computes it again, instead of keeping what it computed."""

from collections.abc import Mapping, Sequence
from typing import Any

from symgrad.ir.constraints import Typing
from symgrad.ir.graph import Attrs, Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.barriers import barrier, milestone
from symgrad.ir.types import TensorType
from symgrad.passes.control.bodies import backward, floats, no_rule, relate, tangents_only, typed


def _checkpoint_types(t: Typing) -> None:
    relate((t.attrs["bodies"][0], [*t.inputs, *t.outputs]))


def _pullback(node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    """The gradient is a checkpoint itself, so higher derivatives keep nothing of it either."""
    seeded, wanted = floats(node.outputs, cotangents), floats(node.inputs, wrt)
    if not seeded or not wanted:
        return {}
    body = typed(node.attrs["bodies"][0], [x.type for x in (*node.inputs, *node.outputs)])
    seeds = [cotangents[index] for index in seeded]
    # The inputs tell apart checkpoints that have the same seeds, such as the terms of a sum.
    due = milestone(*seeds, *node.inputs)
    operands = [*seeds, *(barrier(x, due) for x in node.inputs)]
    results = checkpoint.outputs(*operands, bodies=(backward(body, seeded, wanted),))
    return dict(zip(wanted, results, strict=True))


def _pushforward(
    node: Node, tangents: Mapping[int, Value], wanted: Sequence[int]
) -> dict[int, Value]:
    body = typed(node.attrs["bodies"][0], [x.type for x in (*node.inputs, *node.outputs)])
    bodies = (tangents_only(body, [*tangents], wanted),)
    results = checkpoint.outputs(*node.inputs, *tangents.values(), bodies=bodies)
    return dict(zip(wanted, results, strict=True))


def _output_count(attrs: Attrs) -> int:
    return len(attrs["bodies"][0].results)


def _state(attrs: Attrs) -> list[tuple[int, int]]:
    """The variables that the body mutates are its first parameters and its last results."""
    first = _output_count(attrs) - attrs["stateful"]
    return [(index, first + index) for index in range(attrs["stateful"])]


@composition(
    no_rule,
    _checkpoint_types,
    output_count=_output_count,
    pullback=_pullback,
    pushforward=_pushforward,
    state=_state,
    public=False,
    takes_complex=True,
)
def checkpoint(
    *operands: Value, bodies: Any, stateful: int = 0, results: Sequence[TensorType]
) -> list[Value]:
    """The body's results."""
    return typed(bodies[0], [*(value.type for value in operands), *results])(*operands)
