"""Replays a repeated call as one CUDA graph, instead of launching its kernels one by one.

A graph holds addresses and sizes by value. Values, such as rates and random counters, are in device
memory, and so never go stale. Each table of sizes gets a graph of its own, and when an argument, an
output or the arena lies somewhere new, only the nodes that touch it are updated.
"""

from __future__ import annotations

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
        self._latest: tuple[tuple[int, ...], _Replay] | None = None
        """The last of those, if it has a graph. A long table is slow to hash."""

    def launch(self, bases: list[int], table: tuple[int, ...]) -> bool:
        """Queues a call, if it has a graph. `bases` are as for `Interpreter`."""
        with self._lock:
            if self._latest and self._latest[0] is table:
                self._latest[1].launch(bases)
                return True
            entry, self._latest = self._recent.pop(table, 0), None
            if isinstance(entry, int):
                entry = self._counted(entry + 1, bases, table)
            self._recent[table] = entry
            if isinstance(entry, int):
                return False
            self._latest = table, entry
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
        traced, stand_ins = list[KernelCall](), range(0, len(bases) * _SPACING, _SPACING)
        Interpreter(program, driver, stand_ins, table, traced.append).run(program.commands)
        self._uses: list[list[tuple[int, int, int]]] = [[] for _ in bases]
        """For each base, the nodes and arguments that point into it, and how far."""
        calls = []
        for node, call in enumerate(traced):
            places = [divmod(address, _SPACING) for address in call.buffers]
            for argument, (base, offset) in [(0, (-1, 0)), *enumerate(places, start=2)]:
                self._uses[base].append((node, argument, offset))
            buffers = [bases[base] + offset for base, offset in places]
            calls.append(call._replace(status=bases[-1], buffers=buffers))
        self._graph, self._bases = driver.graph(calls), bases
        self._unknown = [-1] * len(bases)
        self._restless: list[int] = []
        """The bases that have moved before. Most are parameters, which never do."""

    def launch(self, bases: list[int]) -> None:
        if bases != self._bases:
            pointers = [
                (node, argument, bases[base] + offset)
                for base in self._moved(bases)
                for node, argument, offset in self._uses[base]
            ]
            self._bases = self._unknown  # in case an interrupt leaves the update half done
            self._graph.repoint(pointers)
            self._bases = bases
        self._graph.launch()

    def _moved(self, bases: list[int]) -> list[int]:
        expected, moved = self._bases.copy(), []
        for base in self._restless:
            if expected[base] != bases[base]:
                expected[base] = bases[base]
                moved.append(base)
        if expected != bases:
            others = [base for base, address in enumerate(expected) if address != bases[base]]
            self._restless += others
            moved += others
        return moved
