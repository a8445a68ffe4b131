"""Loads and starts the MPI library that goes with the launcher of this process.

With another launcher's library, the ranks abort, or each runs alone as if it were the whole job.
"""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any, NamedTuple


class _Family(NamedTuple):
    """Libraries with one binary interface, and their launchers."""

    name: str
    size_variable: str
    major_version: int

    @property
    def library(self) -> str:
        version = self.major_version
        return f"libmpi.{version}.dylib" if sys.platform == "darwin" else f"libmpi.so.{version}"


_OPEN_MPI = _Family("Open MPI", "OMPI_COMM_WORLD_SIZE", 40)
_MPICH = _Family("MPICH", "PMI_SIZE", 12)


def start() -> Any:
    """mpi4py's module `MPI`, initialised."""
    by_open_mpi = _OPEN_MPI.size_variable in os.environ
    if by_open_mpi:  # mpi4py would prefer the MPICH that the `mpi` extra installs
        folder = os.environ.get("OMPI_LIBDIR_LOC", "")  # without it, the system looks
        os.environ.setdefault("MPI4PY_LIBMPI", os.path.join(folder, _OPEN_MPI.library))
    try:
        import mpi4py

        mpi4py.rc.initialize = False  # until the library is known to be the right one
        mpi4py.rc.finalize = False  # it would do so in a forked child too, and break the job
        from mpi4py import MPI
    except (ImportError, RuntimeError) as problem:  # the second, if it finds no MPI library
        if by_open_mpi and isinstance(problem, RuntimeError):
            raise _mismatch(_OPEN_MPI, f"its library did not load ({problem})") from None
        advice = "pip install 'symgrad[mpi]'"
        raise ImportError(f"several processes need mpi4py and MPI ({advice}): {problem}") from None

    vendor, version = MPI.get_vendor()
    loaded = f"mpi4py has loaded {vendor} {'.'.join(map(str, version))}"
    if not MPI.Is_initialized():
        if by_open_mpi and vendor == _MPICH.name:
            raise _mismatch(_OPEN_MPI, loaded)
        MPI.Init_thread()
    for family in (_OPEN_MPI, _MPICH):
        if MPI.COMM_WORLD.Get_size() == 1 and os.environ.get(family.size_variable, "1") != "1":
            raise _mismatch(family, f"{loaded}, which sees no other rank")
    return MPI


def functions(mpi: Any) -> ctypes.CDLL:
    """A handle on the C functions of the MPI library that mpi4py has loaded."""
    if sys.platform == "win32":  # where a lookup does not reach a module's dependencies
        return ctypes.CDLL("msmpi.dll" if mpi.get_vendor()[0] == "Microsoft MPI" else "impi.dll")
    return ctypes.CDLL(mpi.__file__)


def _mismatch(launcher: _Family, problem: str) -> ImportError:
    return ImportError(
        f"{launcher.name}'s launcher started this process, but {problem}. Set MPI4PY_LIBMPI to the "
        f"path of that launcher's {launcher.library}, or use the mpiexec that came with the library"
    )
