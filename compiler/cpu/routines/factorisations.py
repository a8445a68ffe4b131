"""Cholesky and LU factorisation, by right-looking blocked algorithms on all threads.

Nearly all of the arithmetic is in `Gemm`. Only the choice of a pivot row depends on the data.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from symgrad.compiler.cpu.gemm import Matrix
from symgrad.compiler.cpu.routines.base import ROUTINES, Lowered
from symgrad.compiler.cpu.routines.matrices import (
    copy_block,
    each_row,
    element,
    pieces,
    submatrix,
    transposed,
)
from symgrad.compiler.cpu.routines.runs import copy, each_vector
from symgrad.compiler.cpu.routines.threads import parallel_for
from symgrad.compiler.cpu.routines.triangular import BLOCK, Eliminator
from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.factorisations import lower_cholesky, pivoted_lu
from symgrad.ir.sizes import least
from symgrad.runtime.native import Machine

_LEAF = 16  # the columns that are factored with no matmul
_TILE_ROWS = 384


def _pointers(builder: Builder, dtype: DType, names: str) -> list[Pointer]:
    return [builder.pointer_parameter(name, dtype) for name in names.split()]


@dataclass(frozen=True)
class Cholesky:
    """Each step factors a block on the diagonal, solves for those below, and updates the rest."""

    steps: Eliminator

    @property
    def symbol(self) -> str:
        return self.steps.symbol("cholesky")

    def shared_size(self, size: int) -> int:
        """Holds the solved blocks, packed for the update."""
        return self.steps.gemm.packed_right_size(least(size, BLOCK), size)

    def library(self) -> Module:
        module = Module()
        self._define_blocks(module.function(f"{self.symbol}_blocks", internal=True))
        self._define_entry(module.function(self.symbol))
        return module

    def _define_entry(self, builder: Builder) -> None:
        """The updates spill less than a strip over the diagonal, which is cleared at the end."""
        steps = self.steps
        data, out, scratch, status = _pointers(builder, steps.dtype, "data out scratch status")
        size = builder.parameter("size")

        def copy_row(row: Reg, size: Reg, source: Pointer, target: Pointer) -> None:
            copy(source, target, (row + steps.strip).min(size), steps.lanes)

        def clear_row(row: Reg, size: Reg, target: Pointer) -> None:
            def clear(at: Reg, lanes: int) -> None:
                (target + row + 1 + at).store(row.builder.constant(0, steps.dtype, lanes))

            each_vector(size - row - 1, steps.lanes, clear)

        each_row(f"{self.symbol}_copy", status, scratch, size, [data, out], copy_row)
        spaces = scratch, steps.shared_part(scratch, size)
        builder.call(f"{self.symbol}_blocks", size, BLOCK, size, out, *spaces, status)
        each_row(f"{self.symbol}_clear", status, scratch, size, [out], clear_row)

    def _define_blocks(self, builder: Builder) -> None:
        size, block, down = map(builder.parameter, ("size", "block", "down"))
        first, scratch, packed = (
            builder.pointer_parameter(name, self.steps.dtype) for name in ("a", "scratch", "packed")
        )
        status = builder.pointer_parameter("status")
        with builder.loop(0, size, block) as start:
            depth, corner = (size - start).min(block), first + start * (down + 1)
            with builder.when(depth <= _LEAF):
                _factor_leaf(Matrix(corner, down, 1), depth)
            with builder.when(depth > _LEAF):
                builder.call(builder.name, depth, _LEAF, down, corner, scratch, packed, status)
            rest = size - start - depth
            strips, step = pieces(rest, self.steps.strip), (depth, rest, down, corner, packed)
            for name, tasks, work, body in (
                ("solve", strips, depth * depth * rest, self._solve_strip),
                (
                    "update",
                    strips * pieces(rest, _TILE_ROWS),
                    depth * rest * rest // 2,
                    self._update_tile,
                ),
            ):
                parallel_for(f"{self.symbol}_{name}", status, scratch, tasks, work, step, body)

    def _solve_strip(
        self,
        task: Reg,
        scratch: Pointer,
        depth: Reg,
        rest: Reg,
        down: Reg,
        corner: Pointer,
        packed: Pointer,
    ) -> None:
        first, lower = task * self.steps.strip, Matrix(corner, down, 1)
        width, x = (
            (rest - first).min(self.steps.strip),
            transposed(submatrix(lower, depth + first, 0)),
        )
        self.steps.solve_block(depth, width, 0, lower, x, scratch, packed + first * depth)

    def _update_tile(
        self,
        task: Reg,
        scratch: Pointer,
        depth: Reg,
        rest: Reg,
        down: Reg,
        corner: Pointer,
        packed: Pointer,
    ) -> None:
        """A strip's tiles start at the diagonal, so the last ones of most strips are empty."""
        tiles, strip = pieces(rest, _TILE_ROWS), self.steps.strip
        first = task // tiles * strip
        top = first + task % tiles * _TILE_ROWS
        with task.builder.when(top < rest):
            left = submatrix(Matrix(corner, down, 1), depth + top, 0)
            sizes = (rest - top).min(_TILE_ROWS), (rest - first).min(strip), depth
            parts = left, packed + first * depth, element(left, 0, depth + first)
            self.steps.gemm.multiply(*sizes, *parts, down, accumulate=True)


