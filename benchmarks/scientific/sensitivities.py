"""The Jacobian of a whole Runge-Kutta trajectory, for its four rates and two starting values."""

from benchmarks.scientific import lotka_volterra

REQUIRED = 5


def problem(rng, steps=1000):
    return lotka_volterra.problem(rng, steps)


def program(xp, parameters, counts):
    def residuals(parameters):
        return (lotka_volterra.simulate(xp, parameters, len(counts)) - counts).reshape((-1,))

    return (xp.jacobian(residuals)(parameters),)
