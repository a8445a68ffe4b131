"""Optimal transport by Sinkhorn's iterations in logarithms, with the gradient for the points."""

import numpy as np


def problem(rng, points=256, steps=50):
    return *rng.standard_normal((2, points, 2)), np.geomspace(1, 0.05, steps)


def program(xp, sources, targets, temperatures):
    def distance(sources):
        cost = xp.sum((sources[:, None] - targets[None]) ** 2, axis=-1)

        def balance(potentials, t):
            f = -t * (xp.logsumexp((potentials[1] - cost) / t, axis=1) - np.log(len(targets)))
            g = -t * (xp.logsumexp((f[:, None] - cost) / t, axis=0) - np.log(len(sources)))
            return (f, g), None

        f, g = xp.scan(balance, (xp.zeros(len(sources)), xp.zeros(len(targets))), temperatures)[0]
        return xp.mean(f) + xp.mean(g)

    return xp.value_and_grad(distance)(sources)
