"""Strided matrices whose sizes are known only at run time."""

from __future__ import annotations

from collections.abc import Callable

from symgrad.compiler.cpu.gemm import Matrix
from symgrad.compiler.cpu.routines.runs import each_vector
from symgrad.compiler.cpu.routines.threads import parallel_for
from symgrad.compiler.llvm.builder import Builder
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType

_ROWS_PER_TASK = 32
_ELEMENT_WORK = 8  # multiply-adds that take as long as moving one element


def submatrix(matrix: Matrix, row: Reg | int, column: Reg | int) -> Matrix:
    """The part of a matrix that starts at one element."""
    return matrix._replace(start=element(matrix, row, column))


def element(matrix: Matrix, row: Reg | int, column: Reg | int) -> Pointer:
    return matrix.start + row * matrix.row_stride + column * matrix.column_stride


def transposed(matrix: Matrix) -> Matrix:
    return Matrix(matrix.start, matrix.column_stride, matrix.row_stride)


def matrix_parameters(builder: Builder, name: str, dtype: DType) -> Matrix:
    start = builder.pointer_parameter(name, dtype)
    return Matrix(start, builder.parameter(f"{name}_down"), builder.parameter(f"{name}_across"))


def pieces(total: Reg, length: Reg | int) -> Reg:
    return (total + (length - 1)) // length


def copy_block(
    source: Matrix,
    target: Matrix,
    height: Reg,
    width: Reg,
    lanes: int,
    change: Callable[[Reg], Reg] = lambda x: x,
) -> None:
    """Copies by vectors if both have adjacent columns, and else transposes element by element."""
    builder = height.builder
    is_by_rows = builder.index(source.column_stride).eq(1) & builder.index(target.column_stride).eq(
        1
    )
    with builder.when(is_by_rows), builder.loop(0, height) as row:
        read, written = element(source, row, 0), element(target, row, 0)
        each_vector(width, lanes, lambda at, n: (written + at).store(change((read + at).load(n))))
    with (
        builder.when(~is_by_rows),
        builder.loop(0, width) as column,
        builder.loop(0, height) as row,
    ):
        element(target, row, column).store(change(element(source, row, column).load()))


def each_row(
    name: str,
    status: Pointer,
    scratch: Pointer,
    size: Reg,
    squares: list[Pointer],
    body: Callable[..., None],
) -> None:
    """Runs `body(row, size, *its start in each)` for the rows of dense squares, on all threads."""

    def rows(task: Reg, scratch: Pointer, size: Reg, *squares: Pointer) -> None:
        first = task * _ROWS_PER_TASK
        with size.builder.loop(first, (first + _ROWS_PER_TASK).min(size)) as row:
            body(row, size, *(square + row * size for square in squares))

    tasks, work = pieces(size, _ROWS_PER_TASK), size * size * _ELEMENT_WORK
    parallel_for(name, status, scratch, tasks, work, [size, *squares], rows)
