"""Solves Burgers' equation with a neural network, and checks it against the exact solution.

    python examples/physics_informed.py [--steps 10000]

The equation is u_t + u u_x = v u_xx, for t and x from 0 to 1, with u = 0 at both ends. The network
sees the equation and the first state, never the solution. Its loss holds second derivatives, so
each training step takes third ones.
"""

import argparse
from types import ModuleType
from typing import Any

import numpy as np

import symgrad as sg
from symgrad import nn, optim, sym

VISCOSITY = 0.1
STEEPNESS = 1.5  # above 1; the nearer, the steeper the wave
POINTS = 512
WIDTH = 32


def exact(t: Any, x: Any, maths: ModuleType = np) -> Any:
    """What the Cole-Hopf transform makes of one decaying mode of the heat equation."""
    decay = maths.exp(-(np.pi**2) * VISCOSITY * t)
    wave = decay * maths.sin(np.pi * x) / (STEEPNESS + decay * maths.cos(np.pi * x))
    return 2 * np.pi * VISCOSITY * wave


class Solution(nn.Module):
    """The network corrects the first state, by a term that is 0 at the start and at both ends."""

    def __init__(self) -> None:
        super().__init__()
        hidden = (layer for _ in range(3) for layer in (nn.Dense(WIDTH), sym.tanh))
        self.network = nn.Sequential(*hidden, nn.Dense(1))

    def forward(self, t: sg.Symbol, x: sg.Symbol) -> sg.Symbol:
        correction = self.network(2 * sym.stack(t, x, axis=1) - 1)[:, 0]
        first: sg.Symbol = exact(sym.zeros_like(t), x, sym)
        return first + 4 * t * x * (1 - x) * correction


def residual(model: Solution, t: sg.Symbol, x: sg.Symbol) -> sg.Symbol:
    # Points do not interact, so the gradient of a sum holds each point's own derivative.
    u = model(t, x)
    u_t, u_x = sg.grad(u, [t, x])
    return u_t + u * u_x - VISCOSITY * sg.grad(u_x, x)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10000)
    steps = parser.parse_args(arguments).steps
    if steps < 1:
        parser.error("--steps must be at least 1")

    sg.seed(0)
    model = Solution()
    points = sym.rand_uniform(shape=POINTS), sym.rand_uniform(shape=POINTS)  # new on every call
    loss = sym.mean(sym.square(residual(model, *points)))
    step = sg.compile(loss, updates=optim.Adam(optim.CosineDecay(1e-2, steps)).updates(loss))
    for count in range(1, steps + 1):
        mean_square = step()
        if count % 2000 == 0:
            print(f"step {count}: mean square residual {mean_square:.2e}", flush=True)

    t, x = (sym.Variable(name, ("points",), "float32") for name in "tx")
    grid = np.mgrid[0:1:101j, 0:1:101j].reshape(2, -1)
    found, wanted = sg.compile(model(t, x), [t, x])(*grid), exact(*grid)
    print(f"largest error on a 101 by 101 grid: {np.abs(found - wanted).max():.2e}")
    print(f"relative error: {np.linalg.norm(found - wanted) / np.linalg.norm(wanted):.2e}")


if __name__ == "__main__":
    main()
