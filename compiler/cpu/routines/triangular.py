"""Triangular solves, and the step of block elimination that the factorisations share with them.

The right-hand side is cut into strips of columns, which are independent tasks. A block of a strip's
rows is solved in a buffer, and one matmul then updates all the rows below it. The buffer holds the
solution negated, so that the matmuls only have to add.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from symgrad.compiler.cpu.gemm import Gemm, Matrix
from symgrad.compiler.cpu.microkernel import CACHE_LINE_BYTES
from symgrad.compiler.cpu.routines.base import ROUTINES, Lowered
from symgrad.compiler.cpu.routines.matrices import (
    copy_block,
    element,
    matrix_parameters,
    pieces,
    submatrix,
)
from symgrad.compiler.cpu.routines.threads import parallel_for
from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.factorisations import substitute
from symgrad.ir.sizes import least
from symgrad.runtime.native import Machine

BLOCK = 192
"""The depth of an update: long enough to hide the reading and writing of what it updates."""
_STRIP_BYTES = 512  # so that a block of a strip stays in L2
_PACKED_ROWS = 48


@dataclass(frozen=True)
class Eliminator:
    """Defines the routines. Strides can make any triangle a lower one."""

    dtype: DType
    machine: Machine

    @property
    def gemm(self) -> Gemm:
        return Gemm(self.dtype, self.machine)

    @property
    def lanes(self) -> int:
        return self.machine.vector_bits // self.dtype.bits

    @property
    def strip(self) -> int:
        """How many columns one has: a whole number of the matmul kernel's tiles."""
        return _STRIP_BYTES // self.dtype.itemsize

    @property
    def _pitch(self) -> int:
        """The buffer's row stride. A power of two would use few of the cache's sets."""
        return (_STRIP_BYTES + CACHE_LINE_BYTES) // self.dtype.itemsize

    def scratch_size(self, depth: int) -> int:
        """The elements that a thread needs: the buffer, and both operands of a matmul packed."""
        return depth * (self._pitch + _PACKED_ROWS + self.strip)

    def shared_part(self, scratch: Pointer, size: Reg) -> Pointer:
        """What follows a thread's own part of the workspace for a matrix."""
        return scratch + size.min(BLOCK) * self.scratch_size(1)

    def symbol(self, routine: str) -> str:
        return f"linalg_{routine}_{self.dtype}"

    def library(self) -> Module:
        module = Module()
        self._define_solve_block(module.function(self.symbol("solve_block")))
        self._define_eliminate(module.function(self.symbol("eliminate")))
        self._define_substitute(module.function(self.symbol("substitute")))
        return module

    def solve_block(
        self,
        depth: Reg,
        width: Reg,
        unit_diagonal: Reg | int,
        triangle: Matrix,
        x: Matrix,
        scratch: Pointer,
        packed: Pointer,
    ) -> None:
        """Emits a call that solves in place for at most a block of a strip, and packs `-x`."""
        system = depth, width, unit_diagonal, *triangle, *x
        depth.builder.call(self.symbol("solve_block"), *system, scratch, packed)

    def eliminate(
        self,
        depth: Reg,
        height: Reg,
        width: Reg,
        unit_diagonal: Reg | int,
        triangle: Matrix,
        x: Matrix,
        scratch: Pointer,
    ) -> None:
        """Emits a call that solves for `depth` of `x`'s `height` rows, and updates the rest."""
        system = depth, height, width, unit_diagonal, *triangle, x.start, x.row_stride
        depth.builder.call(self.symbol("eliminate"), *system, scratch)

    def _add_product(
        self,
        m: Reg,
        n: Reg,
        k: Reg,
        left: Matrix,
        right: Matrix | Pointer,
        out: Matrix,
        spare: Pointer,
    ) -> None:
        """Emits `out += left @ right`. A transposed `left` is packed in `spare`, piece by piece."""
        builder, gemm = m.builder, self.gemm
        is_by_rows = abs(builder.index(left.column_stride)).eq(1)
        with builder.when(is_by_rows):
            gemm.multiply(m, n, k, left, right, out.start, out.row_stride, accumulate=True)
        with builder.when(~is_by_rows):
            # The packer is quickest if the rows ascend in memory.
            step = builder.index(left.row_stride)
            first = (step < 0).select(m - 1, 0)
            left = submatrix(left, first, 0)._replace(row_stride=1)
            out = submatrix(out, first, 0)._replace(row_stride=step * out.row_stride)
            with builder.loop(0, m, _PACKED_ROWS) as top:
                rows, target = (m - top).min(_PACKED_ROWS), element(out, top, 0)
                gemm.pack_left(rows, k, submatrix(left, top, 0), spare)
                gemm.multiply(rows, n, k, spare, right, target, out.row_stride, accumulate=True)

    def _define_solve_block(self, builder: Builder) -> None:
        """Left-looking: a matmul updates a few rows, which then depend only on each other."""
        depth, width, unit_diagonal = map(builder.parameter, ("depth", "width", "unit_diagonal"))
        triangle, x = (matrix_parameters(builder, name, self.dtype) for name in ("triangle", "x"))
        scratch, packed = (builder.pointer_parameter(x, self.dtype) for x in ("scratch", "packed"))
        lanes, buffer = self.lanes, Matrix(scratch, self._pitch, 1)
        padded, spare = pieces(width, lanes) * lanes, scratch + depth * self._pitch
        with builder.loop(0, depth) as row:
            element(buffer, row, padded - lanes).store(builder.constant(0, self.dtype, lanes))
        copy_block(x, buffer, depth, width, lanes)
        with builder.loop(0, depth, self.gemm.rows) as top:
            bottom = (top + self.gemm.rows).min(depth)
            with builder.when(top > 0):
                parts = submatrix(triangle, top, 0), buffer, submatrix(buffer, top, 0)
                self._add_product(bottom - top, padded, top, *parts, spare)
            with builder.loop(top, bottom) as row:
                divisor = -unit_diagonal.ne(0).select(1, element(triangle, row, row).load())
                with builder.loop(0, padded, lanes) as column:
                    total = builder.variable(element(buffer, row, column).load(lanes))
                    with builder.loop(top, row) as earlier:
                        weight = element(triangle, row, earlier).load()
                        total.set(
                            total.get() + element(buffer, earlier, column).load(lanes) * weight
                        )
                    element(buffer, row, column).store(total.get() / divisor)
        copy_block(buffer, x, depth, width, lanes, lambda value: -value)
        self.gemm.pack_right(depth, width, buffer, packed)

    def _define_eliminate(self, builder: Builder) -> None:
        depth, height, width = map(builder.parameter, ("depth", "height", "width"))
        unit_diagonal = builder.parameter("unit_diagonal")
        triangle = matrix_parameters(builder, "triangle", self.dtype)
        x = Matrix(builder.pointer_parameter("x", self.dtype), builder.parameter("x_down"), 1)
        scratch = builder.pointer_parameter("scratch", self.dtype)
        spare = scratch + depth * self._pitch
        packed = spare + depth * _PACKED_ROWS
        with builder.loop(0, width, self.strip) as first:
            columns, strip = (width - first).min(self.strip), submatrix(x, 0, first)
            self.solve_block(depth, columns, unit_diagonal, triangle, strip, scratch, packed)
            with builder.when(depth < height):
                parts = submatrix(triangle, depth, 0), packed, submatrix(strip, depth, 0)
                self._add_product(height - depth, columns, depth, *parts, spare)

    def _define_substitute(self, builder: Builder) -> None:
        """Forward substitution. The rows of `rhs` and of `x` both lie `down` apart."""
        size, width, unit_diagonal, down = map(builder.parameter, ("size", "width", "unit", "down"))
        triangle = matrix_parameters(builder, "triangle", self.dtype)
        rhs, x, scratch = (
            builder.pointer_parameter(x, self.dtype) for x in ("rhs", "x", "scratch")
        )
        status = builder.pointer_parameter("status")

        def solve_strip(
            task: Reg,
            scratch: Pointer,
            size: Reg,
            width: Reg,
            unit_diagonal: Reg,
            down: Reg,
            rhs: Pointer,
            x: Pointer,
            corner: Pointer,
            *strides: Reg,
        ) -> None:
            first, triangle = task * self.strip, Matrix(corner, *strides)
            columns, strip = (width - first).min(self.strip), Matrix(x + first, down, 1)
            copy_block(Matrix(rhs + first, down, 1), strip, size, columns, self.lanes)
            with task.builder.loop(0, size, BLOCK) as start:
                sizes = (size - start).min(BLOCK), size - start, columns
                parts = submatrix(triangle, start, start), submatrix(strip, start, 0)
                self.eliminate(*sizes, unit_diagonal, *parts, scratch)

        strides = builder.index(triangle.row_stride), builder.index(triangle.column_stride)
        captured = size, width, unit_diagonal, down, rhs, x, triangle.start, *strides
        tasks, work = pieces(width, self.strip), size * size * width
        parallel_for(self.symbol("strip"), status, scratch, tasks, work, captured, solve_strip)


