"""A Gaussian process's marginal likelihood, and its gradient for the kernel's three scales."""

import numpy as np

REQUIRED = 3


def problem(rng, points=1000, features=3):
    x = rng.uniform(-3, 3, (points, features))
    return np.array([0.0, 0.0, -2.0]), x, np.sin(x).sum(1) + 0.3 * rng.standard_normal(points)


def program(xp, log_scales, x, y):
    def log_likelihood(log_scales):
        length, signal, noise = (xp.exp(log_scales[i]) for i in range(3))
        squares = xp.sum((x[:, None] - x[None]) ** 2, axis=-1)
        lower = xp.cholesky(signal * xp.exp(-0.5 * squares / length**2) + noise * xp.eye(len(x)))
        return -0.5 * xp.sum(y * xp.cho_solve(lower, y)) - xp.sum(xp.log(xp.diagonal(lower)))

    return xp.value_and_grad(log_likelihood)(log_scales)
