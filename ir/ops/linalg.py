"""Linear algebra over the last two axes, with any leading axes."""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import floats, tie_dtypes
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.conversion import cast, zeros_like
from symgrad.ir.ops.factorisations import (
    adjoint,
    coefficient_gradient,
    diagonal_distance,
    learn_square,
    pivoted_lu,
    square_result,
    substitute,
    upper_cholesky,
)
from symgrad.ir.ops.indirect import gather, scatter_sum
from symgrad.ir.ops.logic import equal, not_equal, where
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reductions import reduce_max
from symgrad.ir.ops.views import broadcast, reshape_to, slice_axis, transpose
from symgrad.ir.shape_rules import broadcast_shapes
from symgrad.ir.types import TensorType

SINGULAR = "a matrix is singular"


def float_pair(t: Typing) -> None:
    """`floats`, for an operator with two outputs."""
    tie_dtypes(*t.outputs)
    floats(t)
    tie_dtypes(*t.outputs)
    t.outputs[1].fallback = t.out.fallback


def _system_shapes(t: Typing) -> None:
    learn_square(t["a"])
    a, b = t["a"].shape, t["b"].shape
    if b == ():
        raise TypeMismatch("the right-hand side must be a vector or a matrix")
    if a is not None and b is not None:
        rows, *columns = b[-2:]
        t.out.unify_shape((*broadcast_shapes(a[:-2], b[:-2]), same_dim(a[-1], rows), *columns))


def _diagonal(matrices: Value) -> Value:
    """As a matrix of one row. Rows beyond the square are ignored."""
    *batch, rows, size = matrices.shape
    return slice_axis(reshape_to(matrices, (*batch, 1, rows * size)), -1, 0, size, size + 1)


def identity_like(matrices: Value) -> Value:
    identity = cast(equal(diagonal_distance(matrices.shape[-1]), 0), matrices.dtype)
    return broadcast(identity, matrices.shape)


def _invertible(triangles: Value) -> Value:
    """Checks for zero pivots on the operand, so a gradient that skips the solve still checks."""
    return checked(triangles, not_equal(_diagonal(triangles), 0), SINGULAR)


class LU(NamedTuple):
    factors: Value
    order: Value
    """The row permutation, as a column of source indices."""
    pivots: Value
    """The diagonal of `U`, as a row."""
    signs: Value
    """A row, with -1 for each exchange."""

    @staticmethod
    def of(matrices: Value) -> "LU":
        packed, size = pivoted_lu(matrices), matrices.shape[-1]
        order, signs = (slice_axis(packed, -2, row, 1) for row in (size, size + 1))
        factors = slice_axis(packed, -2, 0, size)
        return LU(factors, adjoint(cast(order, DType.int64)), _diagonal(packed), signs)

    @property
    def signed_pivots(self) -> Value:
        """Their product is the determinant."""
        return self.pivots * self.signs

    @property
    def is_singular(self) -> Value:
        return reduce_max(equal(self.pivots, 0), [self.pivots.ndim - 1])

    def forward_substitute(self, b: Value) -> Value:
        shuffled = gather(b, self.order, b.ndim - 2)
        return substitute(self.factors, shuffled, lower=True, unit_diagonal=True)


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


@composition(_system_shapes, floats, public=False)
def solve_by_lu(a: Value, b: Value, transposed: bool = False) -> Value:
    """Solves `a @ x = b`, or `a.T @ x = b`, for equally long stacks of matrices.

    Both start from the factors of `a`, so a gradient shares them with the forward pass.
    """
    lu, rows = LU.of(a), a.ndim - 2
    factors = _invertible(lu.factors)
    if not transposed:
        return substitute(factors, lu._replace(factors=factors).forward_substitute(b), lower=False)
    y = substitute(factors, b, lower=False, transposed=True)
    shuffled = substitute(factors, y, lower=True, unit_diagonal=True, transposed=True)
    return scatter_sum(zeros_like(b), lu.order, shuffled, rows)


@solve_by_lu.gradient_of("b")
def _(g: Value, out: Value, a: Value, b: Value, transposed: bool) -> Value:
    return solve_by_lu(a, g, not transposed)


@solve_by_lu.gradient_of("a")
def _(g: Value, out: Value, a: Value, b: Value, transposed: bool) -> Value:
    return coefficient_gradient(solve_by_lu(a, g, not transposed), out, transposed)


@composition(_system_shapes, floats)
def solve(a: Value, b: Value, *, result: TensorType) -> Value:
    """The `x` for which `a @ x = b`, by LU factorisation with partial pivoting.

    As in NumPy 2, `b` is a vector only if it has one axis, and leading axes broadcast. The call
    raises `ValueError` if any matrix has a pivot of exactly 0. One that is only nearly singular
    gives an inaccurate answer, and float32 is computed in float32.
    """
    return _solved(lambda rhs: solve_by_lu(a, rhs), a, b, result)


def _is_transposed(trans: Any) -> bool:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"expected 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return trans not in (0, "N")


@composition(_system_shapes, floats)
def solve_triangular(
    a: Value,
    b: Value,
    trans: Annotated[bool, _is_transposed] = False,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    result: TensorType,
) -> Value:
    """As `solve`, for the upper or the `lower` triangle of `a`. The rest is not read.

    As in SciPy, `trans=1` or `'T'` solves with the transpose, and `unit_diagonal` takes the
    diagonal to be ones. Otherwise a 0 on it raises `ValueError` from the call.
    """
    triangle = a if unit_diagonal else _invertible(a)
    return _solved(lambda rhs: substitute(triangle, rhs, lower, unit_diagonal, trans), a, b, result)


@composition(square_result, floats)
def inv(data: Value) -> Value:
    """The inverse of each matrix. The call raises `ValueError` if any is singular, as in `solve`.

    `solve(a, b)` is quicker and more accurate than `inv(a) @ b`.
    """
    return solve_by_lu(data, identity_like(data))


@composition(square_result, floats)
def cholesky(data: Value) -> Value:
    """The lower triangular `L` for which `L @ L.T = data`. Only the lower triangle is read.

    The call raises `ValueError` if any matrix is not positive definite, or holds NaN. The gradient
    is symmetric: it is the right one for changes that keep `data` symmetric.
    """
    upper = upper_cholesky(adjoint(data))
    return adjoint(checked(upper, _diagonal(upper) > 0, "a matrix is not positive definite"))


@cholesky.gradient_of("data", typed=True)
def _(g: Value, out: Value, data: Value) -> Value:
    """The symmetric `L⁻ᵀ S L⁻¹ / 2`, where `S` mirrors the lower triangle of `Lᵀ g`."""
    in_lower = diagonal_distance(data.shape[-1]) <= 0
    inner = contract(adjoint(out), where(in_lower, g, 0))
    mirrored = where(in_lower, inner, adjoint(inner))
    once = substitute(out, mirrored, lower=True, transposed=True)
    twice = substitute(out, adjoint(once), lower=True, transposed=True)
    return (twice + adjoint(twice)) / 4
