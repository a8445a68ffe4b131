"""The matmul kernel's inner loop, which keeps a thread's part of the result tile in registers."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import NamedTuple, Protocol

from symgrad.compiler.cuda.block import Block
from symgrad.compiler.kernel.loops import Blocking
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.runtime.cuda.driver import VECTOR_BYTES


class Panel(NamedTuple):
    """A block of an operand in shared memory, with the depth as its outer axis."""

    start: Pointer
    pitch: int


class Results(NamedTuple):
    """A thread's part of a finished tile."""

    pieces: list[Reg]
    """Vectors of equal length, each along the columns."""
    corner: Callable[[Reg], tuple[Reg, Reg]]
    """The row and column in the tile at which the piece of some number starts."""


class Multiplier(Protocol):
    def accumulate(self, left: Panel, right: Panel) -> None: ...

    def results(self) -> Results:
        """A barrier must have followed the last use of the panels."""


def _shares(blocking: Blocking) -> tuple[int, int]:
    """How many rows and columns of the tile each thread has."""
    rows, columns = blocking[:2]
    is_large = min(rows, columns) >= 64
    return 8 if is_large and rows == 128 else 4, 8 if is_large and columns == 128 else 4


def threads_for(blocking: Blocking) -> int:
    """The fewest that can hold a tile."""
    rows, columns = _shares(blocking)
    return blocking.rows * blocking.columns // (rows * columns)


class RegisterTile:
    """Accumulates outer products of 16-byte vectors.

    A thread's vectors are spread evenly over the tile, so that a warp reads adjacent ones without
    bank conflicts. Each four threads form a 2 x 2 square, since shared memory serves vectors twice
    as fast when pairs of threads read the same one.

    A small tile needs only some of the block's threads. So they form several slices, each of which
    takes a part of every panel's depth, and their sums are added at the end.
    """

    def __init__(self, block: Block, blocking: Blocking, dtype: DType) -> None:
        builder, self._block, self._blocking = block.builder, block, blocking
        self._lanes = lanes = VECTOR_BYTES // dtype.itemsize
        rows, columns = _shares(blocking)
        self._down, self._across = rows // lanes, columns // lanes
        needed = threads_for(blocking)
        self._slices = block.threads // needed
        self._slice, thread = block.thread // needed % self._slices, block.thread % needed
        side_by_side, pair = blocking.columns // columns, thread // 2
        self._row = (pair // side_by_side * 2 + thread % 2) * lanes
        self._column = pair % side_by_side * lanes
        zeros = builder.constant(0, dtype, lanes)
        self._sums = [builder.variable(zeros) for _ in range(rows * self._across)]

    def accumulate(self, left: Panel, right: Panel) -> None:
        rows, columns, depth, _ = self._blocking
        depth //= self._slices
        first = self._slice * depth
        mine = (
            left.start + (first * left.pitch + self._row),
            right.start + (first * right.pitch + self._column),
        )
        sums = [total.get() for total in self._sums]
        for k in range(depth):
            lefts = self._vectors(mine[0] + k * left.pitch, rows, self._down)
            rights = self._vectors(mine[1] + k * right.pitch, columns, self._across)
            splats = [
                vector.lane(i).splat(self._lanes) for vector in lefts for i in range(vector.lanes)
            ]
            pairs = ((a, b) for a in splats for b in rights)
            sums = [a.fma(b, total) for (a, b), total in zip(pairs, sums, strict=True)]
        for variable, total in zip(self._sums, sums, strict=True):
            variable.set(total)

    def _vectors(self, first: Pointer, side: int, count: int) -> list[Reg]:
        return [(first + at).load_aligned(self._lanes) for at in range(0, side, side // count)]

    def results(self) -> Results:
        own = Results([total.get() for total in self._sums], self._corner)
        return own if self._slices == 1 else self._added_up(own)

    def _added_up(self, own: Results) -> Results:
        """Sums the slices' tiles through shared memory, and shares the sum among all threads."""
        block, lanes, (rows, columns, _, _) = self._block, self._lanes, self._blocking
        size, stride = rows * columns, block.threads * lanes
        block.release_shared()
        tiles = block.shared(self._slices * size, own.pieces[0].dtype)
        for number, piece in enumerate(own.pieces):
            row, column = own.corner(block.thread.like(number))
            (tiles + (self._slice * size + row * columns + column)).store_aligned(piece)
        block.barrier()
        first = block.thread * lanes

        def total(at: int) -> Reg:
            starts = range(at, self._slices * size, size)
            return reduce(add, ((tiles + first + start).load_aligned(lanes) for start in starts))

        def corner(piece: Reg) -> tuple[Reg, Reg]:
            at = first + piece * stride
            return at // columns, at % columns

        return Results([*map(total, range(0, size, stride))], corner)

    def _corner(self, piece: Reg) -> tuple[Reg, Reg]:
        rows, columns = self._blocking[:2]
        row, vector = piece // self._across, piece % self._across
        down = row // self._lanes * (rows // self._down) + row % self._lanes
        return self._row + down, self._column + vector * (columns // self._across)
