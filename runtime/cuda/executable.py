"""A program loaded on a device, and calls to it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from symgrad.ir.dtypes import Array, as_dtype
from symgrad.ir.types import Ints
from symgrad.runtime import mpi
from symgrad.runtime.buffers import aligned_empty
from symgrad.runtime.commands import AllReduce, Callback, nested_commands
from symgrad.runtime.cuda.binding import binder
from symgrad.runtime.cuda.device import Device, DeviceArray, new_array
from symgrad.runtime.cuda.driver import NO_FAULT, Allocation
from symgrad.runtime.cuda.interpreter import Faulted, Interpreter, download_checked
from symgrad.runtime.cuda.interrupts import interrupts_held
from symgrad.runtime.cuda.program import DeviceProgram
from symgrad.runtime.cuda.replay import Replays
from symgrad.runtime.storage import Residence, Storage

_STATUS_BYTES = 8
_MOST_SCALARS = 4  # outputs that are fetched with the status, in case the host reads them
_ARRAY_TYPES = {np.ndarray, DeviceArray}


class _Output(NamedTuple):
    shape: Ints
    dtype: np.dtype[np.generic]
    nbytes: int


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
        if any(isinstance(command, AllReduce) for command in program.commands):
            mpi.job()  # so that a missing MPI is found now, and not halfway through a call
        self._calls_python = any(isinstance(x, Callback) for x in nested_commands(program.commands))
        self._latest: tuple[tuple[int, ...] | None, list[_Output]] = None, []
        """The table of the latest call, and its outputs."""
        scalars = [at for at, spec in enumerate(program.outputs) if not spec.shape]
        self._scalars = scalars[:_MOST_SCALARS]
        self._replays = Replays(program, device.driver)
        self._clear_statuses: list[Allocation] = []
        with device.driver.current():
            device.driver.load([*dict.fromkeys(setup.kernel for setup in program.setups)])
            self._constants = [device.array(constant) for constant in program.constants]
        self._constant_addresses = [array.address for array in self._constants]

    def table_for(
        self, arguments: Sequence[Array | DeviceArray | Storage]
    ) -> tuple[int, ...] | None:
        """The sizes of a call with these arguments, or None if the program does not serve them."""
        if [argument.dtype for argument in arguments] != self._dtypes:
            return None
        return self._bind([argument.shape for argument in arguments])

    def residence(self, parameters: Sequence[Storage]) -> Residence:
        return Residence(parameters, self.program.updated, self.device)

    def run(
        self,
        arguments: Sequence[Array | DeviceArray],
        parameters: Residence,
        table: tuple[int, ...],
        to_host: bool = False,
    ) -> list[Any]:
        """Queues one call, and gives its outputs.

        It waits for predicates and all-reduces, and once for any host outputs and fault's status.
        """
        program, device, driver = self.program, self.device, self.device.driver
        known, outputs = self._latest
        if table is not known:
            outputs = [*self._outputs(table)]
            self._latest = table, outputs
        with driver.current():
            # Whatever can run out of memory, except a tape, comes before the first kernel.
            addresses, written = parameters.addresses()
            inputs = [
                x
                if type(x) is DeviceArray and x.device is device and x.address not in written
                else self._copied(x)
                for x in arguments
            ]
            results = [
                new_array(device, driver.allocate(nbytes), shape, dtype)
                for shape, dtype, nbytes in outputs
            ]
            arena, status = driver.allocate(table[program.arena_bytes]), self._clear_status()
            bases = [x.address for x in inputs] + addresses
            bases += [y.address for y in results]
            bases += self._constant_addresses
            bases += arena.address, status.address
            transfers = [(_empty_like(y), y.address) for y in results] if to_host else ()
            try:
                if not self._replays.launch(bases, table):
                    self._interpret(bases, table, parameters)
                if transfers:
                    download_checked(driver, status.address if program.faults else None, transfers)
                elif program.faults:
                    self._check(status.address, results)
            except Faulted:
                self.sizes[:] = table
                raise
            self._clear_statuses.append(status)
        return [array for array, _ in transfers] if to_host else results

    def _outputs(self, table: Sequence[int]) -> Iterator[_Output]:
        for positions, dtype in self.program.outputs:
            shape = tuple(table[length] for length in positions)
            yield _Output(shape, dtype.numpy, math.prod(shape) * dtype.itemsize)

    def _copied(self, argument: Array | DeviceArray) -> Allocation:
        if isinstance(argument, DeviceArray):
            return self.device.array(argument)
        block = self.device.driver.allocate(argument.nbytes)
        self.device.driver.upload(block.address, np.asarray(argument, order="C"))
        return block

    def _check(self, status: int, results: Sequence[DeviceArray]) -> None:
        """Waits for the status. A loss comes with it, so that reading it needs no second wait."""
        scalars = [(results[at].address, results[at].dtype.itemsize) for at in self._scalars]
        elements = download_checked(self.device.driver, status, (), scalars)
        for at in reversed(self._scalars):
            results[at]._remember(elements.pop())

    def _clear_status(self) -> Allocation:
        try:
            return self._clear_statuses.pop()
        except IndexError:
            status = self.device.driver.allocate(_STATUS_BYTES)
            self.device.driver.fill(status.address, NO_FAULT & 0xFF, _STATUS_BYTES)
            return status

    def _interpret(self, bases: list[int], table: Sequence[int], parameters: Residence) -> None:
        program, driver = self.program, self.device.driver
        interpreter = Interpreter(program, driver, bases, table, driver.launch)
        try:
            interpreter.run(program.computing)
        finally:
            interpreter.free_tapes()  # which a traceback would keep
        if self._calls_python:  # which may have fetched a parameter that is about to be written
            parameters.addresses()
        # Holding interrupts costs more than a launch, and a lone launch writes all or nothing.
        with interrupts_held() if len(program.overwriting) > 1 else nullcontext():
            interpreter.run(program.overwriting)


def _empty_like(array: DeviceArray) -> Array:
    if not array.shape:
        return np.empty((), array.dtype)  # far quicker, and no vector will read it
    return aligned_empty(array.shape, as_dtype(array.dtype))


class DeviceCall:
    """Called like `Executable.call`. If any argument is a device array, so are the outputs."""

    def __init__(
        self,
        executable: DeviceExecutable,
        names: Sequence[str],
        parameters: Sequence[Storage],
        single_output: bool,
    ) -> None:
        self._executable, self._names = executable, names
        self._parameters = executable.residence(parameters)
        self._single_output = single_output

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        executable, names = self._executable, self._names
        given: Any = (*args, *map(kwargs.get, names[len(args) :])) if kwargs else args
        kinds = {*map(type, given)}
        if len(args) + len(kwargs) != len(names) or not kinds <= _ARRAY_TYPES:
            return NotImplemented
        if (table := executable.table_for(given)) is None:
            return NotImplemented
        try:
            outputs = executable.run(given, self._parameters, table, DeviceArray not in kinds)
        except Faulted as faulted:
            return faulted.fault + 1
        return outputs[0] if self._single_output else outputs
