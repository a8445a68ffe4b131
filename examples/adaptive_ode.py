"""Fits a neuron's model to noisy voltages, through the gradient of an adaptive ODE solver.

    python examples/adaptive_ode.py [--tolerance 1e-8]

`odeint` is the Dormand-Prince method with step control, as a `while_loop`. The fit takes its
gradient in reverse mode, and the standard errors take its Jacobian in forward mode. Neither needs
a bound on the number of steps. SciPy's own integrator makes the data, and checks both results.
"""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import symgrad as sg
from symgrad import sym

TRUTH = {"a": 0.2, "b": 0.2, "c": 3.0, "voltage": -1.0, "recovery": 1.0}
GUESS = np.array([0.3, 0.4, 2.5, -0.8, 0.7])
TIMES = np.linspace(0, 20, 101)
NOISE = 0.1

# The Butcher tableau. Its last row gives the result, so the last stage is the next step's first.
STAGES = [
    [1 / 5],
    [3 / 40, 9 / 40],
    [44 / 45, -56 / 15, 32 / 9],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
]
ERROR = [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]

Derivative = Callable[[sg.Symbol, sg.Symbol], sg.Symbol]
State = tuple[sg.Symbol, ...]
Vector = TypeVar("Vector", sg.Symbol, np.ndarray)


def dormand_prince(
    derivative: Derivative, t: sg.Symbol, y: sg.Symbol, slope: sg.Symbol, h: sg.Symbol
) -> tuple[sg.Symbol, sg.Symbol, sg.Symbol]:
    """One step: the next value, the derivative there, and an estimate of the value's error."""
    slopes = [slope]

    def change(weights: Sequence[float]) -> sg.Symbol:
        return h * sum(weight * k for weight, k in zip(weights, slopes, strict=True) if weight)

    for weights in STAGES:
        following = y + change(weights)
        slopes.append(derivative(t + sum(weights) * h, following))
    return following, slopes[-1], change(ERROR)


def odeint(
    derivative: Derivative,
    start: sg.Symbol,
    times: sg.Symbol | np.ndarray,
    rtol: float = 1e-8,
    atol: float = 1e-8,
) -> tuple[sg.Symbol, sg.Symbol]:
    """The solution of y' = derivative(t, y) at increasing `times`, and the steps that it took.

    It is NaN from wherever the step size vanishes, as it does at a singularity.
    """
    times = sym.cast(times, "float64")
    span = times[-1] - times[0]

    def advance(state: State, stop: sg.Symbol) -> tuple[State, sg.Symbol]:
        def attempt(state: State) -> State:
            t, y, slope, h, steps = state
            is_last = h >= stop - t
            taken = sym.where(is_last, stop - t, h)
            following, next_slope, error = dormand_prince(derivative, t, y, slope, taken)
            allowed = atol + rtol * sym.maximum(abs(y), abs(following))
            # Step sizes count as constants, since the exact solution does not depend on them.
            ratio = sym.block_grad(sym.sqrt(sym.mean((error / allowed) ** 2)))
            is_good = ratio <= 1
            factor = sym.where(sym.isnan(ratio), 0.2, sym.clip(0.9 * ratio**-0.2, 0.2, 5.0))
            return (
                sym.where(is_good, sym.where(is_last, stop, t + h), t),
                sym.where(is_good, following, y),
                sym.where(is_good, next_slope, slope),
                sym.where(is_good & is_last, h, sym.block_grad(taken) * factor),
                steps + 1,
            )

        def goes_on(state: State) -> sg.Symbol:
            t, _, _, h, _ = state
            return (t < stop) & (h > 1e-14 * (span + abs(t)))

        t, y, *_ = state = sym.while_loop(goes_on, attempt, state)
        return state, sym.where(t < stop, np.nan, y)

    first = times[0], start, derivative(times[0], start), sym.block_grad(1e-3 * span), 0
    (*_, steps), path = sym.scan(advance, first, times)
    return path, steps


def fitzhugh_nagumo(y: Vector, values: Vector, stack: Callable[[list[Any]], Vector]) -> Vector:
    """Slow drifts between sharp spikes, so no one step size suits it."""
    v, r, a, b, c = y[0], y[1], values[0], values[1], values[2]
    return stack([c * (v - v**3 / 3 + r), (a - v - b * r) / c])


def scipy_voltages(values: np.ndarray) -> np.ndarray:
    def derivative(_: float, y: np.ndarray) -> np.ndarray:
        return fitzhugh_nagumo(y, values, np.stack)

    path = solve_ivp(
        derivative, TIMES[[0, -1]], values[3:], "DOP853", TIMES, rtol=1e-12, atol=1e-12
    )
    return np.asarray(path.y[0])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tolerance", type=float, default=1e-8)
    tolerance = parser.parse_args(arguments).tolerance
    if not 1e-13 <= tolerance <= 1e-3:
        parser.error("--tolerance must be between 1e-13 and 1e-3")

    truth = np.array([*TRUTH.values()])
    data = scipy_voltages(truth) + np.random.default_rng(0).normal(0, NOISE, len(TIMES))

    values = sym.Variable("values", len(TRUTH), "float64")
    path, steps = odeint(
        lambda _, y: fitzhugh_nagumo(y, values, sym.stack), values[3:], TIMES, tolerance, tolerance
    )
    residuals = (path[:, 0] - data) / NOISE
    misfit = sym.sum(residuals**2) / 2
    value_and_gradient = sg.compile([misfit, sg.grad(misfit, values)], [values])
    report = sg.compile([path[:, 0], steps, sg.jacobian(residuals, values)], [values])

    def scipy_misfit(values: np.ndarray) -> float:
        return float(np.sum(((scipy_voltages(values) - data) / NOISE) ** 2) / 2)

    shift = 1e-5 * np.random.default_rng(1).standard_normal(len(GUESS))
    difference = (scipy_misfit(GUESS + shift) - scipy_misfit(GUESS - shift)) / 2
    error = abs(value_and_gradient(GUESS)[1] @ shift / difference - 1)
    print(f"the gradient differs from SciPy's finite differences by {error:.1e}")

    fit = minimize(value_and_gradient, GUESS, jac=True, method="L-BFGS-B")
    voltages, count, jacobian = report(fit.x)
    print(f"{fit.message} ({fit.nfev} gradients, {count} steps in the last)")
    print(f"the solution differs from SciPy's by {abs(voltages - scipy_voltages(fit.x)).max():.1e}")
    errors = np.sqrt(np.diag(np.linalg.inv(jacobian.T @ jacobian)))
    for (name, true), estimate, error in zip(TRUTH.items(), fit.x, errors, strict=True):
        print(f"{name:>8}: {estimate:7.4f} +- {error:.4f}   (truly {true})")


if __name__ == "__main__":
    main()
