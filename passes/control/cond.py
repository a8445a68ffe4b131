"""`cond`: a choice between two bodies. Its gradient is the same choice between theirs."""

from collections.abc import Mapping, Sequence
from typing import Any

from symgrad.ir.constraints import Typing
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Attrs, Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.control import branch
from symgrad.ir.types import TensorType
from symgrad.passes.control.bodies import (
    backward,
    floats,
    lowered,
    no_rule,
    relate,
    tangents_only,
    typed,
)


def _cond_types(t: Typing) -> None:
    predicate, *operands = t.inputs
    predicate.unify_shape(())
    relate(*((body, [*operands, *t.outputs]) for body in t.attrs["bodies"]))
    predicate.wanted = DType.bool


def _pullback(node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    predicate, *operands = node.inputs
    seeded, wanted = floats(node.outputs, cotangents), floats(node.inputs, wrt)
    if not wanted:
        return {}
    types = [value.type for value in (*operands, *node.outputs)]
    among = [index - 1 for index in wanted]
    bodies = tuple(backward(typed(body, types), seeded, among) for body in node.attrs["bodies"])
    results = cond.outputs(
        predicate, *(cotangents[index] for index in seeded), *operands, bodies=bodies
    )
    return dict(zip(wanted, results, strict=True))


def _pushforward(
    node: Node, tangents: Mapping[int, Value], wanted: Sequence[int]
) -> dict[int, Value]:
    types = [value.type for value in (*node.inputs[1:], *node.outputs)]
    wrt = [index - 1 for index in tangents]
    bodies = tuple(tangents_only(typed(body, types), wrt, wanted) for body in node.attrs["bodies"])
    results = cond.outputs(*node.inputs, *tangents.values(), bodies=bodies)
    return dict(zip(wanted, results, strict=True))


def _output_count(attrs: Attrs) -> int:
    return len(attrs["bodies"][0].results)


def _state(attrs: Attrs) -> list[tuple[int, int]]:
    """The variables that the bodies mutate are their first parameters and their last results."""
    first = _output_count(attrs) - attrs["stateful"]
    return [(1 + index, first + index) for index in range(attrs["stateful"])]


@composition(
    no_rule,
    _cond_types,
    output_count=_output_count,
    pullback=_pullback,
    pushforward=_pushforward,
    state=_state,
    public=False,
    takes_complex=True,
)
def cond(
    *operands: Value, bodies: Any, stateful: int = 0, results: Sequence[TensorType]
) -> Sequence[Value]:
    """As the primitive `branch`."""
    types = [*(value.type for value in operands[1:]), *results]
    return branch.outputs(*operands, bodies=tuple(lowered(body, types) for body in bodies))
