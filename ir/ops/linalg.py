"""Linear algebra over the last two axes, with any leading axes.

Args:
    data: Square matrices, (..., n, n).
    a: Square matrices, (..., n, n).
    b: A vector (n,), or matrices (..., n, k), as in NumPy 2. Leading axes broadcast.
    on_error: What a singular matrix does: `'raise'` a `ValueError`, or give `'nan'` and leave the
        rest of the batch alone. Its gradients are then NaN too, or 0 where its result is masked, as
        by `where`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import Op, composition
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.complex_matrices import (
    as_real_columns,
    as_real_matrices,
    from_real_columns,
    from_real_matrices,
    phase,
    with_real_diagonal,
)
from symgrad.ir.ops.conversion import zeros_like
from symgrad.ir.ops.factorisations import (
    adjoint,
    diagonal_distance,
    diagonal_row,
    float_results,
    has_bad_pivot,
    identity,
    is_tiny,
    learn_square,
    lower_cholesky,
    pivoted_lu,
    square_result,
    substitute,
    system_gradients,
    transposed,
    zero_or_nan,
)
from symgrad.ir.ops.indirect import gather, scatter_sum
from symgrad.ir.ops.logic import equal, not_equal, where
from symgrad.ir.ops.parts import conj
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reductions import reduce_max
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.surrogate import straight_through
from symgrad.ir.ops.views import broadcast, concatenate, reshape_to, slice_axis, transpose
from symgrad.ir.shape_rules import broadcast_shapes
from symgrad.ir.types import TensorType

ADVICE = "on_error='nan' gives NaN instead"
SINGULAR = f"a matrix is singular; {ADVICE}"
_LEAST_HALVED = 256  # below this size, more kernels cost more than their arithmetic saves

OnError: TypeAlias = Literal["raise", "nan"]

float_pair = float_results("same", "same")


def _system_shapes(t: Typing) -> None:
    learn_square(t["a"])
    a, b = t["a"].shape, t["b"].shape
    if b == ():
        raise TypeMismatch("the right-hand side must be a vector or a matrix")
    if a is not None and b is not None:
        rows, *columns = b[-2:]
        t.out.unify_shape((*broadcast_shapes(a[:-2], b[:-2]), same_dim(a[-1], rows), *columns))


def _invertible(triangles: Value) -> Value:
    """Checks for zero pivots on the operand, so a gradient that skips the solve still checks."""
    return checked(triangles, not_equal(diagonal_row(triangles), 0), SINGULAR)


class LU(NamedTuple):
    factors: Value
    order: Value
    """The row permutation, as a column of source indices."""
    signs: Value
    """A row, with -1 for each exchange."""

    @staticmethod
    def of(matrices: Value) -> "LU":
        return LU(*pivoted_lu.outputs(matrices))

    @property
    def pivots(self) -> Value:
        """The diagonal of `U`, as a row."""
        return diagonal_row(self.factors)

    @property
    def signed_pivots(self) -> Value:
        """Their product is the determinant."""
        return self.pivots * self.signs

    @property
    def is_singular(self) -> Value:
        return reduce_max(equal(self.pivots, 0), [self.pivots.ndim - 1])

    def forward_substitute(self, b: Value) -> Value:
        if is_tiny(self.factors):
            shuffled = _selected_rows(b, lambda row: equal(self.order, row))
        else:
            shuffled = gather(b, self.order, b.ndim - 2)
        return substitute(self.factors, shuffled, lower=True, unit_diagonal=True)

    def unshuffled(self, x: Value) -> Value:
        """Undoes the row permutation."""
        if not is_tiny(self.factors):
            return scatter_sum(zeros_like(x), self.order, x, x.ndim - 2)
        numbers = constant(np.arange(x.shape[-2])[:, None], DType.int64)
        return _selected_rows(x, lambda row: equal(slice_axis(self.order, -2, row, 1), numbers))


def _selected_rows(x: Value, goes_to: Callable[[int], Value]) -> Value:
    """Puts each row where `goes_to(row)` holds. Unlike a gather, this suits registers."""
    result = broadcast(slice_axis(x, -2, 0, 1), x.shape)
    for row in range(1, x.shape[-2]):
        result = where(goes_to(row), slice_axis(x, -2, row, 1), result)
    return result


def _over_batch(solver: Callable[[Value], Value], a: Value, b: Value) -> Value:
    """Calls `solver` with a right-hand side that has the leading axes of `a`.

    The axes along which `a` is shared become more columns, so it is factored only once.
    """
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rank, own = len(batch), (1,) * (b.ndim - a.ndim) + a.shape[:-2]
    shared = [axis for axis in range(rank) if own[axis] != batch[axis]]
    order = [*(axis for axis in range(rank + 1) if axis not in shared), *shared, rank + 1]
    arranged = transpose(broadcast(b, (*batch, *b.shape[-2:])), order)
    columns = math.prod(arranged.shape[-1 - len(shared) :])
    solution = reshape_to(solver(reshape_to(arranged, (*a.shape[:-1], columns))), arranged.shape)
    return transpose(solution, [order.index(axis) for axis in range(rank + 2)])


def _solved(solver: Callable[[Value], Value], a: Value, b: Value, result: TensorType) -> Value:
    columns = reshape_to(b, (*b.shape, 1)) if b.ndim == 1 else b
    return reshape_to(_over_batch(solver, a, columns), result.shape)


def _solve_pullback(
    node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]
) -> dict[int, Value]:
    a, g, is_transposed = node.inputs[0], cotangents[0], node.attrs["transposed"]
    solved_g = solve_by_lu(a, g, not is_transposed, node.attrs["on_error"])
    is_bad = has_bad_pivot(pivoted_lu(a))
    return dict(enumerate(system_gradients(g, node.out, solved_g, is_bad, is_transposed)))


@composition(_system_shapes, floats, pullback=_solve_pullback, public=False)
def solve_by_lu(a: Value, b: Value, transposed: bool = False, on_error: OnError = "raise") -> Value:
    """Solves `a @ x = b`, or `a.T @ x = b`, for equally long stacks of matrices.

    Both start from the factors of `a`, so a gradient shares them with the forward pass.
    """
    lu = LU.of(a)
    factors = _invertible(lu.factors) if on_error == "raise" else lu.factors
    if transposed:
        y = substitute(factors, b, lower=False, transposed=True)
        x = lu.unshuffled(substitute(factors, y, lower=True, unit_diagonal=True, transposed=True))
    else:
        x = substitute(factors, lu._replace(factors=factors).forward_substitute(b), lower=False)
    return x if on_error == "raise" else where(has_bad_pivot(factors), math.nan, x)


@composition(_system_shapes, floats)
def solve(a: Value, b: Value, *, on_error: OnError = "raise", result: TensorType) -> Value:
    """Solves `a @ x = b`, by LU factorisation with partial pivoting.

    A matrix is singular if it has a pivot of exactly 0. One that is only nearly singular gives an
    inaccurate answer, and float32 is computed in float32.

    Returns:
        `x`, which has the shape of `b` after broadcasting.

    Example:
        >>> sym.solve(sg.Tensor([[2.0, 0.0], [1.0, 4.0]]), [2.0, 9.0])
        Tensor([1., 2.], float64)
    """
    return _solved(lambda rhs: solve_by_lu(a, rhs, on_error=on_error), a, b, result)


def _solved_as_real(op: Op, a: Value, columns: Value, **attrs: Any) -> Value:
    return from_real_columns(op(as_real_matrices(a), as_real_columns(columns), **attrs))


@solve.on_complex()
def _(a: Value, b: Value, *, on_error: OnError, result: TensorType) -> Value:
    return _solved(lambda rhs: _solved_as_real(solve, a, rhs, on_error=on_error), a, b, result)


def _transposition(trans: Any) -> int:
    """False, true, or 2 for the conjugate transpose."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"expected 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return 2 if trans in (2, "C") else trans not in (0, "N")


