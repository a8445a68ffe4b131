import numpy as np

from tests.operators.cases import ODD, Case, Error, Input, positive


def moving_average(mean, sample, decay):
    return mean + (1 - decay) * (sample - mean)


def adam_change(mean, square, count, rate, beta1, beta2, eps):
    """As in Kingma and Ba's Algorithm 1."""
    return rate * (mean / (1 - beta1**count)) / (np.sqrt(square / (1 - beta2**count)) + eps)


def sparse_adam_change(mean, square, count, rate, beta1, beta2, eps):
    """As in the reordered form at the end of their section 2."""
    return rate * np.sqrt(1 - beta2**count) / (1 - beta1**count) * mean / (np.sqrt(square) + eps)


def on_used_rows(old, new, gradient, lazy):
    is_used = gradient.any(tuple(range(1, gradient.ndim)), keepdims=True)
    return np.where(is_used | (not lazy), new, old)


def adam(shape, beta1=0.9, rule=adam_change):
    count, rate = Input((), (1, 20), "int64"), positive()
    return Case(rule.__name__, rule, shape, positive(*shape), count, rate, beta1, 0.99, 1e-3)


SHAPES = [ODD, (), (0, 3)]

CASES = [
    *(Case("moving_average", moving_average, shape, shape, 0.9) for shape in SHAPES),
    *map(adam, SHAPES),
    adam((5,), beta1=0.0),
    adam(ODD, rule=sparse_adam_change),
    *(
        Case("on_used_rows", on_used_rows, x, x, x, lazy=lazy)
        for x in SHAPES
        for lazy in (False, True)
    ),
]
ERRORS = [
    Error("on_used_rows", "must be equal", (3,), (4,), (3,), lazy=True),
    Error("sparse_adam_change", "bad beta2", (3,), (3,), (), (), 0.9, 1.0, 1e-3),
    Error("moving_average", "do not broadcast", (3,), (4,), 0.9),
    Error("adam_change", "bad beta1", (3,), (3,), (), (), -9.0, 0.99, 1e-3),
    Error("adam_change", "expected a number", (3,), (3,), (), (), "0.9", 0.99, 1e-3),
]
