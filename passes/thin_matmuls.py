"""Lowers matmuls that do not suit the matrix kernel to a broadcast multiply and a sum.

Those are the non-float ones, the tiny ones, and those in which m, n or k is 1.

    a @ b  ->  sum(a[:, :, None] * b[None, :, :], axis=1)
"""

import math

from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.reshaping import expand_dims
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.primitives import Contraction
from symgrad.ir.sizes import typical
from symgrad.passes.rewrite import RuleSet

RULES = RuleSet()
_SMALLEST_MATMUL = 2048  # multiply-adds; fewer take less time than entering the matrix kernel


@RULES.on(Contraction)
def matmul_as_loops(node: Node) -> Value | None:
    """A thin or tiny matmul cannot fill a register tile, and fuses better as plain loops."""
    lhs, rhs = node.inputs
    (m, k), n = lhs.shape[-2:], rhs.shape[-1]
    summed = node.attrs.get("axes", ())
    work = m * n * k * math.prod(lhs.shape[axis] for axis in summed)
    if node.out.dtype.is_float and 1 not in (m, n, k) and typical(work) >= max(_SMALLEST_MATMUL, 1):
        return None
    terms = expand_dims(lhs, -1) * expand_dims(rhs, -3)
    return reshape_to(reduce_sum(terms, (*summed, terms.ndim - 2)), node.out.shape)
