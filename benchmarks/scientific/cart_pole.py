"""Swinging up a pendulum on a cart: a trajectory's cost, and its gradient for the forces."""

import numpy as np

from benchmarks.scientific import runge_kutta

CART, BOB, LENGTH, GRAVITY, STEP = 1.0, 0.3, 0.5, 9.81, 0.01


def problem(rng, steps=500):
    return rng.standard_normal(steps), np.array([0.0, 0.1, 0.0, 0.0])


def program(xp, forces, start):
    def advance(state, force):
        def derivative(y):
            sin, cos, spin = xp.sin(y[1]), xp.cos(y[1]), y[3]
            push = (force + BOB * sin * (LENGTH * spin**2 + GRAVITY * cos)) / (CART + BOB * sin**2)
            return xp.stack([y[2], spin, push, -(push * cos + GRAVITY * sin) / LENGTH])

        y = runge_kutta(derivative, state, STEP)
        return y, y[0] ** 2 + 10 * (1 + xp.cos(y[1])) + 0.1 * xp.sum(y[2:] ** 2) + 0.01 * force**2

    return xp.value_and_grad(lambda forces: xp.sum(xp.scan(advance, start, forces)[1]))(forces)
