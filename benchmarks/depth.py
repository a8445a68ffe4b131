"""A residual MLP's step, and one with ten times the layers. First calls show the compile times."""

import functools

import symgrad as sg
from benchmarks import recomputation

SAME_RESULTS = False


def problem(rng, layers=20, batch=128, width=64):
    return recomputation.problem(rng, 10 * layers, batch, width)


def step(weights, x, t, share):
    compiled = sg.compile(**recomputation.training_graph(weights[: len(weights) // share], x, t))
    return lambda: compiled(x, t)


VERSIONS = {
    ("symgrad", "shallow"): functools.partial(step, share=10),
    ("symgrad", "10 x layers"): functools.partial(step, share=1),
}
