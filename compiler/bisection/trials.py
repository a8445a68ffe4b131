"""One call of a step: on a target, or by a given plan."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from symgrad.compiler import programs
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.cuda.program import device_program
from symgrad.compiler.pipeline import backend_for, emit
from symgrad.compiler.plan.actions import Plan
from symgrad.compiler.programs import Runner, Target
from symgrad.compiler.targets import find_target, link_program, processor_of
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import CompilerError
from symgrad.ir.step import Step
from symgrad.runtime.buffers import aligned
from symgrad.runtime.cuda.device import find_device
from symgrad.runtime.cuda.executable import DeviceCall, DeviceExecutable
from symgrad.runtime.executable import Executable
from symgrad.runtime.processors import thread_count
from symgrad.runtime.program import ALIGNMENT
from symgrad.runtime.storage import Storage
from symgrad.runtime.workspace import Workspace

Outcome: TypeAlias = Sequence[Array] | Exception
"""The outputs and then the parameters' next values, or what the call raised."""

# An operator's failures, and what the simulator finds. Running out of memory says nothing.
_FAILURES = IndexError, ValueError, CompilerError


def run_on(target: str, step: Step, inputs: Sequence[Array]) -> Outcome:
    """As a user's function would, through the cache."""
    return _call(find_target(target), step, inputs)


def attempt(run: Callable[..., Sequence[Array]], *arguments: Any) -> Outcome:
    try:
        return run(*arguments)
    except _FAILURES as failure:
        return failure


def run_plan(plan: Plan, target: str, step: Step, inputs: Sequence[Array]) -> Outcome:
    """Generates code for a plan of `step` and calls it, without caching the program."""
    processor, origins = processor_of(target), programs.origins_of(step)
    code = emit(plan, backend_for(processor))
    faults = programs.faults_of(plan, origins)

    def load(
        _: Step,
        names: Sequence[str],
        parameters: Sequence[Storage],
        single: bool,
        workspace: Workspace,
    ) -> Runner:
        failures = programs.failures_of(faults, origins)
        if isinstance(processor, Gpu):
            loaded = DeviceExecutable(
                device_program(step, plan, code, origins), find_device(target)
            )
            return Runner(DeviceCall(loaded, names, parameters, single), failures)
        program = link_program(step, plan, code, processor, origins)
        arrays = [storage.claim() for storage in parameters]
        _soil([program.arena_bytes + thread_count() * program.scratch_bytes + ALIGNMENT])
        return Runner(Executable(program, names, arrays, single).call, failures)

    return _call(load, step, inputs)


def _call(target: Target, step: Step, inputs: Sequence[Array]) -> Outcome:
    count = len(step.arguments)
    copies = [aligned(array.copy()) for array in inputs]
    parameters = [*map(Storage, copies[count:])]
    call, failures = target(step, [*map(str, range(count))], parameters, False, Workspace())
    _soil(y.nbytes for y in step.outputs)
    outputs = attempt(call, (*copies[:count],), {})
    if isinstance(outputs, Exception):
        return outputs
    if outputs is NotImplemented:
        raise ValueError("the arrays are not of the step's shapes and dtypes")
    if isinstance(outputs, int):
        return failures[outputs - 1]()
    return [*outputs, *(parameters[position].host() for position in step.updated)]


def _soil(sizes: Iterable[int]) -> None:
    """Fills the blocks that the allocator is likely to give out next.

    They may hold an earlier trial's right answers, which would cover for code that writes nothing.
    """
    for block in [np.empty(nbytes, np.uint8) for nbytes in sizes]:
        block.fill(0xFF)