def _factor_leaf(lower: Matrix, size: Reg) -> None:
    builder = size.builder
    with builder.loop(0, size) as column:
        root = builder.variable(builder.constant(0, lower.start.dtype))
        with builder.loop(column, size) as row:
            rest = builder.variable(element(lower, row, column).load())
            with builder.loop(0, column) as earlier:
                pair = element(lower, row, earlier).load(), element(lower, column, earlier).load()
                rest.set(rest.get() - pair[0] * pair[1])
            with builder.when(row.eq(column)):
                root.set(rest.get().intrinsic("sqrt"))
            element(lower, row, column).store(
                row.eq(column).select(root.get(), rest.get() / root.get())
            )


@dataclass(frozen=True)
class LU:
    """With lookahead: one task updates and factors the next panel, while others update the rest.

    Until the end, `signs` holds the row that each step chose as its pivot.
    """

    steps: Eliminator

    @property
    def symbol(self) -> str:
        return self.steps.symbol("lu")

    def shared_size(self, size: int) -> int:
        """Holds a leaf's columns, each of them contiguous."""
        return _LEAF * size

    def library(self) -> Module:
        module = Module()
        self._define_exchange(module.function(f"{self.symbol}_exchange", internal=True))
        self._define_panel(module.function(f"{self.symbol}_panel", internal=True))
        self._define_entry(module.function(self.symbol))
        return module

    def _define_entry(self, builder: Builder) -> None:
        steps, dtype = self.steps, self.steps.dtype
        names = "data out order signs scratch status"
        data, out, order, signs, scratch, status = _pointers(builder, dtype, names)
        size, order = builder.parameter("size"), order.to(DType.int64)

        def copy_row(row: Reg, size: Reg, source: Pointer, target: Pointer) -> None:
            copy(source, target, size, steps.lanes)

        each_row(f"{self.symbol}_copy", status, scratch, size, [data, out], copy_row)
        columns = steps.shared_part(scratch, size)
        builder.call(f"{self.symbol}_panel", size, 0, out, signs, scratch, columns)
        with builder.loop(0, size, BLOCK) as start:
            tasks = 1 + self._later_strips(size, start) + start // BLOCK
            work, captured = (
                (size - start) * size * size.min(BLOCK),
                (size, start, out, signs, columns),
            )
            parallel_for(f"{self.symbol}_step", status, scratch, tasks, work, captured, self._task)
        with builder.loop(0, size) as row:
            (order + row).store(row)
        with builder.loop(0, size) as step:
            best = (signs + step).load().to(DType.int64)
            _swap(order + step, order + best)
            (signs + step).store(best.eq(step).select(builder.constant(1, dtype), -1))

    def _later_strips(self, size: Reg, start: Reg) -> Reg:
        """How many follow the panel after the one at `start`."""
        return pieces((size - start - 2 * BLOCK).max(0), self.steps.strip)

    def _task(self, task: Reg, scratch: Pointer, size: Reg, start: Reg, *arrays: Pointer) -> None:
        """Applies the panel at `start` to the next panel, a later strip or an earlier panel."""
        out, chosen, columns = arrays
        builder, strip, factors = task.builder, self.steps.strip, Matrix(out, size, 1)
        stop, strips = (start + BLOCK).min(size), self._later_strips(size, start)
        is_next, is_earlier = task.eq(0), task > strips
        first = is_next.select(stop, stop + BLOCK + (task - 1) * strip)
        first = is_earlier.select((task - strips - 1) * BLOCK, first)
        width = (size - first).min((is_next | is_earlier).select(task.like(BLOCK), strip))
        builder.call(f"{self.symbol}_exchange", size, start, stop, first, width, out, chosen)
        with builder.when(~is_earlier):
            parts = submatrix(factors, start, start), submatrix(factors, start, first)
            self.steps.eliminate(stop - start, size - start, width, 1, *parts, scratch)
        with builder.when(is_next):
            builder.call(f"{self.symbol}_panel", size, stop, out, chosen, scratch, columns)

    def _define_exchange(self, builder: Builder) -> None:
        """Makes the exchanges of the steps from `start` to `stop`, in `width` columns."""
        size, start, stop, first, width = map(
            builder.parameter, ("size", "start", "stop", "first", "width")
        )
        out, chosen = _pointers(builder, self.steps.dtype, "out chosen")
        factors = Matrix(out, size, 1)
        with builder.loop(start, stop) as step:
            best = (chosen + step).load().to(DType.int64)
            one, other = element(factors, step, first), element(factors, best, first)
            with builder.when(best.ne(step)):
                each_vector(width, self.steps.lanes, lambda at, n: _swap(one + at, other + at, n))

    def _define_panel(self, builder: Builder) -> None:
        """The recursive algorithm as a loop: a leaf that completes a half updates the other."""
        steps, (size, first) = self.steps, map(builder.parameter, ("size", "first"))
        out, chosen, scratch, buffer = _pointers(builder, steps.dtype, "out chosen scratch columns")
        factors, last = Matrix(out, size, 1), (first + BLOCK).min(size)
        with builder.loop(first, last, _LEAF) as start:
            stop, height = (start + _LEAF).min(last), size - start
            leaf, columns = transposed(submatrix(factors, start, start)), Matrix(buffer, height, 1)
            copy_block(leaf, columns, stop - start, height, steps.lanes)
            with builder.loop(0, stop - start) as step:
                best = self._eliminate_column(columns, step, stop - start, height)
                (chosen + start + step).store((start + best).to(steps.dtype))
            builder.call(
                f"{self.symbol}_exchange", size, start, stop, first, last - first, out, chosen
            )
            copy_block(columns, leaf, stop - start, height, steps.lanes)
            half = (stop - first) & (first - stop)
            top, width = stop - half, half.min(last - stop)
            parts = submatrix(factors, top, top), submatrix(factors, top, stop)
            steps.eliminate(half, size - top, width, 1, *parts, scratch)

    def _eliminate_column(self, columns: Matrix, step: Reg, count: Reg, height: Reg) -> Reg:
        """Leaves the multipliers below the pivot, and returns the row that the pivot came from."""
        builder, lanes = step.builder, self.steps.lanes
        best = _first_greatest(element(columns, step, 0), step, height)
        with builder.loop(0, count) as column:
            _swap(element(columns, column, step), element(columns, column, best))
        pivot, below = element(columns, step, step).load(), height - step - 1
        divisor = pivot.eq(0).select(1, pivot)  # there is then nothing to clear
        own = element(columns, step, step + 1)
        each_vector(below, lanes, lambda at, n: (own + at).store((own + at).load(n) / divisor))
        with builder.loop(step + 1, count) as column:
            above, other = element(columns, column, step).load(), element(columns, column, step + 1)

            def subtract(at: Reg, n: int) -> None:
                (other + at).store((other + at).load(n) - (own + at).load(n) * above)

            each_vector(below, lanes, subtract)
        return best


