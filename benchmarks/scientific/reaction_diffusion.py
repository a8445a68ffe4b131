"""Gray-Scott reaction-diffusion by a Fourier spectral method, with the gradient for its start."""

import numpy as np

REQUIRED = 1.5
DIFFUSIVITIES, FEED, KILL, STEP = (0.16, 0.08), 0.035, 0.06, 1.0


def problem(rng, side=128, steps=100):
    """The two species at the start, the second one's target, and the time steps."""
    x = np.linspace(-4, 4, side)
    spot = np.exp(-(x[:, None] ** 2) - x**2) + 0.05 * rng.random((side, side))
    return np.stack([1 - 0.5 * spot, 0.25 * spot]), rng.random((side, side)), np.full(steps, STEP)


def program(xp, start, target, time_steps):
    side = len(target)
    k2 = 4 * np.pi**2 * (np.fft.fftfreq(side)[:, None] ** 2 + np.fft.rfftfreq(side) ** 2)

    def diffused(field, diffusivity):
        return xp.irfft2(xp.rfft2(field) * np.exp(-STEP * diffusivity * k2))

    def advance(fields, h):
        u, v = fields
        rate = u * v * v
        reacted = u + h * (FEED * (1 - u) - rate), v + h * (rate - (FEED + KILL) * v)
        return tuple(map(diffused, reacted, DIFFUSIVITIES)), None

    def misfit(start):
        (_, v), _ = xp.scan(advance, (start[0], start[1]), time_steps)
        return xp.sum((v - target) ** 2)

    return xp.value_and_grad(misfit)(start)
