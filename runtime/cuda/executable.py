"""A program loaded on a device, and the interpreter that queues its commands."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from symgrad.ir.dtypes import Array
from symgrad.runtime import mpi
from symgrad.runtime.commands import (
    AllReduce,
    Assign,
    Branch,
    Commands,
    Copy,
    Launch,
    Loop,
    Place,
    Tape,
)
from symgrad.runtime.cuda.binding import binder
from symgrad.runtime.cuda.device import Device, DeviceArray
from symgrad.runtime.cuda.driver import NO_FAULT, Allocation, Driver, Launcher
from symgrad.runtime.cuda.interrupts import interrupts_held
from symgrad.runtime.cuda.program import DeviceProgram
from symgrad.runtime.storage import Storage

_STATUS_BYTES = _WORD_BYTES = 8
_ARRAY_TYPES = {np.ndarray, DeviceArray}


class Faulted(Exception):
    """A kernel reported the program's fault of this number. No parameter has been written."""

    def __init__(self, fault: int) -> None:
        self.fault = fault


class DeviceExecutable:
    """A program with its kernels loaded and its constants on the device.

    Each run takes its arena from the device's pool, so idle programs hold none.
    """

    def __init__(self, program: DeviceProgram, device: Device) -> None:
        self.program, self.device = program, device
        self._dtypes = [spec.dtype.numpy for spec in program.arguments]
        self._bind = binder(program)
        self.sizes: list[int] = []
        """The table of the latest call that failed, for its message."""
        procedure = program.procedure
        if any(isinstance(command, AllReduce) for command in procedure.commands):
            mpi.job()  # so that a missing MPI is found now, and not halfway through a call
        # Holding interrupts costs more than a launch, and a lone command writes all or nothing.
        self._commits_in_steps = len(procedure.overwriting + procedure.commits) > 1
        driver, setups = device.driver, dict.fromkeys(program.setups.values())
        with driver.current():
            driver.load(list(dict.fromkeys(setup.kernel for setup in setups)))
            launchers = {setup: driver.prepare(setup) for setup in setups}
            self._launchers = {at: launchers[setup] for at, setup in program.setups.items()}
            self._constants = [device.array(constant) for constant in program.constants]
            self._lasting_status = None if program.faults else _new_status(driver)

    def table_for(self, arguments: Sequence[Array | DeviceArray | Storage]) -> Sequence[int] | None:
        """The sizes of a call with these arguments, or None if the program does not serve them."""
        if [argument.dtype for argument in arguments] != self._dtypes:
            return None
        return self._bind([argument.shape for argument in arguments])

    def run(
        self, arguments: Sequence[DeviceArray], parameters: Sequence[Storage], table: Sequence[int]
    ) -> list[DeviceArray]:
        """Queues one call. It waits only for predicates, all-reduces and any fault's status."""
        try:
            return self._run(arguments, parameters, table)
        except Faulted:
            self.sizes[:] = table
            raise

    def _run(
        self, arguments: Sequence[DeviceArray], parameters: Sequence[Storage], table: Sequence[int]
    ) -> list[DeviceArray]:
        program, device, driver = self.program, self.device, self.device.driver
        with driver.current():
            # Whatever can run out of memory, except a tape, comes before the first kernel.
            inputs = self._inputs(arguments, parameters)
            outputs = [
                device.empty(tuple([table[length] for length in shape]), dtype)
                for shape, dtype in program.outputs
            ]
            arena = driver.allocate(table[program.arena_bytes])
            status = self._lasting_status or _new_status(driver)
            procedure = program.procedure
            bases = [array.address for array in (*inputs, *outputs, *self._constants)]
            bases += [arena.address] + [0] * (procedure.bases - procedure.arena - 1)
            faults = len(program.faults)
            queue = _Queue(driver, self._launchers, bases, table, status.address, faults)
            try:
                queue.run(procedure.computing)
            finally:
                queue.free_tapes()  # which a traceback would keep
            if not procedure.overwriting:
                queue.check()
            with interrupts_held() if self._commits_in_steps else nullcontext():
                if procedure.overwriting:  # its kernels look at the status, but copies cannot
                    queue.run(procedure.overwriting)
                    queue.check()
                queue.run(procedure.commits)
        return outputs

    def _inputs(
        self, arguments: Sequence[DeviceArray], parameters: Sequence[Storage]
    ) -> list[DeviceArray]:
        """A parameter that is updated may also be passed to be read, and is then copied."""
        device, updated = self.device, self.program.updated
        values = [storage.on(device, writing=i in updated) for i, storage in enumerate(parameters)]
        written = {values[i].address for i in updated}
        return [
            device.array(array) if array.address in written and i not in updated else array
            for i, array in enumerate((*arguments, *values), start=-len(arguments))
        ]


