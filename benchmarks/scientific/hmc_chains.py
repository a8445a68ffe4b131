"""Chains of Hamiltonian Monte Carlo under `vmap`, for a Bayesian logistic regression."""

import numpy as np

from benchmarks.scientific import leapfrog, select

STEP, LEAPFROGS = 0.05, 10


def problem(rng, chains=8, draws=100, rows=200, features=10):
    x = rng.standard_normal((rows, features))
    y = 1.0 * (x @ rng.normal(0, 0.5, features) > rng.logistic(size=rows))
    return x, y, rng.standard_normal((chains, draws, features)), np.log(rng.random((chains, draws)))


def program(xp, x, y, momenta, chances):
    def log_density(w):
        logits = x @ w
        return xp.sum(y * logits - xp.softplus(logits)) - xp.sum(w**2) / 2

    def draw(current, noise):
        def step(state, _):
            return leapfrog(xp, log_density, *state[:3], STEP), None

        momentum, chance = noise
        start = current[0], momentum, *current[1:]
        q, p, gradient, value = xp.scan(step, start, length=LEAPFROGS)[0]
        gain = value - current[2] - xp.sum(p**2 - momentum**2) / 2
        current = select(xp, chance < gain, (q, gradient, value), current)
        return current, current[0]

    def chain(momenta, chances):
        start = xp.zeros_like(momenta[0])
        value, gradient = xp.value_and_grad(log_density)(start)
        return xp.scan(draw, (start, gradient, value), (momenta, chances))[1]

    return (xp.vmap(chain)(momenta, chances),)
