"""A plan as one C function. `symgrad.runtime.program` describes its interface."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.compiler.plan import Plan
from symgrad.ir.dtypes import DType
from symgrad.passes.fusion.statements import Buffer
from symgrad.runtime.program import ENTRY_POINT


def entry_module(plan: Plan, symbols: Sequence[str]) -> Module:
    """`symbols` names the function of each launch."""
    module = Module()
    builder = module.function(ENTRY_POINT, DType.int32)
    slots = builder.pointer_parameter("slots", DType.int64)
    arena, pool = builder.pointer_parameter("arena"), builder.pointer_parameter("pool")
    positions = {buffer: position for position, buffer in enumerate(plan.slots)}

    def address(buffer: Buffer) -> Pointer:
        if buffer in plan.arena.offsets:
            return arena + plan.arena.offsets[buffer]
        return (slots + positions[plan.in_place.get(buffer, buffer)]).load_pointer(DType.uint8)

    most = max((len(each.kernel.buffers) + len(each.sizes) for each in plan.launches), default=0)
    arguments = Pointer(builder, DType.int64, builder.allocate(f"[{2 + most} x i64]"))
    status = Pointer(builder, DType.int32, builder.allocate("i32"))
    status.store(builder.constant(0, DType.int32))
    scratch, scratch_bytes = arena + plan.arena.nbytes, plan.scratch_bytes
    first_fault = 1
    for (kernel, tasks, sizes, faults), symbol in zip(plan.launches, symbols, strict=True):
        words: list[Pointer | Reg] = [status, builder.constant(first_fault)]
        words += [*map(address, kernel.buffers), *map(builder.constant, sizes)]
        for position, word in enumerate(words):
            builder.line(f"store {word.typed}, {(arguments + position).typed}")
        if tasks == 1:
            builder.call(symbol, arguments, 0, scratch)
        else:
            module.declare("void", symbol, ["ptr", "i64", "ptr"])
            function = Pointer(builder, DType.uint8, f"@{symbol}")
            parallel = pool.load_pointer(DType.uint8)
            builder.call(parallel, pool, function, arguments, tasks, scratch, scratch_bytes)
        if faults:
            first_fault += len(faults)
            with builder.when(status.load().ne(0)):
                builder.return_(status.load())
    for new, old in plan.commits.items():
        is_volatile = builder.constant(False, DType.bool)
        builder.call("llvm.memcpy.p0.p0.i64", address(old), address(new), new.nbytes, is_volatile)
    builder.return_(builder.constant(0, DType.int32))
    return module
