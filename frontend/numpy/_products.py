"""The products of the standard's main namespace."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgrad import sparse
from symgrad._expressions.expression import Expression
from symgrad._expressions.scipy_operands import is_sparse
from symgrad.ir.dtypes import DType
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    apply,
    array_of,
    cast,
    combine,
    dtype_of,
    marked,
    promoted,
)
from symgrad.numpy._elementwise import conj
from symgrad.numpy._manipulation import moveaxis, swapaxes

__all__ = ["matmul", "matrix_transpose", "tensordot", "vecdot"]


def contracted(op: str, x1: ArrayLike, x2: ArrayLike, **attrs: Any) -> Array:
    if all(isinstance(x, Expression) and dtype_of(x) is DType.bool for x in (x1, x2)):
        return apply(op, cast(x1, DType.int64), cast(x2, DType.int64), **attrs) != 0
    return combine(op, x1, x2, **attrs)


def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 @ x2`: the product of matrices or vectors, whose leading axes broadcast.

    Example:
        >>> snp.matmul(snp.eye(2), [3, 4])
        Tensor([3., 4.], float64)
    """
    if is_sparse(x1):
        return marked(sparse.matmul(x1, _beside(x1, x2)))
    if is_sparse(x2):
        return marked(sparse.matmul(_beside(x2, x1), x2))
    return contracted("matmul", x1, x2)


def _beside(matrix: Any, dense: ArrayLike) -> Array:
    """The dense operand of a product with one of SciPy's sparse matrices, promoted."""
    return promoted(dense, np.zeros((), matrix.dtype))[0]


def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Array:
    """The sum of products over the last `axes` axes of `a` and the first of `b`.

    `axes` may also be a pair, which lists the axes of each.
    """
    return contracted("tensordot", a, b, axes=axes)


def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The inner products of `x1`, conjugated, and `x2` along `axis`. The other axes broadcast."""
    x1, x2 = (moveaxis(x, axis, -1) if axis != -1 else x for x in promoted(x1, x2))
    return contracted("matmul", conj(x1)[..., None, :], x2[..., None])[..., 0, 0]


def matrix_transpose(x: ArrayLike, /) -> Array:
    """`x` with its last two axes exchanged."""
    if (x := array_of(x)).shape is not None and x.ndim < 2:
        raise ValueError(f"a matrix has at least two axes, and this array has {x.ndim}")
    return swapaxes(x, -1, -2)
