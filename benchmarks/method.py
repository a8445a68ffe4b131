"""How contenders are compared: start each afresh, check that they agree, then time them in turn."""

import math
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np

from benchmarks.catalogue import Benchmark, Entry, Workload
from benchmarks.contenders import CONTENDERS
from benchmarks.process import Process
from benchmarks.protocol import Memory, NoResult, Start

SLOW_START = 5.0  # seconds; noise matters little beside that, so it is not timed again


@dataclass(frozen=True)
class Settings:
    threads: int
    windows: int
    window: float
    starts: int
    timeout: float


@dataclass
class Result:
    entry: Entry
    cold: list[Start] = field(default_factory=list)
    cached: list[Start] = field(default_factory=list)
    windows: list[float] = field(default_factory=list)  # seconds a call
    memory: Memory | None = None
    excuse: str | None = None  # why the figures are missing
    disagrees: bool = False

    @property
    def is_ours(self):
        return "symgrad" in CONTENDERS[self.entry.contender].packages

    @property
    def fails_run(self):
        return self.disagrees or (self.is_ours and self.excuse is not None)

    @property
    def seconds(self):
        return np.median(self.windows)

    @contextmanager
    def noting_excuse(self):
        try:
            yield
        except NoResult as reason:
            self.excuse = str(reason)


def compare(benchmark, entries, settings):
    """One result for each entry, whether it ran or not."""
    results = [Result(entry) for entry in entries]
    if entries:
        benchmark.make_files()
    with ExitStack() as stack:
        processes = {}
        for result in results:
            print(f"{benchmark}: starting {result.entry}", file=sys.stderr)
            with result.noting_excuse():
                processes[result.entry] = _start(benchmark, result, settings, stack)
        if benchmark.setting("SAME_RESULTS", True):
            tolerance = benchmark.setting("TOLERANCE", benchmark.tolerance)
            check_agreement(_standing(results), tolerance, benchmark.setting("may_cancel", False))

        print(f"{benchmark}: timing", file=sys.stderr)
        for _ in range(min(settings.windows, benchmark.setting("MOST_WINDOWS", math.inf))):
            for result in _standing(results):
                with result.noting_excuse():
                    result.windows.append(processes[result.entry].ask("window", settings.window))
        for result in _standing(results):
            with result.noting_excuse():
                result.memory = processes[result.entry].ask("memory")
    return results


def _standing(results):
    return [result for result in results if result.excuse is None]


def _start(benchmark, result, settings, stack):
    """Times fresh starts. Returns a process that began cold, so its memory includes compiling."""
    contender, request = result.entry.contender, ("start", benchmark, result.entry)
    for starts_left in reversed(range(settings.starts)):
        with ExitStack() as attempt:
            cache = attempt.enter_context(tempfile.TemporaryDirectory(prefix="symgrad-bench-"))
            process = attempt.enter_context(Process(contender, cache, settings))
            result.cold.append(process.ask(*request))
            if isinstance(benchmark, Workload):
                with Process(contender, cache, settings) as second:
                    result.cached.append(second.ask(*request))
                if starts_left and result.cold[-1].seconds < SLOW_START:
                    continue
            stack.enter_context(attempt.pop_all())
            return process
    raise ValueError("at least one start is needed")


def check_agreement(results, tolerance=Benchmark.tolerance, may_cancel=False):
    """Holds every start's first results against those of the first contender's first start."""
    for result in results:
        errors = [
            relative_error(actual, expected, may_cancel)
            for start in result.cold + result.cached
            for actual, expected in zip(start.results, results[0].cold[0].results, strict=True)
        ]
        if not (error := np.max(errors)) <= tolerance:  # so a NaN agrees with nothing
            result.disagrees = True
            result.excuse = f"disagrees with {results[0].entry} by {error:.1e} of its results"


def relative_error(actual, expected, may_cancel=True):
    """The worst in two lists of arrays, relative to each element or to its array's largest."""
    errors = []
    for ours, theirs in zip(actual, expected, strict=True):
        scale = np.max(np.abs(theirs)) if may_cancel else np.abs(theirs)
        with np.errstate(invalid="ignore", over="ignore"):
            difference = abs(np.subtract(ours, theirs))
            errors.append(np.max(difference / np.maximum(scale, sys.float_info.min)))
    return np.max(errors)
