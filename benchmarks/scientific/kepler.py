"""A planet's radial velocities and their Jacobian: Kepler's equation, by `while_loop` in `vmap`."""

import numpy as np


def problem(rng, times=5000):
    return np.array([11.3, 0.4, 2.0, 0.7, 55.0]), np.sort(rng.uniform(0, 1000, times))


def program(xp, orbit, times):
    def velocities(orbit):
        period, e, epoch, periastron, amplitude = (orbit[i] for i in range(5))

        def eccentric_anomaly(mean):
            def improve(state):
                step = (state[0] - e * xp.sin(state[0]) - mean) / (1 - e * xp.cos(state[0]))
                return state[0] - step, step

            return xp.while_loop(lambda state: xp.abs(state[1]) > 1e-11, improve, (mean, 1.0))[0]

        half = xp.vmap(eccentric_anomaly)(2 * np.pi * (times - epoch) / period) / 2
        true = 2 * xp.arctan2(xp.sqrt(1 + e) * xp.sin(half), xp.sqrt(1 - e) * xp.cos(half))
        return amplitude * (xp.cos(true + periastron) + e * xp.cos(periastron))

    return velocities(orbit), xp.jacobian(velocities)(orbit)
