"""Checks a float64 scalar's gradient against finite differences, along a random direction."""

from collections import Counter
from unittest import mock

import numpy as np

import symgrad as sg
from symgrad.ir.primitives import Primitive
from tests.fuzz.oracle import Mismatch

_STEPS = (1e-5, 1e-6, 1e-7, 1e-8)
_AGREEMENT = 1e-6  # of the sum of the magnitudes of the derivative's terms
_ROUNDING = 2**-48
_STAIRCASES = {"floor", "ceil", "trunc", "round", "floor_divide"}


def check_gradient(given, loss):
    """A gradient is wrong if no step confirms it, and two steps clear of any kink deny it."""
    used = loss.list_input_names()
    arrays = {k: x for k, x in (given.arguments | given.parameters).items() if k in used}
    varied = [name for name, x in arrays.items() if x.dtype == np.float64 and x.size]
    if not varied:
        return Counter()
    gradients = sg.grad(loss, [given.variables[name] for name in varied], allow_unused=True)
    sg.seed(0)
    forward = sg.compile(loss, target="numpy")
    backward = sg.compile([loss, *gradients], target="numpy")
    point = dict(forward.params) | arrays  # with the streams, so that every call draws alike
    centre, *slopes = backward(**point)
    random = np.random.default_rng(0)
    direction = {name: random.uniform(-1, 1, arrays[name].shape) for name in varied}
    terms = np.concatenate(
        [(g * direction[x]).ravel() for g, x in zip(slopes, varied, strict=True)]
    )
    claimed, scale = terms.sum(), np.abs(terms).sum()

    def at(step):
        return forward(**point | {name: point[name] + step * direction[name] for name in varied})

    denials = []
    for step in _STEPS if np.isfinite(centre) and np.isfinite(scale) else ():
        values = np.array([at(-2 * step), at(-step), centre, at(step), at(2 * step)])
        secants = np.diff(values) / step
        estimate = (7 * (secants[1] + secants[2]) - secants[0] - secants[3]) / 12
        # On a smooth curve the secants change evenly. A kink, a jump or rounding breaks that.
        doubt = 4 * np.abs(np.diff(secants, 2)).max() + _ROUNDING * abs(centre) / step
        error = abs(estimate - claimed)
        if error <= _AGREEMENT * scale + doubt and doubt <= 1e-4 * max(scale, 1e-3):
            return Counter(["gradients"])
        disagrees = error > _AGREEMENT * max(scale, 1) + 16 * doubt
        if disagrees and _stairs(at, -2 * step) == _stairs(at, 2 * step):
            denials.append(estimate)
    if len(denials) > 1 and np.isclose(denials[0], denials[1], rtol=1e-2):
        raise Mismatch(f"the gradient gives a slope of {claimed}, and differences {denials[0]}")
    return Counter(["gradients", "gradients skipped"])


def _stairs(function, step):
    """A call's roundings to whole numbers. Many stairs within a step would pass for a slope."""
    found, exact = [], Primitive.evaluate

    def evaluate(op, node, operands):
        result = exact(op, node, operands)
        if op.name in _STAIRCASES or (op.name == "cast" and node.out.dtype.is_integer):
            found.append(result.tobytes())
        elif op.name == "mod":
            found.append(np.floor_divide(*operands).tobytes())
        return result

    with mock.patch.object(Primitive, "evaluate", evaluate):
        function(step)
    return found
