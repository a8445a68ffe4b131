"""Where a compiled step's time goes, kernel by kernel."""

from __future__ import annotations

import functools
import math
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symgrad.compiler import programs
from symgrad.compiler.cpu import backend
from symgrad.compiler.cpu.peak import measure_peak
from symgrad.compiler.pipeline import Compilation
from symgrad.compiler.plan.actions import Launch, operations_of
from symgrad.compiler.targets import link_program
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.sizes import optimising, witness
from symgrad.ir.step import Step
from symgrad.runtime import native
from symgrad.runtime.buffers import aligned_empty
from symgrad.runtime.executable import Executable
from symgrad.runtime.processors import thread_count

_OPERATIONS = 3e10  # to time in all. Not a duration, since every rank must make the same calls
_FEWEST_CALLS, _MOST_CALLS = 3, 101
_LINES_SHOWN = 3

_peak = functools.cache(measure_peak)


@dataclass(frozen=True)
class KernelProfile:
    """The figures are for one call of the function, with all of the kernel's runs in it."""

    name: str
    """As the stages `loops` and `plan` call it."""
    runs: int
    seconds: float
    operations: float
    nbytes: int
    lines: tuple[str, ...]
    """The user's lines and their operators, those with the most work first."""


@dataclass(frozen=True)
class Profile:
    seconds: float
    peak: float
    """The float32 operations a second that this machine can do at best."""
    kernels: tuple[KernelProfile, ...]
    """The slowest first."""

    def __str__(self) -> str:
        total = sum(kernel.seconds for kernel in self.kernels) or math.inf
        rows = ["kernel   runs         ms  share  GFLOP/s  of peak     GB/s  lines"]
        for name, runs, seconds, operations, nbytes, lines in (
            vars(kernel).values() for kernel in self.kernels
        ):
            rate, traffic = (amount / (seconds or math.inf) for amount in (operations, nbytes))
            more = [f"{len(lines) - _LINES_SHOWN} more"] if len(lines) > _LINES_SHOWN else []
            rows.append(
                f"{name:<6}{runs:>7}{seconds * 1e3:>11.4f}{seconds / total:>7.0%}{rate / 1e9:>9.1f}"
                f"{rate / self.peak:>9.0%}{traffic / 1e9:>9.1f}  "
                + "; ".join([*lines[:_LINES_SHOWN], *more])
            )
        whole = f"{self.seconds * 1e3:.4f} ms a call; the peak is {self.peak / 1e9:.0f} GFLOP/s"
        return "\n".join([*rows, whole])


def profile(step: Step, arguments: Sequence[Array], parameters: Sequence[Array]) -> Profile:
    """Medians over several calls on the CPU, which update the given parameters."""
    machine, origins = native.host(), programs.origins_of(step)
    plan = Compilation(step, backend.cpu_backend(machine)).plan
    with optimising(step.env):
        units = backend.emit(plan, machine, timed=True)
        program = link_program(step, plan, units, machine, origins)
    if step.env:
        step.env.take_witness_as_typical()  # so that operations are counted for this call
    timers = aligned_empty((len(plan.launches), 2), DType.int64)
    names = [str(i) for i in range(len(arguments))]
    executable = Executable(program, names, parameters, False, more_slots=[timers])

    work = [sum(map(operations_of, launch.statements)) for launch in plan.launches]
    calls = min(max(int(_OPERATIONS / (sum(work) + 1)), _FEWEST_CALLS), _MOST_CALLS)
    readings, durations = [], []
    for _ in range(1 + calls):  # the first one prepacks and warms up
        timers[...] = 0
        began = time.perf_counter()
        result = executable.call((*arguments,), {})
        durations.append(time.perf_counter() - began)
        if isinstance(result, int):
            raise programs.failures_of(program.faults, origins, executable.sizes)[result - 1]()
        readings.append(timers.copy())
    kernels = [
        _kernel(f"k{number}", launch, work[number], *map(int, reading))
        for number, (launch, reading) in enumerate(
            zip(plan.launches, np.median(readings[1:], axis=0), strict=True)
        )
    ]
    kernels.sort(key=lambda kernel: -kernel.seconds)
    return Profile(statistics.median(durations[1:]), _peak(thread_count()), (*kernels,))


def _kernel(name: str, launch: Launch, work: float, nanoseconds: int, runs: int) -> KernelProfile:
    operators: dict[str, Counter[str]] = {}
    for statement in launch.statements:
        origin = statement.node.origin
        line = operators.setdefault(origin.place, Counter())
        line[origin.operator] += int(operations_of(statement))
    ranked = sorted(operators.items(), key=lambda item: -item[1].total())
    lines = [
        f"{place} {', '.join(n for n, _ in counts.most_common(3))}" for place, counts in ranked
    ]
    nbytes = sum(witness(buffer.nbytes) for buffer in launch.buffers)
    return KernelProfile(name, runs, nanoseconds / 1e9, work * runs, nbytes * runs, (*lines,))
