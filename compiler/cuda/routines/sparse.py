"""Products with a matrix in compressed rows. A thread sums one element of the result, in order."""

from __future__ import annotations

import math
from collections.abc import Sequence

from symgrad.compiler.cuda.block import Block
from symgrad.compiler.cuda.routines.base import ROUTINES, thread_each
from symgrad.compiler.llvm.compressed_rows import Operands
from symgrad.compiler.llvm.values import Reg
from symgrad.compiler.plan.actions import Launch
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.graph import Node
from symgrad.ir.ops.sparse_products import csr_product


def _lower(node: Node, operands: Sequence[Buffer], out: Buffer) -> list[Launch]:
    *batch, height, width = node.out.shape
    depth, entries = node.inputs[0].shape[-2], node.inputs[2].shape[-1]
    sizes = {"height": height, "depth": depth, "width": width, "entries": entries}
    term = node.attrs["term"] if operands[3:] else None

    def emit(block: Block, run: Reg, item: Reg) -> None:
        height, depth, width, entries = (block.variables[name] for name in sizes)
        dense, ends, columns, values = (block.pointers[x] for x in [*operands, out][:4])
        lists = ends + run * height, columns + run * entries, values + run * entries
        result = block.pointers[out] + run * height * width
        x = Operands(dense + run * depth * width, *lists, result, height, depth, width, entries)
        row = item // width
        (total,) = x.sums((x.start(row), x.end(row)), term, x.dense + item % width, width, [0])
        (x.out + item).store(total)

    name = f"csr_{term or 'sum'}"
    return [thread_each(name, emit, operands, [out], math.prod(batch), height * width, sizes)]


ROUTINES[csr_product] = _lower
