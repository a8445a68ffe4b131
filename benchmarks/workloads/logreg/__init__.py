"""Logistic regression with an L2 term, trained by SGD."""

import numpy as np

from benchmarks.data import labels, normal
from benchmarks.workloads import BATCHES, SGD, Problem, Work

L2 = 1e-3

# An exponential, a logarithm, a division and the passes over a row's sum take about as long as
# this many operations at the peak.
OPERATIONS_PER_ROW = 870
ODD_SIZES = {"rows": 1001, "features": 21}


def problem(rng, rows=1000, features=20):
    weights = {"w": normal(rng, features, scale=features**-0.5), "b": normal(rng)}
    batches = [
        (normal(rng, rows, features), labels(rng, rows, classes=2, dtype=np.float32))
        for _ in range(BATCHES)
    ]
    work = Work(rows * (4 * features + OPERATIONS_PER_ROW), is_estimate=True)
    return Problem(weights, batches, SGD(0.1), work)
