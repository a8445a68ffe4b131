"""Waveform inversion: the acoustic wave equation by slices, with the gradient for the speeds."""

import numpy as np


def problem(rng, side=128, steps=300):
    source = np.zeros((side, side))
    source[2, side // 2] = 1
    phase = (np.pi * (np.arange(steps) - 20) / 20) ** 2
    wavelet, traces = (1 - 2 * phase) * np.exp(-phase), 0.01 * rng.standard_normal((steps, side))
    return rng.uniform(0.4, 0.6, (side, side)), source, wavelet, traces


def program(xp, speeds, source, wavelet, traces):
    def misfit(speeds):
        def advance(fields, amplitude):
            before, u = fields
            p = xp.pad(u, ((1, 1), (1, 1)))
            laplacian = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * u
            after = 2 * u - before + speeds**2 * laplacian + amplitude * source
            return (u, after), after[1]

        rest = xp.zeros_like(speeds)
        return xp.sum((xp.scan(advance, (rest, rest), wavelet)[1] - traces) ** 2)

    return xp.value_and_grad(misfit)(speeds)
