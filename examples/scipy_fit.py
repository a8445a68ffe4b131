"""Fits the rates of a predator-prey model to noisy counts, with scipy.optimize.

    python examples/scipy_fit.py

The differential equations are integrated inside the graph. SciPy gets the misfit, its gradient and
its Hessian as native functions, and the Hessian also gives the estimates' standard errors.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import symgrad as sg
from symgrad import sym

TRUTH = {"birth": 0.55, "predation": 0.028, "death": 0.8, "growth": 0.024, "prey": 33, "hunters": 6}
GUESS = [0.7, 0.04, 0.7, 0.03, 30, 5]
YEARS = 20
STEPS_A_YEAR = 10
NOISE = 0.1  # of the counts' logarithms

Vector = TypeVar("Vector", sg.Symbol, np.ndarray)


def slopes(counts: Vector, rates: Any, stack: Callable[[list[Any]], Vector]) -> Vector:
    """The Lotka-Volterra equations."""
    prey, hunters = counts[0], counts[1]
    return stack([prey * (rates[0] - rates[1] * hunters), hunters * (rates[3] * prey - rates[2])])


def observe(rng: np.random.Generator) -> np.ndarray:
    """Yearly counts from SciPy's own integrator, with noise."""
    *rates, prey, hunters = TRUTH.values()
    years = np.arange(1, YEARS + 1)
    path = solve_ivp(
        lambda _, y: slopes(y, rates, np.stack),
        (0, YEARS),
        [prey, hunters],
        t_eval=years,
        rtol=1e-9,
    )
    counts: np.ndarray = path.y.T * rng.lognormal(sigma=NOISE, size=(YEARS, 2))
    return counts


def simulate(values: sg.Symbol) -> sg.Symbol:
    """Yearly counts by the classical Runge-Kutta method, as one loop of the graph."""
    h = 1 / STEPS_A_YEAR

    def advance(counts: sg.Symbol, _: None) -> tuple[sg.Symbol, sg.Symbol]:
        k1 = slopes(counts, values, sym.stack)
        k2 = slopes(counts + h / 2 * k1, values, sym.stack)
        k3 = slopes(counts + h / 2 * k2, values, sym.stack)
        k4 = slopes(counts + h * k3, values, sym.stack)
        counts = counts + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return counts, counts

    path: sg.Symbol = sym.scan(advance, values[4:], length=YEARS * STEPS_A_YEAR)[1]
    return path[STEPS_A_YEAR - 1 :: STEPS_A_YEAR]


def main() -> None:
    counts = observe(np.random.default_rng(0))
    logs = sym.Variable("logs", len(TRUTH), "float64")  # which keeps every value positive
    misfit = sym.sum(sym.square(sym.log(simulate(sym.exp(logs)) / counts))) / (2 * NOISE**2)
    value_and_gradient = sg.compile([misfit, sg.grad(misfit, logs)], [logs])
    hessian = sg.compile(sg.hessian(misfit, logs), [logs])

    fit = minimize(value_and_gradient, np.log(GUESS), jac=True, hess=hessian, method="trust-exact")
    print(f"{fit.message} ({fit.nit} iterations)")
    estimates = np.exp(fit.x)
    errors = estimates * np.sqrt(np.diag(np.linalg.inv(hessian(fit.x))))
    for (name, truth), estimate, error in zip(TRUTH.items(), estimates, errors, strict=True):
        print(f"{name:>9}: {estimate:8.4f} +- {error:.4f}   (truly {truth})")


if __name__ == "__main__":
    main()
