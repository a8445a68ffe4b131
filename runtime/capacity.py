"""How much memory this process may have.

A system that overcommits would grant more, and kill the process when it is touched.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from pathlib import Path

from symgrad.runtime import cgroups

_PROC = Path("/proc")
SMALL_BYTES = 1 << 20
"""Allocations up to this size are not worth a system call to check."""


@functools.cache
def total_bytes() -> int:
    """The machine's memory and swap space, or as much of them as this process's cgroups allow."""
    memory = _limited(_physical_bytes(), "memory.max", "memory.limit_in_bytes")
    swap = _limited(_reported_bytes("meminfo", "SwapTotal"), "memory.swap.max")
    return _limited(memory + swap, "memory.memsw.limit_in_bytes")


def _physical_bytes() -> int:
    """The machine's physical memory. On Windows it includes the page file."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its size
        if ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            return int(max(status[1], status[3]))  # ullTotalPhys and ullTotalPageFile
    with contextlib.suppress(AttributeError, OSError, ValueError):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return sys.maxsize // 2


def _limited(nbytes: int, *file_names: str) -> int:
    limits = (limit for name in file_names for (limit,) in cgroups.limits("memory", name))
    return min([nbytes, *limits])


def held_bytes() -> int:
    """This process's resident anonymous memory, which the system cannot drop. 0 except on Linux."""
    return _reported_bytes("self/status", "RssAnon")


def _reported_bytes(file_name: str, field: str) -> int:
    with contextlib.suppress(OSError, ValueError, IndexError):
        return 1024 * int((_PROC / file_name).read_text().partition(f"\n{field}:")[2].split()[0])
    return 0


def check_room(nbytes: int, purpose: str) -> None:
    """Raises `MemoryError` if so many more bytes are sure not to fit."""
    if nbytes > SMALL_BYTES and nbytes + (held := held_bytes()) > total_bytes():
        raise MemoryError(
            f"{purpose} needs {nbytes:,} bytes, and this machine has {total_bytes():,}, "
            f"of which this process already uses {held:,}"
        )


def check_growth(nbytes: int, held: int) -> None:
    """Raises `MemoryError` unless tapes that have `held` bytes can safely take `nbytes` more.

    A loop that never ends takes all that it is given, so this also counts what other processes use,
    and leaves a margin.
    """
    free = total_bytes() - held_bytes()
    if available := _reported_bytes("meminfo", "MemAvailable"):
        free = min(free, available + _reported_bytes("meminfo", "SwapFree"))
    untouched = held // 4  # granted to the tapes, but perhaps not yet resident
    if nbytes + untouched > free - free // 8:
        raise MemoryError(
            f"the values that a loop records for its gradient have outgrown memory: they take "
            f"{held:,} bytes and need {nbytes:,} more, and this machine has {free:,} left"
        )
