"""Eigenvalues and singular values, with their vectors.

Gradients divide by gaps between values through `chain`, so a tie gives NaN only if it involves a
vector that the result depends on. Values that differ only by rounding count as tied.

Args:
    data: Square matrices, (..., n, n).
    UPLO: The triangle that is read: `'L'` for the lower, or `'U'` for the upper.
    on_error: What a matrix that is not finite does: `'raise'` a `ValueError`, or give `'nan'`, as
        in `solve`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from symgrad.ir.constraints import Rule
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import Op, composition
from symgrad.ir.ops.arithmetic import chain
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.complex_matrices import complex_eigh, complex_svd, phase
from symgrad.ir.ops.conversion import block_grad, cast, full
from symgrad.ir.ops.factorisations import (
    Result,
    adjoint,
    corner,
    diagonal_distance,
    float_results,
    identity,
    row_numbers,
    transposed,
    zero_or_nan,
)
from symgrad.ir.ops.kinks import squared_magnitude
from symgrad.ir.ops.linalg import ADVICE, OnError, solve
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.orthogonal_routines import (
    general_eigen,
    leading_weights,
    per_matrix,
    shorter,
    spectrum_shapes,
    square_svd,
    symmetric_eigen,
)
from symgrad.ir.ops.parts import complex_, conj_if_complex, imag, parts, real
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.qr import completed, qr, uncompleted
from symgrad.ir.ops.reductions import argmax, reduce_sum
from symgrad.ir.ops.repeated_values import are_tied, guarded, is_repeated
from symgrad.ir.ops.special import sqrt
from symgrad.ir.ops.views import reshape_to, slice_axis
from symgrad.ir.types import Dim, Shape, TensorType

_FAILURE = f"did not converge, as when a matrix holds NaN or infinity; {ADVICE}"

Triangle: TypeAlias = Literal["L", "U"]
_Cotangents: TypeAlias = Mapping[int, Value]
_Rule: TypeAlias = Callable[[Sequence[Value], _Cotangents], Value]
"""Gives the gradient from all the factors and the cotangents of some. Values come as a row."""


def as_row(values: Value) -> Value:
    return reshape_to(values, (*values.shape[:-1], 1, values.shape[-1]))


def _checked(name: str, on_error: OnError, values: Value, *vectors: Value) -> list[Value]:
    """The routines give NaN throughout when they fail. Each result checks for itself."""
    if on_error == "nan":
        return [values, *vectors]
    first = slice_axis(values, -1, 0, 1)
    holds, reason = equal(first, first), f"{name} {_FAILURE}"
    return [checked(values, holds, reason), *(checked(x, as_row(holds), reason) for x in vectors)]


def _of_nothing(results: Sequence[TensorType], data: Value) -> list[Value]:
    """The factors of empty matrices."""
    zeros = (full(shape, 0, dtype) for shape, dtype in results)
    return [identity(x.shape, x.dtype) if x.ndim == data.ndim else x for x in zeros]


def _factorisation(
    shape: Rule,
    results: Sequence[Result],
    rule: _Rule,
    whole: Callable[..., Sequence[Value]] | None = None,
    values_at: int = 0,
) -> Callable[[Callable[..., Any]], Op]:
    """Defines an operator. If it gives only values, `whole` gives all the factors."""

    def pullback(node: Node, given: _Cotangents, _: Sequence[int]) -> dict[int, Value]:
        if node.inputs[0].size == 0:
            return {}
        factors = [*(whole(*node.inputs, **node.attrs) if whole else node.outputs)]
        cotangents = {values_at: given[0]} if whole else dict(given)
        factors[values_at] = values = as_row(factors[values_at])
        if values_at in cotangents:
            cotangents[values_at] = as_row(cotangents[values_at])
        if node.attrs["on_error"] == "raise":
            return {0: rule(factors, cotangents)}
        first = corner(values, 1, 1)
        is_bad = ~equal(first, first)
        factors = [where(is_bad, identity(x.shape, x.dtype), x) for x in factors]
        lost, *others = (zero_or_nan(g, (-2, -1)) for g in cotangents.values())
        return {0: where(is_bad, sum(others, lost), rule(factors, cotangents))}

    facts: dict[str, Any] = {"output_count": lambda attrs: len(results), "takes_complex": True}
    return composition(shape, float_results(*results), pullback=pullback, **facts)


def _down(x: Value) -> Value:
    return reduce_sum(x, [x.ndim - 2])


def _is_leading(vectors: Value) -> Value:
    """Marks each column's leading element."""
    size, magnitudes = vectors.shape[-2], abs(block_grad(vectors))
    weights = leading_weights(cast(row_numbers(size), magnitudes.dtype), size)
    return equal(row_numbers(size), argmax(magnitudes * weights, axis=-2, keepdims=True))


