"""The misfit of the Lotka-Volterra equations through Runge-Kutta steps, and its gradient."""

import numpy as np

from benchmarks.scientific import trajectory

REQUIRED = 35


def problem(rng, steps=2000):
    return np.array([1.5, 1.0, 3.0, 1.0, 1.0, 1.0]), rng.lognormal(0.5, 0.5, (steps, 2))


def simulate(xp, parameters, steps):
    """The parameters are four rates and the two starting counts."""
    birth, predation, death, growth = (parameters[i] for i in range(4))

    def derivative(y):
        return xp.stack([y[0] * (birth - predation * y[1]), y[1] * (growth * y[0] - death)])

    return trajectory(xp, derivative, parameters[4:], 0.01, steps)


def program(xp, parameters, counts):
    def misfit(parameters):
        return xp.mean((simulate(xp, parameters, len(counts)) - counts) ** 2)

    return xp.value_and_grad(misfit)(parameters)
