"""GEMM micro-kernels: the innermost loops, which keep a tile of the result in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from symgrad.compiler.cpu.multipliers import Multiplier
from symgrad.compiler.cpu.partial import PartialVector, WholeVector
from symgrad.compiler.llvm.builder import Builder
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.runtime.native import Machine

CACHE_LINE_BYTES = 64
_MIN_ACCUMULATORS = 8  # accumulators needed to fill two FMA units with a latency of four cycles


class GemmArguments(NamedTuple):
    """The arguments of a GEMM routine. Packed and unpacked operands differ only in strides.

    The tile whose corner is `(i, j)` reads from `left + i * left_tile_stride` and from `right + j *
    right_tile_stride`. Within a tile, columns are adjacent. After every `run` rows, the left
    operand skips `gap` elements, and after every `depth_run` steps along the depth, `depth_gap`.
    The depth is a whole number of such runs, and for integers of groups.
    """

    rows: Reg
    columns: Reg
    depth: Reg
    left: Pointer
    right: Pointer
    out: Pointer
    upcoming: Pointer  # laid out like `right`; each strip prefetches its share of every panel
    upcoming_stride: Reg  # how far the prefetch moves with each step along the depth
    left_tile_stride: Reg
    left_row_stride: Reg
    left_depth_stride: Reg
    right_tile_stride: Reg
    right_depth_stride: Reg
    out_row_stride: Reg
    run: Reg
    gap: Reg
    depth_run: Reg
    depth_gap: Reg
    accumulate: Reg  # add to `out` unless this is zero

    @classmethod
    def parameters(cls, builder: Builder, multiplier: Multiplier) -> GemmArguments:
        """Declares these as the parameters of the function being built."""
        rows, columns, depth = map(builder.parameter, cls._fields[:3])
        dtypes = multiplier.left, multiplier.right, multiplier.sums, multiplier.right
        left, right, out, upcoming = map(builder.pointer_parameter, cls._fields[3:7], dtypes)
        strides = map(builder.parameter, cls._fields[7:])
        return cls(rows, columns, depth, left, right, out, upcoming, *strides)

    def from_row(self, row: Reg, rows: Reg, runs_ended: Reg) -> GemmArguments:
        """Restricts to `rows` rows. `run` counts those before the one gap that a kernel skips."""
        return self._replace(
            rows=rows,
            left=self.left + (row * self.left_tile_stride + runs_ended * self.gap),
            out=self.out + row * self.out_row_stride,
            run=(runs_ended + 1) * self.run - row,
        )

    def from_column(self, column: Reg, columns: Reg) -> GemmArguments:
        right = self.right + column * self.right_tile_stride
        return self._replace(columns=columns, right=right, out=self.out + column)

    def from_depth(self, level: Reg, depth: Reg) -> GemmArguments:
        """Restricts to a range of the depth. Each range after the first accumulates into `out`.

        A depth of several runs must not be cut.
        """
        return self._replace(
            depth=depth,
            depth_run=self.depth_run.min(depth),
            left=self.left + level * self.left_depth_stride,
            right=self.right + level * self.right_depth_stride,
            accumulate=self.accumulate | level,
        )


class MicroKernel(NamedTuple):
    """Multiplies at most `rows` rows by a sequence of tiles that are `vectors` vectors wide.

    A `ragged` kernel handles a single edge tile, whose last vector may be partial. Only one that
    `takes_runs` heeds `depth_run`, since that would slow the usual matmul by 2%.
    """

    rows: int
    vectors: int
    ragged: bool
    takes_runs: bool = False

    @property
    def name(self) -> str:
        suffix = "_ragged" * self.ragged + "_runs" * self.takes_runs
        return f"tile_{self.rows}x{self.vectors}{suffix}"

    def define(self, builder: Builder, multiplier: Multiplier, machine: Machine) -> None:
        matmul = GemmArguments.parameters(builder, multiplier)
        lanes = machine.vector_bits // multiplier.sums.bits
        # Rows past the end are clamped to the last row, and store the same values again.
        last = matmul.rows - 1
        rows = [builder.constant(0), *(last.min(row) for row in range(1, self.rows))]
        gaps = [(row >= matmul.run).select(matmul.gap, 0) for row in rows[1:]]
        lefts = [matmul.left]
        lefts += [
            matmul.left + (row * matmul.left_row_stride + gap)
            for row, gap in zip(rows[1:], gaps, strict=True)
        ]
        outs = [matmul.out + row * matmul.out_row_stride for row in rows]
        width = self.vectors * lanes

        def tile_at(column: Reg | int, last: WholeVector | PartialVector) -> list[_Vector]:
            right = matmul.right + column * matmul.right_tile_stride
            spans = [*[WholeVector(lanes)] * (self.vectors - 1), last]
            return [
                _Vector(span, right + at * lanes * multiplier.group, column + at * lanes)
                for at, span in enumerate(spans)
            ]

        if self.ragged:
            partial = PartialVector(matmul.columns - (width - lanes), lanes, machine)
            _multiply(matmul, multiplier, lefts, outs, tile_at(0, partial), self.takes_runs)
            return
        unroll = 2 if self.rows * self.vectors < _MIN_ACCUMULATORS else 1
        with builder.loop(0, matmul.columns, unroll * width) as first:
            # As with rows, a second tile past the end is clamped to the first.
            columns = [first, (first + width).min(matmul.columns - width)][:unroll]
            for out in outs:
                _prefetch(out + first, unroll * width)
            vectors = [
                vector for column in columns for vector in tile_at(column, WholeVector(lanes))
            ]
            upcoming = matmul.upcoming + first * matmul.right_tile_stride
            _multiply(matmul, multiplier, lefts, outs, vectors, self.takes_runs, upcoming)


class _Vector(NamedTuple):
    """One vector's worth of adjacent columns of a tile."""

    span: WholeVector | PartialVector
    right: Pointer
    column: Reg | int


