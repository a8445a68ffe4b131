"""A Poisson regression by Newton's method: a `while_loop` round a Hessian and a `solve`."""

import numpy as np


def problem(rng, rows=2000, features=20):
    x = rng.standard_normal((rows, features))
    return x, 1.0 * rng.poisson(np.exp(x @ rng.normal(0, 0.15, features)))


def program(xp, x, counts):
    def loss(w):
        logs = x @ w
        return xp.sum(xp.exp(logs) - counts * logs) + xp.sum(w**2) / 2

    def improve(state):
        step = xp.solve(xp.hessian(loss)(state[0]), xp.grad(loss)(state[0]))
        return state[0] - step, xp.max(xp.abs(step))

    return xp.while_loop(lambda state: state[1] > 1e-9, improve, (xp.zeros_like(x[0]), 1.0))[:1]
