"""Soft dynamic time warping of two series, as nested `scan`s, and its gradient."""

import numpy as np

SOFTNESS, FAR = 0.1, 1e6


def problem(rng, length=150):
    return tuple(np.cumsum(rng.normal(0, 0.2, (2, length)), axis=1))


def program(xp, series, template):
    def distance(series):
        def cell(left, inputs):
            diagonal, above, cost = inputs
            value = cost - SOFTNESS * xp.logsumexp(xp.stack([left, diagonal, above]) / -SOFTNESS)
            return value, value

        def row(previous, costs):
            values = xp.scan(cell, FAR, (previous[:-1], previous[1:], costs))[1]
            return xp.concatenate([xp.full((1,), FAR), values], axis=0), None

        edge = np.array([0.0, *[FAR] * len(template)])
        return xp.scan(row, edge, (series[:, None] - template) ** 2)[0][-1]

    return xp.value_and_grad(distance)(series)
