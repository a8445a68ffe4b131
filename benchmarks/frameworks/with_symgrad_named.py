"""symgrad, with the batch and sequence lengths left open."""

from benchmarks.frameworks import with_symgrad


def training_step(loss, problem):
    return with_symgrad.training_step(loss, problem, names=problem.names)
