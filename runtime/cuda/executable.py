"""A program loaded on a device, and the walk that queues its actions."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from symgrad.runtime import mpi
from symgrad.runtime.cuda.device import Device, DeviceArray
from symgrad.runtime.cuda.driver import NO_FAULT, Allocation, Driver, Launcher
from symgrad.runtime.cuda.interrupts import interrupts_held
from symgrad.runtime.cuda.program import (
    Actions,
    AllReduce,
    Branch,
    Check,
    Copy,
    DeviceProgram,
    Launch,
    Loop,
    Place,
)
from symgrad.runtime.program import ArraySpec
from symgrad.runtime.storage import Storage

_STATUS_BYTES = 8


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
        if any(isinstance(each, AllReduce) for each in (*program.actions, *program.committing)):
            mpi.job()  # so that a missing MPI is found now, and not halfway through a call
        # Holding interrupts costs more than a launch, and a lone action writes all or nothing.
        self._commits_in_steps = sum(not isinstance(a, Check) for a in program.committing) > 1
        driver = device.driver
        with driver.current():
            driver.load(list(dict.fromkeys(setup.kernel for setup in program.setups)))
            self._launchers = [driver.prepare(*setup) for setup in program.setups]
            self._constants = [device.array(constant) for constant in program.constants]
            self._lasting_status = None if program.faults else _new_status(driver)

    def run(
        self, arguments: Sequence[DeviceArray], parameters: Sequence[Storage]
    ) -> list[DeviceArray]:
        """Queues one call. It waits only for predicates, all-reduces and any fault's status."""
        program, device, driver = self.program, self.device, self.device.driver
        with driver.current():
            # Whatever can run out of memory comes before the first kernel.
            inputs = self._inputs(arguments, parameters)
            outputs = [device.empty(*spec) for spec in program.outputs]
            arena = driver.allocate(program.arena_bytes)
            status = self._lasting_status or _new_status(driver)
            bases = [each.address for each in (*inputs, *outputs, *self._constants)]
            bases += [arena.address] + [0] * program.loop_bases
            walk = _Walk(driver, self._launchers, bases, status.address, len(program.faults))
            walk.run(program.actions)
            with interrupts_held() if self._commits_in_steps else nullcontext():
                walk.run(program.committing)
        return outputs

    def _inputs(
        self, arguments: Sequence[DeviceArray], parameters: Sequence[Storage]
    ) -> list[DeviceArray]:
        """A parameter that is updated may also be passed to be read, and is then copied."""
        device, updated = self.device, self.program.updated
        values = [each.on(device, writing=i in updated) for i, each in enumerate(parameters)]
        written = {values[i].address for i in updated}
        return [
            device.array(each) if each.address in written and i not in updated else each
            for i, each in enumerate((*arguments, *values), start=-len(arguments))
        ]


def _new_status(driver: Driver) -> Allocation:
    status = driver.allocate(_STATUS_BYTES)
    driver.fill(status.address, NO_FAULT & 0xFF, _STATUS_BYTES)
    return status


class _Walk:
    def __init__(
        self,
        driver: Driver,
        launchers: Sequence[Launcher],
        bases: list[int],
        status: int,
        fault_count: int,
    ) -> None:
        self._driver, self._launchers, self._bases = driver, launchers, bases
        self._status, self._fault_count = status, fault_count
        # Tickets rise with each launch, and a status is its fault's number modulo their count.
        self._tickets = itertools.count(0, fault_count)

    def run(self, actions: Actions) -> None:
        bases = self._bases
        for action in actions:
            if isinstance(action, Launch):
                addresses = [bases[base] + offset for base, offset in action.buffers]
                ticket = next(self._tickets) + action.first_fault
                self._launchers[action.setup](self._status, ticket, addresses)
            elif isinstance(action, Copy):
                self._driver.copy(self._at(action.target), self._at(action.source), action.nbytes)
            elif isinstance(action, Check):
                self._check()
            elif isinstance(action, AllReduce):
                self._all_reduce(action)
            elif isinstance(action, Branch):
                is_true = self._truth(self._at(action.predicate))
                self.run(action.if_true if is_true else action.if_false)
            else:
                self._loop(action)

    def _at(self, place: Place) -> int:
        return self._bases[place.base] + place.offset

    def _read(self, address: int, dtype: type[np.integer[Any]]) -> int:
        value = np.empty(1, dtype)
        self._driver.download(value, address)
        return int(value[0])

    def _check(self) -> None:
        if self._fault_count and (status := self._read(self._status, np.uint64)) != NO_FAULT:
            raise Faulted(status % self._fault_count)

    def _truth(self, address: int) -> bool:
        self._check()  # a predicate computed after a fault might stay true for ever
        return self._read(address, np.uint8) != 0

    def _all_reduce(self, action: AllReduce) -> None:
        self._check()  # or the other ranks would be sent wrong values
        mine = np.empty(action.message.elements, action.message.dtype.numpy)
        self._driver.download(mine, self._at(action.source))
        self._driver.upload(self._at(action.target), mpi.job().all_reduce(mine, action.message))

    def _loop(self, loop: Loop) -> None:
        """Nothing is copied between trips: carried values alternate between two buffers."""
        bases, carries = self._bases, loop.carries
        current = [self._at(each.initial) for each in carries]
        results = [self._at(each.result) for each in carries]
        spares = [self._at(each.spare) for each in carries]
        rows: Iterable[int]
        if loop.length is None:
            rows = iter(lambda: 0 if self._truth(current[0]) else None, None)
        else:
            rows = reversed(range(loop.length)) if loop.reverse else range(loop.length)
        # Where the length is known, the last trip is made to end in the results.
        turns = (results, spares) if (loop.length or 1) % 2 else (spares, results)
        for row, following in zip(rows, itertools.cycle(turns)):
            for carry, read, written in zip(carries, current, following, strict=True):
                bases[carry.read], bases[carry.written] = read, written
            for base, stack, nbytes in loop.rows:
                bases[base] = self._at(stack) + row * nbytes
            self.run(loop.body)
            current = following
        for carry, last, result in zip(carries, current, results, strict=True):
            if last != result and carry.nbytes:
                self._driver.copy(result, last, carry.nbytes)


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
        specs, device = self._executable.program.arguments, self._executable.device
        given: list[Any] = [*args, *map(kwargs.get, self._names[len(args) :])]
        if not len(args) + len(kwargs) == len(given) == len(specs):
            return NotImplemented
        if not all(map(_fits, given, specs)):
            return NotImplemented
        with device.driver.current():
            arguments = [device.holding(each) for each in given]
            try:
                outputs: list[Any] = self._executable.run(arguments, self._parameters)
            except Faulted as faulted:
                return faulted.fault + 1
            if DeviceArray not in map(type, given):
                outputs = [each.numpy() for each in outputs]
        return outputs[0] if self._single_output else outputs


def _fits(argument: Any, spec: ArraySpec) -> bool:
    if type(argument) not in (np.ndarray, DeviceArray):
        return False
    return bool(argument.shape == spec.shape and argument.dtype == spec.dtype.numpy)
