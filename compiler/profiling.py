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
from symgrad.compiler.cpu import backend, timers
from symgrad.compiler.cpu.peak import measure_peak
from symgrad.compiler.pipeline import Compilation
from symgrad.compiler.plan.actions import Launch, operations_of
from symgrad.compiler.targets import link_program
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.sizes import optimising, witness
from symgrad.ir.step import Step
from symgrad.runtime import mpi, native
from symgrad.runtime.buffers import aligned_empty
from symgrad.runtime.executable import Executable
from symgrad.runtime.processors import thread_count

_BUDGET = 2.0  # seconds, within which calls are repeated
_LONGEST_CALL = 4.0  # seconds, after which a loop is stopped
_MOST_CALLS = 101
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
    is_complete: bool = True
    """If not, the call was stopped in a long loop, and all the figures are for what ran."""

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
        whole = f"{self.seconds * 1e3:.4f} ms a call"
        if not self.is_complete:
            whole = f"stopped in a loop after {self.seconds:.1f} s, so this is only part of a call"
        return "\n".join([*rows, f"{whole}; the peak is {self.peak / 1e9:.0f} GFLOP/s"])


def profile(step: Step, arguments: Sequence[Array], parameters: Sequence[Array]) -> Profile:
    """Medians over the calls that fit in a second or two, which update the given parameters."""
    machine, origins = native.host(), programs.origins_of(step)
    plan = Compilation(step, backend.cpu_backend(machine)).plan
    with optimising(step.env):
        units = backend.emit(plan, machine, timed=True)
        program = link_program(step, plan, units, machine, origins)
    if step.env:
        step.env.take_witness_as_typical()  # so that operations are counted for this call
    table = aligned_empty((1 + len(plan.launches) * len(timers.FIELDS),), DType.int64)
    rows = table[1:].reshape(-1, len(timers.FIELDS))
    names = [str(i) for i in range(len(arguments))]
    executable = Executable(program, names, parameters, False, more_slots=[table])

    # Ranks that meet in a call must all make the same calls, and finish them.
    job = mpi.job() if mpi.imports_for(program.objects) else None
    readings: list[Array] = []
    durations: list[float] = []
    is_complete = True
    while is_complete and not _is_enough(durations, job):
        rows[...] = 0
        table[0] = np.iinfo(np.int64).max if job else timers.now() + int(_LONGEST_CALL * 1e9)
        began = time.perf_counter()
        result = executable.call((*arguments,), {})
        durations.append(time.perf_counter() - began)
        is_complete = not isinstance(result, int)
        if not is_complete and result != timers.OUT_OF_TIME:
            raise programs.failures_of(program.faults, origins, executable.sizes)[result - 1]()
        readings.append(_runs_and_seconds(rows, durations[-1]))

    # The first call prepacks and warms up, so it counts only if there is no other.
    kept = slice(1 if is_complete and len(durations) > 1 else -1, None)
    kernels = [
        _kernel(f"k{number}", launch, int(runs), float(seconds))
        for number, (launch, runs, seconds) in enumerate(
            zip(plan.launches, *np.median(readings[kept], axis=0), strict=True)
        )
    ]
    kernels.sort(key=lambda kernel: -kernel.seconds)
    seconds = statistics.median(durations[kept])
    return Profile(seconds, _peak(thread_count()), (*kernels,), is_complete)


def _is_enough(durations: Sequence[float], job: mpi.Job | None) -> bool:
    """Whether another call would go over the budget, here or on any rank of the job."""
    is_enough = len(durations) > _MOST_CALLS or sum([*durations, *durations[-1:]]) > _BUDGET
    if job is None:
        return is_enough
    return bool(job.all_reduce(np.array([is_enough]), mpi.Message(1, DType.int64, False, 0))[0])


def _runs_and_seconds(rows: Array, duration: float) -> Array:
    """Each launch's totals in one call, estimated from the runs that were timed."""
    runs, timed = rows[:, timers.RUNS], rows[:, timers.TIMED_RUNS]
    seconds = np.maximum(rows[:, timers.NANOSECONDS], 0) / 1e9 * runs / np.maximum(timed, 1)
    # A timed run cannot overlap its neighbours as the others do, so estimates can be too high.
    is_sampled = timed < runs
    estimated, available = seconds[is_sampled].sum(), duration - seconds[~is_sampled].sum()
    if estimated > available > 0:
        seconds[is_sampled] *= available / estimated
    return np.stack([runs, seconds])


def _kernel(name: str, launch: Launch, runs: int, seconds: float) -> KernelProfile:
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
    work = sum(map(operations_of, launch.statements))
    return KernelProfile(name, runs, seconds, work * runs, nbytes * runs, (*lines,))
