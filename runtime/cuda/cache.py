"""Whole device programs, kept so that they are compiled once.

They are pickled: the folder holds machine code too, and so `disk` reads only what it can trust.
"""

from __future__ import annotations

import functools
import pickle
import pkgutil

import numpy as np

from symgrad.runtime import cache, disk
from symgrad.runtime.cuda.program import DeviceProgram


@functools.cache
def _format() -> str:
    """Stands for the classes that an entry holds, and the ABI of its kernels."""
    files = ("program.py", "commands.py", "mpi.py", "cuda/program.py", "cuda/driver.py")
    sources = (pkgutil.get_data("symgrad.runtime", name) or b"" for name in files)
    return cache.digest(np.__version__, *sources)


def _entry(key: str) -> str:
    return cache.digest(_format(), key) + ".device-program"


def store_program(key: str, program: DeviceProgram) -> None:
    disk.write(_entry(key), [pickle.dumps(program, protocol=5)])


def load_program(key: str) -> DeviceProgram | None:
    entry = disk.read(_entry(key))
    return None if entry is None else pickle.loads(entry)
