"""The process-wide thread pool: how many threads to use, and the loading of pool.ll."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import sys
import time
from pathlib import Path

from symgrad.ir.errors import InputError
from symgrad.runtime import native, resident

MAX_THREADS = 256

# Long enough to bridge the Python between two steps; waking from sleep costs tens of microseconds.
_SPIN_SECONDS = 150e-6

_CGROUP = Path("/sys/fs/cgroup")


def thread_count() -> int:
    """The threads that a program loaded now will use, its caller among them."""
    setting = os.environ.get("SYMGRAD_NUM_THREADS", "").strip()
    if not setting:
        return min(_allowed_processors(), _quota_processors(), MAX_THREADS)
    if not setting.isdecimal() or int(setting) == 0:
        raise InputError(f"SYMGRAD_NUM_THREADS must be a positive integer, not {setting!r}")
    return min(int(setting), MAX_THREADS)


def _allowed_processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _quota_processors() -> int:
    """A container's share of processor time. More threads than that would only be throttled."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            text = " ".join((_CGROUP / name).read_text() for name in files)
            quota, period = map(int, text.split())
            if quota > 0:
                return math.ceil(quota / period)
    return MAX_THREADS


class Handle(ctypes.Structure):
    """The `struct pool` of one program. All handles share the same workers."""

    _fields_ = (("parallel", ctypes.c_void_p), ("threads", ctypes.c_int64))

    def __init__(self, threads: int) -> None:
        if not 1 <= threads <= MAX_THREADS:
            raise ValueError(f"the pool has 1 to {MAX_THREADS} threads, not {threads}")
        super().__init__(_library().address("parallel"), threads)


def source(machine: native.Machine) -> str:
    # AArch64's own `yield` takes no time on most cores.
    pause = "@llvm.x86.sse2.pause()" if machine.is_x86 else "@llvm.aarch64.isb(i32 15)"
    return resident.source(
        "pool.ll",
        f"%Seats = type [{MAX_THREADS} x [16 x i64]]\n"
        f"define internal void @pause() nounwind {{ call void {pause} ret void }}\n",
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