def _leading(vectors: Value) -> Value:
    return _down(where(_is_leading(vectors), vectors, 0))


def _spin(g: Value, vectors: Value) -> Value:
    """The derivative of a loss by the phase of each column."""
    return imag(_down(conj_if_complex(vectors) * g))


def _keeping_phase(spin: Value, vectors: Value) -> Value:
    """The cotangent that stands for turning each column so that its leading element stays real."""
    return complex_(0, where(_is_leading(vectors), -spin / real(_leading(vectors)), 0))


def _off_diagonal(x: Value) -> Value:
    return where(equal(diagonal_distance(x.shape[-1]), 0), 0, x)


def _over_gaps(x: Value, values: Value) -> Value:
    """`x[i, j] / conj(values[j] - values[i])` off the diagonal."""
    gaps, is_tied = values - transposed(values), are_tied(values)
    return chain(x, _off_diagonal(where(is_tied, math.nan, 1 / where(is_tied, 1, gaps))))


def _total(terms: Sequence[Value]) -> Value:
    return sum(terms[1:], terms[0])


def _eigh_gradient(factors: Sequence[Value], cotangents: _Cotangents) -> Value:
    values, v = factors
    terms = [v * guarded(cotangents[0], values, is_repeated(values))] if 0 in cotangents else []
    if (g := cotangents.get(1)) is not None:
        g = g + _keeping_phase(_spin(g, v), v) if v.dtype.is_complex else g
        terms.append(contract(v, _over_gaps(contract(adjoint(v), g), values)))
    half = contract(_total(terms), adjoint(v)) / 2
    return half + adjoint(half)


def _hermitian(data: Value, triangle: Triangle, vectors: bool) -> Sequence[Value]:
    lower = data if triangle == "L" else adjoint(data)
    if not data.dtype.is_complex:
        return symmetric_eigen.outputs(lower, vectors)
    values, *basis = complex_eigh(lower, vectors)
    return [values, *(v / phase(_leading(v)) for v in basis)]


@_factorisation(spectrum_shapes, ["real", "same"], _eigh_gradient)
def eigh(
    data: Value, UPLO: Triangle = "L", *, on_error: OnError = "raise", results: Sequence[TensorType]
) -> list[Value]:
    """The eigenvalues and eigenvectors of symmetric or Hermitian matrices.

    The gradient is symmetric.

    Returns:
        `(values, vectors)`. The values are (..., n), and ascend. The vectors are the columns of
        (..., n, n). They have length 1, and the largest element of each is positive.

    Example:
        >>> values, vectors = sym.eigh(sg.Tensor([[2.0, 1.0], [1.0, 2.0]]))
        >>> values.data.round(3)
        array([1., 3.])
    """
    if data.size == 0:
        return _of_nothing(results, data)
    return _checked("eigh", on_error, *_hermitian(data, UPLO, True))


