"""Variational data assimilation (4D-Var) in the Lorenz-96 model: the cost and its gradient."""

from benchmarks.scientific import trajectory

FORCING, STEP = 8.0, 0.01


def problem(rng, sites=40, steps=300):
    return rng.normal(2, 3, sites), rng.normal(2, 3, (steps, (sites + 1) // 2))


def program(xp, background, readings):
    def derivative(x):
        return (xp.roll(x, -1) - xp.roll(x, 2)) * xp.roll(x, 1) - x + FORCING

    def cost(start):
        path = trajectory(xp, derivative, start, STEP, len(readings))
        return xp.sum((path[:, ::2] - readings) ** 2) + xp.sum((start - background) ** 2)

    return xp.value_and_grad(cost)(background + 0.1)