def _first_greatest(column: Pointer, start: Reg, stop: Reg) -> Reg:
    """The first position from `start` on with the greatest magnitude, or with NaN."""
    builder, word = start.builder, DType[f"uint{column.dtype.bits}"]
    best, greatest = builder.variable(start), builder.variable(builder.constant(0, word))
    with builder.loop(start, stop) as row:
        magnitude = abs((column + row).load()).bitcast(word)
        best.set((magnitude > greatest.get()).select(row, best.get()))
        greatest.set(magnitude.max(greatest.get()))
    return best.get()


def _swap(first: Pointer, second: Pointer, lanes: int = SCALAR) -> None:
    one, other = first.load(lanes), second.load(lanes)
    first.store(other)
    second.store(one)


def _lower_factorisation(node: Node, machine: Machine) -> Lowered:
    steps, size = Eliminator(node.out.dtype, machine), node.out.shape[-1]
    method = LU(steps) if node.op is pivoted_lu else Cholesky(steps)

    def emit(operands: Sequence[Pointer], *arguments: Pointer | Reg) -> None:
        operands[0].builder.call(method.symbol, *operands, *arguments)

    nbytes = (
        steps.scratch_size(least(size, BLOCK)) + method.shared_size(size)
    ) * steps.dtype.itemsize
    return Lowered(emit, [method, steps, steps.gemm], nbytes, (size,), is_parallel=True)


ROUTINES[pivoted_lu] = ROUTINES[lower_cholesky] = _lower_factorisation
