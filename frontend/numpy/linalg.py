"""Linear algebra: the array API standard's extension, more of NumPy's, and a little of SciPy's.

Matrices are the last two axes, and any leading axes are a batch. Integers are computed in float64.
Where a function takes `on_error`, a bad matrix raises `ValueError`, or with `'nan'` gives NaN.

Example:
    >>> a = sym.Variable("a", (2, 2), "float64")
    >>> largest = snp.linalg.eigvalsh(a)[-1]
    >>> sg.compile(sg.grad(largest, a), [a])(np.diag([1.0, 2.0]))
    array([[0., 0.],
           [0., 1.]])
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from symgrad._suggestions import explain_module as _explain_module
from symgrad.ir.ops.linalg import OnError as _OnError
from symgrad.numpy import (
    _core,
    _creation,
    _elementwise,
    _manipulation,
    _matrices,
    _reductions,
    _searching,
)
from symgrad.numpy._core import Array, ArrayLike, Axes, DTypeLike
from symgrad.numpy._products import matmul as matmul
from symgrad.numpy._products import matrix_transpose as matrix_transpose
from symgrad.numpy._products import tensordot as tensordot
from symgrad.numpy._products import vecdot as vecdot

__all__ = [
    *("LinAlgError", "cho_factor", "cho_solve", "cholesky", "cond", "cross", "det", "diagonal"),
    *("eig", "eigh", "eigvals", "eigvalsh", "expm", "inv", "lstsq", "matmul", "matrix_norm"),
    *("matrix_power", "matrix_rank", "matrix_transpose", "multi_dot", "norm", "outer", "pinv"),
    *("qr", "slogdet", "solve", "solve_triangular", "svd", "svdvals", "tensordot", "tensorinv"),
    *("tensorsolve", "trace", "vecdot", "vector_norm"),
]

LinAlgError = ValueError
"""What a bad matrix raises. NumPy's class of this name derives from it."""

_Order: TypeAlias = float | Literal["fro", "nuc"] | None


class EigResult(NamedTuple):
    """The eigenvalues, and a unit vector for each in the columns of `eigenvectors`."""

    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    """Orthonormal columns `Q`, and an upper triangular `R`."""

    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    """The determinant is `sign * exp(logabsdet)`."""

    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    """The left vectors as columns, the descending singular values, and the right ones as rows."""

    U: Array
    S: Array
    Vh: Array


def _on_floats(op: str, *operands: ArrayLike, **attrs: Any) -> Any:
    return _core.apply(op, *_core.floating(*operands), **attrs)


def _adjoint(a: Array) -> Array:
    return _elementwise.conj(matrix_transpose(a))


def solve(a: ArrayLike, b: ArrayLike, /, *, on_error: _OnError = "raise") -> Array:
    """The `x` for which `a @ x = b`. `on_error` is for a singular `a`.

    `b` is a vector only if it has one axis.

    Example:
        >>> snp.linalg.solve([[2, 0], [0, 4]], [2, 2])
        Tensor([1. , 0.5], float64)
    """
    return _on_floats("solve", a, b, on_error=on_error)


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | Literal["N", "T", "C"] = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    on_error: _OnError = "raise",
) -> Array:
    """The `x` for which `a @ x = b`, where only one triangle of `a` is read.

    Args:
        a: Square matrices.
        b: A vector, or matrices.
        trans: 1 or `'T'` solves with the transpose, and 2 or `'C'` with its conjugate.
        lower: Whether the triangle is the lower one.
        unit_diagonal: Whether to take the diagonal to be ones.
        on_error: What a zero on the diagonal does.
    """
    form = {"trans": trans, "lower": lower, "unit_diagonal": unit_diagonal}
    return _on_floats("solve_triangular", a, b, on_error=on_error, **form)


def inv(a: ArrayLike, /, *, on_error: _OnError = "raise") -> Array:
    """The inverse of `a`. `on_error` is for a singular matrix."""
    return _on_floats("inv", a, on_error=on_error)


def det(a: ArrayLike, /, *, on_error: _OnError = "raise") -> Array:
    """The determinant of `a`. `on_error` is for the gradient at a singular matrix."""
    return _on_floats("det", a, on_error=on_error)


def slogdet(a: ArrayLike, /, *, on_error: _OnError = "raise") -> SlogdetResult:
    """The sign and the log magnitude of the determinant of `a`. `on_error` is as in `det`."""
    return SlogdetResult(*_on_floats("slogdet", a, on_error=on_error))


def cholesky(a: ArrayLike, /, *, upper: bool = False, on_error: _OnError = "raise") -> Array:
    """The lower triangular `L` for which `L @ conj(L).T = a`, or with `upper` its adjoint.

    Only that triangle of `a` is read. `on_error` is for a matrix that is not positive definite.
    """
    if upper:
        return _adjoint(cholesky(_adjoint(_core.floating(a)[0]), on_error=on_error))
    return _on_floats("cholesky", a, on_error=on_error)


