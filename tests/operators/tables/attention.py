import numpy as np
from scipy import special

from tests.operators.cases import Case, Error, Input, indices, mask


def weights(scores):
    return np.where(np.isneginf(scores), 0, special.softmax(scores, -1)) if scores.size else scores


def attention(q, k, v, mask=None, causal=False, scale=None):
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask)
    if causal:
        scores = scores + np.triu(np.full(scores.shape[-2:], -np.inf), 1)
    return weights(scores) @ v


def attend(*args, **kwargs):
    return Case("attention", attention, *args, **kwargs)


BLIND_SECOND_QUERY = np.array([[True, False, True], [False, False, False]])

CASES = [
    attend((2, 1, 5, 3), (2, 1, 19, 3), (2, 1, 19, 2), mask(2, 1, 1, 19), causal=True),
    attend((2, 3, 2), (2, 5, 2), (2, 5, 3)),
    attend((5, 2), (3, 2), (3, 1), causal=True, scale=0.3),
    attend((2, 2, 3, 2), (2, 1, 4, 2), (4, 3), (2, 3, 4)),
    attend((3, 2), (4, 2), (2, 4, 3), mask(2, 3, 4)),
    attend((2, 4), (3, 4), (3, 2), BLIND_SECOND_QUERY),
    attend((2, 4), (3, 4), (3, 2), np.where(BLIND_SECOND_QUERY, 0.5, -np.inf)),
    attend((2, 3), (0, 3), (0, 2)),
    attend((0, 2, 3), (0, 2, 3), (0, 2, 3), causal=True),
    Case("attention_weights", weights, (3, 19)),
]

ERRORS = [
    Error("attention", "an axis of positions", (3,), (2, 3), (2, 3)),
    Error("attention", "lengths 3 and 4", (2, 3), (2, 4), (2, 4)),
    Error("attention", "lengths 2 and 5", (2, 3), (2, 3), (5, 3)),
    Error("attention", "do not broadcast", (2, 2, 3), (3, 2, 3), (2, 3)),
    Error("attention", "does not broadcast", (2, 3), (4, 3), (4, 3), mask(4, 2)),
    Error("attention", "cast it", (2, 3), (4, 3), (4, 3), indices((2, 4), 0, 1)),
    Error("attention", "do not mix", (2, 3), (4, 3), (4, 3), Input((2, 4), dtype="float64")),
]
