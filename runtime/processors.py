"""How many processors this process should use."""

import math
import os

from symgrad.ir.errors import InputError
from symgrad.runtime import cgroups

MAX_THREADS = 256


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
    """The least share of processor time that a cgroup sets. More threads would be throttled."""
    quotas = [
        *cgroups.limits("cpu", "cpu.max"),
        *cgroups.limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min((math.ceil(quota / period) for quota, period in quotas), default=MAX_THREADS)
