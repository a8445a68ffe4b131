"""A kernel of one tile, emitted in the loop that launches it."""

from __future__ import annotations

import functools
from collections.abc import Callable

from symgrad.compiler.cpu.kernels import call_library
from symgrad.compiler.cpu.outlining import Outliner
from symgrad.compiler.cpu.registers import Registers
from symgrad.compiler.cpu.scope import Scope, Variables
from symgrad.compiler.cpu.unrolling import Failure, unroll_nest
from symgrad.compiler.kernel.loops import START, TASK, Nest
from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.compiler.plan.actions import Launch
from symgrad.compiler.schedule.memory import plan_scratch
from symgrad.ir.dtypes import DType


def emit_inline(
    launch: Launch,
    registers: Registers,
    scratch: Callable[[], Pointer],
    size: Callable[[int | str], Reg],
    status: Pointer,
    first_fault: int,
) -> dict[str, Module]:
    """Ends the run if the kernel fails. Returns the nests that it calls, by their symbols."""
    builder, kernel = registers.builder, launch.kernel
    for buffer, offset in plan_scratch(kernel.local_uses).offsets.items():
        registers.addresses[buffer] = functools.partial(lambda at: scratch() + size(at), offset)
    variables = Variables(builder, size)
    variables |= dict.fromkeys((TASK, START), builder.constant(0))
    first, no = builder.constant(first_fault, DType.int32), builder.constant(False, DType.bool)
    scope = Scope(builder, registers.machine, {}, status, first, variables, follows_a_tile=no)

    nests, failures, outliner = dict[str, Module](), list[Failure](), Outliner()
    for position, stage in enumerate(kernel.stages):
        if isinstance(stage, Nest) and position in launch.unrolled:
            failures += unroll_nest(stage, registers, scope)
            registers.settle()
            continue
        buffers = dict.fromkeys(buffer for buffer, _ in stage.elements)
        registers.release(buffer.storage for buffer in buffers)
        scope.pointers = {buffer: registers.address(buffer.storage) for buffer in buffers}
        if isinstance(stage, Nest):
            nests |= outliner.call(stage, scope)
        else:
            call_library(stage, scope)
    if failures:
        with builder.when(functools.reduce(Reg.__or__, (x.failed for x in failures)), is_rare=True):
            for failure in failures:
                scope.report(*failure)
            builder.return_(status.load())
    if len({failure.fault for failure in failures}) < len(launch.faults):
        builder.return_unless_zero(status.load())
    return nests
