"""Parameter locks, merged by union-find: parameters that one function uses share one lock."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from symgrad.runtime.locks import ForkSafeLock


class Guard:
    """A node of a union-find forest. Only the lock of a root protects anything.

    So whoever acquires `lock` must then check that `successor` is still `None`.
    """

    __slots__ = ("lock", "successor")

    def __init__(self) -> None:
        self.lock = ForkSafeLock()
        self.successor: Guard | None = None

    @property
    def root(self) -> Guard:
        guard = self
        while guard.successor is not None:
            guard = guard.successor
        return guard


@contextmanager
def holding(guards: Iterable[Guard]) -> Iterator[list[Guard]]:
    """Locks the roots of `guards`, in a global order so as to avoid deadlock."""
    roots = list(guards)
    while True:
        roots = list(dict.fromkeys(guard.root for guard in roots))
        with ExitStack() as held:
            for root in sorted(roots, key=id):
                held.enter_context(root.lock)
            if all(root.successor is None for root in roots):
                yield roots
                return


def united(guards: Iterable[Guard]) -> Guard:
    """Merges these guards, and returns their common root."""
    with holding(guards) as roots:
        first, *others = roots or [Guard()]
        for root in others:
            root.successor = first
    return first
