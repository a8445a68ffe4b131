"""The primitives of dense linear algebra. None of them fails: their users check the diagonal."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from symgrad.ir.constraints import Slot, TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.arithmetic import chain
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reductions import reduce_max, reduce_sum
from symgrad.ir.ops.reshaping import swapaxes
from symgrad.ir.ops.sources import constant, iota
from symgrad.ir.ops.views import reshape_to, slice_axis
from symgrad.ir.primitives import Routine
from symgrad.ir.shape_rules import forwards, tie_shapes
from symgrad.ir.sizes import is_symbolic, typical
from symgrad.ir.types import Ints, Shape, is_known

_LARGEST_TINY = 6


def is_tiny(matrices: Value) -> bool:
    """Whether the algorithms are unrolled for these squares. Their code grows as the cube."""
    return not is_symbolic(size := matrices.shape[-1]) and 0 < size <= _LARGEST_TINY


def learn_square(matrices: Slot) -> None:
    if matrices.shape is None:
        return
    if len(matrices.shape) < 2:
        raise TypeMismatch("a matrix needs two axes")
    *batch, rows, columns = matrices.shape
    if is_known(rows) and is_known(columns) and rows != columns:
        raise TypeMismatch(f"the matrix must be square, not {rows} by {columns}")
    matrices.unify_shape((*batch, same_dim(rows, columns), same_dim(columns, rows)))


def square_result(t: Typing) -> None:
    tie_shapes(t["data"], t.out)
    learn_square(t["data"])
    tie_shapes(t["data"], t.out)


def adjoint(matrices: Value) -> Value:
    return swapaxes(matrices, -1, -2)


def diagonal_distance(size: int) -> Value:
    """How far above the diagonal each element of a square matrix lies."""
    return iota(size) - reshape_to(iota(size), (size, 1))


def diagonal_row(matrices: Value) -> Value:
    """The diagonal, as a matrix of one row. Rows beyond the square are ignored."""
    *batch, rows, size = matrices.shape
    return slice_axis(reshape_to(matrices, (*batch, 1, rows * size)), -1, 0, size, size + 1)


def has_bad_pivot(triangles: Value) -> Value:
    """Whether the diagonal holds 0 or NaN, as a matrix of one element."""
    return reduce_max(~(abs(diagonal_row(triangles)) > 0), [triangles.ndim - 1])


def zero_or_nan(g: Value, axes: Ints) -> Value:
    """The gradient through a bad matrix: NaN, unless `g` is all zeros along `axes`.

    So what `where` masks adds nothing. It is linear in `g`, as a comparison with 0 would not be.
    """
    return reduce_sum(chain(g, math.nan), [axis % g.ndim for axis in axes])


def _cubic_work(node: Node) -> float:
    size, width = typical(node.inputs[0].shape[-1]), typical(node.out.shape[-1])
    return size * size * (width + 200) / 2


def _with_pivots(data: Shape) -> Shape:
    size = same_dim(data[-2], data[-1])
    return (*data[:-2], size + 2 if is_known(size) else None, size)


@Routine(
    forwards(_with_pivots),
    floats,
    core_rank=2,
    work=_cubic_work,
    differentiable=False,
    public=False,
).define
def pivoted_lu(data: Array) -> Array:
    """Factors `data[order]` as `L @ U`, by partial pivoting. A singular `U` has a zero pivot.

    The result holds `U` and, without its unit diagonal, `L`. Two more rows follow: `order`, and
    -1 for each step that exchanged two rows and 1 for each that did not.
    """
    size = data.shape[-1]
    result = np.ones((*data.shape[:-2], size + 2, size), data.dtype)
    result[..., :size, :], result[..., size, :] = data, np.arange(size)
    for index in np.ndindex(data.shape[:-2]):
        factors, (order, signs) = result[index][:size], result[index][size:]
        for step in range(size):
            if (best := step + int(np.argmax(abs(factors[step:, step])))) != step:
                for swapped in (factors, order):
                    swapped[[step, best]] = swapped[[best, step]]
                signs[step] = -1
            pivot_row, below = factors[step, step:], factors[step + 1 :, step:]
            below[:, 0] /= pivot_row[0] or 1
            below[:, 1:] -= below[:, :1] * pivot_row[1:]
    return result


def _substituted(triangle: Shape, rhs: Shape, **_: bool) -> Shape:
    return (*map(same_dim, triangle[:-1], rhs[:-1]), rhs[-1])


def system_gradients(
    g: Value, solution: Value, solved_g: Value, is_bad: Value, transposed: bool
) -> tuple[Value, Value]:
    """The gradients of a linear system's matrix and right-hand side.

    `solved_g` solves the transposed system for the solution's cotangent, `g`.
    """
    rhs_gradient = where(is_bad, zero_or_nan(g, (-2,)), solved_g)
    sides = -rhs_gradient, where(is_bad, 1, solution)
    left, right = sides[::-1] if transposed else sides
    return contract(left, adjoint(right)), rhs_gradient


def _substitute_pullback(
    node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]
) -> dict[int, Value]:
    triangle, g, form = node.inputs[0], cotangents[0], node.attrs
    solved_g = substitute(triangle, g, **{**form, "transposed": not form["transposed"]})
    is_bad = constant(False) if form["unit_diagonal"] else has_bad_pivot(triangle)
    whole, rhs_gradient = system_gradients(g, node.out, solved_g, is_bad, form["transposed"])
    distance = diagonal_distance(triangle.shape[-1])
    is_read = (-distance if form["lower"] else distance) >= int(form["unit_diagonal"])
    return {0: where(is_read, whole, 0), 1: rhs_gradient}


@Routine(
    forwards(_substituted),
    floats,
    core_rank=2,
    work=_cubic_work,
    pullback=_substitute_pullback,
    public=False,
).define
def substitute(
    triangle: Array, rhs: Array, lower: bool, unit_diagonal: bool = False, transposed: bool = False
) -> Array:
    """Solves `T @ x = rhs`, or `T.T @ x = rhs`, where `T` is the lower or the upper triangle."""
    matrix, x = triangle.swapaxes(-1, -2) if transposed else triangle, np.array(rhs)
    solved = x
    if lower == transposed:
        matrix, solved = matrix[..., ::-1, ::-1], x[..., ::-1, :]
    for row in range(x.shape[-2]):
        this = slice(row, row + 1)
        solved[..., this, :] -= matrix[..., this, :row] @ solved[..., :row, :]
        if not unit_diagonal:
            solved[..., this, :] /= matrix[..., this, this]
    return x


@Routine(
    square_result, floats, core_rank=2, work=_cubic_work, differentiable=False, public=False
).define
def lower_cholesky(data: Array) -> Array:
    """The lower triangular `L` for which `L @ L.T` has the lower triangle of `data`.

    Its diagonal is positive if that symmetric matrix is positive definite, and only then.
    """
    factor = np.tril(data)
    for column in range(data.shape[-1]):
        rest, before = factor[..., column:, column : column + 1], factor[..., column:, :column]
        rest -= before @ before[..., :1, :].swapaxes(-1, -2)
        rest[..., :1, :] = np.sqrt(rest[..., :1, :])
        rest[..., 1:, :] /= rest[..., :1, :]
    return factor
