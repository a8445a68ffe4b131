"""A bootstrap particle filter for stochastic volatility, with systematic resampling."""

import numpy as np


def problem(rng, particles=1000, steps=500):
    noise = rng.standard_normal((steps, particles)), rng.random(steps)
    return np.array([-0.5, 0.95, 0.25]), 0.8 * rng.standard_normal(steps), *noise


def program(xp, parameters, returns, shocks, offsets):
    level, persistence, scale = (parameters[i] for i in range(3))
    count = shocks.shape[1]

    def step(x, inputs):
        observed, shock, offset = inputs
        x = level + persistence * (x - level) + scale * shock
        log_weights = -0.5 * (x + observed**2 * xp.exp(-x))
        total = xp.logsumexp(log_weights)
        weights = xp.exp(log_weights - total)
        # Where each particle's copies end. Counting those takes linear time, unlike a search.
        ends = xp.cast(xp.ceil(count * xp.cumsum(weights)[:-1] - offset), "int64")
        ancestors = xp.cumsum(xp.segment_sum(xp.ones_like(ends), ends, count + 1))[:-1]
        return x[ancestors], (total, xp.sum(weights * x))

    return xp.scan(step, xp.zeros(count) + level, (returns, shocks, offsets))[1]
