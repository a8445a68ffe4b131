"""Gradient descent that differentiates through a whole inner ascent: two `while_loop`s."""

import numpy as np

REQUIRED = 1.5


def problem(rng, bits=20):
    return np.array([1.0, 1.0]), np.array([1.0, -1.0]), np.array(2.0**-bits)


def program(xp, x_start, y_start, tolerance):
    def descend(gradient_at, start):
        def step(state):
            point = state[0] - 0.1 * state[1]
            return point, gradient_at(point)

        def is_moving(state):
            return xp.sum(state[1] ** 2) > tolerance**2

        return xp.while_loop(is_moving, step, (start, gradient_at(start)))[0]

    def payoff(x, y):
        return xp.sum((x - 0.5) ** 2) - xp.sum(y**2) + x[0] * y[1] - 0.5 * x[1] * y[0]

    def best_reply(x):
        return descend(xp.grad(lambda y: -payoff(x, y)), y_start)

    # JAX has no reverse mode through a `while_loop`.
    x = descend(xp.jacobian(lambda x: payoff(x, best_reply(x))), x_start)
    return x, best_reply(x)
