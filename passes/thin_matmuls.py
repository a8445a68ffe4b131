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
from symgrad.ir.sizes import is_symbolic, typical
from symgrad.passes.rewrite import RuleSet

RULES = RuleSet()
_SMALLEST_MATMUL = 1024  # multiply-adds; fewer take less time than entering the matrix kernel
_SMALLEST_MATVEC = 1024
_NARROWEST_MATRIX = 16  # a narrower one is hardly larger than the vectors that it multiplies


def is_matvec(node: Node) -> bool:
    """Whether it is a large product of a matrix and a vector, or a large outer product.

    Those of all a loop's iterations may be batched into one matmul.
    """
    if not isinstance(node.op, Contraction) or node.out.ndim != 2 or not node.out.dtype.is_float:
        return False
    lengths = [*node.inputs[0].shape, node.out.shape[1]]
    _, short, long = sorted(map(typical, lengths))
    return 1 in lengths and short >= _NARROWEST_MATRIX and short * long >= _SMALLEST_MATVEC


@RULES.on(Contraction, is_late=True)
def matvec_as_loops(node: Node) -> Value | None:
    return _as_loops(node) if is_matvec(node) else None


@RULES.on(Contraction)
def matmul_as_loops(node: Node) -> Value | None:
    """A thin or tiny matmul cannot fill a register tile, and fuses better as plain loops."""
    lhs, rhs = node.inputs
    (m, k), n = lhs.shape[-2:], rhs.shape[-1]
    summed = node.attrs.get("axes", ())
    work = m * n * k * math.prod(lhs.shape[axis] for axis in summed)
    # With symbolic lengths the kernel may cost a guard, and so a variant, which a slight gain
    # does not repay.
    least = _SMALLEST_MATMUL * (2 if is_symbolic(work) else 1)
    if node.out.dtype.is_float and 1 not in (m, n, k) and typical(work) >= max(least, 1):
        return None
    return None if is_matvec(node) else _as_loops(node)


def _as_loops(node: Node) -> Value:
    (lhs, rhs), summed = node.inputs, node.attrs.get("axes", ())
    terms = expand_dims(lhs, -1) * expand_dims(rhs, -3)
    return reshape_to(reduce_sum(terms, (*summed, terms.ndim - 2)), node.out.shape)
