"""The likelihood of a GARCH(1, 1) model of returns, with its gradient and its Hessian."""

import numpy as np


def problem(rng, days=5000):
    return np.array([0.02, 0.05, 0.1, 0.85]), rng.standard_t(6, days)


def program(xp, parameters, returns):
    def log_likelihood(parameters):
        mean, floor, reaction, persistence = (parameters[i] for i in range(4))
        squares = (returns - mean) ** 2

        def advance(variance, square):
            return floor + reaction * square + persistence * variance, variance

        variances = xp.scan(advance, xp.mean(squares), squares)[1]
        return -0.5 * xp.sum(xp.log(variances) + squares / variances)

    return *xp.value_and_grad(log_likelihood)(parameters), xp.hessian(log_likelihood)(parameters)
