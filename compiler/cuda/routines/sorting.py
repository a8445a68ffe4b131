"""A stable merge sort, in which each element finds its own place by a binary search.

A block sorts a tile in shared memory: a piece of a long row, or several short rows. Each further
launch doubles the width of the sorted pieces.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from symgrad.compiler.cuda.block import Block, power_of_two_from
from symgrad.compiler.cuda.routines.base import ROUTINES, phase, place_in_grid, thread_each
from symgrad.compiler.llvm.ordering import sort_key
from symgrad.compiler.llvm.values import Reg
from symgrad.compiler.plan.actions import Launch
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.sorting import argsort_rows, sort_rows
from symgrad.ir.sizes import ceil_div, least, most, typical

TILE = 1024


class _Records(NamedTuple):
    """Rows of elements, and of their original positions. Either is None if it is not needed."""

    elements: Buffer | None
    positions: Buffer | None

    @property
    def buffers(self) -> list[Buffer]:
        return [buffer for buffer in self if buffer is not None]

    def write(self, block: Block, at: Reg, record: Sequence[Reg]) -> None:
        for buffer, field in zip(self, record, strict=False):
            if buffer is not None:
                (block.pointers[buffer].to(field.dtype) + at).store(field)


def _bits(block: Block, buffer: Buffer, at: Reg) -> Reg:
    return (block.pointers[buffer].to(DType[f"int{buffer.dtype.bits}"]) + at).load()


def _merged_place(
    place: Reg, key: Reg, key_at: Callable[[Reg], Reg], width: Reg, length: Reg
) -> Reg:
    """Where an element goes when its sorted piece of a row is merged with the neighbouring one."""
    builder, is_second = place.builder, (place & width).ne(0)
    neighbour = (place ^ width) & -width
    low, high = builder.variable(neighbour), builder.variable((neighbour + width).min(length))
    with builder.while_(lambda: low.get() < high.get()):
        middle = (low.get() + high.get()) >> 1
        other = key_at(middle)
        precedes = (other < key) | (is_second & other.eq(key))
        low.set(precedes.select(middle + 1, low.get()))
        high.set(precedes.select(high.get(), middle))
    return (place & ~width) + (low.get() - neighbour)


def _sort_tiles(data: Buffer, target: _Records, rows: int, length: int) -> Launch:
    def emit(block: Block) -> None:
        builder, (rows, length, padded) = block.builder, block.variables.values()
        row, position = place_in_grid(block, padded)
        is_live = (row < rows) & (position < length)
        bits = _bits(block, data, is_live.select(row * length + position, 0))
        key, place = sort_key(bits, data.dtype), builder.variable(position)
        keys = block.shared(TILE, key.dtype) + (block.thread.to(DType.int64) - position)
        width = builder.variable(builder.constant(1))
        with builder.while_(lambda: width.get() < length.min(TILE)):
            with block.when(is_live):
                (keys + place.get()).store(key)
            block.barrier()
            with block.when(is_live):
                search = key, lambda at: (keys + at).load(), width.get(), length
                place.set(_merged_place(place.get(), *search))
            block.barrier()
            width.set(width.get() * 2)
        with block.when(is_live):
            target.write(block, row * length + place.get(), (bits, position))

    padded = least(power_of_two_from(most(length)), ceil_div(length, TILE) * TILE)
    sizes = {"rows": rows, "length": length, "padded": padded}
    blocks = ceil_div(rows * padded, TILE)
    return phase("sort_tiles", emit, [data], target.buffers, blocks, TILE, sizes)


def _merge(source: _Records, target: _Records, rows: int, length: int, width: int) -> Launch:
    elements, *positions = source.buffers

    def emit(block: Block, row: Reg, place: Reg) -> None:
        length, width = block.variables["count"], block.variables["width"]
        start = row * length

        def key_at(at: Reg) -> Reg:
            return sort_key(_bits(block, elements, start + at), elements.dtype)

        record = [_bits(block, buffer, start + place) for buffer in (elements, *positions)]
        key = sort_key(record[0], elements.dtype)
        target.write(block, start + _merged_place(place, key, key_at, width, length), record)

    sizes = {"width": width}
    return thread_each("merge", emit, source.buffers, target.buffers, rows, length, sizes)


def _lower(node: Node, operands: Sequence[Buffer], out: Buffer) -> list[Launch]:
    (data,), length = operands, node.out.shape[-1]
    rows, gives_positions = out.size // length, node.op is argsort_rows
    # A spare merge only copies. Where a length has no useful bound, each doubling is a guard.
    longest = most(length) if most(length) <= 16 * typical(length) else length
    widths = list[int]()
    while (width := TILE << len(widths)) < longest:
        widths.append(width)

    def spare() -> _Records:
        positions = Buffer(out.shape, out.dtype) if gives_positions else None
        return _Records(Buffer(out.shape, data.dtype), positions)

    result = _Records(None, out) if gives_positions else _Records(out, None)
    steps = [*(spare() for _ in widths), result]
    merges = zip(steps, steps[1:], widths, strict=False)
    return [
        _sort_tiles(data, steps[0], rows, length),
        *(_merge(source, target, rows, length, width) for source, target, width in merges),
    ]


ROUTINES[sort_rows] = ROUTINES[argsort_rows] = _lower
