"""Makes a pycuda context current for a block, and then restores whichever was."""

from __future__ import annotations

import atexit
import threading
from typing import Any

from symgrad.runtime.cuda import installation


class _Thread(threading.local):
    def __init__(self) -> None:
        self.entered: list[Current | None] = [None]


_thread = _Thread()


class Current:
    """A context manager for any thread. It nests, and then does not call the driver again."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __enter__(self) -> None:
        entered = _thread.entered
        if entered[-1] is self:
            entered.append(self)
            return
        installation.check_process()
        entered.append(self)  # first, as an interrupt is most likely to be noticed after the push
        try:
            self._context.push()
        except Exception:
            entered.pop()
            raise

    def __exit__(self, *exception: object) -> None:
        entered = _thread.entered
        if entered.pop() is not entered[-1]:
            self._context.pop()


@atexit.register
def _unwind() -> None:
    """Pops leftover contexts. Ctrl-C can interrupt `Current`, and pycuda aborts if one remains."""
    while innermost := _thread.entered[-1]:
        innermost.__exit__()
