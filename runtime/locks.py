"""A fork-safe lock: a child never inherits it held, with the guarded state half changed.

A fork waits until no other thread holds one. Meanwhile the locks change class to keep new holders
out, or a thread that locks in a loop would starve the fork. At all other times they are plain
`RLock`s, with no overhead.
"""

from __future__ import annotations

import _thread
import os
import time
import weakref
from typing import Any, NoReturn

from symgrad.runtime import workers  # noqa: F401  (so its hooks lock LLVM only after our wait)

PATIENCE_SECONDS = 10.0

_locks: set[weakref.ref[ForkSafeLock]] = set()  # unlike a `WeakSet`, it can be copied in one step
_forking = _thread.RLock()
_taken: list[ForkSafeLock] = []


class ForkSafeLock(_thread.RLock):  # type: ignore[misc]
    __slots__ = ()

    def __init__(self) -> None:
        _locks.add(weakref.ref(self, _locks.discard))


class _Yielding(ForkSafeLock):  # type: ignore[misc]
    """A lock while a fork is pending. It waits for the fork, unless this thread holds a lock."""

    __slots__ = ()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if blocking and not any(lock._is_owned() for lock in _all_locks()):  # type: ignore[attr-defined]
            with _forking:
                pass
        return _thread.RLock.acquire(self, blocking, timeout)

    __enter__ = acquire


class _Abandoned(ForkSafeLock):  # type: ignore[misc]
    """A lock in a forked child, if a thread of the parent held it during the fork."""

    __slots__ = ()

    def acquire(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            "this process was forked during another thread's long call, which may have left "
            "parameters half updated: fork between calls, or use multiprocessing's 'spawn' method"
        )

    __enter__ = acquire


def _all_locks() -> list[ForkSafeLock]:
    locks = (reference() for reference in _locks.copy())
    return [lock for lock in locks if lock is not None and type(lock) is not _Abandoned]


def _take(lock: ForkSafeLock, seconds: float = 0) -> bool:
    if is_taken := _thread.RLock.acquire(lock, timeout=seconds):
        _taken.append(lock)
    return is_taken


def _give_back() -> None:
    while _taken:
        _taken.pop().release()


def _await_holders() -> None:
    """Takes every lock before a fork. It holds none while it waits, to avoid deadlock."""
    _forking.acquire()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        locks = _all_locks()
        for lock in locks:
            lock.__class__ = _Yielding
        busy = [lock for lock in locks if not _take(lock)]
        if not busy or (seconds := deadline - time.monotonic()) <= 0:
            return
        _give_back()
        _take(busy[0], seconds)


def _resume() -> None:
    for lock in _all_locks():
        lock.__class__ = ForkSafeLock
    _give_back()
    _forking.release()


def _resume_in_child() -> None:
    for lock in _all_locks():
        if not _take(lock):
            lock.__class__ = _Abandoned
    _resume()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_await_holders, after_in_parent=_resume, after_in_child=_resume_in_child
    )
