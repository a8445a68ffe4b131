"""The heat equation by `roll`, with the misfit's gradient for the starting field."""

import numpy as np

REQUIRED = 3


def problem(rng, side=256, steps=200):
    return rng.standard_normal((side, side)), rng.random((side, side)), np.full(steps, 0.2)


def program(xp, start, target, time_steps):
    def advance(u, h):
        around = xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1)
        return u + h * (around - 4 * u), None

    def misfit(start):
        return xp.sum((xp.scan(advance, start, time_steps)[0] - target) ** 2)

    return xp.value_and_grad(misfit)(start)