@_factorisation(spectrum_shapes, ["real"], _eigh_gradient, eigh.outputs)
def eigvalsh(
    data: Value, UPLO: Triangle = "L", *, on_error: OnError = "raise", results: Sequence[TensorType]
) -> list[Value]:
    """The eigenvalues of symmetric or Hermitian matrices, in less time than `eigh` takes.

    Returns:
        The ascending values, (..., n). Their gradient is finite even where they repeat.
    """
    if data.size == 0:
        return _of_nothing(results, data)
    return _checked("eigvalsh", on_error, *_hermitian(data, UPLO, False))


def repeated_singular_values(u: Value, values: Value, vh: Value) -> Value:
    """Which of them have vectors that are not unique, as those of a 0 are in most matrices."""
    return is_repeated(values, counts_zero=u.dtype.is_complex or u.shape[-2] != vh.shape[-1])


def _svd_gradient(factors: Sequence[Value], cotangents: _Cotangents) -> Value:
    (u, values, vh), depth = factors, factors[1].shape[-1]
    given = {at: adjoint(g) if at else g for at, g in cotangents.items() if at != 1}
    bases = {0: u, 2: adjoint(vh)}
    for at, basis in bases.items():
        if basis.shape[-1] > depth:
            bases[at] = thin = corner(basis, basis.shape[-2], depth)
            if at in given:
                given[at] = uncompleted(given[at], thin)
    u, v = bases.values()
    is_tied = repeated_singular_values(u, values, vh)
    terms = [u * guarded(cotangents[1], values, is_tied)] if 1 in cotangents else []
    if not given:
        return contract(terms[0], adjoint(v))
    if u.dtype.is_complex:
        turning = _keeping_phase(_total([_spin(g, bases[at]) for at, g in given.items()]), u)
        given[0] = given[0] + turning if 0 in given else turning
    inner = {at: contract(adjoint(bases[at]), g) for at, g in given.items()}
    together = _over_gaps(_total([*inner.values()]), values) / 2
    opposed = _total([-x if at else x for at, x in inner.items()])
    sums = 0.5 / (values + transposed(values))
    apart = chain(opposed, sums if u.dtype.is_complex else _off_diagonal(sums))
    terms.append(contract(u, together + adjoint(together) + apart - adjoint(apart)))
    outside = {  # the parts that leave a thin basis's span
        at: chain(g - contract(bases[at], inner[at]), 1 / values)
        for at, g in given.items()
        if g.shape[-2] > depth
    }
    gradient = contract(_total([*terms, outside[0]] if 0 in outside else terms), adjoint(v))
    return gradient + contract(u, adjoint(outside[2])) if 2 in outside else gradient


def _singular(data: Value, vectors: bool) -> Sequence[Value]:
    """The values, and the thin `U` and `Vh`. An oblong is first reduced to a square."""
    height, width = data.shape[-2:]
    is_wide, is_square = height < width, height == width
    q, square = (None, data) if is_square else qr.outputs(adjoint(data) if is_wide else data)
    factorise = complex_svd if data.dtype.is_complex else square_svd.outputs
    factors = factorise(square, vectors)
    if not vectors or (is_square and not data.dtype.is_complex):
        return factors
    values, u, vh = factors
    u = u if q is None else contract(q, u)
    u, vh = (adjoint(vh), adjoint(u)) if is_wide else (u, vh)
    turn = phase(_leading(u))
    return [values, u * conj_if_complex(turn), transposed(turn) * vh]


def _svd_extents(rows: Dim, columns: Dim, full_matrices: bool, **_: Any) -> list[Shape]:
    depth = shorter(rows, columns)
    left, right = (rows, columns) if full_matrices else (depth, depth)
    return [(rows, left), (depth,), (right, columns)]


