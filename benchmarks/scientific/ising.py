"""Chequerboard Metropolis sweeps of an Ising lattice, with the magnetisation after each."""

import numpy as np

BETA = 0.44


def problem(rng, side=128, sweeps=100):
    is_black = np.add.outer(np.arange(side), np.arange(side)) % 2 == 0
    return rng.choice([-1.0, 1.0], (side, side)), is_black, rng.random((sweeps, side, side))


def program(xp, spins, is_black, chances):
    def sweep(s, chance):
        for colour in (is_black, ~is_black):
            around = xp.roll(s, 1, 0) + xp.roll(s, -1, 0) + xp.roll(s, 1, 1) + xp.roll(s, -1, 1)
            s = xp.where(colour & (chance < xp.exp(-2 * BETA * s * around)), -s, s)
        return s, xp.mean(s)

    return xp.scan(sweep, spins, chances)
