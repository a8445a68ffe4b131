"""An SEIR model in age groups, with the gradient of its cases' negative binomial likelihood."""

import numpy as np

from benchmarks.scientific import trajectory

STEPS_A_DAY, POPULATION = 4, 1e5


def problem(rng, groups=16, days=150):
    parameters = np.log(np.concatenate([[0.25, 0.2, 10.0], rng.uniform(0.3, 0.6, groups)]))
    contacts = rng.dirichlet(np.ones(groups), groups)
    return parameters, contacts, 1.0 * rng.poisson(300, (days, groups))


def program(xp, parameters, contacts, cases):
    start = np.outer([0.998, 0.001, 0.001, 0], np.ones(len(contacts)))

    def log_likelihood(parameters):
        rates = xp.exp(parameters)
        onset, recovery, dispersion, susceptibility = rates[0], rates[1], rates[2], rates[3:]

        def derivative(y):
            infected = susceptibility * y[0] * (contacts @ y[2])
            ill, recovered = onset * y[1], recovery * y[2]
            return xp.stack([-infected, infected - ill, ill - recovered, recovered])

        path = trajectory(xp, derivative, start, 1 / STEPS_A_DAY, STEPS_A_DAY * len(cases))
        expected = POPULATION * onset * path[STEPS_A_DAY - 1 :: STEPS_A_DAY, 1]
        share = expected / (expected + dispersion)
        ways = xp.lgamma(cases + dispersion) - xp.lgamma(dispersion)
        return xp.sum(ways + cases * xp.log(share) + dispersion * xp.log1p(-share))

    return xp.value_and_grad(log_likelihood)(parameters)
