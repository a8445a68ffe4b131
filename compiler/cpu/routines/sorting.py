"""Stable sorts: LSD radix sort by bytes, or a rank sort for short rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symgrad.compiler.cpu.routines.base import ROUTINES, Lowered
from symgrad.compiler.cpu.routines.runs import vectors
from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.ordering import sort_key
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.sorting import argsort_rows, sort_rows
from symgrad.runtime.native import Machine

_BUCKETS = 256


class _Records(NamedTuple):
    """The elements as bit patterns, and for `argsort` their original positions."""

    bits: Pointer
    positions: Pointer | None

    def read(self, at: Reg) -> list[Reg]:
        return [(column + at).load() for column in self if column is not None]

    def write(self, at: Reg, record: Sequence[Reg]) -> None:
        for column, field in zip(self, record, strict=False):
            if column is not None:
                (column + at).store(field)

    def where(self, condition: Reg, otherwise: _Records) -> _Records:
        bits = self.bits.where(condition, otherwise.bits)
        if self.positions is None or otherwise.positions is None:
            return _Records(bits, None)
        return _Records(bits, self.positions.where(condition, otherwise.positions))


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
        return 8 * _BUCKETS * size + length * (8 + 2 * size if self.gives_positions else size)

    def library(self) -> Module:
        module = Module()
        builder = module.function(self.symbol)
        length = builder.parameter("length")
        data, out = (builder.pointer_parameter(name, self._word) for name in ("data", "out"))
        counts = builder.pointer_parameter("workspace", DType.int64)
        free = counts + _BUCKETS * self.dtype.itemsize
        if self.gives_positions:
            bits = (free + length).to(self._word)
            result, spare = _Records(bits, out.to(DType.int64)), _Records(bits + length, free)
        else:
            result, spare = _Records(out, None), _Records(free.to(self._word), None)
        with builder.when(length <= self.longest_ranked):
            self._rank(builder, data, length, result, counts)
            builder.return_()
        self._copy_and_count(builder, data, length, result, counts)
        self._distribute(builder, length, counts, result, spare)
        return module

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

    def _copy_and_count(
        self, builder: Builder, data: Pointer, length: Reg, result: _Records, counts: Pointer
    ) -> None:
        """Copies `data` and builds the histogram of each byte.

        It reads `data` only once, so the counts hold even if another thread is writing to it.
        """
        with builder.loop(0, _BUCKETS * self.dtype.itemsize) as bucket:
            (counts + bucket).store(builder.constant(0))
        with builder.loop(0, length) as position:
            bits = (data + position).load()
            result.write(position, (bits, position))
            key = self._key(bits)
            for byte in range(self.dtype.itemsize):
                _take_next(counts + byte * _BUCKETS + _digit(key, builder.constant(byte)))

    def _distribute(
        self, builder: Builder, length: Reg, counts: Pointer, result: _Records, spare: _Records
    ) -> None:
        """Runs a radix pass for each byte in which the keys differ, alternating two buffers."""
        any_key = self._key(result.bits.load())
        in_result = builder.variable(builder.constant(True, DType.bool))
        with builder.loop(0, self.dtype.itemsize) as byte:
            places = counts + byte * _BUCKETS
            with builder.when((places + _digit(any_key, byte)).load() < length):
                _counts_to_starts(places)
                source = result.where(in_result.get(), spare)
                target = spare.where(in_result.get(), result)
                with builder.loop(0, length) as position:
                    record = source.read(position)
                    target.write(_take_next(places + _digit(self._key(record[0]), byte)), record)
                in_result.set(~in_result.get())
        with builder.when(~in_result.get()), builder.loop(0, length) as position:
            result.write(position, spare.read(position))


def _counts_to_starts(buckets: Pointer) -> None:
    builder = buckets.builder
    total = builder.variable(builder.constant(0))
    with builder.loop(0, _BUCKETS) as bucket:
        count = (buckets + bucket).load()
        (buckets + bucket).store(total.get())
        total.set(total.get() + count)


def _digit(key: Reg, byte: Reg) -> Reg:
    return (key.to(DType.int64) >> byte * 8) & (_BUCKETS - 1)


def _take_next(counter: Pointer) -> Reg:
    taken = counter.load()
    counter.store(taken + 1)
    return taken


def _lower(node: Node, machine: Machine) -> Lowered:
    sorter = Sorter(node.inputs[0].dtype, node.op is argsort_rows, machine)

    def emit(operands: Sequence[Pointer], out: Pointer, workspace: Pointer, length: Reg) -> None:
        out.builder.call(sorter.symbol, length, *operands, out, workspace)

    return Lowered(emit, [sorter], sorter.workspace_bytes(node.out.shape[-1]), node.out.shape[-1:])


ROUTINES[sort_rows] = ROUTINES[argsort_rows] = _lower
