"""The products that no matrix kernel runs."""

import math

from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.reshaping import expand_dims
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.primitives import Contraction
from symgrad.passes.rewrite import RuleSet

RULES = RuleSet()
_SMALLEST_PRODUCT = 2048  # multiply-adds; fewer take less time than entering the matrix kernel


@RULES.on(Contraction)
def product_as_loops(node: Node) -> Value | None:
    """A thin or tiny product cannot fill a register tile, and as loops it fuses with more."""
    lhs, rhs = node.inputs
    (m, k), n = lhs.shape[-2:], rhs.shape[-1]
    summed = node.attrs.get("axes", ())
    work = m * n * k * math.prod(lhs.shape[axis] for axis in summed)
    if node.out.dtype.is_float and min(m, n, k) > 1 and work >= max(_SMALLEST_PRODUCT, 1):
        return None
    terms = expand_dims(lhs, -1) * expand_dims(rhs, -3)
    return reshape_to(reduce_sum(terms, (*summed, terms.ndim - 2)), node.out.shape)