def _multiply(
    matmul: GemmArguments,
    multiplier: Multiplier,
    lefts: Sequence[Pointer],
    outs: Sequence[Pointer],
    vectors: Sequence[_Vector],
    takes_runs: bool,
    upcoming: Pointer | None = None,
) -> None:
    """`upcoming` is where to start prefetching."""
    builder, lanes = matmul.out.builder, vectors[0].span.lanes
    zero = builder.constant(0, matmul.out.dtype, lanes)
    sums = [[builder.variable(zero) for _ in vectors] for _ in lefts]
    with _along_the_depth(matmul, multiplier.group, takes_runs) as (level, across):
        down = level * matmul.right_depth_stride
        if upcoming:
            (upcoming + level * matmul.upcoming_stride).prefetch(level=2)
        right_vectors = [
            _right_vector(right + down, span, multiplier) for span, right, _ in vectors
        ]
        for left, row in zip(lefts, sums, strict=True):
            element = _repeated(left + across, multiplier.group, lanes)
            for right_vector, total in zip(right_vectors, row, strict=True):
                total.set(multiplier.add_products(total.get(), element, right_vector))
    results = [
        (span, out + column, total)
        for out, row in zip(outs, sums, strict=True)
        for (span, _, column), total in zip(vectors, row, strict=True)
    ]
    # All loads precede all stores, or clamped rows and tiles would be accumulated twice.
    with builder.when(matmul.accumulate.ne(0)):
        for span, target, total in results:
            total.set(total.get() + span.load(target))
    for span, target, total in results:
        span.store(target, total.get())


@contextmanager
def _along_the_depth(
    matmul: GemmArguments, group: int, takes_runs: bool
) -> Iterator[tuple[Reg, Reg]]:
    """Loops over the depth, and gives each level with its offset in the left operand."""
    builder = matmul.out.builder
    if not takes_runs:
        with builder.loop(0, matmul.depth, group, is_hot=True) as level:
            yield level, level * matmul.left_depth_stride
        return
    skipped = builder.variable(builder.constant(0))
    with builder.loop(0, matmul.depth, matmul.depth_run) as first:
        gaps = skipped.get()
        with builder.loop(first, first + matmul.depth_run, group, is_hot=True) as level:
            yield level, level * matmul.left_depth_stride + gaps
        skipped.set(gaps + matmul.depth_gap)


def _right_vector(start: Pointer, span: WholeVector | PartialVector, multiplier: Multiplier) -> Reg:
    if start.dtype.is_float:
        return span.load(start)
    return start.load(span.lanes * multiplier.group)  # always packed, and so padded


def _repeated(start: Pointer, group: int, lanes: int) -> Reg:
    """One group of the left operand, once for each lane of the sums."""
    if group == 1:
        return start.load().splat(lanes)
    return start.load(group).regrouped(DType.int32).splat(lanes).regrouped(start.dtype)


def _prefetch(start: Pointer, count: int) -> None:
    """Prefetches `count` elements of the result, so that they are in L1 when the sums are done."""
    for offset in range(0, count, CACHE_LINE_BYTES // start.dtype.itemsize):
        (start + offset).prefetch(level=1)
