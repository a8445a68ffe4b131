"""Zero propagation: finds the lowered values that are all zeros for every input.

Some zero gradients appear only when a `vjp` is expanded. For example, the gradient of `a @ b` with
respect to `a` does not depend on `a`. Later `vjp` nodes must not compute with such a zero.
"""

from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.arithmetic import add, chain, chain_both, negative, subtract
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.sources import constant
from symgrad.ir.primitives import Assembly, Gather, Scatter, View


class Zeros(set[Value]):
    """The values that are known to be all zeros."""

    def consider(self, node: Node) -> None:
        """Adds a primitive node's output if it is zero. Call this in topological order."""
        if node.op is constant:
            is_zero = node.out.size == 1 and not node.attrs["array"].any()
        elif node.op is chain_both:
            is_zero = not self.isdisjoint(node.inputs)
        else:
            causes = _zeroing_inputs(node)
            is_zero = bool(causes) and self.issuperset(causes)
        if is_zero:
            self.add(node.out)


def _zeroing_inputs(node: Node) -> tuple[Value, ...]:
    """The inputs that, if all zero, make the result zero.

    A multiplication or a matmul has none, since 0 * NaN is NaN.
    """
    op, inputs = node.op, node.inputs
    if op in (chain, negative, cast, reduce_sum) or isinstance(op, View | Gather):
        return inputs[:1]
    if op in (add, subtract) or isinstance(op, Assembly):
        return inputs
    if isinstance(op, Scatter):
        return inputs[0], inputs[-1]
    return inputs[1:] if op is where else ()
