"""Burgers' equation by a Fourier pseudo-spectral method, with the gradient for its start."""

import numpy as np

from benchmarks.scientific import trajectory

VISCOSITY, STEP = 0.02, 0.002


def problem(rng, modes=128, steps=200):
    x = np.linspace(0, 2 * np.pi, 2 * modes, endpoint=False)
    return np.sin(x) + 0.3 * np.cos(2 * x), np.sin(x) + rng.normal(0, 0.1, (steps, len(x)))


def program(xp, start, readings):
    k = np.arange(len(start) // 2 + 1.0)
    dealiased = k * (k < len(start) / 3)

    def derivative(u):
        (real, imag), (flux_real, flux_imag) = xp.rfft(u), xp.rfft(u**2 / 2)
        damping = VISCOSITY * k**2
        return xp.irfft(
            dealiased * flux_imag - damping * real, -dealiased * flux_real - damping * imag
        )

    def misfit(start):
        return xp.mean((trajectory(xp, derivative, start, STEP, len(readings)) - readings) ** 2)

    return xp.value_and_grad(misfit)(start)