def cho_factor(
    a: ArrayLike, lower: bool = False, *, on_error: _OnError = "raise"
) -> tuple[Array, bool]:
    """The upper or the `lower` Cholesky factor of `a`, and `lower`: the pair for `cho_solve`.

    `on_error` is as in `cholesky`.
    """
    return cholesky(a, upper=not lower, on_error=on_error), lower


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool], b: ArrayLike, *, on_error: _OnError = "raise"
) -> Array:
    """The `x` for which `a @ x = b`, where `c_and_lower` is what `cho_factor(a)` gives.

    `on_error` is for a zero on the factor's diagonal.
    """
    if not isinstance(c_and_lower, tuple | list) or len(c_and_lower) != 2:
        raise TypeError("cho_solve takes the pair (factor, lower), as cho_factor gives it")
    factor, lower = c_and_lower
    return _on_floats("cho_solve", factor, b, lower=lower, on_error=on_error)


def qr(a: ArrayLike, mode: Literal["reduced", "complete", "r"] = "reduced") -> Any:
    """The `QRResult` for which `Q @ R = a`.

    With `mode='complete'`, `Q` is square. With `'r'` the result is `R` alone.
    """
    factors = QRResult(*_on_floats("qr", a, mode="reduced" if mode == "r" else mode))
    return factors.R if mode == "r" else factors


def eigh(a: ArrayLike, UPLO: Literal["L", "U"] = "L", *, on_error: _OnError = "raise") -> EigResult:
    """The ascending eigenvalues of a symmetric or Hermitian `a`, and its eigenvectors.

    `UPLO` says which triangle is read. `on_error` is for a matrix that is not finite.

    Example:
        >>> snp.linalg.eigh([[2, 1], [1, 2]]).eigenvalues
        Tensor([1., 3.], float64)
    """
    return EigResult(*_on_floats("eigh", a, UPLO=UPLO, on_error=on_error))


def eigvalsh(a: ArrayLike, UPLO: Literal["L", "U"] = "L", *, on_error: _OnError = "raise") -> Array:
    """The eigenvalues of `a` alone. `UPLO` and `on_error` are as in `eigh`."""
    return _on_floats("eigvalsh", a, UPLO=UPLO, on_error=on_error)


def eig(a: ArrayLike, /, *, on_error: _OnError = "raise") -> EigResult:
    """The sorted eigenvalues of any square `a`, and its eigenvectors. Both are always complex.

    `on_error` is for a matrix that is not finite.
    """
    return EigResult(*_on_floats("eig", a, on_error=on_error))


def eigvals(a: ArrayLike, /, *, on_error: _OnError = "raise") -> Array:
    """The eigenvalues of `a` alone. `on_error` is as in `eig`."""
    return _on_floats("eigvals", a, on_error=on_error)


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    on_error: _OnError = "raise",
) -> Any:
    """The singular value decomposition, `a = (U * S) @ Vh`.

    Args:
        a: Matrices of any shape.
        full_matrices: Whether further columns of `U`, or rows of `Vh`, make both square.
        compute_uv: Whether the vectors are wanted.
        hermitian: Whether `a` is the Hermitian matrix that has its lower triangle.
        on_error: What a matrix that is not finite does.

    Returns:
        An `SVDResult`, or without `compute_uv` just `S`.

    Example:
        >>> snp.linalg.svd([[0, 2], [3, 0]]).S
        Tensor([3., 2.], float64)
    """
    a = _mirrored(a, hermitian)
    if not compute_uv:
        return svdvals(a, on_error=on_error)
    return SVDResult(*_on_floats("svd", a, full_matrices=full_matrices, on_error=on_error))


def _mirrored(a: ArrayLike, hermitian: bool) -> Array:
    (a,) = _core.floating(a)
    return _creation.tril(a) + _adjoint(_creation.tril(a, k=-1)) if hermitian else a


def svdvals(x: ArrayLike, /, *, on_error: _OnError = "raise") -> Array:
    """The descending singular values of `x`. `on_error` is as in `svd`."""
    return _on_floats("svdvals", x, on_error=on_error)


def _tolerance(rtol: ArrayLike | None, like: Array) -> Any:
    """In the matrices' dtype, whatever its own."""
    if rtol is None or type(rtol) in (int, float):
        return rtol
    return _core.apply("cast_like", _core.array_of(rtol), like)


