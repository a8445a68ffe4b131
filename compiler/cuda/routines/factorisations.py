"""LU and Cholesky factorisation, and triangular solves, by right-looking blocked algorithms.

Each finishes one panel, and then updates the trailing matrix with a matmul, which has nearly all of
the arithmetic. Only the choice of a pivot depends on the data.
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.compiler.cuda.block import Block, power_of_two_from
from symgrad.compiler.cuda.routines.base import ROUTINES, phase
from symgrad.compiler.cuda.routines.elimination import (
    PANEL,
    Addresses,
    Matrices,
    copy,
    eliminated,
    panels,
    solve_panel,
    subtract,
    transpose,
)
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.compiler.plan.actions import Launch
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.factorisations import lower_cholesky, pivoted_lu, substitute
from symgrad.runtime.cuda.driver import WARP

_ROWS_PER_WARP = 16


def _lower_substitute(node: Node, operands: Sequence[Buffer], out: Buffer) -> list[Launch]:
    (matrix, rhs), (size, width) = operands, node.out.shape[-2:]
    triangle, x = Matrices.dense(matrix, size, size), Matrices.dense(out, size, width)
    launches = [copy(rhs, out)]
    if node.attrs["transposed"]:
        triangle = triangle.flipped()
    if node.attrs["lower"] == node.attrs["transposed"]:
        # Read from its last element backwards, an upper triangle is a lower one.
        last = triangle.beginning(size - 1, size - 1)
        triangle = last._replace(down=-last.down, across=-last.across)
        x = x.beginning(size - 1, 0)._replace(down=-width)
    for start, stop in panels(size):
        solved, diagonal = x.beginning(start, 0), triangle.beginning(start, start)
        unit_diagonal = node.attrs["unit_diagonal"]
        launches.append(solve_panel(diagonal, solved, stop - start, width, unit_diagonal))
        if stop < size:
            below = triangle.beginning(stop, start)
            launches.append(subtract(below, solved, x.beginning(stop, 0), size - stop, width))
    return launches


def _lower_cholesky(node: Node, operands: Sequence[Buffer], out: Buffer) -> list[Launch]:
    """Works on the transpose, whose panels are rows, so that a warp's accesses coalesce."""
    size = node.out.shape[-1]
    upper = Matrices.dense(Buffer(out.shape, out.dtype), size, size)
    launches = [transpose(operands[0], upper.buffer, size)]
    for start, stop in panels(size):
        diagonal, beside = upper.beginning(start, start), upper.beginning(start, stop)
        launches.append(_cholesky_corner(diagonal, start, stop - start))
        if rest := size - stop:
            launches += [
                solve_panel(diagonal.flipped(), beside, PANEL, rest, unit_diagonal=False),
                subtract(beside.flipped(), beside, upper.beginning(stop, stop), rest, rest),
            ]
    return [*launches, transpose(upper.buffer, out, size)]


def _cholesky_corner(corner: Matrices, start: int, side: int) -> Launch:
    """One warp factors a square on the diagonal, with a lane for each column."""

    def emit(block: Block) -> None:
        builder, start, side = block.builder, block.variables["start"], block.variables["side"]
        upper = corner.addresses("corner", block, block.index.to(DType.int64))
        column, zero = block.thread.to(DType.int64), builder.constant(0, corner.buffer.dtype)
        with builder.loop(0, side) as row:
            is_live, value = (column >= row) & (column < side), builder.variable(zero)
            own = upper(row, column)
            with block.when(is_live):
                value.set(eliminated(own.load(), lambda i, j: upper(j, i), upper, row, column))
            root = block.shuffle("idx", value.get(), row.to(DType.uint32)).intrinsic("sqrt")
            with block.when(is_live):
                own.store(column.eq(row).select(root, value.get() / root))
            with builder.loop(column - start, row, WARP) as earlier:
                upper(row, earlier).store(zero)
            block.barrier()

    sizes, buffers = {"start": start, "side": side, **corner.sizes("corner")}, [corner.buffer]
    return phase("cholesky_corner", emit, buffers, buffers, corner.runs, WARP, sizes)


def _lower_lu(
    node: Node, operands: Sequence[Buffer], out: Buffer, *pivoting: Buffer
) -> list[Launch]:
    size = node.out.shape[-1]
    factors = Matrices.dense(out, size, size)
    launches = [copy(operands[0], out)]
    for start, stop in panels(size):
        launches.append(_lu_panel(factors, pivoting, size, start, stop))
        if rest := size - stop:
            diagonal, beside = factors.beginning(start, start), factors.beginning(start, stop)
            below, corner = factors.beginning(stop, start), factors.beginning(stop, stop)
            launches += [
                solve_panel(diagonal, beside, PANEL, rest, unit_diagonal=True),
                subtract(below, beside, corner, rest, rest),
            ]
    return launches


