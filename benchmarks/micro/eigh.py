"""`eigh` in float64, with its vectors, by default of a 500 by 500 matrix."""

from benchmarks import factorisations

REQUIRED = 0.5
VERSIONS = factorisations.versions("eigh", "numpy")


def problem(rng, size=500):
    return [factorisations.definite(rng, (size, size))]
