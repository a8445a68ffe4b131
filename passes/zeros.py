"""Which lowered values are zero throughout, whatever the inputs.

A `vjp` often gives a zero that nothing could foresee before it was expanded: a product's gradient
does not depend on the factor that it is for. Later ones must not compute with that zero.
"""

from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.arithmetic import add, chain, negative, subtract
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.sources import constant
from symgrad.ir.primitives import Assembly, Gather, Scatter, View


class Zeros(set[Value]):
    def consider(self, node: Node) -> None:
        """Takes a primitive node, after those that it reads."""
        if node.op is constant:
            is_zero = node.out.size == 1 and not node.attrs["array"].any()
        else:
            causes = _zeroing_inputs(node)
            is_zero = bool(causes) and self.issuperset(causes)
        if is_zero:
            self.add(node.out)


def _zeroing_inputs(node: Node) -> tuple[Value, ...]:
    """Those that make the result zero if they all are. A product has none: 0 * NaN is NaN."""
    op, inputs = node.op, node.inputs
    if op in (chain, negative, cast, reduce_sum) or isinstance(op, View | Gather):
        return inputs[:1]
    if op in (add, subtract) or isinstance(op, Assembly):
        return inputs
    if isinstance(op, Scatter):
        return inputs[0], inputs[-1]
    return inputs[1:] if op is where else ()
