"""Parallel loops inside a routine, on the program's own thread pool.

The pool runs one job at a time. A routine that is itself a task of one finds it busy, and then runs
its loops alone. No task may depend on which thread runs it, so the bits are the same either way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType

_LEAST_SHARED_WORK = 1 << 19  # multiply-adds; fewer take less time than waking a worker


def parallel_for(
    name: str,
    status: Pointer,
    scratch: Pointer,
    tasks: Reg,
    work: Reg,
    captured: Sequence[Reg | Pointer],
    body: Callable[..., None],
) -> None:
    """Emits `body(task, scratch, *captured)` as the function `name`, and runs it for each task.

    `status` is the kernel's, after which the entry point leaves the pool and the bytes between
    threads' scratch spaces. So a task's `scratch` is its own thread's copy of the one given.
    """
    inner = status.builder.module.function(name, internal=True)
    given, task = inner.pointer_parameter("words", DType.int64), inner.parameter("task")
    values = [
        (given + at).load_pointer(x.dtype) if isinstance(x, Pointer) else (given + at).load()
        for at, x in enumerate(captured)
    ]
    body(task, inner.pointer_parameter("scratch", scratch.dtype), *values)

    builder, header = status.builder, status.to(DType.int64)
    words = Pointer(builder, DType.int64, builder.allocate(f"[{len(captured)} x i64]"))
    for at, value in enumerate(captured):
        builder.line(f"store {value.typed}, {(words + at).typed}")
    with builder.when(work < _LEAST_SHARED_WORK), builder.loop(0, tasks) as number:
        builder.call(name, words, number, scratch)
    with builder.when(work >= _LEAST_SHARED_WORK):
        pool, step = (header + 1).load_pointer(DType.uint8), (header + 2).load()
        job = Pointer(builder, DType.uint8, f"@{name}"), words, tasks, scratch, step
        builder.call(pool.load_pointer(DType.uint8), pool, *job)
