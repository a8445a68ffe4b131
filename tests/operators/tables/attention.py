import numpy as np
from scipy import special

from symgrad.ir.registry import OPERATORS
from symgrad.symbol import apply
from tests.operators.cases import Case, Error, Input, Traced, indices, mask


def weights(scores):
    return np.where(np.isneginf(scores), 0, special.softmax(scores, -1)) if scores.size else scores


def attention(
    q, k, v, mask=None, causal=False, scale=None, grouped=False, offset=0, key_length=np.inf
):
    if grouped:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask)
    query, key = np.indices(scores.shape[-2:])
    offset, key_length = (np.asarray(x)[..., None, None] for x in (offset, key_length))
    is_seen = (key < key_length) & ((key - query <= offset) | (not causal))
    return weights(np.where(is_seen, scores, -np.inf)) @ v


def attend(*args, **kwargs):
    return Case("attention", attention, *args, **kwargs)


def built(name, *operands):
    return apply(OPERATORS[name], operands, {"causal": True})


def built_gradients(*operands):
    """The statistics must not be rounded to 16 bits on the way."""
    g, *qkv = (apply(OPERATORS["widen"], [x], {}) for x in operands)
    packed = built("fused_attention_gradient", g, built("fused_attention", *qkv), *qkv)
    return apply(OPERATORS["cast_like"], [packed, operands[0]], {})


def gradients(g, q, k, v):
    """Those of causal attention with one key head, flat and end to end."""
    p = attention(q, k, np.eye(k.shape[-2]), causal=True)
    dp = g @ v.mT
    ds = p * (dp - np.sum(p * dp, -1, keepdims=True)) / q.shape[-1] ** 0.5
    parts = ds @ k, np.sum(ds.mT @ q, 0), np.sum(p.mT @ g, 0)
    return np.concatenate([part.ravel() for part in parts])[None]


ONE_GROUP = (2, 5, 3), (1, 4, 3), (1, 4, 2)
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
    attend((2, 6, 3, 2), (2, 2, 4, 2), (1, 2, 4, 3), mask(6, 1, 4), grouped=True),
    attend((4, 1, 2), (2, 7, 2), (2, 7, 2), causal=True, grouped=True, offset=indices((), 0, 6)),
    attend((3, 2, 2), (3, 5, 2), (5, 3), key_length=indices((3,), -1, 6, "int32")),
    attend((3, 3, 2), (5, 2), (5, 3), causal=True, offset=indices((3,), -4, 6), key_length=4),
    Case("attention_weights", weights, (3, 19)),
    Case("flash_attention", attention, *ONE_GROUP, causal=True),
    Traced(
        "fused_attention",
        lambda *qkv: built("fused_attention", *qkv)[..., :-2],
        lambda *qkv: attention(*qkv, causal=True),
        *ONE_GROUP,
    ),
    Traced("fused_attention_gradient", built_gradients, gradients, (2, 5, 2), *ONE_GROUP),
]

ERRORS = [
    Error("attention", "an axis of positions", (3,), (2, 3), (2, 3)),
    Error("attention", "lengths 3 and 4", (2, 3), (2, 4), (2, 4)),
    Error("attention", "lengths 2 and 5", (2, 3), (2, 3), (5, 3)),
    Error("attention", "do not broadcast", (2, 2, 3), (3, 2, 3), (2, 3)),
    Error("attention", "does not broadcast", (2, 3), (4, 3), (4, 3), mask(4, 2)),
    Error("attention", "cast it", (2, 3), (4, 3), (4, 3), indices((2, 4), 0, 1)),
    Error("attention", "do not split among 2", (3, 2, 3), (2, 4, 3), (2, 4, 3), grouped=True),
    Error("attention", "an axis of heads", (3, 2, 3), (4, 3), (4, 3), grouped=True),
    Error("attention", "pass causal=True", (2, 3), (4, 3), (4, 3), offset=1),
    Error("attention", "holds integers", (2, 3), (4, 3), (4, 3), key_length=1.5),
    Error("attention", "does not broadcast", (2, 3), (4, 3), (4, 3), key_length=np.array([1, 2])),
    Error("attention", "less than 1", (2, 3), (4, 3), (4, 3), dropout=1),
    Error("fused_attention", "do not match", (2, 5, 3), (1, 4, 3), (1, 3, 2)),
    Error("fused_attention", "does not broadcast", *ONE_GROUP, length=indices((2, 1, 1), 0, 4)),
    Error("fused_attention", "seeds go with", *ONE_GROUP, dropout=0.5),
    Error("attention", "do not mix", (2, 3), (4, 3), (4, 3), Input((2, 4), dtype="float64")),
]
