"""A kernel with no loops, emitted inline: a call would cost as much as its work."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.compiler.cpu.nests import emit_nest
from symgrad.compiler.cpu.scope import Scope, Variables
from symgrad.compiler.kernel.loops import Nest
from symgrad.compiler.llvm.values import Pointer
from symgrad.compiler.plan.actions import Launch
from symgrad.ir.dtypes import DType
from symgrad.ir.sizes import ceil_div, most, surely_at_most
from symgrad.runtime.native import Machine

_LARGEST_LOCAL = 64  # bytes, since these go on the stack


def is_scalar(launch: Launch) -> bool:
    kernel = launch.kernel
    is_small = all(surely_at_most(buffer.nbytes, _LARGEST_LOCAL) for buffer in kernel.local)
    return is_small and all(isinstance(stage, Nest) and not stage.axes for stage in kernel.stages)


def emit_scalars(
    launch: Launch,
    buffers: Sequence[Pointer],
    status: Pointer,
    first_fault: int,
    machine: Machine,
    atoms: Variables,
) -> None:
    builder, kernel = status.builder, launch.kernel
    pointers = {b: address.to(b.dtype) for b, address in zip(kernel.buffers, buffers, strict=True)}
    for buffer in dict.fromkeys(buffer for uses in kernel.local_uses for buffer in uses):
        words = ceil_div(most(buffer.nbytes), 8)
        pointers[buffer] = Pointer(builder, buffer.dtype, builder.allocate(f"[{words} x i64]"))
    scope = Scope(
        builder, machine, pointers, status, builder.constant(first_fault, DType.int32), atoms
    )
    for stage in kernel.stages:
        assert isinstance(stage, Nest)
        emit_nest(stage, scope)
