"""A linear-quadratic regulator's cost by the Riccati recursion, with the gradient for its plant."""

import numpy as np


def problem(rng, states=12, controls=4, steps=200):
    plant = np.eye(states, states + controls) + rng.normal(0, 0.1, (states, states + controls))
    return plant, np.linspace(1, 2, steps)


def program(xp, plant, weights):
    states = len(plant)

    def cost(plant):
        a, b = plant[:, :states], plant[:, states:]

        def back(p, weight):
            gain = xp.solve(0.1 * xp.eye(b.shape[1]) + b.T @ p @ b, b.T @ p @ a)
            p = weight * xp.eye(states) + a.T @ p @ (a - b @ gain)
            return (p + p.T) / 2, None

        return xp.trace(xp.scan(back, xp.eye(states), weights, reverse=True)[0])

    return xp.value_and_grad(cost)(plant)
