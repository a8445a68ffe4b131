"""Lowers matmuls that do not suit the matrix kernel to a broadcast multiply and a sum.

Those are the non-float ones, the tiny ones, and those in which m, n or k is 1.

    a @ b  ->  sum(a[:, :, None] * b[None, :, :], axis=1)
"""

import math

from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.arithmetic import multiply
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.ops.windows import product_term
from symgrad.ir.primitives import Contraction
from symgrad.ir.sizes import is_symbolic, typical
from symgrad.passes.rewrite import RuleSet

RULES = RuleSet()
_SMALLEST_MATMUL = 1024  # multiply-adds; fewer take less time than entering the matrix kernel
_SMALLEST_MATVEC = 1024
_NARROWEST_MATRIX = 16  # a narrower one is hardly larger than the vectors that it multiplies
_FEW_ROWS = 8
SMALLEST_STREAM = 1 << 15  # elements; the matrix kernel reads a smaller operand from cache
_SHALLOWEST_STREAM = 64  # shorter sums would be outweighed by storing their results


def is_matvec(node: Node) -> bool:
    """Whether it is a large product of a matrix and a vector, or a large outer product.

    Those of all a loop's iterations may be batched into one matmul.
    """
    is_plain = isinstance(node.op, Contraction) and node.out.ndim == 2
    return is_plain and 1 in _lengths(node) and _has_large_matrix(node)


def has_few_rows(node: Node) -> bool:
    """Whether a matmul has so few rows, or columns, that to read the other operand is its cost."""
    m, k, n = map(typical, _lengths(node))
    is_plain = all(length == 1 for length in node.inputs[0].shape[:-2])
    is_large = k >= _SHALLOWEST_STREAM and k * max(m, n) >= SMALLEST_STREAM
    return min(m, n) <= _FEW_ROWS and is_plain and is_large and _has_large_matrix(node)


@RULES.on(Contraction, is_late=True)
def matvec_as_loops(node: Node) -> Value | None:
    return as_loops(node) if is_matvec(node) else None


@RULES.on(Contraction)
def matmul_as_loops(node: Node) -> Value | None:
    """A thin or tiny matmul cannot fill a register tile, and fuses better as plain loops."""
    lhs, (m, k, n) = node.inputs[0], _lengths(node)
    if lhs.dtype is not node.out.dtype:  # the back end has chosen an integer kernel for it
        return None
    summed = node.attrs.get("axes", ())
    work = m * n * k * math.prod(lhs.shape[axis] for axis in summed)
    # With symbolic lengths the kernel may cost a guard, and so a variant, which a slight gain
    # does not repay.
    least = _SMALLEST_MATMUL * (2 if is_symbolic(work) else 1)
    if node.out.dtype.is_float and 1 not in (m, n, k) and typical(work) >= max(least, 1):
        return None
    return None if is_matvec(node) else as_loops(node)


def as_loops(node: Node) -> Value:
    (lhs, rhs), summed = node.inputs, node.attrs.get("axes", ())
    operands = _with_unit_axis(lhs, lhs.ndim), _with_unit_axis(rhs, rhs.ndim - 2)
    is_blocked = _has_large_matrix(node) and lhs.shape[-1] != 1
    terms = product_term(*operands) if is_blocked else multiply(*operands)
    return reshape_to(reduce_sum(terms, (*summed, terms.ndim - 2)), node.out.shape)


def _with_unit_axis(data: Value, axis: int) -> Value:
    return reshape_to(data, (*data.shape[:axis], 1, *data.shape[axis:]))


def _lengths(node: Node) -> tuple[int, int, int]:
    """m, k and n."""
    *_, m, k = node.inputs[0].shape
    return m, k, node.out.shape[-1]


def _has_large_matrix(node: Node) -> bool:
    _, short, long = sorted(map(typical, _lengths(node)))
    is_large = short >= _NARROWEST_MATRIX and short * long >= _SMALLEST_MATVEC
    return is_large and node.out.dtype.is_float
