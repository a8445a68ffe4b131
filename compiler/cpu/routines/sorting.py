"""Stable sorts: LSD radix sort, or a rank sort for short rows.

A long row is cut into chunks. In each pass, a task counts the digits of one chunk, and then moves
its elements to the places that follow those of the earlier chunks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from symgrad.compiler.cpu.microkernel import CACHE_LINE_BYTES
from symgrad.compiler.cpu.routines.base import ROUTINES, Lowered
from symgrad.compiler.cpu.routines.runs import copy, each_vector, vectors
from symgrad.compiler.cpu.routines.threads import parallel_for
from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.ordering import sort_key
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.sorting import argsort_rows, sort_rows
from symgrad.ir.sizes import ceil_div, least
from symgrad.runtime.native import Machine

_NARROW, _WIDE = 8, 11  # bits in a digit; wide ones save passes, but have more buckets to total
_SHORTEST_WIDE = 1 << 12
_CHUNK, _MOST_CHUNKS = 1 << 16, 16
_BATCH = 64  # elements whose digits are found by vectors, ahead of the scalar loop
_GROUP = 8
_ROW = (1 << _WIDE) + 8  # counters for a chunk, and a cache line so that rows do not conflict
_ELEMENT_WORK = 32  # multiply-adds that take as long as a pass takes over one element

_Visit = Callable[[Reg, Sequence[Pointer]], object]


class _Records(NamedTuple):
    """The elements as bit patterns, and for `argsort` their original positions."""

    bits: Pointer
    positions: Pointer | None = None

    @property
    def columns(self) -> list[Pointer]:
        return [column for column in self if column is not None]

    def read(self, at: Reg) -> list[Reg]:
        return [(column + at).load() for column in self.columns]

    def write(self, at: Reg, record: Sequence[Reg]) -> None:
        for column, field in zip(self.columns, record, strict=False):
            (column + at).store(field)

    def where(self, condition: Reg, otherwise: _Records) -> _Records:
        bits = self.bits.where(condition, otherwise.bits)
        if self.positions is None or otherwise.positions is None:
            return _Records(bits)
        return _Records(bits, self.positions.where(condition, otherwise.positions))


class _Pass(NamedTuple):
    """What the tasks of one radix pass share. `counts` has a row for each chunk."""

    length: Reg
    chunk: Reg
    shift: Reg
    buckets: Reg
    counts: Pointer


@dataclass(frozen=True)
class Sorter:
    dtype: DType
    gives_positions: bool
    machine: Machine

    @property
    def symbol(self) -> str:
        return f"{'argsort' if self.gives_positions else 'sort'}_{self.dtype}"

    @property
    def _word(self) -> DType:
        return DType[f"int{self.dtype.bits}"]

    @property
    def _key_dtype(self) -> DType:
        return DType[f"uint{self.dtype.bits}"]

    @property
    def longest_ranked(self) -> int:
        """The longest row for which a rank sort beats the radix sort. A rank fits one byte."""
        return self.machine.vector_bits // 4

    def workspace_bytes(self, length: int) -> int:
        size = self.dtype.itemsize
        counts = least(length // _CHUNK + 1, _MOST_CHUNKS) * _ROW
        return 8 * counts + length * (8 + 2 * size if self.gives_positions else size)

    def library(self) -> Module:
        module = Module()
        builder = module.function(self.symbol)
        length = builder.parameter("length")
        data, out = (builder.pointer_parameter(name, self._word) for name in ("data", "out"))
        counts = builder.pointer_parameter("workspace", DType.int64)
        status = builder.pointer_parameter("status")
        chunks = (length // _CHUNK).max(1).min(_MOST_CHUNKS)
        free = counts + chunks * _ROW
        if self.gives_positions:
            bits = (free + length).to(self._word)
            result, spare = _Records(bits, out.to(DType.int64)), _Records(bits + length, free)
        else:
            result, spare = _Records(out), _Records(free.to(self._word))
        with builder.when(length <= self.longest_ranked):
            self._rank(builder, data, length, result, counts)
            builder.return_()
        self._radix(data, length, chunks, result, spare, counts, status)
        return module

    @property
    def _lanes(self) -> int:
        return self.machine.vector_bits // max(self.dtype.bits, 32)

    def _key(self, bits: Reg) -> Reg:
        return sort_key(bits, self.dtype)

    def _rank(
        self, builder: Builder, data: Pointer, length: Reg, result: _Records, free: Pointer
    ) -> None:
        """Rank sort: counts the elements that precede each one. No branch depends on the data."""
        lanes = self.machine.vector_bits // self.dtype.bits
        keys = free.to(self._key_dtype)
        ranks = keys + self.longest_ranked
        with vectors(builder, length, lanes) as (offset, live):
            (keys + offset).store(self._key((data + offset).load(mask=live)))
        with builder.loop(0, length, lanes) as offset:
            own = (keys + offset).load(lanes)
            positions = builder.vector(range(lanes), own.dtype) + offset.to(own.dtype)
            rank = builder.variable(own.like(0))
            with builder.loop(0, length) as other:
                key, is_earlier = (keys + other).load(), other.to(own.dtype) < positions
                precedes = (key < own) | (is_earlier & key.eq(own))
                rank.set(rank.get() + precedes.to(own.dtype))
            (ranks + offset).store(rank.get())
        with builder.loop(0, length) as position:
            place = (ranks + position).load().to(DType.int64)
            result.write(place, ((data + position).load(), position))

    def _radix(
        self,
        data: Pointer,
        length: Reg,
        chunks: Reg,
        result: _Records,
        spare: _Records,
        counts: Pointer,
        status: Pointer,
    ) -> None:
        """Runs a pass for each digit in which the keys differ, alternating two buffers."""
        builder, bits, chunk = length.builder, self.dtype.bits, (length + chunks - 1) // chunks
        job = status, counts, chunks, (chunks > 1).select(length * _ELEMENT_WORK, 0)
        wide = ceil_div(bits, ceil_div(bits, _WIDE))
        width = (length < _SHORTEST_WIDE).select(builder.constant(_NARROW), wide)
        passes = (width + (bits - 1)) // width
        in_result = builder.variable((passes & 1).eq(0))
        first = result.where(in_result.get(), spare)
        parallel_for("load", *job, [length, chunk, data, *first.columns], self._load)
        with builder.loop(0, bits, width) as shift:
            source = result.where(in_result.get(), spare)
            target = spare.where(in_result.get(), result)
            shared = _Pass(length, chunk, shift, width.like(1) << width, counts)
            parallel_for("count", *job, [*shared, source.bits], self._count)
            with builder.when(_counts_to_starts(shared, chunks)):
                parallel_for("move", *job, [*shared, *source.columns, *target.columns], self._move)
                in_result.set(~in_result.get())
        with builder.when(~in_result.get()):
            for pair in zip(spare.columns, result.columns, strict=True):
                copy(*pair, length, self._lanes)

    def _load(
        self, task: Reg, scratch: Pointer, length: Reg, chunk: Reg, data: Pointer, *columns: Pointer
    ) -> None:
        """The one read of `data`, so the counts hold even if another thread is writing to it."""
        start = task * chunk

        def load(offset: Reg, lanes: int) -> None:
            at = start + offset
            positions = at.builder.vector(range(lanes), DType.int64) + at if lanes else at
            _Records(*columns).write(at, ((data + at).load(lanes), positions))

        each_vector((length - start).min(chunk), self._lanes, load)

    def _each_group(self, task: Reg, shared: _Pass, bits: Pointer, body: _Visit) -> None:
        """Emits `body(first position, counters)` for groups of a chunk's elements, in order.

        A group's loads precede its stores. Where the processor may not guess that a load is
        independent of an earlier store, as in many virtual machines, each would wait for the last.
        """
        builder, wide = task.builder, DType[f"uint{max(self.dtype.bits, 32)}"]
        digits = Pointer(builder, wide, builder.allocate(f"[{_BATCH} x i{wide.bits}]"))
        start, counts = task * shared.chunk, shared.counts + task * _ROW
        stop = (start + shared.chunk).min(shared.length)
        with builder.loop(start, stop, _BATCH) as first:

            def find(at: Reg, lanes: int) -> None:
                (bits + (first + at + _BATCH)).prefetch(level=1)
                key = self._key((bits + (first + at)).load(lanes)).to(wide)
                (digits + at).store((key >> shared.shift.to(wide)) & (shared.buckets - 1).to(wide))

            each_vector(count := (stop - first).min(_BATCH), self._lanes, find)
            whole = count & -_GROUP
            for low, high, size in (builder.constant(0), whole, _GROUP), (whole, count, 1):
                with builder.loop(low, high, size) as at:
                    found = [(digits + at + i).load().to(DType.int64) for i in range(size)]
                    body(first + at, [counts + digit for digit in found])

    def _count(self, task: Reg, scratch: Pointer, *captured: Any) -> None:
        shared, bits, builder = _Pass(*captured[:-1]), captured[-1], task.builder
        lanes = self.machine.vector_bits // 64
        with builder.loop(task * _ROW, task * _ROW + shared.buckets, lanes) as at:
            (shared.counts + at).store(builder.constant(0, lanes=lanes))
        self._each_group(task, shared, bits, lambda _, counters: [*map(_take_next, counters)])

    def _move(self, task: Reg, scratch: Pointer, *captured: Any) -> None:
        shared, columns = _Pass(*captured[: len(_Pass._fields)]), captured[len(_Pass._fields) :]
        half = len(columns) // 2
        source, target = _Records(*columns[:half]), _Records(*columns[half:])

        def move(first: Reg, counters: Sequence[Pointer]) -> None:
            places = [*map(_take_next, counters)]
            records = [source.read(first + i) for i in range(len(places))]
            for place, record in zip(places, records, strict=True):
                target.write(place, record)
                for column in target.columns:  # no prefetcher follows so many streams
                    (column + place + CACHE_LINE_BYTES // column.dtype.itemsize).prefetch(level=2)

        self._each_group(task, shared, source.bits, move)


def _counts_to_starts(shared: _Pass, chunks: Reg) -> Reg:
    """Also tells whether the elements fall into several buckets, so that any has to move."""
    builder = chunks.builder
    total, fullest = (builder.variable(builder.constant(0)) for _ in range(2))
    with builder.loop(0, shared.buckets) as bucket:
        before = total.get()
        with builder.loop(bucket, chunks * _ROW, _ROW) as at:
            count = (shared.counts + at).load()
            (shared.counts + at).store(total.get())
            total.set(total.get() + count)
        fullest.set(fullest.get().max(total.get() - before))
    return fullest.get() < shared.length


def _take_next(counter: Pointer) -> Reg:
    taken = counter.load()
    counter.store(taken + 1)
    return taken


def _lower(node: Node, machine: Machine) -> Lowered:
    sorter = Sorter(node.inputs[0].dtype, node.op is argsort_rows, machine)

    def emit(
        operands: Sequence[Pointer], out: Pointer, workspace: Pointer, status: Pointer, length: Reg
    ) -> None:
        out.builder.call(sorter.symbol, length, *operands, out, workspace, status)

    length = node.out.shape[-1]
    return Lowered(emit, [sorter], sorter.workspace_bytes(length), (length,), is_parallel=True)


ROUTINES[sort_rows] = ROUTINES[argsort_rows] = _lower
