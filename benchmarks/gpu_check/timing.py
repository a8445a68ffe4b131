"""Times one contender, with its data on the device. Prints a line for each figure as it comes."""

import functools
import itertools
import operator
import statistics
import sys
import time
import traceback
from importlib import import_module

from benchmarks.gpu_check import problems

FIGURE = "figure:"
_WINDOWS = 5


def seconds_per_call(call, wait, window):
    """The median of some windows, each of which ends when the device has caught up."""

    def timed(count):
        began = time.perf_counter()
        for _ in range(count):
            result = call()
        wait(result)
        return (time.perf_counter() - began) / count

    timed(2)  # compiles
    count = max(1, round(window / timed(3)))
    return statistics.median(timed(count) for _ in range(_WINDOWS))


def _kernel(contender, function, *arrays):
    return functools.partial(contender.compile(function, *arrays), *map(contender.put, arrays))


def _driver_copy(contender, small):
    source = contender.put(problems.vector(small))
    return functools.partial(contender.put(source).copy_from, source)


def _workload(contender, name, small):
    loss, problem = problems.workload(name, contender.dialect, small)
    step = contender.training_step(loss, problem)
    batches = itertools.cycle([[*map(contender.put, batch)] for batch in problem.batches])
    return lambda: step(*next(batches))


def main(contender_name, target, size, *names):
    contender = import_module(f"benchmarks.gpu_check.on_{contender_name}").Contender(target)
    small = size == "small"
    builders = {
        "driver-copy": lambda: _driver_copy(contender, small),
        "copy": lambda: _kernel(contender, lambda x: x + 1, problems.vector(small)),
        "product": lambda: _kernel(contender, operator.matmul, *problems.factors(small)),
        **{
            name: functools.partial(_workload, contender, name, small)
            for name in problems.WORKLOADS
        },
    }
    for name in names:
        try:
            seconds = seconds_per_call(builders[name](), contender.wait, 0.002 if small else 0.1)
        except Exception:  # the others are still worth having
            traceback.print_exc()
        else:
            print(FIGURE, name, seconds, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
