"""Diagonals, special matrices, and NumPy's products beyond the standard's."""

from __future__ import annotations

import operator
import string
from collections.abc import Sequence
from typing import Any

from symgrad._expressions.lengths import Length
from symgrad._expressions.scipy_operands import is_sparse
from symgrad.ir.dtypes import DType
from symgrad.numpy import _reductions as reductions
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    DTypeLike,
    apply,
    array_of,
    axis_of,
    cast,
    dtype_of,
    promoted,
)
from symgrad.numpy._creation import asarray, eye
from symgrad.numpy._elementwise import conj, multiply, power
from symgrad.numpy._lines import alike, counter, require_rank, with_length
from symgrad.numpy._manipulation import ravel, reshape, stack, unstack
from symgrad.numpy._products import contracted, matmul, tensordot
from symgrad.numpy._views import view

__all__ = [
    "cross",
    "diag",
    "diagflat",
    "diagonal",
    "dot",
    "einsum",
    "identity",
    "inner",
    "kron",
    "matvec",
    "outer",
    "trace",
    "tri",
    "vander",
    "vdot",
    "vecmat",
]


def identity(n: Any, dtype: DTypeLike = None) -> Array:
    """The `n` by `n` identity matrix, of `dtype`."""
    return eye(n, dtype=dtype)


def tri(N: Any, M: Any = None, k: int = 0, dtype: DTypeLike = float) -> Array:
    """An `N` by `M` matrix of `dtype`, with ones on and below the diagonal `k`."""
    return asarray(counter(N if M is None else M) - counter(N)[:, None] <= k, dtype)


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The diagonal `offset` of the matrices in `axis1` and `axis2` of `a`, along a last axis."""
    return view(a, lambda x: apply("diagonal", array_of(x), offset, axis1, axis2), None)


def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None
) -> Array:
    """The sum, in `dtype`, of the `diagonal` of `a` for that `offset`, `axis1` and `axis2`."""
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


def diag(v: ArrayLike, k: int = 0) -> Array:
    """The diagonal `k` of a matrix `v`, or the square matrix that has a vector `v` there.

    Example:
        >>> snp.diag(snp.diag([[1, 2], [3, 4]]))
        Tensor([[1, 0],
                [0, 4]], int64)
    """
    v = require_rank(array_of(v), (1, 2), "v")
    if v.ndim == 2:
        return diagonal(v, k)
    n, above, below = v.shape[0], max(k, 0), max(-k, 0)
    # In rows that are one longer, the diagonal is the first column.
    square = reshape(ravel(apply("pad", v[:, None], [(0, 0), (0, n)], 0))[: n * n], (n, n))
    return apply("pad", square, [(below, above), (above, below)], 0)


def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """The square matrix that has the elements of `v` on its diagonal `k`."""
    return diag(ravel(v), k)


def vander(x: ArrayLike, N: Any = None, increasing: bool = False) -> Array:
    """For each of the vector `x`, a row of its first `N` powers, `increasing` or decreasing."""
    x = require_rank(array_of(x), (1,), "x")
    exponents = counter(x.shape[0] if N is None else N)
    return power(x[:, None], exponents if increasing else exponents[::-1])


def dot(a: ArrayLike, b: ArrayLike) -> Array:
    """The sum of products over the last axis of `a` and the last but one of `b`, or its only one.

    A scalar multiplies.

    Example:
        >>> snp.dot([1, 2], [3, 4])
        Tensor(11, int64)
    """
    return matmul(a, b) if is_sparse(a) or is_sparse(b) else contracted("dot", a, b)


def vdot(a: ArrayLike, b: ArrayLike, /) -> Array:
    """The inner product of `a`, conjugated, and `b`, both flattened."""
    a, b = alike(a, b)
    return dot(conj(ravel(a)), ravel(b))


def inner(a: ArrayLike, b: ArrayLike, /) -> Array:
    """The sum of products over the last axes of `a` and `b`. A scalar multiplies."""
    a, b = alike(a, b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else multiply(a, b)


def outer(a: ArrayLike, b: ArrayLike) -> Array:
    """The matrix of the products of each element of `a` with each of `b`."""
    a, b = alike(a, b)
    return multiply(ravel(a)[:, None], ravel(b))


def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The matrices `x1` times the vectors `x2`, whose leading axes broadcast."""
    x1, x2 = alike(x1, x2)
    return matmul(x1, x2[..., None])[..., 0]


def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The vectors `x1`, conjugated, times the matrices `x2`, whose leading axes broadcast."""
    x1, x2 = alike(x1, x2)
    return matmul(conj(x1)[..., None, :], x2)[..., 0, :]


def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: a block `b` for each element of `a`, times that element."""
    a, b = alike(a, b)
    rank = max(a.ndim, b.ndim)
    blocks, within = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    left = reshape(a, [n for length in blocks for n in (length, 1)])
    right = reshape(b, [n for length in within for n in (1, length)])
    return reshape(multiply(left, right), [*map(operator.mul, blocks, within)], copy=True)


def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Array:
    """The cross products of the vectors along `axisa` of `a` and `axisb` of `b`, along `axisc`.

    `axis` sets all three. A vector of two lies in the plane, and two of those give a scalar.
    """
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promoted(*alike(a, b))
    u, v = _components(a, axisa), _components(b, axisb)
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = (*u, 0), (*v, 0)
    return stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


def _components(vectors: Array, axis: int) -> tuple[Array, ...]:
    """An open length must turn out to be 3."""
    axis = axis_of(axis, vectors.ndim)
    if isinstance(length := vectors.shape[axis], Length):
        vectors = reshape(vectors, with_length(vectors.shape, axis, 3))
    elif length not in (2, 3):
        raise ValueError(f"a cross product needs vectors of length 2 or 3, not {length}")
    return unstack(vectors, axis=axis)


def einsum(
    subscripts: Any, /, *operands: Any, dtype: DTypeLike = None, optimize: Any = True
) -> Array:
    """The sums of products of `operands`, in `dtype`, by `subscripts` such as `"ij,jk->ik"`.

    Operands may instead alternate with lists of numbers for their axes. The order with the fewest
    multiplications is always taken, whatever `optimize` is.

    Example:
        >>> snp.einsum("ii", [[1, 2], [3, 4]])
        Tensor(5, int64)
    """
    if not isinstance(subscripts, str):
        given = (subscripts, *operands)
        operands, labels = given[: len(given) // 2 * 2 : 2], given[1::2]
        subscripts = ",".join(map(_lettered, labels))
        subscripts += f"->{_lettered(given[-1])}" if len(given) % 2 else ""
    arrays = promoted(*(cast(x, dtype) for x in alike(*operands)))
    if arrays and dtype_of(arrays[0]) is DType.bool:
        return einsum(subscripts, *arrays, dtype=int) != 0
    return apply("einsum", subscripts, *arrays)


def _lettered(labels: Sequence[Any]) -> str:
    letters = string.ascii_uppercase + string.ascii_lowercase
    if not all(label is ... or 0 <= label < len(letters) for label in labels):
        raise ValueError(f"an axis is labelled by a number below {len(letters)}, unlike {labels}")
    return "".join("..." if label is ... else letters[label] for label in labels)
