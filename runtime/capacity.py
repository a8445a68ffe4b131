"""How much memory this process may have.

A system that overcommits would grant more, and kill the process when it is touched.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from pathlib import Path

_CGROUP, _PROC = Path("/sys/fs/cgroup"), Path("/proc")
SMALL_BYTES = 1 << 20
"""So few are not worth a system call to check."""


@functools.cache
def total_bytes() -> int:
    """The machine's memory or a container's share of it, and the swap space."""
    limits = [sys.maxsize // 2]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int((_CGROUP / name).read_text()))
    return min(limits) + _reported_bytes("meminfo", "SwapTotal")


def held_bytes() -> int:
    """What this process has touched, and the system cannot drop. It is 0 except on Linux."""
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
