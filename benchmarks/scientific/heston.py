"""An Asian option's price by Monte Carlo paths of Heston's model, and its sensitivities."""

import numpy as np

STRIKE = 100.0


def problem(rng, paths=10_000, steps=100):
    parameters = np.array([100.0, 0.03, 0.04, 2.0, 0.05, 0.3, -0.7])
    return parameters, rng.standard_normal((steps, 2, paths))


def program(xp, parameters, shocks):
    h, ones = 1 / len(shocks), xp.ones_like(shocks[0, 0])

    def price(parameters):
        spot, rate, variance, reversion, level, wobble, rho = (parameters[i] for i in range(7))

        def advance(state, z):
            s, v, total = state
            spread = xp.sqrt(h * xp.maximum(v, 1e-8))
            s = s * xp.exp((rate - v / 2) * h + spread * z[0])
            mixed = rho * z[0] + xp.sqrt(1 - rho**2) * z[1]
            return (s, v + reversion * (level - v) * h + wobble * spread * mixed, total + s), None

        total = xp.scan(advance, (spot * ones, variance * ones, 0 * ones), shocks)[0][2]
        return xp.exp(-rate) * xp.mean(xp.maximum(h * total - STRIKE, 0.0))

    return xp.value_and_grad(price)(parameters)