@composition(_system_shapes, floats)
def solve_triangular(
    a: Value,
    b: Value,
    trans: Annotated[int | str, _transposition] = False,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    on_error: OnError = "raise",
    result: TensorType,
) -> Value:
    """Solves `a @ x = b` for a triangular `a`, which a 0 on its diagonal makes singular.

    Args:
        trans: As in SciPy, 1 or `'T'` solves with the transpose, and 2 or `'C'` with its conjugate.
        lower: Whether the lower triangle is read instead of the upper. The rest never is.
        unit_diagonal: Whether the diagonal is taken to be ones.

    Returns:
        `x`, which has the shape of `b` after broadcasting.
    """

    def solver(rhs: Value) -> Value:
        if unit_diagonal:
            return substitute(a, rhs, lower, True, bool(trans))
        if on_error == "raise":
            return substitute(_invertible(a), rhs, lower, False, bool(trans))
        x = substitute(a, rhs, lower, False, bool(trans))
        return straight_through(where(has_bad_pivot(a), math.nan, x), x)

    return _solved(solver, a, b, result)


@solve_triangular.on_complex()
def _(
    a: Value,
    b: Value,
    trans: int,
    lower: bool,
    unit_diagonal: bool,
    *,
    on_error: OnError,
    result: TensorType,
) -> Value:
    """Turns each equation so that the diagonal is real, which keeps the real system triangular."""
    if trans:
        a, lower = adjoint(a) if trans == 2 else transposed(a), not lower
    if unit_diagonal:
        a = where(equal(diagonal_distance(a.shape[-1]), 0), 1, a)
    turns, attrs = adjoint(phase(diagonal_row(a))), {"lower": lower, "on_error": on_error}
    turned = with_real_diagonal(turns * a)
    return _solved(
        lambda x: _solved_as_real(solve_triangular, turned, turns * x, **attrs), a, b, result
    )


