"""Instruments an entry point for `profile`: counts every run of a launch, and times a sample.

Reading the clock takes longer than a tiny launch does. So once a launch has been timed often and
proved brief, only one run in `_STRIDE` is, and a loop of such launches keeps nearly its own speed.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType

FIELDS = RUNS, TIMED_RUNS, NANOSECONDS, _DUE = range(4)
"""The table has a row of these for each launch, after one word that holds the deadline."""
OUT_OF_TIME = 2**31 - 1
"""The status of a call that was in a loop after the deadline."""

_STRIDE = 61  # a prime, so that it seldom keeps step with an inner loop
_BRIEF = 10_000  # nanoseconds
_LONGEST_READING = 1000  # nanoseconds; any more is an interruption, and not the clock's own cost


def now() -> int:
    """The clock that the deadline is on."""
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


class Timers:
    def __init__(self, table: Pointer) -> None:
        builder = self._builder = table.builder
        self._deadline, self._rows = table, table + 1
        self._clock = Pointer(builder, DType.int64, builder.allocate("[2 x i64]"))
        self._began = builder.variable(builder.constant(0))

    @contextmanager
    def timing(self, kernel: int, count: Reg | int = 1) -> Iterator[None]:
        """Surrounds code that makes `count` runs of a launch."""
        builder, row = self._builder, self._rows + kernel * len(FIELDS)
        runs = (row + RUNS).load()
        is_due = runs >= (row + _DUE).load()
        with builder.when(is_due, is_rare=True):
            before = self._now()
            with builder.when((runs > 0) & (before > self._deadline.load())):
                builder.return_(builder.constant(OUT_OF_TIME, DType.int32))
            began = self._now()
            self._began.set(began + (began - before).min(_LONGEST_READING))  # one reading's cost
        yield
        (row + RUNS).store(runs + count)
        with builder.when(is_due, is_rare=True):
            elapsed = self._now() - self._began.get()
            for field, amount in (TIMED_RUNS, count), (NANOSECONDS, elapsed):
                (row + field).store((row + field).load() + amount)
            skips = (runs >= _STRIDE) & (elapsed < _BRIEF)
            (row + _DUE).store(skips.select(runs + _STRIDE, runs))

    def _now(self) -> Reg:
        which = self._builder.constant(time.CLOCK_MONOTONIC, DType.int32)
        self._builder.call("clock_gettime", which, self._clock)
        return self._clock.load() * 10**9 + (self._clock + 1).load()
