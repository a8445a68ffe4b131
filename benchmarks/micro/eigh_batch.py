"""`eigh` in float64, with its vectors, by default of 10,000 matrices of 4 by 4."""

from benchmarks import factorisations

REQUIRED = 3
VERSIONS = factorisations.versions("eigh", "jax")


def problem(rng, batch=10_000, size=4):
    return [factorisations.definite(rng, (batch, size, size))]