def _new_status(driver: Driver) -> Allocation:
    status = driver.allocate(_STATUS_BYTES)
    driver.fill(status.address, NO_FAULT & 0xFF, _STATUS_BYTES)
    return status


class _Queue:
    """Interprets commands, by queueing their work on the device."""

    def __init__(
        self,
        driver: Driver,
        launchers: Mapping[int, Launcher],
        bases: list[int],
        table: Sequence[int],
        status: int,
        fault_count: int,
    ) -> None:
        self._driver, self._launchers, self._bases = driver, launchers, bases
        self._table, self._status, self._fault_count = table, status, fault_count
        # Tickets rise with each launch, and a status is its fault's number modulo their count.
        self._tickets = itertools.count(0, fault_count)
        self._tapes: dict[int, tuple[Allocation, int]] = {}
        """By its base, each one's memory and how many rows that holds."""

    def run(self, commands: Commands) -> None:
        bases, table = self._bases, self._table
        for command in commands:
            if isinstance(command, Launch):
                addresses = [bases[base] + table[offset] for base, offset in command.buffers]
                ticket = next(self._tickets) + command.first_fault
                self._launchers[command.kernel](self._status, ticket, addresses, table)
            elif isinstance(command, Copy):
                if (target := self._at(command.target)) != (source := self._at(command.source)):
                    self._driver.copy(target, source, table[command.nbytes])
            elif isinstance(command, Assign):
                self._assign(command)
            elif isinstance(command, AllReduce):
                self._all_reduce(command)
            elif isinstance(command, Branch):
                self.run(command.if_true if self._truth(command.predicate) else command.if_false)
            else:
                self._loop(command)

    def free_tapes(self) -> None:
        self._tapes.clear()

    def _assign(self, command: Assign) -> None:
        for base, address in [(base, self._at(place)) for base, place in command.bases.items()]:
            self._bases[base] = address

    def _at(self, place: Place) -> int:
        return self._bases[place.base] + self._table[place.offset]

    def _read(self, address: int, dtype: type[np.integer[Any]]) -> int:
        value = np.empty(1, dtype)
        self._driver.download(value, address)
        return int(value[0])

    def check(self) -> None:
        """Waits for the status, and raises if a kernel has reported a fault."""
        if self._fault_count and (status := self._read(self._status, np.uint64)) != NO_FAULT:
            raise Faulted(status % self._fault_count)

    def _truth(self, place: Place) -> bool:
        self.check()  # a predicate computed after a fault might stay true for ever
        return self._read(self._at(place), np.uint8) != 0

    def _all_reduce(self, command: AllReduce) -> None:
        self.check()  # or the other ranks would be sent wrong values
        message = command.message._replace(elements=self._table[command.message.elements])
        mine = np.empty(message.elements, message.dtype.numpy)
        self._driver.download(mine, self._at(command.source))
        self._driver.upload(self._at(command.target), mpi.job().all_reduce(mine, message))

    def _loop(self, loop: Loop) -> None:
        for tape in loop.replayed:
            self._bases[tape.base] = self._read(self._at(tape.handle), np.int64)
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
            return range(self._read(self._at(loop.replayed[0].handle) + _WORD_BYTES, np.int64))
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


class DeviceCall:
    """Called like `Executable.call`. If any argument is a device array, so are the outputs."""

    def __init__(
        self,
        executable: DeviceExecutable,
        names: Sequence[str],
        parameters: Sequence[Storage],
        single_output: bool,
    ) -> None:
        self._executable, self._names, self._parameters = executable, names, parameters
        self._single_output = single_output

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        executable, device = self._executable, self._executable.device
        given: list[Any] = [*args, *map(kwargs.get, self._names[len(args) :])]
        kinds = {*map(type, given)}
        if len(args) + len(kwargs) != len(given) or not kinds <= _ARRAY_TYPES:
            return NotImplemented
        if (table := executable.table_for(given)) is None:
            return NotImplemented
        with device.driver.current():
            arguments = [device.holding(argument) for argument in given]
            try:
                outputs: list[Any] = executable.run(arguments, self._parameters, table)
            except Faulted as faulted:
                return faulted.fault + 1
            if DeviceArray not in kinds:
                outputs = [array.numpy() for array in outputs]
        return outputs[0] if self._single_output else outputs
