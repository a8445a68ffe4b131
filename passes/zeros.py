"""Zero propagation: finds the lowered values that are all zeros for every input.

Some zero gradients appear only when a `vjp` is expanded. For example, the gradient of `a @ b` with
respect to `a` does not depend on `a`. Later `vjp` nodes must not compute with such a zero.
"""

import numpy as np

from symgrad.ir.dtypes import Array
from symgrad.ir.evaluate import evaluate_node
from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.arithmetic import add, chain, chain_both, negative, subtract
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.parts import paired, part
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.views import reshape_to, slice_
from symgrad.ir.primitives import Assembly, Gather, Scatter, View
from symgrad.ir.sizes import is_symbolic


class Zeros(set[Value]):
    """The values that are known to be all zeros."""

    LARGEST_CONSTANT = 16
    """Views of a constant are followed, up to this many elements, as they may pick its zeros."""

    def __init__(self) -> None:
        self._constants: dict[Value, Array] = {}

    def consider(self, node: Node) -> None:
        """Adds a primitive node's output if it is zero. Call this in topological order."""
        if (array := self._elements(node)) is not None:
            self._constants[node.out], is_zero = array, not np.count_nonzero(array)
        elif node.op is chain_both:
            is_zero = not self.isdisjoint(node.inputs)
        else:
            causes = _zeroing_inputs(node)
            is_zero = bool(causes) and self.issuperset(causes)
        if is_zero:
            self.add(node.out)

    def _elements(self, node: Node) -> Array | None:
        if node.op is constant:
            array: Array = node.attrs["array"]
            return array if 0 < array.size <= self.LARGEST_CONSTANT else None
        if node.op not in (slice_, reshape_to) or is_symbolic(node.attrs):
            return None
        source = self._constants.get(node.inputs[0])
        return None if source is None else evaluate_node(node, [source])[0]


def _zeroing_inputs(node: Node) -> tuple[Value, ...]:
    """The inputs that, if all zero, make the result zero.

    A multiplication or a matmul has none, since 0 * NaN is NaN.
    """
    op, inputs = node.op, node.inputs
    if op in (chain, negative, cast, reduce_sum, part) or isinstance(op, View | Gather):
        return inputs[:1]
    if op in (add, subtract, paired) or isinstance(op, Assembly):
        return inputs
    if isinstance(op, Scatter):
        return inputs[0], inputs[-1]
    return inputs[1:] if op is where else ()
