"""Replays a repeated call as one CUDA graph, instead of launching its kernels one by one.

A graph holds addresses and sizes by value. Values, such as rates and random counters, are in device
memory, and so never go stale. Each table of sizes gets a graph of its own, and when an argument, an
output or the arena lies somewhere new, only the nodes that touch it are updated.
"""

from __future__ import annotations

import itertools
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
_TRANSIENT, _PARAMETERS = 0, 1  # groups of bases, in the order of `in_slot_order`'s arguments


class Replays:
    """A program's graphs. A table gets one when it has come often enough: at first, twice."""

    def __init__(self, program: DeviceProgram, driver: Driver, constants: list[int]) -> None:
        self._program, self._driver, self._constants = program, driver, constants
        self._lock = ForkSafeLock()
        self._recent: dict[tuple[int, ...], _Replay | int] = {}
        """For each table, oldest first, its graph or else how many calls have had it."""
        self._patience = 2
        self._latest: tuple[tuple[int, ...], _Replay] | None = None
        """The last of those, if it has a graph. A long table is slow to hash."""

    def launch(self, transient: list[int], parameters: list[int], table: tuple[int, ...]) -> bool:
        """Queues a call, if it has a graph. The lists are of addresses, and must never change."""
        with self._lock:
            if (latest := self._latest) and latest[0] is table:
                latest[1].launch(transient, parameters)
                return True
            entry, self._latest = self._recent.pop(table, 0), None
            if isinstance(entry, int):
                entry = self._counted(entry + 1, [transient, parameters, self._constants], table)
            self._recent[table] = entry
            if isinstance(entry, int):
                return False
            self._latest = table, entry
            entry.launch(transient, parameters)
            return True

    def _counted(
        self, calls: int, groups: list[list[int]], table: tuple[int, ...]
    ) -> _Replay | int:
        if len(self._recent) == _MOST_TABLES:
            oldest = self._recent.pop(next(iter(self._recent)))
            self._patience += isinstance(oldest, _Replay)  # too many lengths vary to keep them all
        if calls >= self._patience and 1 < _launches(self._program.commands, table) <= _MOST_NODES:
            with suppress(MemoryError):
                return _Replay(self._program, self._driver, groups, table)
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
        self, program: DeviceProgram, driver: Driver, groups: list[list[int]], table: Sequence[int]
    ) -> None:
        bases, stand_ins = [*itertools.chain(*groups)], itertools.count(0, _SPACING)
        slots = program.in_slot_order(*([next(stand_ins) for _ in group] for group in groups))
        traced, calls = list[KernelCall](), []
        Interpreter(program, driver, slots, table, traced.append).run(program.commands)
        uses: list[list[tuple[int, int, int]]] = [[] for _ in bases]
        for node, call in enumerate(traced):
            places = [divmod(address, _SPACING) for address in (call.status, *call.buffers)]
            # The ticket is the argument between those.
            for argument, (base, offset) in [(0, places[0]), *enumerate(places[1:], start=2)]:
                uses[base].append((node, argument, offset))
            status, *buffers = (bases[base] + offset for base, offset in places)
            calls.append(call._replace(status=status, buffers=buffers))
        self._graph, self._groups = driver.graph(calls), groups
        self._unknown = [-1] * len(bases)
        in_order = iter(uses)
        self._uses = [[next(in_order) for _ in group] for group in groups]
        """For each base of a group, the nodes and arguments that point into it, and how far."""

    def launch(self, transient: list[int], parameters: list[int]) -> None:
        if transient != self._groups[_TRANSIENT]:
            self._repoint(_TRANSIENT, transient)
        if parameters is not self._groups[_PARAMETERS]:  # they are many, and seldom move
            self._repoint(_PARAMETERS, parameters)
        self._graph.launch()

    def _repoint(self, group: int, addresses: list[int]) -> None:
        known, uses, graph = self._groups[group], self._uses[group], self._graph
        self._groups[group] = self._unknown  # in case an interrupt leaves the update half done
        for base, address in enumerate(addresses):
            if address != known[base]:
                graph.repoint(uses[base], address)
        self._groups[group] = addresses
