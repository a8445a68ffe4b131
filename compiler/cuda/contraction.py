"""Implicit GEMM: a matmul whose rows, columns and depth each span several loops.

A convolution's output positions become rows and its kernel taps depth, with no im2col buffer.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from symgrad.compiler.cuda.block import Block, is_aligned, power_of_two_from
from symgrad.compiler.cuda.lengths import SizeOf, known_factor
from symgrad.compiler.kernel.loops import Blocking, Matmul
from symgrad.compiler.llvm.values import Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.sizes import ceil_div, typical

Role: TypeAlias = Literal["left", "right", "out"]

_MULTIPROCESSORS = 128
_SHORTEST_SPLIT = 128  # depth per split-K part; less does not pay for the launch that adds them up
_SIDES = (128, 64, 32)
_SHALLOWEST = 8


class Loop(NamedTuple):
    """A loop's trip count, and each matrix's stride along it. Any may be a `Size`."""

    length: int
    left: int
    right: int
    out: int


class Span(tuple[Loop, ...]):
    """Loops that are collapsed into one index, the last of them innermost."""

    @staticmethod
    def of(loops: Iterable[Loop], ordered_by: Role) -> Span:
        merged: list[Loop] = []
        for loop in sorted(loops, key=lambda loop: -abs(typical(getattr(loop, ordered_by)))):
            if merged and merged[-1][1:] == tuple(stride * loop.length for stride in loop[1:]):
                merged[-1] = loop._replace(length=merged[-1].length * loop.length)
            elif typical(loop.length) > 1:
                merged.append(loop)
        return Span(merged)

    @property
    def length(self) -> int:
        return math.prod(loop.length for loop in self)

    def last_stride(self, role: Role) -> int:
        return getattr(self[-1], role) if self else 0

    def offset(self, role: Role, position: Reg, block: Block) -> Reg:
        """The element offset, in the `role` matrix, of an in-range position along this span."""
        total = position.builder.constant(0)
        for number, loop in reversed([*enumerate(self)]):
            length = block.value(loop.length, position.dtype)
            digit = position % length if number else position
            total += digit.to(DType.int64) * block.value(getattr(loop, role))
            position //= length
        return total


def _deepest(rows: int, columns: int, dtype: DType) -> int:
    """A deep panel hides the latency of the next one's loads, but takes registers to fetch."""
    if rows == columns == 128:
        return _SHALLOWEST
    return 16384 // dtype.itemsize // power_of_two_from(rows + columns)


class Contraction(NamedTuple):
    matmul: Matmul
    batch: Span
    rows: Span
    columns: Span
    depth: Span
    size_of: SizeOf

    @staticmethod
    def of(matmul: Matmul, size_of: SizeOf) -> Contraction:
        operands = matmul.left, matmul.right, matmul.out
        left, right, out = (operand.strides or (0, 0) for operand in operands)
        batch: list[Loop] = []
        rows = [Loop(matmul.rows.length, left[0], 0, out[0])]
        columns = [Loop(matmul.columns.length, 0, right[1], out[1])]
        depth = [Loop(matmul.depth.length, left[1], right[0], 0)]
        for axis in matmul.batch:
            strides = (size_of(operand.first.at.stride(axis.name)) for operand in operands)
            loop = Loop(axis.length, *strides)
            kept = rows if loop.right == 0 else columns if loop.left == 0 else batch
            (depth if axis.is_reduction else kept).append(loop)
        stack, down, across = (Span.of(loops, "out") for loops in (batch, rows, columns))
        return Contraction(matmul, stack, down, across, Span.of(depth, "left"), size_of)

    @property
    def spans(self) -> tuple[Span, Span, Span, Span]:
        return self.batch, self.rows, self.columns, self.depth

    @property
    def dtype(self) -> DType:
        return self.matmul.out.first.buffer.dtype

    def start(self, role: Role) -> int:
        """The offset of a matrix's very first element."""
        at = getattr(self.matmul, role).first.at
        return self.size_of(at.at_zero(*(axis.name for axis in self.matmul.batch)))

    def has_vectors(self, role: Role, along: Span, lanes: int) -> bool:
        """Whether each `lanes` successive positions along a span make one aligned access."""
        others = [loop for span in self.spans for loop in (span[:-1] if span is along else span)]
        steps = [self.start(role), *(getattr(loop, role) for loop in others)]
        return (
            along.last_stride(role) == 1
            and known_factor(along[-1].length, *steps) % lanes == 0
            and is_aligned(getattr(self.matmul, role).first.buffer)
        )

    def blocks(self, blocking: Blocking) -> int:
        down = ceil_div(self.rows.length, blocking.rows)
        across = ceil_div(self.columns.length, blocking.columns)
        return self.batch.length * down * across * blocking.splits

    def steps(self, blocking: Blocking) -> int:
        """The trip count of a block's main loop over the depth."""
        return ceil_div(self.depth.length, blocking.depth * blocking.splits)

    def best_blocking(self, least_depth: int = 0) -> Blocking:
        """The tile shape and split-K count with the least estimated time, at typical lengths.

        Large tiles load least per operation, and small ones keep more of the GPU busy.
        """
        sides = _SIDES if self.dtype.itemsize == 4 else _SIDES[1:]
        batch, down, across, depth = (Span([Loop(typical(s.length), 0, 0, 0)]) for s in self.spans)
        usual = self._replace(batch=batch, rows=down, columns=across, depth=depth)
        options = []
        for rows, columns in itertools.product(sides, repeat=2):
            deepest = _deepest(rows, columns, self.dtype)
            taken = min(deepest, max(power_of_two_from(depth.length), _SHALLOWEST))
            whole = Blocking(rows, columns, max(taken, least_depth))
            idle = 2 * _MULTIPROCESSORS // usual.blocks(whole)
            options += [whole]
            if (splits := min(idle, depth.length // _SHORTEST_SPLIT)) >= 4:
                options += [whole._replace(splits=splits)]
        return min(options, key=usual._time)

    def _time(self, blocking: Blocking) -> float:
        """The estimated time, in multiply-adds of one multiprocessor."""
        rows, columns, depth, splits = blocking
        step = depth * (rows * columns + 16 * (rows + columns))
        waves = -(-self.blocks(blocking) // _MULTIPROCESSORS)
        latency = 60_000  # no step ends before its loads have arrived
        return self.steps(blocking) * max(waves * step, latency) + 400_000 * (splits > 1)
