"""Writes compiler/llvm/maths/coefficients.py and ir/ops/{gamma,normal}_coefficients.py.

Run it as `python tests/compiler/fit_maths.py`, or with some of those modules' names.
"""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np

from symgrad.compiler.llvm.maths import coefficients
from symgrad.compiler.llvm.maths.error_function import ERF_SATURATION, ERF_SERIES_LIMIT, ERFC_SLOPE
from symgrad.compiler.llvm.maths.exponential import TANH_SERIES_LIMIT
from symgrad.ir.dtypes import DType
from symgrad.ir.ops import gamma_coefficients, normal_coefficients
from symgrad.ir.ops.gamma import SERIES_START
from symgrad.ir.ops.normal import INVERSE_TAIL_START

POINTS = 160
ROUNDS = 25
ANGLE_REACH = 0.79  # beyond pi / 4, as the count of quarter turns comes from a rounded 2 / pi

HEADER = '''\
"""Near-minimax polynomials, constant term first. Written by tests/compiler/fit_maths.py.

Beside each is the fit's relative error in the function that it serves, before any rounding.
"""

from symgrad.ir.dtypes import DType
'''


@dataclass
class Problem:
    """Asks for p / q that minimises the greatest |weight * (p / q - target)| over `points`."""

    points: list
    target: Callable
    weight: Callable
    degree: int
    denominator_degree: int = 0


def chebyshev(low, high):
    angles = (mp.pi * (index + 0.5) / POINTS for index in range(POINTS))
    return [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]


def evaluate(polynomial, x):
    return mp.fsum(coefficient * x**power for power, coefficient in enumerate(polynomial))


def least_squares(rows, values, weights, scalar):
    """Rounds the unknowns to `scalar` one at a time, so that the rest make up for each."""
    columns = list(zip(*rows, strict=True))
    weighted = [[w * entry for w, entry in zip(weights, each, strict=True)] for each in columns]
    gram = mp.matrix([[mp.fdot(left, right) for right in columns] for left in weighted])
    moments = mp.matrix([mp.fdot(left, values) for left in weighted])
    if scalar is None:
        return list(mp.lu_solve(gram, moments))
    solution = []
    for index in range(len(columns)):
        solution.append(
            mp.mpf(float(scalar(mp.lu_solve(gram[index:, index:], moments[index:, 0])[0])))
        )
        moments -= gram[:, index] * solution[-1]
    return solution


def fit(problem, scalar):
    """Lawson's reweighted least squares on p - target * q, divided by the last round's q."""
    points = problem.points
    targets = [problem.target(x) for x in points]
    weights = [problem.weight(x) for x in points]
    # By rising power, so that the coefficients that matter most are rounded first.
    terms = sorted(
        [(power, "p") for power in range(problem.degree + 1)]
        + [(power, "q") for power in range(1, problem.denominator_degree + 1)]
    )
    rows = [
        [x**power * (1 if side == "p" else -target) for power, side in terms]
        for x, target in zip(points, targets, strict=True)
    ]
    emphasis, q = [1] * POINTS, [1]
    for turn in range(1, ROUNDS + 1):
        scales = [
            stress * (weight / evaluate(q, x)) ** 2
            for x, weight, stress in zip(points, weights, emphasis, strict=True)
        ]
        solution = least_squares(rows, targets, scales, scalar if turn == ROUNDS else None)
        p = [value for value, (_, side) in zip(solution, terms, strict=True) if side == "p"]
        q = [1] + [value for value, (_, side) in zip(solution, terms, strict=True) if side == "q"]
        errors = [
            abs(weight * (evaluate(p, x) / evaluate(q, x) - target))
            for x, target, weight in zip(points, targets, weights, strict=True)
        ]
        if turn > 3:  # q has settled
            emphasis = [old * mp.sqrt(error) for old, error in zip(emphasis, errors, strict=True)]
    return p, q, max(errors)


