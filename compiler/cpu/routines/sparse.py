"""Products with a matrix in compressed rows. Tasks take runs of rows of about equal work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from symgrad.compiler.cpu.routines.base import ROUTINES, Lowered
from symgrad.compiler.cpu.routines.threads import parallel_for
from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.llvm.compressed_rows import Operands
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.length_arithmetic import surely_equal
from symgrad.ir.ops.sparse_products import ENTRY_WORK, csr_product
from symgrad.runtime.native import Machine

_TASK_WORK, _MOST_TASKS = 1 << 18, 64
_BLOCKS = 8, 4, 2, 1  # vectors of sums that one pass over a row's entries keeps in registers


@dataclass(frozen=True)
class _Multiplier:
    dtype: DType
    positions: DType
    term: str | None
    lanes: int

    @property
    def symbol(self) -> str:
        return f"symgrad_csr_{self.term}_{self.dtype}_{self.positions}_{self.lanes}"

    def library(self) -> Module:
        builder = Module().function(self.symbol)
        status, scratch = map(builder.pointer_parameter, ("status", "scratch"))
        dtypes = self.dtype, self.positions, self.positions, self.dtype, self.dtype
        pointers = [*map(builder.pointer_parameter, Operands._fields, dtypes)]
        sizes = [*map(builder.parameter, Operands._fields[len(dtypes) :])]
        everything: list[Any] = [*pointers, *sizes]
        x = Operands(*everything)
        work = (x.height + x.entries) * (4 * x.width + ENTRY_WORK)
        tasks = (work // _TASK_WORK).max(1).min(_MOST_TASKS)
        parallel_for("rows", status, scratch, tasks, work, [tasks, *x], self._task)
        return builder.module

    def _task(self, task: Reg, scratch: Pointer, tasks: Reg, *operands: Any) -> None:
        x, builder = Operands(*operands), task.builder
        share = (x.height + x.entries) // tasks + 1
        first, last = _row_after(x, task * share), _row_after(x, (task + 1) * share)
        start = builder.variable(x.start(first))
        with builder.loop(first, last) as row:
            entries = start.get(), x.end(row)
            start.set(entries[1])
            if self.lanes:
                self._wide_row(x, row, entries)
            else:
                (total,) = x.sums(entries, self.term, x.dense, 1, [0], is_hot=True)
                (x.out + row).store(total)

    def _wide_row(self, x: Operands, row: Reg, entries: tuple[Reg, Reg]) -> None:
        builder, lanes = row.builder, self.lanes
        column = builder.variable(builder.index(0))

        def block(vectors: int, mask: Reg | None = None) -> None:
            at, offsets = column.get(), range(0, vectors * lanes, lanes)
            totals = x.sums(entries, self.term, x.dense + at, x.width, offsets, lanes, mask)
            for offset, total in zip(offsets, totals, strict=True):
                (x.out + (row * x.width + at) + offset).store(total, mask)
            column.set(at + vectors * lanes)

        for vectors in _BLOCKS:
            with builder.while_(lambda step=vectors * lanes: column.get() + step <= x.width):  # type: ignore[misc]
                block(vectors)
        with builder.when(column.get() < x.width):
            block(1, builder.first_lanes(x.width - column.get(), lanes))


def _row_after(x: Operands, work: Reg) -> Reg:
    """By bisection, the first row that has so many rows and entries before it."""
    builder = work.builder
    low, high = builder.variable(builder.index(0)), builder.variable(x.height)
    with builder.while_(lambda: low.get() < high.get()):
        middle = (low.get() + high.get()) >> 1
        is_early = middle + x.start(middle) < work
        low.set(is_early.select(middle + 1, low.get()))
        high.set(is_early.select(high.get(), middle))
    return low.get()


def _lower(node: Node, machine: Machine) -> Lowered:
    dense, ends, columns, *values = node.inputs
    depth, width = dense.shape[-2:]
    lanes = SCALAR if surely_equal(width, 1) else machine.vector_bits // dense.dtype.bits
    multiplier = _Multiplier(dense.dtype, ends.dtype, node.attrs["term"] if values else None, lanes)

    def emit(
        operands: Sequence[Pointer], out: Pointer, workspace: Pointer, status: Pointer, *sizes: Reg
    ) -> None:
        # Where there are no values, any pointer will do for them.
        out.builder.call(multiplier.symbol, status, workspace, *[*operands, out][:4], out, *sizes)

    sizes = ends.shape[-1], depth, width, columns.shape[-1]
    return Lowered(emit, [multiplier], sizes=sizes, is_parallel=True)


ROUTINES[csr_product] = _lower
