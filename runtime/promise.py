"""A minimal future that is safe under Ctrl-C.

`concurrent.futures.Future` takes its lock in Python code, so Ctrl-C can leave it held for ever.
"""

from __future__ import annotations

import threading


class Promise:
    def __init__(self) -> None:
        self._outcome: bytes | Exception | None = None
        self._pending = threading.Lock()
        self._pending.acquire()

    def settle(self, outcome: bytes | Exception) -> None:
        self._outcome = outcome
        self._pending.release()

    @property
    def has_failed(self) -> bool:
        return isinstance(self._outcome, Exception)

    def result(self) -> bytes:
        """Waits until it is settled."""
        while (outcome := self._outcome) is None:
            with self._pending:
                pass
        if isinstance(outcome, Exception):
            raise outcome
        return outcome
