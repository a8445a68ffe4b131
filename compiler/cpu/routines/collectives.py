"""Lowers collectives to calls of the runtime. It is linked by name, so code is MPI-independent."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.compiler.cpu.routines.base import ROUTINES, Lowered
from symgrad.compiler.cpu.routines.runs import vectors
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.collectives import all_reduce_bucket
from symgrad.runtime import mpi
from symgrad.runtime.native import Machine


def _lower(node: Node, machine: Machine) -> Lowered:
    dtype = node.out.dtype
    message = mpi.Message(node.out.size, dtype, **node.attrs)

    def emit(operands: Sequence[Pointer], out: Pointer, workspace: Pointer, *words: Reg) -> None:
        builder, count = out.builder, words[0]
        ranks = builder.call_value(DType.int64, SCALAR, mpi.SUM, operands[0], out, *words)
        if message.mean:
            lanes = machine.vector_bits // dtype.bits
            with vectors(builder, count, lanes) as (offset, live):
                (out + offset).store((out + offset).load(mask=live) / ranks.to(dtype), live)

    return Lowered(emit, [], sizes=message.words)


ROUTINES[all_reduce_bucket] = _lower
