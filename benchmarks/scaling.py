"""Each workload's step: as it is, with ten times the batch, and beside a busy process."""

import functools
import inspect
import os
import subprocess
import sys

from benchmarks.catalogue import Entry, Workload, names_of

SAME_RESULTS = False


def problem(rng):
    return ()


def step(name, factor=1, has_rival=False):
    sizes = inspect.signature(Workload(name).module.problem).parameters
    batch = next(sizes[each] for each in ("batch", "rows", "points") if each in sizes)
    call = Workload(name, ((batch.name, factor * batch.default),)).prepare(Entry("symgrad"))()
    if has_rival:  # it is in this process's group, so it is frozen and killed along with it
        rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])
        os.sched_setaffinity(rival.pid, [max(os.sched_getaffinity(0))])
    return call


def baseline(variant):
    return variant.partition(",")[0]


CHANGES = {"": {}, ", 10 x batch": {"factor": 10}, ", busy core": {"has_rival": True}}
VERSIONS = {
    ("symgrad", name + change): functools.partial(step, name, **arguments)
    for name in names_of(Workload)
    for change, arguments in CHANGES.items()
}
