"""A tanh network fitted to Burgers' equation through its own second derivative, by Adam."""

import math
from itertools import pairwise

from benchmarks.data import normal, uniform
from benchmarks.workloads import BATCHES, Adam, Problem, Work

HIDDEN_LAYERS = 3
VISCOSITY = 0.01 / math.pi
ODD_SIZES = {"points": 2047, "hidden": 63}


def _points(rng, count):
    """Rows of (t, x), in [0, 1) and [-1, 1)."""
    points = uniform(rng, count, 2)
    points[:, 1] = 2 * points[:, 1] - 1
    return points


def problem(rng, points=2048, hidden=64):
    layers = list(pairwise([2, *[hidden] * HIDDEN_LAYERS, 1]))
    weights = {}
    for i, (fan_in, fan_out) in enumerate(layers):
        weights[f"w{i}"] = normal(rng, fan_in, fan_out, scale=fan_in**-0.5)
        weights[f"b{i}"] = normal(rng, fan_out, scale=0.1)
    batches = [(_points(rng, points),) for _ in range(BATCHES)]
    # u, u_t, u_x and u_xx each take a pass through the network, with two backward products a layer.
    one_pass = sum(2 * points * fan_in * fan_out for fan_in, fan_out in layers)
    return Problem(weights, batches, Adam(), Work(4 * 3 * one_pass))
