"""Runs one entry of one benchmark. It may import nothing that a peer's environment lacks."""

import re
import sys
import time
import traceback
from importlib import metadata
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from benchmarks.contenders import CONTENDERS
from benchmarks.protocol import Memory, NoResult, Start
from benchmarks.workloads import BATCHES

CHECKED_CALLS = 2 * BATCHES  # a loss shows the updates best when its batch has been seen before
CHECKED_ELEMENTS = 1000
WARM_UP_SHARE = 0.25


class Worker:
    """Each method is a request that the harness may send."""

    def start(self, benchmark, entry):
        try:
            packages = CONTENDERS[entry.contender].packages
            versions = {name: metadata.version(name) for name in packages}
        except metadata.PackageNotFoundError as error:
            raise NoResult(f"missing: {error.name} is not installed") from None
        build = benchmark.prepare(entry)
        self._baseline = _memory_status("VmRSS")
        began = time.perf_counter()
        self._call = build()
        first = self._call()
        seconds = time.perf_counter() - began
        calls = benchmark.setting("CHECKED_CALLS", CHECKED_CALLS)
        results = [sample(first), *(sample(self._call()) for _ in range(calls - 1))]
        return Start(seconds, results, versions)

    def window(self, seconds):
        """The mean time of a call. A warm-up refills the caches and tells how many calls fit."""
        call, warm_ups, began = self._call, 0, time.perf_counter()
        while (elapsed := time.perf_counter() - began) < WARM_UP_SHARE * seconds or not warm_ups:
            call()
            warm_ups += 1
        count = max(1, round(warm_ups * seconds / elapsed))
        began = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - began) / count

    def memory(self):
        peak = _memory_status("VmHWM")
        return Memory(peak, peak - self._baseline)


def _memory_status(field):
    """In bytes. `getrusage` will not do: its peak includes the parent's, from before `exec`."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", status)[1])


def sample(result):
    """Some elements of each array in a call's result."""
    if isinstance(result, tuple | list):
        return [elements for part in result for elements in sample(part)]
    elements = np.asarray(result).ravel()
    count = min(elements.size, CHECKED_ELEMENTS)
    return [elements[np.linspace(0, elements.size - 1, count, dtype=int)].tolist()]


def serve(connection):
    worker = Worker()
    while True:
        request, arguments = connection.recv()
        try:
            reply = getattr(worker, request)(*arguments)
        except NoResult as reason:
            reply = reason
        except Exception as error:
            traceback.print_exc()
            first_line = str(error).strip().partition("\n")[0]
            reply = NoResult(f"refuses: {type(error).__name__}: {first_line}")
        connection.send(reply)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
