"""A program loaded on a device, and calls to it."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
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
from symgrad.runtime.cuda.driver import ALLOCATION_ALIGNMENT, NO_FAULT, Allocation
from symgrad.runtime.cuda.interpreter import Faulted, Interpreter, check_status, download_checked
from symgrad.runtime.cuda.interrupts import interrupts_held
from symgrad.runtime.cuda.program import DeviceProgram
from symgrad.runtime.cuda.replay import Replays
from symgrad.runtime.storage import Residence, Storage

_STATUS_BYTES = 8
_MOST_SCALARS = 4  # outputs that are fetched with the status, in case the host reads them
_ARRAY_TYPES = {np.ndarray, DeviceArray}
_tensor_type = operator.attrgetter("dtype", "shape")


class _Output(NamedTuple):
    shape: Ints
    dtype: np.dtype[np.generic]
    nbytes: int


class Sizes:
    """A call's table, and the bytes and shapes of its arrays."""

    def __init__(self, program: DeviceProgram, table: tuple[int, ...], arguments: Sequence[Any]):
        self.table, self.arena = table, table[program.arena_bytes]
        self.arguments = [math.prod(x.shape) * x.dtype.itemsize for x in arguments]
        self.outputs = list[_Output]()
        for positions, dtype in program.outputs:
            shape = tuple(table[length] for length in positions)
            self.outputs.append(_Output(shape, dtype.numpy, math.prod(shape) * dtype.itemsize))

    @functools.cached_property
    def offsets(self) -> list[int]:
        """Those of the arguments, the outputs and the arena, in one block that holds them all."""
        sizes = [*self.arguments, *(output.nbytes for output in self.outputs)]
        return [0, *itertools.accumulate(size + -size % ALLOCATION_ALIGNMENT for size in sizes)]


