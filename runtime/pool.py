"""The process-wide thread pool: the loading of pool.ll."""

from __future__ import annotations

import ctypes
import os
import sys
import time

from symgrad.runtime import native, resident
from symgrad.runtime.processors import MAX_THREADS

# Long enough to bridge the Python between two steps; waking from sleep costs tens of microseconds.
_SPIN_SECONDS = 150e-6


class Handle(ctypes.Structure):
    """The `struct pool` of one program. All handles share the same workers."""

    _fields_ = (
        ("parallel", ctypes.c_void_p),
        ("poll", ctypes.c_void_p),
        ("threads", ctypes.c_int64),
        ("reserve_tape", ctypes.c_void_p),
        ("first_tape", ctypes.c_void_p),
        ("tape_bytes", ctypes.c_int64),
        ("is_paused", ctypes.c_int64),
        ("madvise", ctypes.c_void_p),  # if prepacking should page out the weights that it has read
        ("call_python", ctypes.c_void_p),
    )

    def __init__(self, threads: int, poll: int | None = None) -> None:
        if not 1 <= threads <= MAX_THREADS:
            raise ValueError(f"the pool has 1 to {MAX_THREADS} threads, not {threads}")
        super().__init__(_library().address("parallel"), poll, threads)


def source(machine: native.Machine) -> str:
    # AArch64's own `yield` takes no time on most cores.
    pause = "@llvm.x86.sse2.pause()" if machine.is_x86 else "@llvm.aarch64.isb(i32 15)"
    return resident.source(
        f"%Seats = type [{MAX_THREADS} x [16 x i64]]\n"
        f"define internal void @pause() nounwind {{ call void {pause} ret void }}\n",
        "pool.ll",
    )


@native.once
def _library() -> native.Library:
    library = resident.load(
        source(native.host()),
        exports=["parallel", "patience", "pause_often", "forget_threads"],
        imports={"yield_processor": _yield_address()},
    )
    patience = ctypes.c_int64.from_address(library.address("patience"))
    patience.value = round(_SPIN_SECONDS / _seconds_per_pause(library))
    if hasattr(os, "register_at_fork"):
        forget_threads = ctypes.CFUNCTYPE(None)(library.address("forget_threads"))
        os.register_at_fork(after_in_child=forget_threads)
    return library


def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _seconds_per_pause(library: native.Library) -> float:
    # PYFUNCTYPE keeps the GIL, which another thread might be slow to give back.
    pause_often = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(library.address("pause_often"))
    pauses, timings = 1000, []
    for _ in range(3):
        start = time.perf_counter()
        pause_often(pauses)
        timings.append(time.perf_counter() - start)
    return max(min(timings) / pauses, 1e-9)
