"""`custom_gradient`: values whose gradient is a body of the user's."""

from collections.abc import Mapping, Sequence
from typing import Any

from symgrad.ir.constraints import Typing
from symgrad.ir.dtype_rules import tie_dtypes
from symgrad.ir.graph import Node, Value, transform
from symgrad.ir.op import composition
from symgrad.ir.ops.conversion import zeros_like
from symgrad.ir.origin import Phase, suffixed
from symgrad.ir.shape_rules import tie_shapes
from symgrad.passes.control.bodies import no_rule, relate, typed


def _types(t: Typing) -> None:
    for pair in zip(t.inputs, t.outputs, strict=False):
        tie_shapes(*pair)
        tie_dtypes(*pair)
    first, outer = len(t.outputs), len(t.outputs) + t.attrs["count"]
    own = [*t.outputs] * (1 + t.attrs["uses_output"])
    relate((t.attrs["bodies"][0], [*own, *t.inputs[outer:], *t.inputs[first:outer]]))


def _pullback(node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    first, outer = len(node.outputs), len(node.outputs) + node.attrs["count"]
    seeds = (cotangents[y.index] if y.index in cotangents else zeros_like(y) for y in node.outputs)
    arguments = [*seeds, *node.outputs * node.attrs["uses_output"], *node.inputs[outer:]]
    body = typed(node.attrs["bodies"][0], [x.type for x in (*arguments, *node.inputs[first:outer])])

    def marked(inner: Node, inputs: list[Value]) -> Sequence[Value]:
        origin = inner.origin.in_phase(Phase.custom_backward)
        return inner.clone(inputs, name=suffixed(inner.name, "_backward"), origin=origin).outputs

    return dict(enumerate(transform(body(*arguments), marked, set(arguments)), start=first))


@composition(
    no_rule,
    _types,
    output_count=lambda attrs: attrs["values"],
    pullback=_pullback,
    modes_differ=True,  # the rule might clip
    takes_gradient=lambda attrs, index: 0 <= index - attrs["values"] < attrs["count"],
    public=False,
    takes_complex=True,
)
def custom_gradient(
    *operands: Value, bodies: Any, count: int, uses_output: bool = False, values: int = 1
) -> Sequence[Value]:
    """The first `values` operands. The body gives the gradients of the next `count`.

    It takes the cotangents, this node's own results if it `uses_output`, and the other operands.
    """
    return operands[:values]