class DeviceExecutable:
    """A program with its kernels loaded and its constants on the device.

    Each run takes its arena from the device's pool, so idle programs hold none.
    """

    def __init__(self, program: DeviceProgram, device: Device) -> None:
        self.program, self.device = program, device
        self._dtypes = [spec.dtype.numpy for spec in program.arguments]
        self._bind = binder(program)
        self.failed_table: list[int] = []
        """That of the latest call that failed, for its message."""
        if any(isinstance(command, AllReduce) for command in program.commands):
            mpi.job()  # so that a missing MPI is found now, and not halfway through a call
        self._calls_python = any(isinstance(x, Callback) for x in nested_commands(program.commands))
        self._latest: tuple[list[Any] | None, Sizes | None] = None, None
        """The dtypes and shapes of the latest call's arguments, and what follows from them."""
        scalars = [(at, y.dtype.itemsize) for at, y in enumerate(program.outputs) if not y.shape]
        self._scalars = scalars[:_MOST_SCALARS]
        self._clear_statuses: list[Allocation] = []
        with device.driver.current():
            device.driver.load([*dict.fromkeys(setup.kernel for setup in program.setups)])
            self._constants = [device.array(constant) for constant in program.constants]
        self._constant_addresses = [array.address for array in self._constants]
        self._replays = Replays(program, device.driver, self._constant_addresses)

    def sizes_for(self, arguments: Sequence[Array | DeviceArray | Storage]) -> Sizes | None:
        """The sizes of a call with these arguments, or None if the program does not serve them."""
        types, (known, sizes) = [*map(_tensor_type, arguments)], self._latest
        if types != known:
            fits = [x.dtype for x in arguments] == self._dtypes
            table = self._bind([x.shape for x in arguments]) if fits else None
            sizes = None if table is None else Sizes(self.program, table, arguments)
            self._latest = types, sizes
        return sizes

    def residence(self, parameters: Sequence[Storage]) -> Residence:
        return Residence(parameters, self.program.updated, self.device)

    def run(
        self, arguments: Sequence[Array | DeviceArray], parameters: Residence, sizes: Sizes
    ) -> list[DeviceArray]:
        """Queues one call, and gives its outputs.

        It waits for predicates and all-reduces, and once for the status if the call can fail.
        """
        device, driver, table = self.device, self.device.driver, sizes.table
        with driver.current():
            # Whatever can run out of memory, except a tape, comes before the first kernel.
            addresses, written = parameters.addresses()
            transient, results, copies = [], [], []  # the copies must live until the call is queued
            for at, x in enumerate(arguments):
                if (
                    type(x) is DeviceArray
                    and x.device is device
                    and written.miss(x.address, sizes.arguments[at])
                ):
                    transient.append(x.address)
                else:
                    copies.append(copy := self._copied(x))
                    transient.append(copy.address)
            for shape, dtype, nbytes in sizes.outputs:
                results.append(new_array(device, memory := driver.allocate(nbytes), shape, dtype))
                transient.append(memory.address)
            arena, status = driver.allocate(sizes.arena), self._clear_status()
            transient += arena.address, status.address
            try:
                if not self._replays.launch(transient, addresses, table):
                    self._interpret(transient, addresses, table, parameters)
                if self.program.faults:
                    self._check(status.address, results)
            except Faulted:
                self.failed_table[:] = table
                raise
            self._clear_statuses.append(status)
        return results

    def run_from_host(
        self, arguments: Sequence[Array], parameters: Residence, sizes: Sizes
    ) -> list[Array]:
        """As `run`, but the outputs come back to the host, in one wait with the status.

        Nothing outlives the call on the device, so one block holds all of its arrays.
        """
        driver, table = self.device.driver, sizes.table
        sources = [np.asarray(x, order="C") for x in arguments]
        with driver.current():
            addresses, _ = parameters.addresses()
            block, status = driver.allocate(sizes.offsets[-1] + sizes.arena), self._clear_status()
            transient = [block.address + offset for offset in sizes.offsets]
            transient.append(status.address)
            results, transfers, has_waited = [], [], False
            for at, (shape, dtype, _) in enumerate(sizes.outputs, len(sources)):
                # No vector will read a scalar, and aligning one is slow.
                result = aligned_empty(shape, as_dtype(dtype)) if shape else np.empty((), dtype)
                results.append(result)
                transfers.append((result, transient[at]))
            try:
                for at, source in enumerate(sources):
                    driver.start_upload(transient[at], source)
                if not self._replays.launch(transient, addresses, table):
                    self._interpret(transient, addresses, table, parameters)
                if (can_fail := bool(self.program.faults)) or transfers:
                    download_checked(driver, status.address if can_fail else None, transfers)
                    has_waited = True
            except Faulted:
                self.failed_table[:] = table
                raise
            finally:
                if not has_waited:
                    driver.finish_uploads(sources)
            self._clear_statuses.append(status)
        return results

    def _copied(self, argument: Array | DeviceArray) -> Allocation:
        if isinstance(argument, DeviceArray):
            return self.device.array(argument)
        block = self.device.driver.allocate(argument.nbytes)
        self.device.driver.upload(block.address, np.asarray(argument, order="C"))
        return block

    def _check(self, status: int, results: Sequence[DeviceArray]) -> None:
        """Waits for the status. A loss comes with it, so that reading it needs no second wait."""
        scalars = [(results[at].address, nbytes) for at, nbytes in self._scalars]
        scalars.append((status, _STATUS_BYTES))
        elements = self.device.driver.download((), scalars)
        check_status(elements.pop())
        for at, _ in self._scalars:
            results[at]._remember(elements.pop(0))

    def _clear_status(self) -> Allocation:
        try:
            return self._clear_statuses.pop()
        except IndexError:
            status = self.device.driver.allocate(_STATUS_BYTES)
            self.device.driver.fill(status.address, NO_FAULT & 0xFF, _STATUS_BYTES)
            return status

    def _interpret(
        self,
        transient: list[int],
        addresses: list[int],
        table: Sequence[int],
        parameters: Residence,
    ) -> None:
        program, driver = self.program, self.device.driver
        bases = program.in_slot_order(transient, addresses, self._constant_addresses)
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
        if (sizes := executable.sizes_for(given)) is None:
            return NotImplemented
        run = executable.run if DeviceArray in kinds else executable.run_from_host
        try:
            outputs = run(given, self._parameters, sizes)
        except Faulted as faulted:
            return faulted.fault + 1
        return outputs[0] if self._single_output else outputs
