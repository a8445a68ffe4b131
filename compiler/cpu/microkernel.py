"""The innermost loops of a matrix product, which keep a tile of the result in registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symgrad.compiler.cpu.partial import PartialVector, WholeVector
from symgrad.compiler.llvm.builder import Builder
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.runtime.native import Machine

CACHE_LINE_BYTES = 64
_FEWEST_SUMS = 8  # that keep two multiply-add units busy, at four cycles each


class Product(NamedTuple):
    """The arguments of a routine that multiplies. Packed operands and plain ones differ only here.

    The tile whose corner is `(i, j)` reads from `left + i * left_tile_stride` and from
    `right + j * right_tile_stride`. Within a tile, columns are adjacent. After each `run` of rows,
    the left operand skips a `gap`.
    """

    rows: Reg
    columns: Reg
    depth: Reg
    left: Pointer
    right: Pointer
    out: Pointer
    upcoming: Pointer  # laid out as `right` is; each step of a tile's depth asks for a line of it
    left_tile_stride: Reg
    left_row_stride: Reg
    left_depth_stride: Reg
    right_tile_stride: Reg
    right_depth_stride: Reg
    out_row_stride: Reg
    run: Reg
    gap: Reg
    accumulate: Reg  # add to `out` unless this is zero

    @classmethod
    def parameters(cls, builder: Builder, dtype: DType) -> Product:
        """Declares these as the parameters of the function being built."""
        rows, columns, depth = map(builder.parameter, cls._fields[:3])
        left, right, out, upcoming = (builder.pointer_parameter(x, dtype) for x in cls._fields[3:7])
        strides = map(builder.parameter, cls._fields[7:])
        return cls(rows, columns, depth, left, right, out, upcoming, *strides)

    def from_row(self, row: Reg, rows: Reg, runs_ended: Reg) -> Product:
        """Some rows with one gap among them at most. `run` then counts the rows before it."""
        return self._replace(
            rows=rows,
            left=self.left + (row * self.left_tile_stride + runs_ended * self.gap),
            out=self.out + row * self.out_row_stride,
            run=(runs_ended + 1) * self.run - row,
        )

    def from_column(self, column: Reg, columns: Reg) -> Product:
        right = self.right + column * self.right_tile_stride
        return self._replace(columns=columns, right=right, out=self.out + column)

    def from_depth(self, level: Reg, depth: Reg) -> Product:
        """A stretch of the sum. Each after the first adds to what the earlier ones left."""
        return self._replace(
            depth=depth,
            left=self.left + level * self.left_depth_stride,
            right=self.right + level * self.right_depth_stride,
            accumulate=self.accumulate | level,
        )


class MicroKernel(NamedTuple):
    """Multiplies at most `rows` rows by a run of tiles that are `vectors` vectors wide.

    A ragged one takes a single tile, whose last vector may be partial.
    """

    rows: int
    vectors: int
    ragged: bool

    @property
    def name(self) -> str:
        return f"tile_{self.rows}x{self.vectors}{'_ragged' if self.ragged else ''}"

    def define(self, builder: Builder, dtype: DType, machine: Machine) -> None:
        product = Product.parameters(builder, dtype)
        lanes = machine.vector_bits // dtype.bits
        # Rows that the product lacks repeat its last one, and store the same values again.
        last = product.rows - 1
        rows = [builder.constant(0), *(last.min(row) for row in range(1, self.rows))]
        gaps = [(row >= product.run).select(product.gap, 0) for row in rows[1:]]
        lefts = [product.left]
        lefts += [
            product.left + (row * product.left_row_stride + gap)
            for row, gap in zip(rows[1:], gaps, strict=True)
        ]
        outs = [product.out + row * product.out_row_stride for row in rows]
        width = self.vectors * lanes

        def tile_at(column: Reg | int, last: WholeVector | PartialVector) -> list[_Vector]:
            right = product.right + column * product.right_tile_stride
            spans = [*[WholeVector(lanes)] * (self.vectors - 1), last]
            return [
                _Vector(span, right + at * lanes, column + at * lanes)
                for at, span in enumerate(spans)
            ]

        if self.ragged:
            partial = PartialVector(product.columns - (width - lanes), lanes, machine)
            _multiply(product, lefts, outs, tile_at(0, partial))
            return
        abreast = 2 if self.rows * self.vectors < _FEWEST_SUMS else 1
        with builder.loop(0, product.columns, abreast * width) as first:
            # As with rows, a second tile that the product lacks repeats the first.
            columns = [first, (first + width).min(product.columns - width)][:abreast]
            for out in outs:
                _prefetch(out + first, abreast * width)
            vectors = [each for column in columns for each in tile_at(column, WholeVector(lanes))]
            upcoming = product.upcoming + first * product.right_tile_stride
            _multiply(product, lefts, outs, vectors, upcoming)


class _Vector(NamedTuple):
    """Some neighbouring columns."""

    span: WholeVector | PartialVector
    right: Pointer
    column: Reg | int


def _multiply(
    product: Product,
    lefts: Sequence[Pointer],
    outs: Sequence[Pointer],
    vectors: Sequence[_Vector],
    upcoming: Pointer | None = None,
) -> None:
    builder, lanes = product.out.builder, vectors[0].span.lanes
    zero = builder.constant(0, product.out.dtype, lanes)
    sums = [[builder.variable(zero) for _ in vectors] for _ in lefts]
    with builder.loop(0, product.depth, is_hot=True) as level:
        down, across = level * product.right_depth_stride, level * product.left_depth_stride
        if upcoming:
            (upcoming + level * (CACHE_LINE_BYTES // upcoming.dtype.itemsize)).prefetch(level=2)
        factors = [span.load(right + down) for span, right, _ in vectors]
        for left, row in zip(lefts, sums, strict=True):
            element = (left + across).load().splat(lanes)
            for factor, total in zip(factors, row, strict=True):
                total.set(element.intrinsic("fmuladd", factor, total.get()))
    results = [
        (span, out + column, total)
        for out, row in zip(outs, sums, strict=True)
        for (span, _, column), total in zip(vectors, row, strict=True)
    ]
    # Every load comes before every store, or what is repeated would be added twice.
    with builder.when(product.accumulate.ne(0)):
        for span, target, total in results:
            total.set(total.get() + span.load(target))
    for span, target, total in results:
        span.store(target, total.get())


def _prefetch(start: Pointer, count: int) -> None:
    """Asks for `count` elements of the result now, to have them in L1 when the sums are done."""
    for offset in range(0, count, CACHE_LINE_BYTES // start.dtype.itemsize):
        (start + offset).prefetch(level=1)