def pinv(
    a: ArrayLike,
    rcond: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | None = None,
    on_error: _OnError = "raise",
) -> Array:
    """The pseudo-inverse of `a`, without the singular values up to `rtol` times the largest.

    By default that is the dtype's epsilon times the longer side. `rcond` is another name for it.
    `hermitian` and `on_error` are as in `svd`.
    """
    if rcond is not None and rtol is not None:
        raise ValueError("pinv takes rcond or rtol, not both")
    a = _mirrored(a, hermitian)
    return _core.apply(
        "pinv", a, _tolerance(rtol if rcond is None else rcond, a), on_error=on_error
    )


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: ArrayLike | None = None, *, on_error: _OnError = "raise"
) -> tuple[Array, Array, Array, Array]:
    """The least `x` that minimises `norm(a @ x - b)`. `rcond` and `on_error` are as in `pinv`.

    Returns:
        `x`; the sum of squared residuals for each column of `b`, or none unless `a` is tall; the
        rank; and the singular values.

    Example:
        >>> snp.linalg.lstsq([[1], [1], [1], [1]], [1, 2, 4, 5])[0]
        Tensor([3.], float64)
    """
    a, b = _core.floating(a, b)
    if isinstance(rcond, int | float) and rcond < 0:  # LAPACK's code for half of epsilon
        rcond = float(np.finfo(_core.known_dtype(a).widened.numpy).eps) / 2
    x, residuals, rank, values = _core.apply("lstsq", a, b, _tolerance(rcond, a), on_error=on_error)
    return x, residuals, rank, values


def matrix_rank(
    A: ArrayLike,
    tol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | None = None,
) -> Array:
    """How many singular values of `A` exceed `tol`, or else `rtol` times the largest.

    `hermitian` and the default `rtol` are as in `pinv`.
    """
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank takes tol or rtol, not both")
    if (A := _mirrored(A, hermitian)).shape is not None and A.ndim < 2:
        return _core.cast(_reductions.any(A), np.int64)
    values = svdvals(A)
    if tol is None and rtol is None:
        longer = _elementwise.maximum(*map(_core.array_of, A.shape[-2:]))
        rtol = longer * float(np.finfo(_core.known_dtype(A).widened.numpy).eps)
    limit = _core.array_of(rtol if tol is None else tol)[..., None]
    return _reductions.count_nonzero(
        values > (limit * values[..., :1] if tol is None else limit), -1
    )


def expm(A: ArrayLike) -> Array:
    """The matrix exponential of `A`."""
    return _on_floats("expm", A)


def matrix_power(a: ArrayLike, n: int, /) -> Array:
    """The product of `n` copies of `a`, or for a negative `n` of its inverse."""
    a, n = _core.array_of(a), operator.index(n)
    if a.shape is not None:
        sides = {side for side in a.shape[-2:] if isinstance(side, int)}
        if a.ndim < 2 or len(sides) > 1:
            raise ValueError(f"matrix_power takes square matrices, not the shape {a.shape}")
    if n == 0:
        return _creation.triu(_creation.tril(_creation.ones_like(a)))
    power = base = inv(a) if n < 0 else _creation.copy(a)
    for bit in f"{abs(n):b}"[1:]:
        power = matmul(power, power)
        power = matmul(power, base) if bit == "1" else power
    return power


def norm(x: ArrayLike, ord: _Order = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """A norm of vectors or of matrices, with no overflow on the way.

    Args:
        x: An array.
        ord: By default the norm is the root of the sum of squares, over any axes. For vectors it
            may be any number. For matrices it is `'fro'`, `'nuc'`, or plus or minus 1, 2 or `inf`.
        axis: The axis of the vectors, or the two of the matrices. By default, all.
        keepdims: Whether those axes stay, with length 1.

    Example:
        >>> snp.linalg.norm([3, 4])
        Tensor(5., float64)
    """
    array = _core.array_of(x)
    if ord in (2, -2, "nuc") and (axis is not None or array.shape is not None):
        axes = tuple(range(array.ndim)) if axis is None else _core.entries_of(axis)
        if len(axes) == 2:
            return _spectral_norm(array, ord, axes, keepdims)
    x = _elementwise.abs(array) if _core.is_complex(array) else x
    return _core.combine("norm", x, least="float64", ord=ord, axis=axis, keepdims=keepdims)


def _spectral_norm(x: Array, ord: _Order, axes: tuple[int, ...], keepdims: bool) -> Array:
    matrices = x if axes == (-2, -1) else _manipulation.moveaxis(x, axes, (-2, -1))
    values = svdvals(matrices, on_error="nan")
    found = norm(values, 1 if ord == "nuc" else math.inf if ord == 2 else -math.inf, -1)
    return _manipulation.expand_dims(found, axes) if keepdims else found


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: _Order = "fro") -> Array:
    """The `norm` of the matrices in the last two axes of `x`, with its `keepdims` and `ord`."""
    return norm(_core.array_of(x), ord, (-2, -1), keepdims)