def _lower_substitute(node: Node, machine: Machine) -> Lowered:
    eliminator, is_transposed = Eliminator(node.out.dtype, machine), node.attrs["transposed"]

    def emit(
        operands: Sequence[Pointer],
        out: Pointer,
        workspace: Pointer,
        status: Pointer,
        size: Reg,
        width: Reg,
    ) -> None:
        matrix, rhs = operands
        down, across = (size.like(1), size) if is_transposed else (size, size.like(1))
        # Read from its last element backwards, an upper triangle is a lower one.
        is_backwards = node.attrs["lower"] == is_transposed
        first, direction = (size - 1, -1) if is_backwards else (size.like(0), 1)
        triangle = Matrix(matrix + first * (size + 1), direction * down, direction * across)
        form = size, width, int(node.attrs["unit_diagonal"]), direction * width
        sides = rhs + first * width, out + first * width
        out.builder.call(
            eliminator.symbol("substitute"), *form, *triangle, *sides, workspace, status
        )

    size, width = node.out.shape[-2:]
    nbytes = eliminator.scratch_size(least(size, BLOCK)) * node.out.dtype.itemsize
    return Lowered(emit, [eliminator, eliminator.gemm], nbytes, (size, width), is_parallel=True)


ROUTINES[substitute] = _lower_substitute