def exp(degree, relative_to=mp.exp):
    """exp(r) = 1 + r + r**2 p(r)"""
    reach = mp.log(2) / 2 * 1.001
    return Problem(
        chebyshev(-reach, reach),
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / relative_to(r),
        degree,
    )


def expm1(degree):
    """expm1(r) = r + r**2 p(r)"""
    return exp(degree, relative_to=mp.expm1)


def odd_series(function, reach, known, power, degree):
    """Fits function(x) = known(x) + x**power p(x**2)."""
    return Problem(
        chebyshev(0, reach**2),
        lambda z: (function(mp.sqrt(z)) - known(mp.sqrt(z))) / mp.sqrt(z) ** power,
        lambda z: mp.sqrt(z) ** power / function(mp.sqrt(z)),
        degree,
    )


def tanh(degree):
    """tanh(x) = x + x**3 p(x**2)"""
    return odd_series(mp.tanh, TANH_SERIES_LIMIT, lambda x: x, 3, degree)


def erf(degree):
    """erf(x) = x + x p(x**2)"""
    return odd_series(mp.erf, ERF_SERIES_LIMIT, lambda x: x, 1, degree)


def log_erfc(degree, dtype):
    """log(erfc(1 + t)) = p(t)"""
    return Problem(
        chebyshev(0, ERF_SATURATION[dtype] - ERF_SERIES_LIMIT),
        lambda t: mp.log(mp.erfc(ERF_SERIES_LIMIT + t)),
        lambda t: mp.erfc(ERF_SERIES_LIMIT + t) / mp.erf(ERF_SERIES_LIMIT + t),
        degree,
    )


def twice_atanh(known, power, degree):
    return odd_series(lambda s: 2 * mp.atanh(s), 3 - mp.sqrt(8), known, power, degree)


def log(degree):
    """2 atanh(s) = 2 s + s**3 p(s**2)"""
    return twice_atanh(lambda s: 2 * s, 3, degree)


def extended_log(degree):
    """2 atanh(s) = 2 s + 2 s**3 / 3 + s**5 p(s**2)"""
    return twice_atanh(lambda s: 2 * s + 2 * s**3 / 3, 5, degree)


def erfc(degree, underflow):
    """erfc(a) = exp(-a**2) / (1 + a (slope + p(a) / q(a)))"""

    def scaled(a):
        return mp.erfc(a) * mp.exp(a**2)

    return Problem(
        [2 * t / (1 - t) for t in chebyshev(0, underflow / (underflow + 2))],
        lambda a: (1 / scaled(a) - 1) / a - ERFC_SLOPE,
        lambda a: a * scaled(a),
        degree,
        degree,
    )


def sin(degree):
    """sin(r) = r + r**3 p(r**2)"""
    return odd_series(mp.sin, ANGLE_REACH, lambda r: r, 3, degree)


def cos(degree):
    """cos(r) = 1 - r**2 / 2 + r**4 p(r**2)"""
    return odd_series(mp.cos, ANGLE_REACH, lambda r: 1 - r**2 / 2, 4, degree)


def arctan(degree):
    """arctan(t) = t + t**3 p(t**2)"""
    return odd_series(mp.atan, 1, lambda t: t, 3, degree)


def gamma_correction(function, zeros, degree):
    """Fits function(1 + t) = p(t) / q(t), times t - zero for each of `zeros`."""

    def target(t):
        return function(1 + t) / mp.fprod(t - zero for zero in zeros)

    return Problem(chebyshev(0, SERIES_START), target, lambda t: 1 / target(t), degree, degree)


def lgamma(degree):
    """lgamma(1 + t) = t (t - 1) p(t) / q(t)"""
    return gamma_correction(mp.loggamma, [0, 1], degree)


def digamma(degree):
    """digamma(1 + t) = (t - root) p(t) / q(t)"""
    return gamma_correction(mp.digamma, [mp.findroot(mp.digamma, 1.5) - 1], degree)


