"""How many processors this process should use."""

import contextlib
import math
import os
from pathlib import Path

from symgrad.ir.errors import InputError

MAX_THREADS = 256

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