def vector_norm(
    x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Array:
    """The `ord`-norm of the elements of `x` along `axis`, which may be several, or by default all.

    With `keepdims` those axes stay, with length 1.
    """
    x = _core.array_of(x)
    if ord == 2 or isinstance(axis, int):
        return norm(x, None if ord == 2 else ord, axis, keepdims)
    axes = _core.axes_of(axis, x.ndim)
    moved = _manipulation.moveaxis(x, axes, tuple(range(len(axes))))
    shape = math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :]
    found = norm(_manipulation.reshape(moved, shape), ord, 0)
    return _manipulation.expand_dims(found, axes) if keepdims else found


def cond(x: ArrayLike, p: _Order = None) -> Array:
    """The condition number of `x` in the matrix norm of order `p`, by default 2.

    It is infinite for a singular matrix.
    """
    (x,) = _core.floating(x)
    if p in (None, 2, -2):
        values = svdvals(x, on_error="nan")
        largest, smallest = values[..., 0], values[..., -1]
        found = smallest / largest if p == -2 else largest / smallest
    else:
        found = matrix_norm(x, ord=p) * matrix_norm(inv(x, on_error="nan"), ord=p)
    has_nan = _reductions.any(_elementwise.isnan(x), (-2, -1))
    return _searching.where(_elementwise.isnan(found) & ~has_nan, math.inf, found)


def multi_dot(arrays: Sequence[ArrayLike]) -> Array:
    """The product of the matrices in `arrays`, of which the first and the last may be vectors.

    It takes the cheapest order if their shapes are fixed, and else goes from left to right.
    """
    if len(factors := _core.promoted(*arrays)) < 2:
        raise ValueError("multi_dot needs at least two arrays")
    shapes = [x.shape for x in factors]
    for at, shape in enumerate(shapes):
        if shape is not None and len(shape) not in (2, 1 if at in (0, len(shapes) - 1) else 2):
            raise ValueError(f"multi_dot takes matrices, and array {at} has the shape {shape}")
    if not all(shape and all(isinstance(n, int) for n in shape) for shape in shapes):
        return functools.reduce(matmul, factors)
    sides = [(1, *shapes[0])[-2], *(shape[0] for shape in shapes[1:]), (*shapes[-1], 1)[1]]
    best = {(at, at + 1): (0, at) for at in range(len(factors))}  # a run's cost, and its cut
    for length in range(2, len(sides)):
        for i, k in enumerate(range(length, len(sides))):
            best[i, k] = min(
                (best[i, j][0] + best[j, k][0] + sides[i] * sides[j] * sides[k], j)
                for j in range(i + 1, k)
            )

    def product(i: int, k: int) -> Array:
        _, cut = best[i, k]
        return factors[i] if k == i + 1 else matmul(product(i, cut), product(cut, k))

    return product(0, len(factors))


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """The `x` for which `tensordot(a, x, x.ndim) = b`, once the `axes` of `a` are moved last."""
    a, b = _core.floating(a, b)
    if axes is not None:
        a = _manipulation.moveaxis(a, tuple(axes), tuple(range(-len(axes), 0)))
    x = solve(_flattened(a, b.ndim), _manipulation.ravel(b))
    return _manipulation.reshape(x, a.shape[b.ndim :])


def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of `a`, as a map from its other axes to its first `ind`."""
    if ind < 1:
        raise ValueError(f"ind must be positive, not {ind}")
    a = _core.array_of(a)
    return _manipulation.reshape(inv(_flattened(a, ind)), (*a.shape[ind:], *a.shape[:ind]))


def _flattened(a: Array, split: int) -> Array:
    return _manipulation.reshape(a, (math.prod(a.shape[:split]), math.prod(a.shape[split:])))


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross products of the 3-vectors along `axis` of `x1` and `x2`. Other axes broadcast."""
    a, b = (_manipulation.moveaxis(x, axis, -1) for x in _core.promoted(x1, x2))
    if any(not isinstance(x.shape[-1], int) or x.shape[-1] != 3 for x in (a, b)):
        raise ValueError(f"cross takes vectors of 3 elements, not {a.shape[-1]} and {b.shape[-1]}")
    return _matrices.cross(a, b, axisc=axis)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The matrix of the products of each element of the vector `x1` with each of `x2`."""
    a, b = _core.promoted(x1, x2)
    if any(x.shape is not None and x.ndim != 1 for x in (a, b)):
        raise ValueError(f"outer takes two vectors, not the shapes {a.shape} and {b.shape}")
    return _matrices.outer(a, b)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """The diagonal that lies `offset` above the main one, in the last two axes of `x`."""
    return _matrices.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> Array:
    """The sum, in `dtype`, of the `diagonal` of `x` at `offset`."""
    return _reductions.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


_explain_module(globals())
