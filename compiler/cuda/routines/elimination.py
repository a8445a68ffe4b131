"""The panel kernels that blocked factorisations and triangular solves share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from symgrad.compiler.cuda.block import Block
from symgrad.compiler.cuda.multipliers import Panel, RegisterTile, threads_for
from symgrad.compiler.cuda.routines.base import phase, thread_each
from symgrad.compiler.kernel.loops import Blocking
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.compiler.plan.actions import Launch
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dtypes import DType
from symgrad.runtime.cuda.driver import WARP

PANEL = WARP
_TILE = 64
_PITCH = _TILE + 4  # so that the threads which fill one column spread over the banks
_BLOCKING = Blocking(_TILE, _TILE, 1, 1)

Addresses = Callable[[Reg | int, Reg | int], Pointer]
"""Maps a row and a column to the address of that element."""


class Matrices(NamedTuple):
    """A strided submatrix of each matrix in a batch. Kernels take the numbers at run time."""

    buffer: Buffer
    pitch: int
    """The stride from one matrix of the batch (a *run*) to the next."""
    start: int
    down: int
    across: int

    @staticmethod
    def dense(buffer: Buffer, rows: int, columns: int) -> Matrices:
        return Matrices(buffer, rows * columns, 0, columns, 1)

    @property
    def runs(self) -> int:
        return self.buffer.size // self.pitch

    def beginning(self, row: int, column: int) -> Matrices:
        return self._replace(start=self.start + row * self.down + column * self.across)

    def flipped(self) -> Matrices:
        return self._replace(down=self.across, across=self.down)

    def sizes(self, name: str) -> dict[str, int]:
        return {f"{name}_{field}": getattr(self, field) for field in self._fields[1:]}

    def addresses(self, name: str, block: Block, run: Reg) -> Addresses:
        """Addresses matrix `run`, in a kernel that was launched with `sizes(name)`."""
        pitch, start, down, across = map(block.variables.__getitem__, self.sizes(name))
        first = block.pointers[self.buffer] + (run * pitch + start)
        return lambda row, column: first + (down * row + across * column)


def panels(size: int) -> Iterator[tuple[int, int]]:
    return ((start, min(start + PANEL, size)) for start in range(0, size, PANEL))


def copy(source: Buffer, target: Buffer) -> Launch:
    def emit(block: Block, run: Reg, item: Reg) -> None:
        (block.pointers[target] + item).store((block.pointers[source] + item).load())

    return thread_each("copy", emit, [source], [target], 1, source.size)


def transpose(source: Buffer, target: Buffer, size: int) -> Launch:
    """Copies each square matrix of `source` to `target`, transposed."""

    def emit(block: Block, run: Reg, item: Reg) -> None:
        size, first = block.variables["size"], run * block.variables["count"]
        value = (block.pointers[source] + (first + item % size * size + item // size)).load()
        (block.pointers[target] + (first + item)).store(value)

    runs = math.prod(target.shape[:-2])
    return thread_each("transpose", emit, [source], [target], runs, size * size, {"size": size})


def eliminated(value: Reg, weights: Addresses, rows: Addresses, row: Reg, column: Reg) -> Reg:
    """`value - sum(weights(row, i) * rows(i, column) for i in range(row))`."""
    builder = value.builder
    total = builder.variable(value)
    with builder.loop(0, row) as earlier:
        total.set((-weights(row, earlier).load()).fma(rows(earlier, column).load(), total.get()))
    return total.get()


def solve_panel(
    triangle: Matrices, x: Matrices, height: int, width: int, unit_diagonal: bool
) -> Launch:
    """Solves in place with a small lower triangle. A thread takes one column."""

    def emit(block: Block, run: Reg, column: Reg) -> None:
        weights, rows = triangle.addresses("triangle", block, run), x.addresses("x", block, run)
        with block.builder.loop(0, block.variables["height"]) as row:
            own = rows(row, column)
            value = eliminated(own.load(), weights, rows, row, column)
            own.store(value if unit_diagonal else value / weights(row, row).load())

    sizes = {"height": height, **triangle.sizes("triangle"), **x.sizes("x")}
    reads = [triangle.buffer, x.buffer]
    return thread_each("solve_panel", emit, reads, [x.buffer], x.runs, width, sizes)


def subtract(left: Matrices, right: Matrices, out: Matrices, height: int, width: int) -> Launch:
    """Computes `out -= left @ right`, whose depth is `PANEL`, with a block for each tile."""

    def emit(block: Block) -> None:
        builder, dtype = block.builder, out.buffer.dtype
        height, width = block.variables["height"], block.variables["width"]
        number = block.index.to(DType.int64)
        down, across = ((side + (_TILE - 1)) // _TILE for side in (height, width))
        run = number // (down * across)
        top, edge = number // across % down * _TILE, number % across * _TILE

        lefts, rights = left.addresses("left", block, run), right.addresses("right", block, run)
        staged = [block.shared(PANEL * _PITCH, dtype) for _ in range(2)]
        with builder.loop(block.thread.to(DType.int64), PANEL * _TILE, block.threads) as item:
            # Rows and columns out of range are clamped to the last.
            row, k = item // PANEL, item % PANEL
            (staged[0] + (k * _PITCH + row)).store(lefts((top + row).min(height - 1), k).load())
            k, column = item // _TILE, item % _TILE
            value = rights(k, (edge + column).min(width - 1)).load()
            (staged[1] + (k * _PITCH + column)).store(value)
        block.barrier()

        tile = RegisterTile(block, _BLOCKING, dtype)
        with builder.loop(0, PANEL) as k:
            tile.accumulate(*(Panel(panel + k * _PITCH, _PITCH) for panel in staged))

        results = out.addresses("out", block, run)
        pieces, corner_of = tile.results()
        for piece, sums in enumerate(pieces):
            corner = corner_of(block.thread.like(piece))
            row, first = top + corner[0].to(DType.int64), edge + corner[1].to(DType.int64)
            for lane in range(sums.lanes):
                with block.when((row < height) & (first + lane < width)):
                    own = results(row, first + lane)
                    own.store(own.load() - sums.lane(lane))

    sizes = {"height": height, "width": width}
    sizes |= left.sizes("left") | right.sizes("right") | out.sizes("out")
    blocks = out.runs * -(-height // _TILE) * -(-width // _TILE)
    reads = [left.buffer, right.buffer, out.buffer]
    return phase("subtract", emit, reads, [out.buffer], blocks, threads_for(_BLOCKING), sizes)
