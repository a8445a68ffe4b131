"""The CUDA targets. A real GPU and the simulator are given the very same program."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symgrad.compiler import programs
from symgrad.compiler.cuda.backend import cuda_backend
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.cuda.program import device_program
from symgrad.compiler.pipeline import Compilation
from symgrad.compiler.programs import Runner, Target
from symgrad.ir.sizes import witness
from symgrad.ir.step import Step
from symgrad.runtime.cache import digest
from symgrad.runtime.cuda import cache
from symgrad.runtime.cuda.binding import binder
from symgrad.runtime.cuda.device import Device, find_device
from symgrad.runtime.cuda.executable import DeviceCall, DeviceExecutable
from symgrad.runtime.cuda.interpreter import Faulted
from symgrad.runtime.program import ArraySpec
from symgrad.runtime.storage import Storage
from symgrad.runtime.workspace import Workspace


def cuda_target(name: str) -> Target:
    """Raises an `InputError` that says why, if the device cannot be used."""
    device = find_device(name)

    def target(
        step: Step,
        names: Sequence[str],
        parameters: Sequence[Storage],
        single: bool,
        workspace: Workspace,
    ) -> Runner:
        executable, failures, is_cached = _loaded(step, device)
        runner = programs.CachedRunner if is_cached else Runner
        return runner(DeviceCall(executable, names, parameters, single), failures)

    return target


def device_runner(
    step: Step, name: str
) -> Callable[[Sequence[Storage], Sequence[Storage]], list[Storage]]:
    """A function from arguments and parameters, which it updates, to outputs on the device."""
    device = find_device(name)
    executable, failures, _ = _loaded(step, device)
    program = executable.program

    def run(arguments: Sequence[Storage], parameters: Sequence[Storage]) -> list[Storage]:
        sizes = executable.sizes_for(arguments)
        if sizes is None or not _fit(parameters, program.parameters):
            raise ValueError("the arrays are not of the step's shapes and dtypes")
        arrays = [argument.on(device) for argument in arguments]
        try:
            return [*map(Storage, executable.run(arrays, executable.residence(parameters), sizes))]
        except Faulted as faulted:
            raise failures[faulted.fault]() from None

    return run


def _fit(storages: Sequence[Storage], specs: Sequence[ArraySpec]) -> bool:
    types = [(storage.shape, storage.dtype) for storage in storages]
    return types == [(shape, dtype.numpy) for shape, dtype in specs]


def _loaded(
    step: Step, device: Device
) -> tuple[DeviceExecutable, list[Callable[[], Exception]], bool]:
    gpu, origins = Gpu.chosen(device.architecture), programs.origins_of(step)
    key = programs.program_key(step, gpu)
    shapes = [(*map(witness, value.shape),) for value in step.arguments]
    while (cached := cache.load_program(key)) and binder(cached)(shapes) is None:
        key = digest(key)  # the passes took other guards for that one, so try the next
    if (program := cached) is None:
        compilation = Compilation(step, cuda_backend(gpu))
        program = device_program(step, compilation.plan, compilation.code, origins)
        cache.store_program(key, program)
    executable = DeviceExecutable(program, device)
    failures = programs.failures_of(program.faults, origins, executable.failed_table)
    return executable, failures, cached is not None
