"""What is checked and timed. It may import nothing that a peer's environment lacks."""

from importlib import import_module

import numpy as np

from benchmarks.data import uniform

_SMALL = {
    "logreg": {"rows": 33, "features": 5},
    "mlp": {"batch": 9, "inputs": 7, "hidden": 6, "narrow": 5, "classes": 3},
    "fusion": {"rows": 9, "width": 19},
    "cnn": {"batch": 3, "side": 8, "colours": 2, "narrow": 3, "wide": 5, "classes": 3},
    "rnn": {"steps": 7, "batch": 3, "inputs": 5, "hidden": 6},
    "transformer": {"batch": 2, "length": 5, "heads": 2, "head_width": 4, "hidden": 7},
    "pinn": {"points": 33, "hidden": 7},
}
WORKLOADS = tuple(_SMALL)


def workload(name, dialect, small):
    """Its loss in one framework, and its `Problem`."""
    package = f"benchmarks.workloads.{name}"
    sizes = _SMALL[name] if small else {}
    problem = import_module(package).problem(np.random.default_rng(0), **sizes)
    return import_module(f"{package}.{dialect}").loss, problem


def vector_length(small):
    return 1 << 12 if small else 1 << 27  # ten times the largest cache


def matrix_side(small):
    return 96 if small else 4096


def vector(small):
    return uniform(np.random.default_rng(0), vector_length(small))


def factors(small):
    rng, side = np.random.default_rng(0), matrix_side(small)
    return [uniform(rng, side, side) - np.float32(0.5) for _ in range(2)]
