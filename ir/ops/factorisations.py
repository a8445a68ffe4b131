"""The primitives of dense linear algebra. None of them fails: their users check the diagonal."""

import numpy as np

from symgrad.ir.constraints import Slot, TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reshaping import swapaxes
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.primitives import Routine
from symgrad.ir.shape_rules import forwards, tie_shapes
from symgrad.ir.sizes import typical
from symgrad.ir.types import Shape, is_known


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


@Routine(forwards(_substituted), floats, core_rank=2, work=_cubic_work, public=False).define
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


def coefficient_gradient(rhs_gradient: Value, solution: Value, transposed: bool) -> Value:
    """The gradient of the matrix of a linear system, from that of its right-hand side."""
    left, right = (solution, rhs_gradient) if transposed else (rhs_gradient, solution)
    return -contract(left, adjoint(right))


@substitute.gradient_of("rhs")
def _(g: Value, out: Value, triangle: Value, rhs: Value, transposed: bool, **form: bool) -> Value:
    return substitute(triangle, g, transposed=not transposed, **form)


@substitute.gradient_of("triangle", typed=True)
def _(g: Value, out: Value, triangle: Value, rhs: Value, transposed: bool, **form: bool) -> Value:
    rhs_gradient = substitute(triangle, g, transposed=not transposed, **form)
    distance = diagonal_distance(triangle.shape[-1])
    is_read = (-distance if form["lower"] else distance) >= int(form["unit_diagonal"])
    return where(is_read, coefficient_gradient(rhs_gradient, out, transposed), 0)


@Routine(
    square_result, floats, core_rank=2, work=_cubic_work, differentiable=False, public=False
).define
def upper_cholesky(data: Array) -> Array:
    """The upper triangular `U` for which `U.T @ U` has the upper triangle of `data`.

    Its diagonal is positive if that symmetric matrix is positive definite, and only then.
    """
    factor = np.triu(data)
    for row in range(data.shape[-1]):
        rest, above = factor[..., row : row + 1, row:], factor[..., :row, row:]
        rest -= above[..., :1].swapaxes(-1, -2) @ above
        rest[..., :1] = np.sqrt(rest[..., :1])
        rest[..., 1:] /= rest[..., :1]
    return factor
