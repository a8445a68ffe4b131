"""`custom_gradient`: a value whose gradient is a body of the user's."""

from collections.abc import Mapping, Sequence
from typing import Any

from symgrad.ir.constraints import Typing
from symgrad.ir.dtype_rules import same_dtype
from symgrad.ir.graph import Node, Value, transform
from symgrad.ir.op import composition
from symgrad.ir.origin import Phase, suffixed
from symgrad.ir.shape_rules import tie_shapes
from symgrad.passes.control.bodies import no_rule, relate, typed


def _types(t: Typing) -> None:
    tie_shapes(t.inputs[0], t.out)
    same_dtype(t)
    outer = 1 + t.attrs["count"]
    own = [t.out] * (1 + t.attrs["uses_output"])
    relate((t.attrs["bodies"][0], [*own, *t.inputs[outer:], *t.inputs[1:outer]]))


def _pullback(node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    outer = 1 + node.attrs["count"]
    arguments = [cotangents[0], *[node.out] * node.attrs["uses_output"], *node.inputs[outer:]]
    body = typed(node.attrs["bodies"][0], [x.type for x in (*arguments, *node.inputs[1:outer])])

    def marked(inner: Node, inputs: list[Value]) -> Sequence[Value]:
        origin = inner.origin.in_phase(Phase.custom_backward)
        return inner.clone(inputs, name=suffixed(inner.name, "_backward"), origin=origin).outputs

    return dict(enumerate(transform(body(*arguments), marked, set(arguments)), start=1))


@composition(
    no_rule,
    _types,
    pullback=_pullback,
    modes_differ=True,  # the rule might clip
    takes_gradient=lambda attrs, index: 0 < index <= attrs["count"],
    public=False,
    takes_complex=True,
)
def custom_gradient(*operands: Value, bodies: Any, count: int, uses_output: bool = False) -> Value:
    """The first operand. The body gives the gradients of the next `count`.

    It takes the cotangent, this node's own result if it `uses_output`, and the remaining operands.
    """
    return operands[0]
