"""The primitives of dense linear algebra. None of them fails: their users check the diagonal."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np

from symgrad.ir.constraints import Rule, Slot, TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import Domain, floats, promote
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.arithmetic import chain
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.length_arithmetic import surely_equal
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.parts import conj_if_complex
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reductions import reduce_max, reduce_sum
from symgrad.ir.ops.reshaping import swapaxes
from symgrad.ir.ops.sources import constant, iota
from symgrad.ir.ops.views import broadcast, place, reshape_to, slice_axis
from symgrad.ir.primitives import Routine
from symgrad.ir.shape_rules import forwards, tie_shapes
from symgrad.ir.sizes import is_symbolic, typical
from symgrad.ir.types import Ints, Shape, TensorType, is_known

_LARGEST_TINY = 6

Result: TypeAlias = Literal["same", "real", "complex", "count"]


def is_tiny(matrices: Value) -> bool:
    """Whether the algorithms are unrolled for these matrices, or vectorised across the batch."""
    return all(not is_symbolic(n) and 0 < n <= _LARGEST_TINY for n in matrices.shape[-2:])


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


def float_results(*results: Result) -> Rule:
    """`floats`, for outputs of the operands' dtype, its real or its complex form, or int64."""

    def converted(dtype: DType | None, result: Result) -> DType | None:
        if result == "count" or dtype is None:
            return DType.int64 if result == "count" else None
        if result == "complex" and dtype.is_half:
            raise TypeMismatch(f"no complex dtype has parts of {dtype}: cast the matrix")
        return dtype if result == "same" else dtype.real if result == "real" else dtype.complex

    def rule(t: Typing) -> None:
        widths = (slot.dtype.real for slot in t.outputs if slot.dtype and slot.dtype.is_float)
        is_real = not any(slot.may_be_complex for slot in t.inputs)
        common = Slot(TensorType(dtype=next(widths, None) if is_real else None))
        promote(t.inputs, common, Domain.FLOATS)
        for slot, result in zip(t.outputs, results, strict=True):
            slot.unify_dtype(converted(common.dtype, result))
            slot.fallback = converted(common.fallback, result)
            slot.may_be_complex |= result == "complex"

    return rule


def transposed(matrices: Value) -> Value:
    return swapaxes(matrices, -1, -2)


def adjoint(matrices: Value) -> Value:
    return transposed(conj_if_complex(matrices))


def row_numbers(rows: int) -> Value:
    return reshape_to(iota(rows), (rows, 1))


def diagonal_distance(rows: int, columns: int | None = None) -> Value:
    """How far above the diagonal each element of a matrix lies. By default it is square."""
    return iota(rows if columns is None else columns) - row_numbers(rows)


def identity(shape: Ints, dtype: DType) -> Value:
    return broadcast(cast(equal(diagonal_distance(*shape[-2:]), 0), dtype), shape)


def corner(matrices: Value, rows: int, columns: int) -> Value:
    """The first rows and columns."""
    return slice_axis(slice_axis(matrices, -2, 0, rows), -1, 0, columns)


def padded(matrices: Value, rows: int, columns: int) -> Value:
    """With zeros below and to the right."""
    shape, rank = (*matrices.shape[:-2], rows, columns), matrices.ndim
    if all(map(surely_equal, shape, matrices.shape)):
        return matrices
    return place(full(shape, 0, matrices.dtype), matrices, [0] * rank, [1] * rank)


def diagonal_row(matrices: Value) -> Value:
    """The diagonal, as a matrix of one row."""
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


def _lu_shapes(t: Typing) -> None:
    square_result(t)
    if (shape := t.out.shape) is not None:
        t.outputs[1].unify_shape((*shape[:-1], 1))
        t.outputs[2].unify_shape((*shape[:-2], 1, shape[-1]))


@Routine(
    _lu_shapes,
    float_results("same", "count", "same"),
    core_rank=2,
    work=_cubic_work,
    output_count=lambda attrs: 3,
    differentiable=False,
    public=False,
).define
def pivoted_lu(data: Array) -> tuple[Array, Array, Array]:
    """Factors `data[order]` as `L @ U`, by partial pivoting. A singular `U` has a zero pivot.

    The first result holds `U` and, without its unit diagonal, `L`. Then come `order`, as a column,
    and a row with -1 for each step that exchanged two rows and 1 for each that did not.
    """
    packed, all_signs = np.array(data), np.ones(data.shape[:-1])
    orders = np.indices(data.shape[:-1])[-1]
    for index in np.ndindex(data.shape[:-2]):
        factors, order, signs = packed[index], orders[index], all_signs[index]
        for step in range(data.shape[-1]):
            if (best := step + int(np.argmax(abs(factors[step:, step])))) != step:
                for swapped in (factors, order):
                    swapped[[step, best]] = swapped[[best, step]]
                signs[step] = -1
            pivot_row, below = factors[step, step:], factors[step + 1 :, step:]
            below[:, 0] /= pivot_row[0] or 1
            below[:, 1:] -= below[:, :1] * pivot_row[1:]
    return packed, orders[..., None], all_signs[..., None, :]


def _substituted(triangle: Shape, rhs: Shape, **_: bool) -> Shape:
    return (*map(same_dim, triangle[:-1], rhs[:-1]), rhs[-1])


def system_gradients(
    g: Value, solution: Value, solved_g: Value, is_bad: Value, is_transposed: bool
) -> tuple[Value, Value]:
    """The gradients of a linear system's matrix and right-hand side.

    `solved_g` solves the transposed system for the solution's cotangent, `g`.
    """
    rhs_gradient = where(is_bad, zero_or_nan(g, (-2,)), solved_g)
    sides = -rhs_gradient, where(is_bad, 1, solution)
    left, right = sides[::-1] if is_transposed else sides
    return contract(left, transposed(right)), rhs_gradient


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
