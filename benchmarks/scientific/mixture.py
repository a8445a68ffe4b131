"""Expectation-maximisation for a mixture of Gaussians with full covariances."""

import numpy as np


def problem(rng, points=5000, features=4, components=6, steps=20):
    centres = 2 * rng.standard_normal((components, features))
    x = centres[rng.integers(components, size=points)] + rng.standard_normal((points, features))
    return x, rng.dirichlet(np.ones(components), points).T.copy(), np.full(steps, 1e-3)


def program(xp, x, responsibilities, ridges):
    def step(responsibilities, ridge):
        def refit(shares):
            """The log density of each point under one component, fitted to its shares of them."""
            count = xp.sum(shares)
            centred = x - shares @ x / count
            lower = xp.cholesky((shares * centred.T) @ centred / count + ridge * xp.eye(x.shape[1]))
            whitened = xp.solve_triangular(lower, centred.T, lower=True)
            log_weight = xp.log(count / len(x)) - xp.sum(xp.log(xp.diagonal(lower)))
            return log_weight - 0.5 * xp.sum(whitened**2, axis=0)

        joint = xp.vmap(refit)(responsibilities)
        evidence = xp.logsumexp(joint, axis=0)
        return xp.exp(joint - evidence), xp.mean(evidence)

    return xp.scan(step, responsibilities, ridges)