@_factorisation(per_matrix(_svd_extents), ["same", "real", "same"], _svd_gradient, values_at=1)
def svd(
    data: Value,
    full_matrices: bool = True,
    *,
    on_error: OnError = "raise",
    results: Sequence[TensorType],
) -> list[Value]:
    """The singular value decomposition.

    Args:
        data: Matrices, (..., m, n).
        full_matrices: Whether further columns of `U` or rows of `Vh` make both square.

    Returns:
        `(U, s, Vh)`, where `(U * s) @ Vh = data` without those. The `min(m, n)` singular values `s`
        descend. The largest element of each left singular vector is positive.

    Example:
        >>> U, s, Vh = sym.svd(sg.Tensor([[0.0, 2.0], [3.0, 0.0]]))
        >>> s.data.round(3)
        array([3., 2.])
    """
    if data.size == 0:
        return _of_nothing(results, data)
    values, u, vh = _checked("svd", on_error, *_singular(data, True))
    height, width = data.shape[-2:]
    if full_matrices and height > width:
        u = completed(u)
    if full_matrices and width > height:
        vh = adjoint(completed(adjoint(vh)))
    return [u, values, vh]


@_factorisation(
    per_matrix(lambda rows, columns, **_: [(shorter(rows, columns),)]),
    ["real"],
    _svd_gradient,
    lambda data, on_error: svd.outputs(data, False, on_error=on_error),
    values_at=1,
)
def svdvals(
    data: Value, *, on_error: OnError = "raise", results: Sequence[TensorType]
) -> list[Value]:
    """The singular values, in less time than `svd` takes.

    Args:
        data: Matrices, (..., m, n).

    Returns:
        The descending values, (..., min(m, n)). Their gradient is finite even where they repeat.
    """
    if data.size == 0:
        return _of_nothing(results, data)
    return _checked("svdvals", on_error, *_singular(data, False))


def _eig_gradient(factors: Sequence[Value], cotangents: _Cotangents) -> Value:
    """A defective matrix has no basis of vectors, and so gives NaN or a huge number."""
    values, v = factors
    terms = []
    if 0 in cotangents:
        terms.append(transposed(guarded(cotangents[0], values, is_repeated(values))) * adjoint(v))
    if (g := cotangents.get(1)) is not None:
        stretch = real(_down(conj_if_complex(v) * g))
        g = g - v * stretch + _keeping_phase(_spin(g, v), v)
        terms.append(contract(_over_gaps(contract(adjoint(v), g), values), adjoint(v)))
    return solve(adjoint(v), _total(terms), on_error="nan")


def _general(data: Value, vectors: bool) -> list[Value]:
    planes = general_eigen.outputs(
        *(parts(data) if data.dtype.is_complex else [data]), vectors=vectors
    )
    values = complex_(*planes[:2])
    if not vectors:
        return [values]
    v = complex_(*planes[2:])
    v = where(_is_leading(v), 1, v / _leading(v))
    return [values, v * (1 / sqrt(_down(squared_magnitude(v))))]


@_factorisation(spectrum_shapes, ["complex", "complex"], _eig_gradient)
def eig(data: Value, *, on_error: OnError = "raise", results: Sequence[TensorType]) -> list[Value]:
    """The eigenvalues and eigenvectors of any square matrices.

    Returns:
        `(values, vectors)`, both always complex. The values are (..., n), and ascend by real part,
        then by imaginary part. The vectors are the columns of (..., n, n). They have length 1, and
        the largest element of each is positive.
    """
    if data.size == 0:
        return _of_nothing(results, data)
    return _checked("eig", on_error, *_general(data, True))


@_factorisation(spectrum_shapes, ["complex"], _eig_gradient, eig.outputs)
def eigvals(
    data: Value, *, on_error: OnError = "raise", results: Sequence[TensorType]
) -> list[Value]:
    """The eigenvalues of any square matrices, in less time than `eig` takes.

    Returns:
        The complex values, (..., n), in the order of `eig`.
    """
    if data.size == 0:
        return _of_nothing(results, data)
    return _checked("eigvals", on_error, *_general(data, False))
