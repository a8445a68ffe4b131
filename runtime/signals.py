"""What signals.ll imports."""

from __future__ import annotations

import ctypes
import os
import sys
import threading

from symgrad.runtime import native, resident
from symgrad.runtime.callbacks import run_callback

_main_thread = ctypes.c_uint64(threading.main_thread().ident or 0)
native.keep_forever((_main_thread, run_callback))


def symbols() -> dict[str, int]:
    clock = "_timespec64_get" if sys.platform == "win32" else "timespec_get"
    return {
        "main_thread": ctypes.addressof(_main_thread),
        "read_clock": resident.c_function(clock),
        "run_callback": id(run_callback),
    }


def _become_the_main_thread() -> None:
    _main_thread.value = threading.get_ident()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_become_the_main_thread)
