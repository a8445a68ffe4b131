"""This process as one rank of an MPI job. mpi.ll describes the handshake before each collective."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import stat
import sys
import time
from collections.abc import Iterable
from ctypes import c_int64, c_void_p
from typing import Any, NamedTuple

import numpy as np

from symgrad.ir.dtypes import Array, DType
from symgrad.runtime import mpi_library, native, resident
from symgrad.runtime.buffers import address_of, conform
from symgrad.runtime.processors import thread_count

SUM = "symgrad_sum_over_ranks"
"""`int64_t (void *source, void *target, <Message.words>)`, which returns the number of ranks."""

_DTYPES = (DType.int64, DType.float32, DType.float64)
_PIECE_BYTES = 2**30  # MPI counts with an int
_PATIENCE_SECONDS = 5.0  # for the launcher to read an aborting rank's output
_RELAY_SECONDS = 0.2  # and for it to forward that output

# Handshake words for the operations other than an all-reduce.
_EXIT, _BARRIER, _BROADCAST, _GATHER = -1, -2, -3, -4
_ACTIVITIES = {
    _EXIT: "exiting",
    _BARRIER: "at a barrier",
    _BROADCAST: "synchronizing",
    _GATHER: "synchronizing",
}

_Disagree = ctypes.CFUNCTYPE(None, c_int64, c_int64, c_int64)


class Message(NamedTuple):
    """All that the ranks must agree on about one all-reduce."""

    elements: int
    dtype: DType
    mean: bool
    turn: int

    @property
    def words(self) -> tuple[int, int, int]:
        kind = _DTYPES.index(self.dtype)
        return self.elements, kind, self.elements * 8 + (self.turn << 34 | kind << 1 | self.mean)


def _describe(purpose: int) -> str:
    if purpose in _ACTIVITIES:
        return _ACTIVITIES[purpose]
    turn, elements, kind = purpose >> 34, purpose >> 3 & 2**31 - 1, purpose >> 1 & 3
    what = f"the {'mean' if purpose & 1 else 'sum'} of {elements} {_DTYPES[kind]}"
    return f"in all-reduce {turn + 1} of a function ({what})"


class _JobFields(ctypes.Structure):
    """`%Job` in mpi.ll."""

    _fields_ = (
        ("all_reduce", c_void_p),
        ("disagree", _Disagree),
        ("communicator", c_int64),
        ("ranks", c_int64),
        ("max", c_int64),
        ("sum", c_int64),
        ("types", c_int64 * len(_DTYPES)),
    )


class Job:
    """Every rank must call the same methods in the same order, or else the job is ended."""

    def __init__(self) -> None:
        mpi = self._mpi = mpi_library.start()
        self._world = mpi.COMM_WORLD.Dup()  # so that a user's own messages never meet ours
        self._world.Set_errhandler(mpi.ERRORS_ARE_FATAL)
        self.rank: int = self._world.Get_rank()
        self.size: int = self._world.Get_size()
        self._process = os.getpid()

        library = resident.load(resident.source("", "mpi.ll"), ["job", "meet", SUM], {})
        self.imports = {SUM: library.address(SUM)}
        self._meet = ctypes.CFUNCTYPE(None, c_int64)(library.address("meet"))
        self._sum = ctypes.CFUNCTYPE(c_int64, *[c_void_p] * 2, *[c_int64] * 3)(self.imports[SUM])
        table = self._table = _JobFields.from_address(library.address("job"))
        table.all_reduce = ctypes.cast(mpi_library.functions(mpi).MPI_Allreduce, c_void_p)
        table.disagree = _Disagree(self._disagree)
        table.communicator, table.ranks = self._world.handle, self.size
        table.max, table.sum = mpi.MAX.handle, mpi.SUM.handle
        table.types[:] = [datatype.handle for datatype in (mpi.INT64_T, mpi.FLOAT, mpi.DOUBLE)]

        atexit.register(self._leave)
        if self.size > 1:
            self._share_processors()
            self._report_exception, sys.excepthook = sys.excepthook, self._fail

    def all_reduce(self, data: Array, message: Message) -> Array:
        """Runs an all-reduce from Python, through the same routine that compiled code calls."""
        source = conform(data, message.dtype)
        total = np.empty_like(source)
        ranks = self._sum(address_of(source), address_of(total), *message.words)
        if message.mean:
            with np.errstate(all="ignore"):
                total /= ranks
        return total

    def barrier(self) -> None:
        self._meet(_BARRIER)

    def broadcast(self, array: Array) -> None:
        """Overwrites a dense array with rank 0's, which has the same size."""
        self._meet(_BROADCAST)
        data = array.reshape(-1).view(np.uint8)
        for start in range(0, data.size, _PIECE_BYTES):
            self._world.Bcast(data[start : start + _PIECE_BYTES])

    def gather(self, texts: list[str]) -> list[list[str]]:
        """Every rank's list."""
        self._meet(_GATHER)
        return list(self._world.allgather(texts))

    def _share_processors(self) -> None:
        """Divides threads among ranks that share cores, as oversubscribed spinning is slow."""
        mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        machine = self._world.Split_type(self._mpi.COMM_TYPE_SHARED)
        rivals = sum(not mine.isdisjoint(theirs) for theirs in machine.allgather(mine))
        machine.Free()
        if not os.environ.get("SYMGRAD_NUM_THREADS", "").strip():
            os.environ["SYMGRAD_NUM_THREADS"] = str(max(thread_count() // rivals, 1))

    @property
    def _is_member(self) -> bool:
        """Whether this process is a live rank. A forked child is not, but inherits our hooks."""
        return os.getpid() == self._process and not self._mpi.Is_finalized()

    def _leave(self) -> None:
        if self._is_member:
            _flush()
            self._meet(_EXIT)
            self._mpi.Finalize()

    def _fail(self, *exception: Any) -> None:
        try:
            self._report_exception(*exception)
        finally:
            if self._is_member:
                self._abort("has failed")

    def _disagree(self, mine: int, least: int, greatest: int) -> None:
        other = least if mine == greatest else greatest
        self._abort(f"is {_describe(mine)}, but another is {_describe(other)}")

    def _abort(self, state: str) -> None:
        try:
            sys.stderr.write(f"symgrad is ending the job: rank {self.rank} {state}\n")
            _flush()
            _wait_until_read()
        finally:
            self._mpi.COMM_WORLD.Abort(1)


def _flush() -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # absent, broken or closed
            stream.flush()


def _wait_until_read() -> None:
    """Waits for the launcher to drain stdout and stderr, since it drops the rest on an abort."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while any(map(_unread_bytes, (1, 2))) and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(_RELAY_SECONDS)


def _unread_bytes(descriptor: int) -> int:
    with contextlib.suppress(ImportError, OSError):  # not POSIX, or closed
        import fcntl
        import termios

        if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            count = fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4))
            return int.from_bytes(count, sys.byteorder)
    return 0


job = native.once(Job)


def imports_for(objects: Iterable[bytes]) -> dict[str, int]:
    """The MPI symbols that `objects` import. MPI is initialised only if there are any."""
    return job().imports if any(SUM.encode() in code for code in objects) else {}
