"""What attention's two routines share: the walk over the scores, and their masks.

A task copies a *panel* of rows to its scratch space, and takes the keys a *block* at a time. The
scores of a *strip* of the panel against one block are a *tile*, which never leaves the cache.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from symgrad.compiler.cpu.gemm import Gemm, Matrix
from symgrad.compiler.cpu.routines.attention_operands import Header, operands_of
from symgrad.compiler.cpu.routines.cached_products import dot_products, multiply
from symgrad.compiler.cpu.routines.matrices import copy_block, matrix_parameters, transposed
from symgrad.compiler.cpu.routines.runs import each_vector
from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.llvm.halves import widen
from symgrad.compiler.llvm.maths.floats import at_least
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.composed_attention import dropout_bits
from symgrad.runtime.native import Machine

_SPARE = 16  # elements, which keep a tile's lines out of each other's cache sets
_WIDEST_TILE = 64  # of any processor's GEMM, and also the most lanes in `Panel.VECTORS`
_MOST_THIN_ROWS = 8
_TAME = 2.0**40  # numbers below this are *tame*: sums of their products are finite


@dataclass(frozen=True)
class Variant:
    """All that a library is compiled for."""

    name: str
    operands: tuple[tuple[str, DType], ...]
    is_strict: bool
    """Whether it skips hidden keys only if that changes nothing: a NaN spreads through a zero
    weight. With a causal mask alone, the composition skips some too."""
    machine: Machine

    @property
    def dtypes(self) -> dict[str, DType]:
        return {"offset": DType.int32, "length": DType.int32} | dict(self.operands)

    @property
    def gemm(self) -> Gemm:
        return Gemm(self.dtypes["q"], self.machine)


class Block(NamedTuple):
    first: Reg
    width: Reg
    keys: Pointer
    values: Pointer
    """Both are dense."""
    may_skip: Callable[[], Reg]


class Tile(NamedTuple):
    top: Reg
    height: Reg
    first: Reg
    width: Reg
    """Up to the last key that any of its rows sees."""


class Panel:
    """Emits the work on one panel. A subclass has the arithmetic, and tuned sizes."""

    ROWS: ClassVar[int]
    STRIP: ClassVar[int]
    BLOCK: ClassVar[int]
    VECTORS = 4
    """How many a loop over scores takes at a time, since `exp` is bound by latency."""

    @classmethod
    def arrays(cls, features: Any, value_features: Any) -> dict[str, Any]:
        """The length of each array of floats in the scratch space."""
        return {
            "q": cls.ROWS * features,
            "k": cls.BLOCK * features,
            "v": cls.BLOCK * value_features,
            "packed k": cls.padded_block() * features,
            "scores": cls.STRIP * (cls.padded_block() + _SPARE),
        }

    @classmethod
    def padded_block(cls) -> int:
        return cls.BLOCK + -cls.BLOCK % _WIDEST_TILE

    @classmethod
    def scratch_bytes(cls, dtype: DType, features: int, value_features: int) -> int:
        floats: int = sum(cls.arrays(features, value_features).values())
        return cls.ROWS * 3 * 8 + floats * dtype.itemsize

    def __init__(self, variant: Variant, words: Pointer, entry: Reg, scratch: Pointer) -> None:
        self.builder, self.gemm, self.dtype = words.builder, variant.gemm, variant.dtypes["q"]
        self.lanes = variant.machine.vector_bits // self.dtype.bits
        self._is_strict = variant.is_strict
        self.span = self.VECTORS * self.lanes
        self.header = header = Header.read(words)
        self.operands = operands_of(words, entry, variant.dtypes)
        self.scale = header.scale_bits.bitcast(DType.float64).to(self.dtype)
        self._counts = scratch.to(DType.int64)  # how many keys each row sees
        self._mask_rows, self._seed_rows = self._counts + self.ROWS, self._counts + 2 * self.ROWS
        free, self.scratch = (self._counts + 3 * self.ROWS).to(self.dtype), {}
        for name, length in self.arrays(header.features, header.value_features).items():
            self.scratch[name], free = free, free + length

    def rows_of(self, array: str, top: Reg | int, width: Reg) -> Matrix:
        return Matrix(self.scratch[array] + top * width, width, 1)

    def tile_of(self, array: str, row: Reg | int = 0) -> Matrix:
        stride = self.padded_block() + _SPARE
        return Matrix(self.scratch[array] + row * stride, stride, 1)

    @contextmanager
    def each_row(self, first: Reg, height: Reg) -> Iterator[tuple[Reg, Reg, Reg]]:
        """Gives each row's place in the panel, its head and its query."""
        with self.builder.loop(0, height) as row:
            yield row, (first + row) % self.header.group, (first + row) // self.header.group

    def load_row(self, row: Reg, head: Reg, query: Reg) -> None:
        self.copy_row("q", row, head, query, self.header.features)
        (self._counts + row).store(self._count(query))
        for role, offsets in ("mask", self._mask_rows), ("seeds", self._seed_rows):
            if role in self.operands:
                (offsets + row).store(self.operands[role].offset_of(head, query))

    def _count(self, query: Reg) -> Reg:
        offset, length = (
            self.operands[x].start.load().to(DType.int64) for x in ("offset", "length")
        )
        return (offset + query + 1).min(length).min(self.header.keys).max(0)

    def copy_row(self, role: str, row: Reg, head: Reg, query: Reg, width: Reg) -> None:
        operand = self.operands[role]
        source = Matrix(operand.start + operand.offset_of(head, query), 0, operand.column_stride)
        self._copy(source, self.scratch[role] + row * width, 1, width)

    def _copy(self, source: Matrix, target: Pointer, height: Reg | int, width: Reg) -> None:
        name = f"copy_{source.start.dtype}"
        if name not in self.builder.module:
            _define_copy(self.builder.module, name, source.start.dtype, self.dtype, self.lanes)
        self.builder.call(name, *source, target, height, width)

    def _dense(self, role: str, first: Reg, height: Reg, width: Reg) -> Pointer:
        """Some keys or values, which are copied only if they are not dense already."""
        start, _, down, across = self.operands[role]
        start += first * down
        is_dense = down.eq(width) & across.eq(1) & (start.dtype is self.dtype)
        with self.builder.when(~is_dense):
            self._copy(Matrix(start, down, across), self.scratch[role], height, width)
        return start.to(self.dtype).where(is_dense, self.scratch[role])

    @contextmanager
    def each_block(self, height: Reg, start: Reg | int, step: Reg | int) -> Iterator[Block]:
        """Every `step`th block that a row sees, with its keys transposed and packed."""
        features, reach = self.header.features, (self._counts + (height - 1)).load()
        is_tame = self.builder.constant(True, DType.bool)
        if self._is_strict:
            reach = self._count(self.header.queries - 1)
            for name, width in self.factors().items():
                is_tame &= self._is_tame(self.scratch[name], height * width)
        with self.builder.loop(start * self.BLOCK, reach, step * self.BLOCK) as first:
            width = (reach - first).min(self.BLOCK)
            keys = self._dense("k", first, width, features)
            values = self._dense("v", first, width, self.header.value_features)
            with self.builder.when(~self._is_thin(height)):
                self.pack_transposed(keys, width, features, "packed k")
            arrays = (keys, width * features), (values, width * self.header.value_features)
            yield Block(first, width, keys, values, self._lazy_check(is_tame, arrays))

    def _lazy_check(self, is_tame: Reg, arrays: Sequence[tuple[Pointer, Reg]]) -> Callable[[], Reg]:
        """Whether these are tame as well. They are read only once, and only if it is asked."""
        answer, is_pending = self.builder.variable(is_tame), self.builder.variable(is_tame)

        def check() -> Reg:
            with self.builder.when(is_pending.get()):
                is_pending.set(False)
                for array in arrays:
                    answer.set(answer.get() & self._is_tame(*array))
            return answer.get()

        return check

    def _is_thin(self, height: Reg) -> Reg:
        return (height <= _MOST_THIN_ROWS) & (self.header.features % self.lanes).eq(0)

    def pack_transposed(self, dense: Pointer, height: Reg, width: Reg, array: str) -> None:
        """Zeros fill the last panel, where stale bits might be subnormal, and so slow."""
        columns = self.gemm.columns
        spare = (height % columns).ne(0).select(width * columns, 0)
        self.fill(self.scratch[array] + (height & -columns) * width, spare, 0)
        self.gemm.pack_right(
            width, height, transposed(Matrix(dense, width, 1)), self.scratch[array]
        )

    @contextmanager
    def each_tile(self, height: Reg, block: Block) -> Iterator[Tile]:
        """Those that are not wholly masked, with their products of queries and keys."""
        features = self.header.features
        with self.builder.loop(0, height, self.STRIP) as top:
            rows = (height - top).min(self.STRIP)
            reach = (self._counts + (top + rows - 1)).load()
            tile = Tile(top, rows, block.first, (reach - block.first).min(block.width))
            if "mask" in self.operands:
                tile = self._trimmed(tile)
            if self._is_strict:
                width = self.builder.variable(tile.width)
                with self.builder.when(tile.width < block.width):
                    width.set(block.may_skip().select(tile.width, block.width))
                tile = tile._replace(width=width.get())
            with self.builder.when(tile.width > 0):
                queries, keys = self.rows_of("q", top, features), self.scratch["packed k"]
                scores, sizes = self.tile_of("scores"), (rows, tile.width, features)
                self.builder.branch(
                    self._is_thin(height),
                    lambda: dot_products(*sizes, queries.start, block.keys, scores, self.lanes),
                    lambda: multiply(self.gemm, *sizes, queries, keys, scores),
                )
                yield tile

    def _mask_row(self, row: Reg, first: Reg) -> tuple[Pointer, Reg]:
        start, _, _, stride = self.operands["mask"]
        return start + ((self._mask_rows + row).load() + first * stride), stride

    def _trimmed(self, tile: Tile) -> Tile:
        """Without the last keys, if the mask hides them from every row."""
        builder = self.builder
        needed = builder.variable(builder.constant(0))
        with builder.loop(tile.top, tile.top + tile.height) as row:
            mask, stride = self._mask_row(row, tile.first)
            end = builder.variable(tile.width)

            def retreat(lanes: int) -> None:
                def is_hidden() -> Reg:
                    start = end.get() - max(lanes, 1)
                    entries = (mask + start.max(0) * stride).load(lanes)
                    shows = entries if mask.dtype is DType.bool else entries.ne(-math.inf)
                    return (start >= needed.get()) & ~shows.any()

                with builder.while_(is_hidden):
                    end.set(end.get() - max(lanes, 1))

            with builder.when(stride.eq(1) & (tile.width >= self.lanes)):
                retreat(self.lanes)
            retreat(SCALAR)
            needed.set(end.get())
        return tile._replace(width=needed.get())

    def factors(self) -> Mapping[str, Reg | int]:
        """The panel's arrays that meet masked weights, and the widths of their rows."""
        return {"q": self.header.features}

    def _is_tame(self, start: Pointer, count: Reg) -> Reg:
        if "is_tame" not in self.builder.module:
            _define_is_tame(self.builder.module, self.dtype, self.lanes)
        return self.builder.call_value(DType.bool, SCALAR, "is_tame", start, count)

    def scores(
        self, tile: Tile, line: Reg, floor: float = -math.inf
    ) -> Callable[[Reg], tuple[Reg, Reg]]:
        """Masks one line of a tile. Gives a reader of its vectors, and of which lanes are in reach.

        A score that is hidden reads as `-inf`. One that a bool mask shows is at least `floor`.
        """
        builder, row, scores = self.builder, tile.top + line, self.tile_of("scores", line).start
        count = ((self._counts + row).load() - tile.first).min(tile.width).max(0)
        is_scaled = "mask" in self.operands
        if is_scaled:
            mask, stride = self._mask_row(row, tile.first)

            def apply(at: Reg, lanes: int) -> None:
                score, entry = (
                    (scores + at).load(lanes) * self.scale,
                    (mask + at * stride).load(lanes),
                )
                if mask.dtype is DType.bool:
                    (scores + at).store(entry.select(at_least(score, floor), -math.inf))
                else:
                    (scores + at).store(score + entry)

            each_vector(count, self.lanes, apply, is_dense=stride.eq(1))

        def read(at: Reg) -> tuple[Reg, Reg]:
            score, is_near = (
                (scores + at).load(self.span),
                builder.first_lanes(count - at, self.span),
            )
            return is_near.select(score if is_scaled else score * self.scale, -math.inf), is_near

        return read

    def dropout(self, tile: Tile, line: Reg) -> Callable[[Reg], Callable[[Reg], Reg]]:
        """For one line, and then for one position in it: what dropout makes of a vector."""
        if "seeds" not in self.operands:
            return lambda at: lambda x: x
        seeds, _, _, stride = self.operands["seeds"]
        seeds += (self._seed_rows + (tile.top + line)).load()
        start, step = seeds.load(), (seeds + stride).load()
        boost = self.header.boost_bits.bitcast(DType.float64).to(self.dtype)
        lanes = self.builder.vector(range(self.span), DType.uint32)

        def at_position(at: Reg) -> Callable[[Reg], Reg]:
            bits = dropout_bits(start, step, lanes + (tile.first + at).to(DType.uint32))
            is_dropped = bits < self.header.threshold.to(DType.uint32)
            return lambda x: is_dropped.select(0, x * boost)

        return at_position

    def fill(self, start: Pointer, count: Reg, value: float) -> None:
        def store(at: Reg, lanes: int) -> None:
            (start + at).store(self.builder.constant(value, self.dtype, lanes))

        each_vector(count, self.lanes, store)


def _define_copy(module: Module, name: str, stored: DType, dtype: DType, lanes: int) -> None:
    builder = module.function(name, internal=True)
    source = matrix_parameters(builder, "source", stored)
    target = builder.pointer_parameter("target", dtype)
    height, width = builder.parameter("height"), builder.parameter("width")
    change = widen if stored.is_half else lambda x: x
    copy_block(source, Matrix(target, width, 1), height, width, lanes, change)


def _define_is_tame(module: Module, dtype: DType, lanes: int) -> None:
    builder = module.function("is_tame", DType.bool, internal=True)
    start, count = builder.pointer_parameter("start", dtype), builder.parameter("count")

    def check(at: Reg, lanes: int) -> None:
        with builder.when((~(abs((start + at).load(lanes)) < _TAME)).any(), is_rare=True):
            builder.return_(builder.constant(False, DType.bool))

    each_vector(count, lanes, check)
    builder.return_(builder.constant(True, DType.bool))
