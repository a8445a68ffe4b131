import numpy as np

import symgrad as sg
from symgrad import sym
from tests.operators.cases import ALL, Case, Error, Input, Traced, indices, mask


def smoothing(xs, start, rate):
    return sym.scan(lambda level, x: (level + rate * (x - level), level * x), start, xs)


def smoothing_reference(xs, level, rate):
    ys = np.empty_like(xs)
    for row, x in enumerate(xs):
        level, ys[row] = level + rate * (x - level), level * x
    return level, ys


def choice(pred, x, y):
    return sym.cond(pred, lambda: x * y, lambda: sym.exp(x))


def powers(x, count, limit=None):
    state = sym.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, s[1] * x), (0, x), limit)
    return state[1]


def counted(x, count):
    return sym.while_loop(lambda v: sym.sum(v) < count, lambda v: v + 1, x)


def counted_reference(x, count):
    while x.sum() < count:
        x = x + 1
    return x


CASES = [
    *(
        Traced(name, smoothing, smoothing_reference, (trips, 5), (5,), ())
        for name, trips in [("scan", 3), ("scan", 0), ("loop", 4)]
    ),
    *(
        Traced(name, choice, lambda p, x, y: x * y if p else np.exp(x), pred, (3, 5), (5,))
        for name in ("cond", "branch")
        for pred in (indices((), 0, 0), indices((), 1, 2), mask())
    ),
    Traced("while_loop", counted, counted_reference, (5,), Input((), (20, 50)), dtypes=["int32"]),
    Traced("while_loop", powers, lambda x, count: x ** (1 + count), (5,), indices((), 2, 4)),
    Traced(
        "sweeps",
        lambda x, count: 2 * x + sg.grad(powers(x, count), x),
        lambda x, count: 2 * x + (1 + count) * x**count,
        (5,),
        indices((), 2, 4),
    ),
    *(
        Traced(
            "jacobian",
            lambda w, x: sg.jacobian(sym.sin(w @ x), x),
            lambda w, x: np.cos(w @ x)[:, None] * w,
            (rows, 3),
            (3,),
        )
        for rows in (5, 2, 0)
    ),
    Traced(
        "root",
        lambda y: sg.root(lambda x: sym.sinh(x) - y, sym.zeros_like(y)),
        np.arcsinh,
        (3,),
        dtypes=["float64"],
    ),
    Traced(
        "bounded_while_loop",
        lambda x, count: powers(x, count, 3),
        lambda x, count: x ** (1 + min(count, 3)),
        (5,),
        indices((), 2, 4),
    ),
    *(
        Traced(
            "vmap",
            lambda xs, w: sg.vmap(lambda x: sym.tanh(w @ x))(xs),
            lambda xs, w: np.tanh(xs @ w.T),
            (size, 5),
            (3, 5),
        )
        for size in (7, 0)
    ),
    Traced(
        "custom_gradient",
        lambda x: sym.custom_gradient(sym.floor(x), x, lambda g: g * sym.exp(x)),
        np.floor,
        (3, 5),
        slope_of=np.exp,
    ),
    Traced(
        "checkpoint",
        sg.checkpoint(lambda x, w: sym.tanh(x * w) * x),
        lambda x, w: np.tanh(x * w) * x,
        (3, 5),
        (5,),
    ),
    Case("milestone", lambda x, y: np.array(True), (3, 5), (2,), dtypes=ALL),
    Case("barrier", lambda x, after: x, (3, 5), mask(), dtypes=ALL),
    Case("moveaxis", np.moveaxis, (2, 3, 5), 0, -1, dtypes=ALL),
    Case("moveaxis", np.moveaxis, (2, 0, 5), 2, 1),
    Case("basis", lambda x: np.eye(x.size).reshape(x.size, *x.shape), (3, 5)),
    Case("basis", lambda x: np.ones(1), ()),
    Case("unflatten_rows", lambda x, like: x.reshape(like.shape + x.shape[1:]), (6, 5), (2, 3)),
    Case("checked", lambda x, holds, reason: x, (3, 37), indices((37,), 1, 2), "no", dtypes=ALL),
]

ERRORS = [Error("moveaxis", "out of range", (2, 3), 2, 0)]
