"""Gravitating bodies through leapfrog steps, with the gradient for their starting velocities."""

import numpy as np

SOFTENING = 0.1


def problem(rng, bodies=128, steps=50):
    positions, velocities = rng.standard_normal((2, bodies, 3))
    return positions, 0.3 * velocities, rng.dirichlet(np.ones(bodies)), np.full(steps, 0.01)


def program(xp, positions, velocities, masses, time_steps):
    def advance(state, h):
        x = state[0] + h / 2 * state[1]
        apart = x[None] - x[:, None]
        inverse = xp.rsqrt(xp.sum(apart**2, axis=-1) + SOFTENING**2)
        v = state[1] + h * xp.sum((masses * inverse**3)[..., None] * apart, axis=1)
        return (x + h / 2 * v, v), None

    def inertia(velocities):
        last, _ = xp.scan(advance, (positions, velocities), time_steps)[0]
        return xp.sum(masses[:, None] * last**2)

    return xp.value_and_grad(inertia)(velocities)
