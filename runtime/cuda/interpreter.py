"""Interprets a program's commands on the host, by queueing their work on the device."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from symgrad.ir.dtypes import Array
from symgrad.ir.python_functions import PythonFunction
from symgrad.ir.types import TensorType
from symgrad.runtime import mpi
from symgrad.runtime.commands import (
    AllReduce,
    Assign,
    Branch,
    Callback,
    Commands,
    Dense,
    Launch,
    Loop,
    Place,
    Tape,
)
from symgrad.runtime.cuda.driver import (
    ITERATION_TICKETS,
    LAUNCH_TICKETS,
    NO_FAULT,
    Allocation,
    Driver,
    KernelCall,
)
from symgrad.runtime.cuda.program import DeviceProgram

_WORD_BYTES = 8
_CLEAR_STATUS = NO_FAULT.to_bytes(_WORD_BYTES, "little")
_LAST_TICKET = 2**64 - 2 * LAUNCH_TICKETS


class Faulted(Exception):
    """A kernel reported the program's fault of this number. No parameter has been written."""

    def __init__(self, fault: int) -> None:
        self.fault = fault


def check_status(status: bytes) -> None:
    if status != _CLEAR_STATUS:
        raise Faulted(int.from_bytes(status, "little") % ITERATION_TICKETS)


def download_checked(
    driver: Driver, status: int | None, transfers: Sequence[tuple[Array, int]]
) -> None:
    """As `Driver.download`, but raises if the status, if there is one, holds a fault."""
    if status is None:
        driver.download(transfers)
    else:
        check_status(*driver.download(transfers, [(status, _WORD_BYTES)]))


class Interpreter:
    """One call. `bases` are the addresses of the slots, the arena and the status, in that order."""

    def __init__(
        self,
        program: DeviceProgram,
        driver: Driver,
        bases: Sequence[int],
        table: Sequence[int],
        launch: Callable[[KernelCall], None],
    ) -> None:
        *self._bases, self._status = bases
        self._bases += [0] * (program.bases - len(self._bases))
        self._program, self._driver, self._table, self._launch = program, driver, table, launch
        self._ticket = 0
        self._tapes: dict[int, tuple[Allocation, int]] = {}
        """By its base, each one's memory and how many rows that holds."""

    def run(self, commands: Commands) -> None:
        bases, table, setups = self._bases, self._table, self._program.setups
        for command in commands:
            match command:
                case Launch(kernel, buffers, first_fault):
                    addresses = [bases[base] + table[offset] for base, offset in buffers]
                    ticket = self._ticket + first_fault
                    self._launch(KernelCall(setups[kernel], self._status, ticket, addresses, table))
                    self._ticket = min(self._ticket + LAUNCH_TICKETS, _LAST_TICKET)
                case Assign():
                    self._assign(command)
                case AllReduce():
                    self._all_reduce(command)
                case Callback():
                    self._call_python(command)
                case Branch(predicate, if_true, if_false):
                    self.run(if_true if self._truth(predicate) else if_false)
                case Loop():
                    self._loop(command)

    def free_tapes(self) -> None:
        self._tapes.clear()

    def _assign(self, command: Assign) -> None:
        for base, address in [(base, self._at(place)) for base, place in command.bases.items()]:
            self._bases[base] = address

    def _at(self, place: Place) -> int:
        return self._bases[place.base] + self._table[place.offset]

    def _read(self, address: int, dtype: DTypeLike, count: int = 1) -> Array:
        """Raises after a fault, when a predicate might never turn false, or a message be wrong."""
        values = np.empty(count, dtype)
        status = self._status if self._program.faults else None
        download_checked(self._driver, status, [(values, address)])
        return values

    def _word(self, address: int) -> int:
        return int(self._read(address, np.int64)[0])

    def _truth(self, place: Place) -> bool:
        return bool(self._read(self._at(place), np.uint8)[0])

    def _all_reduce(self, command: AllReduce) -> None:
        message = command.message._replace(elements=self._table[command.message.elements])
        mine = self._read(self._at(command.source), message.dtype.numpy, message.elements)
        self._driver.upload(self._at(command.target), mpi.job().all_reduce(mine, message))

    def _call_python(self, command: Callback) -> None:
        def shape_of(array: Dense) -> tuple[int, ...]:
            return tuple(self._table[length] for length in array.shape)

        operands = [np.empty(shape_of(x), x.dtype.numpy) for x in command.operands]
        pairs = zip(operands, command.operands, strict=True)
        transfers = [(array, self._at(x.place)) for array, x in pairs if array.size]
        download_checked(self._driver, self._status if self._program.faults else None, transfers)
        types = [TensorType(shape_of(y), y.dtype) for y in command.results]
        results = PythonFunction.numbered(command.function).run(operands, types)
        for array, y in zip(results, command.results, strict=True):
            if array.size:
                self._driver.upload(self._at(y.place), np.array(array, order="C"))

    def _loop(self, loop: Loop) -> None:
        for tape in loop.replayed:
            self._bases[tape.base] = self._word(self._at(tape.handle))
        rows = 0
        for _ in self._iterations(loop):
            for tape in loop.recorded:
                self._make_room(tape, rows)
            self.run(loop.body)
            self._assign(loop.advance)
            rows += 1
        for base, _, handle in loop.recorded:
            self._driver.upload(self._at(handle), np.array([self._bases[base], rows], np.int64))

    def _iterations(self, loop: Loop) -> Iterable[object]:
        if (limit := loop.limit) is None:
            return range(self._word(self._at(loop.replayed[0].handle) + _WORD_BYTES))
        if isinstance(limit, Place):
            return iter(lambda: self._truth(limit), False)
        return range(self._table[limit])

    def _make_room(self, tape: Tape, rows: int) -> None:
        """Points a tape's base after its first `rows`, and doubles it if it holds no more."""
        row_bytes = self._table[tape.row_bytes]
        memory, capacity = self._tapes.get(tape.base, (None, 0))
        if memory is None or rows == capacity:
            capacity = max(2 * rows, 1)
            full, memory = memory, self._driver.allocate(capacity * row_bytes)
            if full is not None and row_bytes:
                self._driver.copy(memory.address, full.address, rows * row_bytes)
            self._tapes[tape.base] = memory, capacity
        self._bases[tape.base] = memory.address + rows * row_bytes
