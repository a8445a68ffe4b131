import numpy as np

from tests.operators.cases import Case, Error
from tests.operators.tables.patches import windows_of


def avg_pool_nd(x, pool_size, count_include_pad=False, divisor=None, **window):
    found, is_data = (windows_of(data, pool_size, **window) for data in (x, np.ones_like(x)))
    if divisor or not count_include_pad:
        return found.sum(2) / (divisor or np.maximum(is_data.sum(2), 1))
    if window.get("ceil_mode") != "clip":
        return found.mean(2)
    padded = np.ones((1, 1, x.shape[2] + 2 * window["padding"]))
    sizes = windows_of(padded, pool_size, **window | {"padding": 0}).sum(2)
    return found.sum(2) / sizes[..., : found.shape[-1]]


def max_pool_nd(x, pool_size, **window):
    found, is_data = (windows_of(data, pool_size, **window) for data in (x, np.ones_like(x)))
    return np.where(is_data, found, -np.inf).max(2)


def lp_pool_nd(x, p, pool_size, **window):
    return (np.abs(windows_of(x, pool_size, **window)) ** p).sum(2) ** (1 / p)


_IMAGES, _LINES = (2, 2, 4, 5), (1, 2, 8)
_WINDOW = {"pool_size": 2, "strides": 2, "padding": 1, "dilation": 2, "ceil_mode": True}
_CLIPPED = {"strides": 2, "padding": 1, "ceil_mode": "clip"}

CASES = [
    Case("avg_pool_nd", avg_pool_nd, _IMAGES, pool_size=[2, 3], padding=1),
    Case("avg_pool_nd", avg_pool_nd, _LINES, **_WINDOW),
    Case("avg_pool_nd", avg_pool_nd, _LINES, count_include_pad=True, **_WINDOW),
    Case("avg_pool_nd", avg_pool_nd, (1, 1, 2, 3, 2), pool_size=2),
    Case("avg_pool_nd", avg_pool_nd, (1, 1, 3), pool_size=1, padding=1),
    Case("avg_pool_nd", avg_pool_nd, (0, 2, 3), pool_size=2),
    Case("avg_pool_nd", avg_pool_nd, _LINES, pool_size=3, count_include_pad=True, **_CLIPPED),
    Case("avg_pool_nd", avg_pool_nd, (1, 2, 5), pool_size=2, count_include_pad=True, **_CLIPPED),
    Case("avg_pool_nd", avg_pool_nd, _IMAGES, pool_size=3, strides=2, padding="same"),
    Case("avg_pool_nd", avg_pool_nd, _LINES, pool_size=3, padding=1, divisor=2),
    Case("max_pool_nd", max_pool_nd, _IMAGES, pool_size=2, dilation=(1, 2), padding="same"),
    Case("max_pool_nd", max_pool_nd, (1, 2, 5), pool_size=2, **_CLIPPED),
    Case("lp_pool_nd", lp_pool_nd, _IMAGES, p=2, pool_size=2, strides=2),
    *(Case("lp_pool_nd", lp_pool_nd, _LINES, p=p, pool_size=2, dilation=3) for p in (1, 3)),
    Case("lp_pool_nd", lp_pool_nd, (1, 2, 6), p=2, pool_size=3, strides=2, ceil_mode=True),
]

ERRORS = [
    Error("avg_pool_nd", "divisor cannot be 0", _LINES, pool_size=1, divisor=0),
    Error("avg_pool_nd", "bad ceil_mode", _LINES, pool_size=1, ceil_mode="up"),
    Error("avg_pool_nd", "at least one spatial axis", (2, 3), pool_size=1),
    Error("avg_pool_nd", "does not fit", _LINES, pool_size=3, dilation=4),
    Error("lp_pool_nd", "p must be positive", _LINES, p=0, pool_size=2),
]
