"""Single-threaded GEMM, with sizes and strides given at run time.

Each result element is summed in order along `k` (the *depth*), in blocks whose length depends on
`k` alone. So its bits do not depend on `m`, `n`, packing, or how a caller tiles rows and columns.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, cast

from symgrad.compiler.cpu.microkernel import (
    CACHE_LINE_BYTES,
    GemmArguments,
    MicroKernel,
)
from symgrad.compiler.cpu.multipliers import Multiplier, multiplier_for
from symgrad.compiler.cpu.packing import define_packer
from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.runtime.native import Machine

_KIB = 1024
_L1_BYTES = 32 * _KIB
_DEPTH_BYTES = 2 * _KIB  # of each left row, so that a strip of them stays in L1
JOINED_DEPTH = 64
"""To which shallow matmuls that add up are joined. Deeper, their operands would leave L1."""
# How many strips share the prefetch of a block. One would outrun main memory, and stall.
_FEWEST_PREFETCHERS, _MOST_PREFETCHERS = 4, 8

_Length = TypeVar("_Length", bound=Reg | int)


class Matrix(NamedTuple):
    """An unpacked operand. Strides count elements, and may be zero or negative."""

    start: Pointer
    row_stride: Reg | int
    column_stride: Reg | int


@dataclass(frozen=True)
class Gemm:
    """Defines the GEMM routines for one dtype and machine, and emits calls to them.

    A matmul is `m x k` by `k x n`, and each size is at least 1.
    """

    dtype: DType
    """That of the left operand. For integers, the multiplier has the other two."""
    machine: Machine

    @functools.cached_property
    def multiplier(self) -> Multiplier:
        return multiplier_for(self.dtype, self.machine)

    @property
    def rows(self) -> int:
        """The height of the register tile."""
        return self.multiplier.rows

    @property
    def columns(self) -> int:
        """The width of the register tile."""
        return self._vectors * self._lanes

    @property
    def _vectors(self) -> int:
        # With six rows, three quarters of the registers hold accumulators, and the rest operands.
        return self.machine.vector_registers // 8

    @property
    def _lanes(self) -> int:
        return self.machine.vector_bits // self.multiplier.sums.bits

    @property
    def _block_bytes(self) -> int:
        """The L2 block size: half of the smallest L2 among processors with this vector width."""
        return (512 if self.machine.vector_bits == 512 else 256) * _KIB

    def packed_depth(self, k: _Length) -> _Length:
        """Rounded up to whole groups."""
        group = self.multiplier.group
        return k if group == 1 else cast(_Length, (k + (group - 1)) // group * group)

    def packed_left_size(self, m: int, k: int) -> int:
        """In elements."""
        return -(-m // self.rows) * self.rows * self.packed_depth(k)

    def packed_right_size(self, k: int, n: int) -> int:
        """In elements."""
        return -(-n // self.columns) * self.columns * self.packed_depth(k)

    def must_pack_left(self, k: int | None, column_stride: int) -> bool:
        """Groups are read in place only if they are whole. `k` is None if it varies."""
        group = self.multiplier.group
        return group > 1 and (k is None or k % group != 0 or column_stride != 1)

    def should_pack_left(self, m: int, n: int, k: int, row_stride: int, column_stride: int) -> bool:
        return self._packing_pays(self.rows, k, column_stride, uses=n // self.columns)

    def should_pack_right(
        self, m: int, n: int, k: int, row_stride: int, column_stride: int
    ) -> bool:
        must = column_stride != 1 or not self.dtype.is_float
        return must or self._packing_pays(self.columns, k, row_stride, uses=m // self.rows)

    def _packing_pays(self, width: int, k: int, depth_stride: int, uses: int) -> bool:
        """Whether to pack a panel that `uses` register tiles read. The thresholds are measured."""
        step = abs(depth_stride) * self.dtype.itemsize
        reach = k * step
        if step <= max(width * self.dtype.itemsize, CACHE_LINE_BYTES) or reach <= _L1_BYTES:
            return False
        # The widest tile has four times the arithmetic with which to hide each strided load.
        if self.machine.vector_bits == 512:
            return uses >= (8 if reach >= 2048 * _KIB else 32)
        return uses >= (4 if reach >= 512 * _KIB else 16)

    def pack_left(self, m: Reg | int, k: Reg | int, source: Matrix, target: Pointer) -> None:
        """Emits a call that lays `source` out as `[ceil(m / rows)][k][rows]`."""
        start, row_stride, column_stride = source
        start.builder.call(
            self._symbol("pack_left"), m, k, start, row_stride, column_stride, target
        )

    def pack_right(self, k: Reg | int, n: Reg | int, source: Matrix, target: Pointer) -> None:
        """Emits a call that lays `source` out as `[ceil(n / columns)][k][columns]`."""
        start, row_stride, column_stride = source
        start.builder.call(
            self._symbol("pack_right"), n, k, start, column_stride, row_stride, target
        )

    def multiply(
        self,
        m: Reg | int,
        n: Reg | int,
        k: Reg | int,
        left: Matrix | Pointer,
        right: Matrix | Pointer,
        out: Pointer,
        out_row_stride: Reg | int,
        accumulate: Reg | bool,
        runs: tuple[Reg | int, Reg | int] | None = None,
        depth_runs: tuple[Reg | int, Reg | int] | None = None,
    ) -> None:
        """Emits a call that computes `out = left @ right`, or `out += ...` if `accumulate`.

        A `Pointer` is a packed operand. `out` and an unpacked `right` have unit column stride.
        `runs` is `(length, stride)`, if an unpacked `left` has its rows in equally spaced groups.
        `depth_runs` is the same for its columns: `JOINED_DEPTH` at most, by an unpacked `right`.
        """
        index, k = out.builder.index, self.packed_depth(k)
        left_tile_stride = left.row_stride if isinstance(left, Matrix) else k
        right_tile_stride = 1 if isinstance(right, Matrix) else k
        if isinstance(left, Pointer):
            left = Matrix(left, self.multiplier.group, self.rows)
        if isinstance(right, Pointer):
            right = Matrix(right, self.columns, 1)
        run, run_stride = map(index, runs or (m, 0))
        depth_run, depth_run_stride = map(index, depth_runs or (k, 0))
        matmul = GemmArguments(
            rows=index(m),
            columns=index(n),
            depth=index(k),
            left=left.start,
            right=right.start,
            out=out,
            upcoming=right.start,
            upcoming_stride=index(0),
            left_tile_stride=index(left_tile_stride),
            left_row_stride=index(left.row_stride),
            left_depth_stride=index(left.column_stride),
            right_tile_stride=index(right_tile_stride),
            right_depth_stride=index(right.row_stride),
            out_row_stride=index(out_row_stride),
            run=run,
            gap=run_stride - run * left.row_stride,
            depth_run=depth_run,
            depth_gap=depth_run_stride - depth_run * left.column_stride,
            accumulate=index(accumulate).to(DType.int64),
        )
        out.builder.call(self._symbol("multiply"), *matmul)

    def library(self) -> Module:
        """The routines that the emitted calls refer to."""
        module = Module()
        left, right, _, group, *_ = self.multiplier
        for side, dtype, width in ("left", left, self.rows), ("right", right, self.columns):
            builder = module.function(self._symbol(f"pack_{side}"))
            define_packer(builder, dtype, width, group, self.machine)
        for kernel in (*self._whole_kernels, *self._ragged_kernels, *self._kernels_of_runs):
            builder = module.function(self._symbol(kernel.name), internal=True)
            kernel.define(builder, self.multiplier, self.machine)
        self._define_multiply(module.function(self._symbol("multiply")))
        return module

    def _symbol(self, routine: str) -> str:
        return f"gemm_{routine}_{self.dtype}"

    @property
    def _whole_kernels(self) -> list[MicroKernel]:
        # Even heights only: each kernel takes some 7 ms to compile.
        return [MicroKernel(rows, self._vectors, False) for rows in range(2, self.rows + 1, 2)]

    @property
    def _ragged_kernels(self) -> list[MicroKernel]:
        return [MicroKernel(self.rows, vectors + 1, True) for vectors in range(self._vectors)]

    @property
    def _kernels_of_runs(self) -> list[MicroKernel]:
        """For a depth in runs: one for whole tiles, and one for each vector that is left."""
        kernels = MicroKernel(self.rows, self._vectors, False), MicroKernel(self.rows, 1, True)
        return [kernel._replace(takes_runs=True) for kernel in kernels if self.dtype.is_float]

    def _define_multiply(self, builder: Builder) -> None:
        """Cache blocking: a block of `right` stays in L2 while strips of `left` pass over it."""
        matmul = GemmArguments.parameters(builder, self.multiplier)
        depth = self.packed_depth(_even_step(matmul.depth, _DEPTH_BYTES // self.dtype.itemsize))
        row_bytes = self.columns * self.multiplier.right.itemsize
        panels_that_fit = builder.constant(self._block_bytes // row_bytes) // depth
        width = _even_step(_ceil_div(matmul.columns, self.columns), panels_that_fit) * self.columns
        with builder.loop(0, matmul.columns, width) as column:
            band = matmul.from_column(column, (matmul.columns - column).min(width))
            with builder.loop(0, band.depth, depth) as level:
                block = band.from_depth(level, (band.depth - level).min(depth))
                deeper = block.right + depth * block.right_depth_stride
                further = band.right + band.columns * band.right_tile_stride
                self._multiply_block(block, deeper.where(level + depth < band.depth, further))

    def _multiply_block(self, block: GemmArguments, following: Pointer) -> None:
        """Multiplies one block by strips. The last ones prefetch `following`, if it is packed."""
        builder, strips = block.out.builder, _ceil_div(block.rows, self.rows)
        is_packed = block.right_depth_stride.eq(self.columns)
        most = min(_MOST_PREFETCHERS, self.columns)
        shortest, longest = builder.index(self.columns // most), self.columns // _FEWEST_PREFETCHERS
        step = (strips >= most).select(shortest, longest)
        prefetchers = (strips >= most).select(most, strips.min(_FEWEST_PREFETCHERS))
        start, runs_ended = (builder.variable(builder.constant(0)) for _ in range(2))
        with builder.while_(lambda: start.get() < block.rows):
            row, ended = start.get(), runs_ended.get()
            rest = block.from_row(row, block.rows - row, ended)
            strip = rest._replace(rows=self._strip_height(rest).min(rest.run + block.run))
            start.set(row + strip.rows)
            ends = (strip.run <= strip.rows, (strip.run + block.run).eq(strip.rows))
            runs_ended.set(ended + ends[0].to(DType.int64) + ends[1].to(DType.int64))
            turn = prefetchers - _ceil_div(rest.rows, self.rows)
            share = following + turn * block.depth * step
            upcoming = share.where(is_packed & (turn >= 0), block.right)
            self._multiply_strip(strip._replace(upcoming=upcoming, upcoming_stride=step))

    def _strip_height(self, rest: GemmArguments) -> Reg:
        """Two strips of four rows beat six and two, as two would leave the multipliers idle."""
        is_unpacked = rest.left_tile_stride.eq(rest.left_row_stride)
        splits = is_unpacked & (rest.rows > self.rows) & (rest.rows <= 8)
        return splits.select(4, rest.rows.min(self.rows))

    def _multiply_strip(self, strip: GemmArguments) -> None:
        """Multiplies at most `rows` rows: first the full register tiles, then the edge columns."""
        builder = strip.out.builder
        spare = strip.columns & (self.columns - 1)
        whole = strip.columns - spare
        tiles = strip._replace(columns=whole)

        def plainly() -> None:
            with builder.when(whole > 0):
                self._dispatch(self._whole_kernels, (strip.rows - 1) >> 1, tiles)
            with builder.when(spare > 0):
                edge = strip.from_column(whole, spare)
                self._dispatch(self._ragged_kernels, (spare - 1) // self._lanes, edge)

        def in_runs() -> None:
            wide, narrow = (self._symbol(kernel.name) for kernel in self._kernels_of_runs)
            builder.call(wide, *tiles)
            with builder.loop(whole, strip.columns, self._lanes) as column:
                count = (strip.columns - column).min(self._lanes)
                builder.call(narrow, *strip.from_column(column, count))

        if self._kernels_of_runs:
            builder.branch(strip.depth_run < strip.depth, in_runs, plainly)
        else:
            plainly()

    def _dispatch(self, kernels: Sequence[MicroKernel], choice: Reg, matmul: GemmArguments) -> None:
        builder = choice.builder
        for position, kernel in enumerate(kernels):
            with builder.when(choice.eq(position)):
                builder.call(self._symbol(kernel.name), *matmul)


def _ceil_div(total: Reg, size: Reg | int) -> Reg:
    return (total + size - 1) // size


def _even_step(total: Reg, limit: Reg | int) -> Reg:
    """The step, at most `limit`, that cuts `total` into the fewest and most even pieces."""
    return _ceil_div(total, _ceil_div(total, limit))
