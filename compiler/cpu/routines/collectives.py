"""Lowers collectives to calls of the runtime. It is linked by name, so code is MPI-independent."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.compiler.cpu.routines.base import ROUTINES, Lowered
from symgrad.compiler.cpu.routines.runs import vectors
from symgrad.compiler.llvm.values import SCALAR, Pointer
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.collectives import all_reduce_bucket
from symgrad.runtime import mpi
from symgrad.runtime.native import Machine


def _lower(node: Node, machine: Machine) -> Lowered:
    count, dtype = node.out.size, node.out.dtype
    message = mpi.Message(count, dtype, **node.attrs)

    def emit(operands: Sequence[Pointer], out: Pointer, workspace: Pointer) -> None:
        builder = out.builder
        ranks = builder.call_value(DType.int64, SCALAR, mpi.SUM, operands[0], out, *message.words)
        if message.mean:
            lanes = machine.vector_bits // dtype.bits
            with vectors(builder, builder.constant(count), lanes) as (offset, live):
                (out + offset).store((out + offset).load(mask=live) / ranks.to(dtype), live)

    return Lowered(emit, [])


ROUTINES[all_reduce_bucket] = _lower