def _lu_panel(
    factors: Matrices, pivoting: Sequence[Buffer], size: int, start: int, stop: int
) -> Launch:
    """One block factors some columns of a matrix, and exchanges its whole rows."""

    def emit(block: Block) -> None:
        builder, dtype = block.builder, factors.buffer.dtype
        size, start, stop = (block.variables[name] for name in ("size", "start", "stop"))
        run, thread = block.index.to(DType.int64), block.thread.to(DType.int64)
        matrix = factors.addresses("factors", block, run)
        order, signs = (block.pointers[buffer] + run * size for buffer in pivoting)
        with block.when(start.eq(0)), builder.loop(thread, size, block.threads) as row:
            (order + row).store(row)
        with builder.loop(start, stop) as step:
            best = _pivot_row(block, matrix, step, size)
            with block.when(thread.eq(0)):
                (signs + step).store(best.eq(step).select(builder.constant(1, dtype), -1))
                _exchange(order + step, order + best)
            with block.when(best.ne(step)), builder.loop(thread, size, block.threads) as column:
                _exchange(matrix(step, column), matrix(best, column))
            block.barrier()
            _clear_column(block, matrix, step, stop, size)
            block.barrier()

    threads = WARP * min(power_of_two_from(size // _ROWS_PER_WARP), WARP)
    sizes = {"size": size, "start": start, "stop": stop, **factors.sizes("factors")}
    buffers = [factors.buffer, *pivoting]
    return phase("lu_panel", emit, buffers, buffers, factors.runs, threads, sizes)


def _pivot_row(block: Block, matrix: Addresses, step: Reg, size: Reg) -> Reg:
    """The first row from `step` on with the greatest magnitude in that column, or with NaN."""
    builder, warps = block.builder, block.threads // WARP
    word = DType[f"uint{matrix(0, 0).dtype.bits}"]
    greatest = builder.variable(builder.constant(0, word))
    best = builder.variable(step.to(DType.uint32))

    def consider(magnitude: Reg, row: Reg) -> None:
        wins = (magnitude > greatest.get()) | (magnitude.eq(greatest.get()) & (row < best.get()))
        best.set(wins.select(row, best.get()))
        greatest.set(magnitude.max(greatest.get()))

    def agree_among(lanes: int) -> None:
        with builder.loop(0, lanes.bit_length() - 1) as level:
            distance = block.thread.like(1) << level.to(DType.uint32)
            consider(
                *(block.shuffle("bfly", variable.get(), distance) for variable in (greatest, best))
            )

    with builder.loop(step + block.thread.to(DType.int64), size, block.threads) as row:
        consider(abs(matrix(row, step).load()).bitcast(word), row.to(DType.uint32))
    agree_among(WARP)
    magnitudes, rows = block.shared(warps, word), block.shared(warps, DType.uint32)
    with block.when((block.thread % WARP).eq(0)):
        (magnitudes + block.thread // WARP).store(greatest.get())
        (rows + block.thread // WARP).store(best.get())
    block.barrier()
    consider(*((array + block.thread % warps).load() for array in (magnitudes, rows)))
    agree_among(warps)
    return best.get().to(DType.int64)


def _clear_column(block: Block, matrix: Addresses, step: Reg, stop: Reg, size: Reg) -> None:
    """One step of elimination, with a warp for each row. The multipliers replace the column."""
    builder, thread = block.builder, block.thread.to(DType.int64)
    column, pivot = step + thread % WARP, matrix(step, step).load()
    divisor = pivot.eq(0).select(1, pivot)  # there is then nothing to clear
    above = matrix(step, column.min(stop - 1)).load()
    with builder.loop(step + 1 + thread // WARP, size, block.threads // WARP) as row:
        own, value = matrix(row, column), builder.variable(pivot)
        with block.when(column < stop):
            value.set(own.load())
        multiplier = block.shuffle("idx", value.get(), 0) / divisor
        with block.when(column < stop):
            own.store(column.eq(step).select(multiplier, value.get() - above * multiplier))


def _exchange(first: Pointer, second: Pointer) -> None:
    one, other = first.load(), second.load()
    first.store(other)
    second.store(one)


ROUTINES[substitute] = _lower_substitute
ROUTINES[lower_cholesky] = _lower_cholesky
ROUTINES[pivoted_lu] = _lower_lu
