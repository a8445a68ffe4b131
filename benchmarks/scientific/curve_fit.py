"""The Jacobian of a curve fit's residuals: two Gaussian peaks on a decaying background."""

import numpy as np

REQUIRED = 1.2


def problem(rng, points=5000):
    parameters = np.array([97.0, 0.009, 100.0, 65.0, 20.0, 70.0, 178.0, 16.5])
    return parameters, np.linspace(1, 250, points), 60 + 20 * rng.standard_normal(points)


def program(xp, parameters, x, y):
    def residuals(b):
        peaks = [b[i] * xp.exp(-(((x - b[i + 1]) / b[i + 2]) ** 2)) for i in (2, 5)]
        return b[0] * xp.exp(-b[1] * x) + peaks[0] + peaks[1] - y

    return (xp.jacobian(residuals)(parameters),)
