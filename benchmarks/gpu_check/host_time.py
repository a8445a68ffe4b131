"""The host's time for a repeated step of each workload, over a driver that does nothing.

It needs pycuda and a C compiler, but no GPU, and says nothing of one. The driver copies nothing,
so the time that a real one takes to stage NumPy arguments is left out.
"""

import ctypes
import importlib.util
import itertools
import re
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import symgrad as sg
from benchmarks.frameworks.with_symgrad import training_step
from benchmarks.gpu_check import problems
from symgrad.runtime.cuda import libcuda

ROUNDS, WARMING_CALLS, CALLS = 100, 10, 50
COUNTED = {
    "cuLaunchKernel": "kernels",
    libcuda.LAUNCH_GRAPH: "graphs",
    libcuda.UPDATE_NODE: "updates",
    "cuStreamSynchronize": "waits",
}

# The calls whose answers matter. A download fills in ones, which is a status without a fault.
ANSWERS = """
#include <stdlib.h>
#include <string.h>
static size_t unused = 1ul << 40;
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device) { *device = 0; return 0; }
int cuDeviceGetName(char *name) { *name = 0; return 0; }
int cuDeviceComputeCapability(int *major, int *minor) { *major = 9; *minor = 0; return 0; }
int cuMemAlloc_v2(size_t *at, size_t size) { *at = unused; unused += size; return 0; }
int cuMemHostAlloc(void **at, size_t size) { *at = malloc(size); return 0; }
int cuMemcpyDtoHAsync_v2(void *to, size_t from, size_t size) { memset(to, 255, size); return 0; }
"""
MAKERS = "cuDevicePrimaryCtxRetain", "cuStreamCreate"


def idle_driver():
    """Builds and loads it. Later requests for libcuda get it, since it has that name."""
    if (pycuda := importlib.util.find_spec("pycuda")) is None:
        sys.exit("this needs pycuda: `make gpu-wheels` builds it without a GPU")
    users = [*Path(pycuda.origin).parent.glob("_driver*.so"), Path(libcuda.__file__)]
    names = {x.decode() for user in users for x in re.findall(rb"\bcu[A-Z]\w+", user.read_bytes())}
    lines = [f"long {name}_calls; int {name}() {{ {name}_calls++; return 0; }}" for name in COUNTED]
    lines += [f"int {name}(size_t *handle) {{ *handle = 1; return 0; }}" for name in MAKERS]
    source = ANSWERS + "\n".join(lines)
    source += "".join(f"int {name}() {{ return 0; }}" for name in names if f"{name}(" not in source)
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, libcuda.LIBRARY))
        options = ["-O", "-shared", "-fPIC", f"-Wl,-soname,{libcuda.LIBRARY}", "-o", path]
        subprocess.run(["cc", "-x", "c", "-", *options], input=source, text=True, check=True)
        return ctypes.CDLL(path)


def timers_of(name):
    """A step that gives its loss as a float, for each kind of arguments."""
    loss, problem = problems.workload(name, "in_symgrad", small=False)
    step = training_step(loss, problem, "cuda")
    on_device = [[*map(sg.cuda.array, batch)] for batch in problem.batches]
    kinds = {"NumPy": problem.batches, "same device": on_device[:1], "other device": on_device}
    for kind, batches in kinds.items():
        names = {"step": step, "batches": itertools.cycle(batches)}
        yield (name, kind), timeit.Timer("step(*next(batches))", globals=names)


def main(names):
    driver = idle_driver()
    counters = [ctypes.c_long.in_dll(driver, f"{name}_calls") for name in COUNTED]
    timers = dict(itertools.chain(*map(timers_of, names)))
    timers["for scale", "sum of 1,000"] = timeit.Timer("sum(range(1000))")
    seconds, counts = {key: [] for key in timers}, {}
    for _ in range(ROUNDS):  # in turns, so that a busy spell of the machine falls on all alike
        for key, timer in timers.items():
            timer.timeit(WARMING_CALLS)
            for counter in counters:
                counter.value = 0
            seconds[key].append(timer.timeit(CALLS) / CALLS)
            counts[key] = [counter.value / CALLS for counter in counters]
    row = "{:12} {:13} {:>9} {:>8} {:>8} {:>7} {:>8} {:>6}".format
    print(row("step", "arrays", "median us", "least us", *COUNTED.values()))
    for key, samples in seconds.items():
        times = (f"{1e6 * pick(samples):.1f}" for pick in (statistics.median, min))
        print(row(*key, *times, *(f"{count:g}" for count in counts[key])))


if __name__ == "__main__":
    main(sys.argv[1:] or problems.WORKLOADS)
