"""The inner loop of `csr_product`, which the CPU and the GPU share.

Graphs give only valid positions. The clamps make sure that no other can leave a buffer.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symgrad.compiler.llvm import elementwise
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.sparse_products import TERMS


def _clamped(position: Pointer, last: Reg) -> Reg:
    """By a branch, which unlike a select does not delay the load that the position is for."""
    builder, loaded = last.builder, position.load().to(DType.int64)
    result = builder.variable(loaded)
    with builder.when(loaded.to(DType.uint64) > last.to(DType.uint64), is_rare=True):
        result.set(last)
    return result.get()


class Operands(NamedTuple):
    """A sparse (`height`, `depth`) matrix, a dense (`depth`, `width`) one, and their product."""

    dense: Pointer
    ends: Pointer
    columns: Pointer
    values: Pointer
    out: Pointer
    height: Reg
    depth: Reg
    width: Reg
    entries: Reg

    def end(self, row: Reg) -> Reg:
        return _clamped(self.ends + row, self.entries)

    def start(self, row: Reg) -> Reg:
        return (row > 0).select(self.end((row - 1).max(0)), 0)

    def sums(
        self,
        entries: tuple[Reg, Reg],
        term: str | None,
        first: Pointer,
        stride: Reg | int,
        offsets: Sequence[int],
        lanes: int = SCALAR,
        mask: Reg | None = None,
        is_hot: bool = False,
    ) -> list[Reg]:
        """Adds up a range of entries' terms, at each of the `offsets` into the dense rows."""
        builder, last = first.builder, self.depth - 1
        totals = [builder.variable(builder.constant(0, first.dtype, lanes)) for _ in offsets]
        with builder.loop(*entries, is_hot=is_hot) as entry:
            row = first + _clamped(self.columns + entry, last) * stride
            terms = [(row + offset).load(lanes, mask) for offset in offsets]
            if term is not None:
                value = (self.values + entry).load().splat(lanes)
                terms = [elementwise.step(TERMS[term], element, value) for element in terms]
            for total, addend in zip(totals, terms, strict=True):
                total.set(total.get() + addend)
        return [total.get() for total in totals]
