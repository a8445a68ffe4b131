"""Pairs our weights with a peer's by value, as exporters drop names, and compares gradients."""

from typing import NamedTuple

import numpy as np

ROUNDING = 1e-5  # of a weight's largest element: two folds of batch norm differ by less
GLANCE = 16  # elements, which rule out nearly every wrong pair
LEAST_GRADIENT = 1e-3  # of the median weight's


class Match(NamedTuple):
    """The peer's weight that one of the file's is a copy of."""

    name: str
    is_transposed: bool


class Unmatched(Exception):
    pass


def match_by_value(ours, theirs):
    """Maps each name in `ours` to a `Match`. Both are dicts of arrays, and all must pair off.

    A weight of theirs may have several copies in ours, as when an exporter transposes a tied one.
    """
    matches, problems = {}, []
    for name, weight in ours.items():
        found = [
            Match(other, is_transposed)
            for other, value in theirs.items()
            for is_transposed in ((False, True) if value.ndim == 2 else (False,))
            if _are_same(weight, value.T if is_transposed else value)
        ]
        if len(found) == 1:
            matches[name] = found[0]
        else:
            problems.append(f"{name} is trainable, and equals {len(found)} of the peer's weights")
    matched = {match.name for match in matches.values()}
    problems += [f"no trainable weight equals {name}" for name in theirs if name not in matched]
    if problems:
        raise Unmatched("\n".join(problems))
    return matches


def in_peers_terms(gradients, matches):
    """Our gradients under the peer's names and in its layout. Those of copies add up."""
    totals = {}
    for name, (other, is_transposed) in matches.items():
        gradient = gradients[name].T if is_transposed else gradients[name]
        totals[other] = totals.get(other, 0) + gradient
    return totals


def gradient_errors(actual, expected):
    """Each weight's error, relative to its expected gradient in the Euclidean norm.

    A gradient that is zero in exact arithmetic, as that of attention's key bias, has only rounding
    to show. So none counts as less than a share of the median one.
    """
    norms = {name: np.linalg.norm(gradient) for name, gradient in expected.items()}
    least = LEAST_GRADIENT * np.median(list(norms.values()))
    errors = {
        name: np.linalg.norm(actual[name] - expected[name]) / max(norm, least)
        for name, norm in norms.items()
    }
    return {name: np.inf if np.isnan(error) else error for name, error in errors.items()}


def _are_same(a, b):
    def are_close(x, y):
        return np.max(abs(x - y)) <= ROUNDING * np.max(abs(y))

    return a.shape == b.shape and are_close(a.flat[:GLANCE], b.flat[:GLANCE]) and are_close(a, b)
