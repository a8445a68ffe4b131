"""Replays a repeated call as one CUDA graph, instead of launching its kernels one by one.

A graph holds addresses and sizes by value. Values, such as rates and random counters, are in device
memory, and so never go stale. Each table of sizes gets a graph of its own, and when an argument, an
output or the arena lies somewhere new, only the nodes that touch it are updated.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from symgrad.runtime.commands import Assign, Commands, Launch, Loop
from symgrad.runtime.cuda.driver import Driver, KernelCall
from symgrad.runtime.cuda.interpreter import Interpreter
from symgrad.runtime.cuda.program import DeviceProgram
from symgrad.runtime.locks import ForkSafeLock

_MOST_NODES = 1 << 14
_MOST_TABLES = 32
_SPACING = 1 << 64  # between the stand-ins for bases, so that an address tells its base


class Replays:
    """A program's graphs. A table gets one when it has come often enough: at first, twice."""

    def __init__(self, program: DeviceProgram, driver: Driver) -> None:
        self._program, self._driver, self._lock = program, driver, ForkSafeLock()
        self._recent: dict[tuple[int, ...], _Replay | int] = {}
        """For each table, oldest first, its graph or else how many calls have had it."""
        self._patience = 2

    def launch(self, bases: list[int], table: tuple[int, ...]) -> bool:
        """Queues a call, if it has a graph. `bases` are as for `Interpreter`."""
        with self._lock:
            entry = self._recent.pop(table, 0)
            if isinstance(entry, int):
                entry = self._counted(entry + 1, bases, table)
            self._recent[table] = entry
            if isinstance(entry, int):
                return False
            entry.launch(bases)
            return True

    def _counted(self, calls: int, bases: list[int], table: tuple[int, ...]) -> _Replay | int:
        if len(self._recent) == _MOST_TABLES:
            oldest = self._recent.pop(next(iter(self._recent)))
            self._patience += isinstance(oldest, _Replay)  # too many lengths vary to keep them all
        if calls >= self._patience and 1 < _launches(self._program.commands, table) <= _MOST_NODES:
            with suppress(MemoryError):
                return _Replay(self._program, self._driver, bases, table)
        return calls


def _launches(commands: Commands, table: Sequence[int]) -> int:
    """How many kernels they queue, or too many if the host must wait among them."""
    count = 0
    for command in commands:
        match command:
            case Launch():
                count += 1
            case Loop(limit=int(trips), recorded=()):
                count += table[trips] * _launches(command.body, table)
            case Assign():
                pass
            case _:
                return _MOST_NODES + 1
    return count


class _Replay:
    def __init__(
        self, program: DeviceProgram, driver: Driver, bases: list[int], table: Sequence[int]
    ) -> None:
        self._calls: list[KernelCall] = []
        stand_ins = range(0, len(bases) * _SPACING, _SPACING)
        Interpreter(program, driver, stand_ins, table, self._calls.append).run(program.commands)
        self._users: defaultdict[int, set[int]] = defaultdict(set)
        for position, call in enumerate(self._calls):
            for address in (call.status, *call.buffers):
                self._users[address // _SPACING].add(position)
        self._graph = driver.graph([_placed(call, bases) for call in self._calls])
        self._bases: list[int] | None = bases

    def launch(self, bases: list[int]) -> None:
        if bases != self._bases:
            old, self._bases = self._bases, None  # in case an interrupt leaves the update half done
            moved = (at for at, base in enumerate(bases) if old is None or base != old[at])
            for position in set[int]().union(*map(self._users.__getitem__, moved)):
                self._graph.replace(position, _placed(self._calls[position], bases))
            self._bases = bases
        self._graph.launch()


def _placed(call: KernelCall, bases: Sequence[int]) -> KernelCall:
    buffers = [bases[address // _SPACING] + address % _SPACING for address in call.buffers]
    return KernelCall(call.setup, bases[-1], call.ticket, buffers, call.table)