def erfcx_excess(degree):
    """erfcx(x) = 1 / (sqrt(pi) (x + p(x) / q(x)))"""

    @functools.cache
    def target(x):
        return 1 / (mp.sqrt(mp.pi) * mp.erfc(x) * mp.exp(x * x)) - x

    points = [3 * t / (1 - t) for t in chebyshev(0, 1)]
    return Problem(points, target, lambda x: 1 / target(x), degree, degree + 1)


@functools.cache
def erfcinv(log_tail):
    """Newton's method on log(erfc)."""
    with mp.workprec(120):
        x = mp.sqrt(-log_tail)
        for _ in range(7):
            tail = mp.erfc(x)
            x += (mp.log(tail) - log_tail) * tail * mp.exp(x * x) * mp.sqrt(mp.pi) / 2
        return x


def erfinv_centre(degree):
    """erfinv(y) = y (sqrt(pi) / 2 + w p(w) / q(w)), where w = -log(1 - y**2)"""

    def ratio(w):
        y = mp.sqrt(-mp.expm1(-w))
        return erfcinv(mp.log1p(-y)) / y

    tail = mp.exp(-(INVERSE_TAIL_START**2))
    return Problem(
        chebyshev(0, -mp.log(tail * (2 - tail))),
        lambda w: (ratio(w) - mp.sqrt(mp.pi) / 2) / w,
        lambda w: w / ratio(w),
        degree,
        degree,
    )


def erfinv_tail(degree, underflow):
    """erfcinv(c) = s + p(s - start) / q(s - start), where s = sqrt(-log(c))"""
    start = INVERSE_TAIL_START
    return Problem(
        [start * mp.expm1(u) for u in chebyshev(0, mp.log(underflow / start))],
        lambda t: erfcinv(-((start + t) ** 2)) - (start + t),
        lambda t: 1 / erfcinv(-((start + t) ** 2)),
        degree,
        degree,
    )


RECIPES = [  # with the arguments for float32 and for float64
    (exp, [4], [9]),
    (expm1, [5], [10]),
    (tanh, [4], [11]),
    (log, [2], [6]),
    (extended_log, [2], [6]),
    (erf, [6], [11]),
    (log_erfc, [6, DType.float32], [16, DType.float64]),
    (erfc, [4, 10.1], [10, 27.3]),
    (sin, [3], [6]),
    (cos, [2], [5]),
    (arctan, [8], [19]),
]
GAMMA_RECIPES = [(lgamma, [5], [11]), (digamma, [5], [10])]
NORMAL_RECIPES = [
    (erfcx_excess, [5], [11]),
    (erfinv_centre, [3], [7]),
    (erfinv_tail, [4, 10.2], [11, 27.3]),
]
MODULES = {
    coefficients: RECIPES,
    gamma_coefficients: GAMMA_RECIPES,
    normal_coefficients: NORMAL_RECIPES,
}


def table(name, formula, fits, side):
    lines = ["", f"# {formula}", f"{name}: dict[DType, tuple[float, ...]] = {{"]
    for scalar, fitted in fits.items():
        lines.append(f"    DType.{scalar.__name__}: (  # 2**{float(mp.log(fitted[2], 2)):.1f}")
        lines += [f"        {scalar(value)!s}," for value in fitted[side]]
        lines.append("    ),")
    return "\n".join([*lines, "}", ""])


def write(module, recipes):
    text = HEADER
    for recipe, single, double in recipes:
        arguments = {np.float32: single, np.float64: double}
        fits = {scalar: fit(recipe(*each), scalar) for scalar, each in arguments.items()}
        is_rational = len(fits[np.float32][1]) > 1
        for side, suffix in enumerate(["_NUMERATOR", "_DENOMINATOR"] if is_rational else [""]):
            text += table(recipe.__name__.upper() + suffix, recipe.__doc__, fits, side)
    Path(module.__file__).write_text(text)


def main():
    mp.mp.prec = 500
    for module, recipes in MODULES.items():
        if not sys.argv[1:] or module.__name__.rpartition(".")[2] in sys.argv[1:]:
            write(module, recipes)


if __name__ == "__main__":
    main()
