"""A Kalman filter's likelihood, and its gradient for the dynamics and the noise."""

import numpy as np

REQUIRED = 25


def problem(rng, steps=1000, states=4, observed=2):
    dynamics = 0.95 * np.eye(states) + 0.1 * np.eye(states, k=observed)
    parameters = np.concatenate([dynamics.ravel(), np.full(states, -2.0), np.full(observed, -1.0)])
    sensor = np.eye(observed, states) + 0.1 * rng.standard_normal((observed, states))
    return parameters, sensor, rng.standard_normal((steps, observed))


def program(xp, parameters, sensor, readings):
    observed, states = sensor.shape

    def log_likelihood(parameters):
        dynamics = parameters[: states**2].reshape((states, states))
        process_noise = xp.eye(states) * xp.exp(parameters[states**2 : -observed])
        sensor_noise = xp.eye(observed) * xp.exp(parameters[-observed:])

        def update(belief, reading):
            mean = dynamics @ belief[0]
            covariance = dynamics @ belief[1] @ dynamics.T + process_noise
            innovation = reading - sensor @ mean
            spread = sensor @ covariance @ sensor.T + sensor_noise
            lower = xp.cholesky(spread)
            gain = xp.cho_solve(lower, sensor @ covariance).T
            whitened = xp.solve_triangular(lower, innovation, lower=True)
            term = -0.5 * xp.sum(whitened**2) - xp.sum(xp.log(xp.diagonal(lower)))
            return (mean + gain @ innovation, covariance - gain @ spread @ gain.T), term

        return xp.sum(xp.scan(update, (xp.zeros(states), xp.eye(states)), readings)[1])

    return xp.value_and_grad(log_likelihood)(parameters)
