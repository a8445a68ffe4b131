import numpy as np

from tests.operators.cases import ALL, NUMBERS, ODD, Case, Error, Input, mask


def axes_of(x, axis, exclude):
    if axis is None:
        return tuple(range(x.ndim))
    listed = [a % x.ndim for a in np.atleast_1d(axis)]
    return tuple(a for a in range(x.ndim) if (a in listed) != exclude)


def reducing(function):
    def reference(x, axis=None, keepdims=False, exclude=False):
        return function(x, axis=axes_of(x, axis, exclude), keepdims=keepdims)

    return reference


def locating(function):
    """`function` over several axes, taken together in row-major order."""

    def reference(x, axis=None, keepdims=False, exclude=False, dtype="int64"):
        axes = axes_of(x, axis, exclude)
        moved = np.moveaxis(x, axes, range(len(axes)))
        found = function(moved.reshape(np.prod([x.shape[a] for a in axes], dtype=int), -1), 0)
        return found.reshape(np.sum(x, axes, keepdims=keepdims).shape).astype(dtype)

    return reference


def mean(x, axis, keepdims):
    return np.sum(x, axis, float, keepdims=keepdims) / np.prod([x.shape[a] for a in axis])


def logsumexp(x, axis, keepdims):
    return np.log(np.sum(np.exp(x), axis, keepdims=keepdims))


def keeping(function):
    return lambda x, axes: function.reduce(x, axes, x.dtype, keepdims=True)


def collapse_sum(x, like):
    total = np.zeros(like.shape, x.dtype)
    homes = np.broadcast_to(np.arange(like.size).reshape(like.shape), x.shape)
    np.add.at(total.reshape(-1), homes.ravel(), x.ravel())
    return total


def recurrence(factor, addend, axis):
    out = np.moveaxis(addend.copy(), axis, 0)
    for i in range(1, len(out)):
        out[i] += out[i - 1] * np.take(factor, i, axis)
    return np.moveaxis(out, 0, axis)


def over_every_kind_of_axis(operator, reference, within=None, dtypes=ALL):
    cube = Input((3, 5, 7), within)
    return [
        Case(operator, reference, Input(ODD, within), axis=1, dtypes=dtypes),
        Case(operator, reference, cube, dtypes=dtypes),
        Case(operator, reference, cube, axis=0, dtypes=dtypes),
        Case(operator, reference, cube, axis=(-1, 0), keepdims=True),
        Case(operator, reference, Input((5, 1), within), axis=1),
        Case(operator, reference, Input((5,), within), axis=()),
        Case(operator, reference, Input((), within), dtypes=dtypes),
        Case(operator, reference, (0, 3), axis=1),
    ]


_NEAR_ONE = (0.7, 1.3)
_TOTALS = {"sum": reducing(np.sum), "prod": reducing(np.prod), "mean": reducing(mean)}
_EXTREMES = {
    "max": reducing(np.max),
    "min": reducing(np.min),
    "argmax": locating(np.argmax),
    "argmin": locating(np.argmin),
}


def with_index(name):
    return lambda x, with_index, **how: [_EXTREMES[n](x, **how) for n in (name, f"arg{name}")]


CASES = [
    *over_every_kind_of_axis("sum", _TOTALS["sum"]),
    *over_every_kind_of_axis("mean", _TOTALS["mean"]),
    *over_every_kind_of_axis("prod", _TOTALS["prod"], within=_NEAR_ONE),
    Case("prod", np.prod, (7, 3), axis=1, dtypes=NUMBERS),
    *(Case(*pair, (3, 0), axis=1, dtypes=ALL, slope_of=_TOTALS["sum"]) for pair in _TOTALS.items()),
    *(case for pair in _EXTREMES.items() for case in over_every_kind_of_axis(*pair)),
    *(Case(*pair, (3, 2, 2), axis=1, exclude=True) for pair in (_TOTALS | _EXTREMES).items()),
    Case("max", with_index("max"), (3, 5, 7), axis=(0, 2), with_index=True, dtypes=ALL),
    Case("min", with_index("min"), ODD, axis=0, keepdims=True, with_index=True),
    Case("min", lambda x, only_index: np.argmin(x), ODD, only_index=True),
    Case("argmax", _EXTREMES["argmax"], ODD, axis=1, dtype="uint8"),
    *over_every_kind_of_axis("logsumexp", reducing(logsumexp), dtypes=NUMBERS),
    Case("logsumexp", reducing(logsumexp), (3, 0), axis=1, slope_of=_TOTALS["sum"]),
    Case("collapse_sum", collapse_sum, (3, 5, 7), (5, 1), dtypes=NUMBERS),
    *(Case("collapse_sum", collapse_sum, (3, 5), like) for like in [(), (3, 5), (1, 1), (5,)]),
    Case("collapse_sum", collapse_sum, (1, 5), (5,)),
    Case("collapse_sum", collapse_sum, (0, 5), (1, 5)),
    Case("reduce_sum", keeping(np.add), ODD, axes=(1,), dtypes=NUMBERS),
    Case("reduce_prod", keeping(np.multiply), ODD, axes=(0,), dtypes=NUMBERS),
    Case("reduce_max", keeping(np.maximum), ODD, axes=(1,), dtypes=ALL),
    Case("reduce_min", keeping(np.minimum), ODD, axes=(0, 1), dtypes=ALL),
    Case("exp_shift", keeping(np.maximum), ODD, axes=(1,), slope_of=lambda x, axes: 0 * x[:, :1]),
    *(Case("cumsum", np.cumsum, ODD, axis=axis, dtypes=ALL) for axis in (1, None, -2)),
    *(Case("cumsum", np.cumsum, shape) for shape in [(), (0, 3)]),
    *(Case("cumprod", np.cumprod, Input(ODD, _NEAR_ONE), axis=axis) for axis in (1, None, -2)),
    Case("cumprod", np.cumprod, (3, 5, 7), axis=1, dtypes=ALL),
    *(Case("cumprod", np.cumprod, shape) for shape in [(), (0, 3)]),
    Case("running_sum", lambda x, axis: x.cumsum(axis, x.dtype), ODD, axis=1, dtypes=NUMBERS),
    Case("running_product", lambda x, axis: x.cumprod(axis, x.dtype), ODD, axis=0, dtypes=NUMBERS),
    Case("recurrence", recurrence, Input(ODD, (-1, 1)), ODD, axis=1, dtypes=NUMBERS),
    Case("recurrence", recurrence, ODD, ODD, axis=0),
]

ERRORS = [
    Error("sum", "axis 2 is out of range", (2, 3), axis=2),
    Error("mean", "name one axis twice", (2, 3), axis=(1, -1)),
    Error("prod", "bad axis", (2, 3), axis="rows"),
    Error("sum", "bad keepdims", (2, 3), keepdims=None),
    Error("max", "an empty axis has no extreme", (2, 0), axis=1),
    Error("argmin", "an empty axis has no extreme", (0,)),
    Error("argmax", "128 does not fit int8", (3, 43), dtype="int8"),
    Error("argmax", "not a bool", (2,), dtype="bool"),
    Error("collapse_sum", "does not broadcast", (3,), (2, 3)),
    Error("cumsum", "out of range", mask(3), axis=1),
]