@composition(_system_shapes, floats, takes_complex=True)
def cho_solve(
    a: Value, b: Value, lower: bool = False, *, on_error: OnError = "raise", result: TensorType
) -> Value:
    """Solves a linear system, given the Cholesky factor of its matrix.

    Args:
        a: The triangular factors, (..., n, n). The other triangle is not read.
        lower: Whether they are lower factors, as `cholesky` gives, instead of upper ones.

    Returns:
        The solution, which has the shape of `b` after broadcasting.
    """

    def solver(x: Value) -> Value:
        for trans in (0, 2) if lower else (2, 0):
            x = solve_triangular(a, x, trans, lower, on_error=on_error)
        return x

    return _solved(solver, a, b, result)


@composition(square_result, floats)
def inv(data: Value, *, on_error: OnError = "raise") -> Value:
    """The inverse of each matrix.

    `solve(a, b)` is quicker and more accurate than `inv(a) @ b`.

    Returns:
        A tensor in the shape of `data`.

    Example:
        >>> sym.inv(sg.Tensor([[2.0, 2.0], [2.0, 4.0]]))
        Tensor([[ 1. , -0.5],
                [-0.5,  0.5]], float64)
    """
    return solve_by_lu(data, identity(data.shape, data.dtype), on_error=on_error)


@inv.on_complex()
def _(data: Value, *, on_error: OnError) -> Value:
    return solve(data, identity(data.shape, data.dtype), on_error=on_error)


@composition(square_result, floats)
def cholesky(data: Value, *, on_error: OnError = "raise") -> Value:
    """The Cholesky factorisation of positive definite matrices.

    Only the lower triangle is read. The gradient is symmetric: it is the right one for changes that
    keep `data` symmetric.

    Args:
        on_error: What a matrix that is not positive definite, or holds NaN, does: `'raise'` a
            `ValueError`, or give `'nan'`, as in `solve`.

    Returns:
        The lower triangular `L` for which `L @ L.T = data`.

    Example:
        >>> sym.cholesky(sg.Tensor([[4.0, 2.0], [2.0, 10.0]]))
        Tensor([[2., 0.],
                [1., 3.]], float64)
    """
    lower = lower_cholesky(data)
    if on_error == "nan":
        return where(has_bad_pivot(lower), math.nan, lower)
    return checked(lower, diagonal_row(lower) > 0, f"a matrix is not positive definite; {ADVICE}")


@cholesky.gradient_of("data", typed=True)
def _(g: Value, out: Value, data: Value, on_error: OnError) -> Value:
    levels = 2 if data.shape[-1] >= _LEAST_HALVED else 0
    if on_error == "raise":
        return _cholesky_gradient(g, out, levels)
    is_bad, g = has_bad_pivot(out), where(diagonal_distance(data.shape[-1]) <= 0, g, 0)
    gradient = _cholesky_gradient(g, where(is_bad, identity(out.shape, out.dtype), out), levels)
    return where(is_bad, zero_or_nan(g, (-2, -1)), gradient)


@cholesky.on_complex()
def _(data: Value, *, on_error: OnError) -> Value:
    """The real form of the factor is the factor of the real form."""
    real_form = cholesky(as_real_matrices(with_real_diagonal(data)), on_error=on_error)
    lower = from_real_matrices(real_form)
    return with_real_diagonal(lower * conj(phase(diagonal_row(lower))))


def _cholesky_gradient(g: Value, lower: Value, levels: int) -> Value:
    """Reads the lower triangle of `g`, and gives a symmetric matrix.

    The closed form takes 4 n³ operations. Each of the `levels` instead runs the block factorisation
    backwards (Murray, 2016), by matmuls and two gradients of half the size. Two levels take n³.
    """
    size = lower.shape[-1]
    if not levels:
        # This is L⁻ᵀ S L⁻¹ / 2, where S mirrors the lower triangle of Lᵀ g.
        in_lower = diagonal_distance(size) <= 0
        inner = contract(adjoint(lower), where(in_lower, g, 0))
        mirrored = where(in_lower, inner, adjoint(inner))
        once = substitute(lower, mirrored, lower=True, transposed=True)
        twice = substitute(lower, adjoint(once), lower=True, transposed=True)
        return (twice + adjoint(twice)) / 4

    def blocks(matrices: Value) -> list[Value]:
        """The first on the diagonal, the one below it, and the second on the diagonal."""
        first, second = (0, size // 2), (size // 2, size - size // 2)
        spans = (first, first), (second, first), (second, second)
        return [slice_axis(slice_axis(matrices, -2, *rows), -1, *across) for rows, across in spans]

    (g11, g21, g22), (l11, l21, l22) = blocks(g), blocks(lower)
    a22 = _cholesky_gradient(g22, l22, levels - 1)
    rhs = adjoint(g21) / 2 - contract(adjoint(l21), a22)
    a12 = substitute(l11, rhs, lower=True, transposed=True)
    a11 = _cholesky_gradient(g11 - 2 * contract(a12, l21), l11, levels - 1)
    rows = concatenate(a11, a12, axis=-1), concatenate(adjoint(a12), a22, axis=-1)
    return concatenate(*rows, axis=-2)
