"""symgrad's eager step, as it is, under `jit`."""

import symgrad as sg
from benchmarks.frameworks.with_symgrad_eager import eager_step


def training_step(loss, problem):
    step = sg.jit(eager_step(loss, problem))
    return lambda *arrays: float(step(*arrays))
