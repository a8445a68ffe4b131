"""Scale and shift, layer norm, GELU, a sigmoid gate, a skip and cross-entropy, trained by SGD."""

from benchmarks.data import labels, normal
from benchmarks.workloads import BATCHES, SGD, Problem, Work

EPSILON = 1e-5

# An error function, three exponentials and the arithmetic round them, forward and backward, take
# about as long as this many operations at the peak.
OPERATIONS_PER_ELEMENT = 540
ODD_SIZES = {"rows": 4093, "width": 1021}


def problem(rng, rows=4096, width=1024):
    means = {"scale": 1, "shift": 0, "gamma": 1, "beta": 0}
    weights = {name: normal(rng, width, mean=mean, scale=0.1) for name, mean in means.items()}
    batches = [(normal(rng, rows, width), labels(rng, rows, classes=width)) for _ in range(BATCHES)]
    work = Work(rows * width * OPERATIONS_PER_ELEMENT, is_estimate=True)
    return Problem(weights, batches, SGD(10.0), work)
