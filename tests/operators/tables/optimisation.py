import numpy as np

from tests.operators.cases import ODD, Case, Error, Input, positive


def moving_average(mean, sample, decay):
    return mean + (1 - decay) * (sample - mean)


def adam_change(mean, square, count, rate, beta1, beta2, eps):
    """As in Kingma and Ba's Algorithm 1."""
    return rate * (mean / (1 - beta1**count)) / (np.sqrt(square / (1 - beta2**count)) + eps)


def adam(shape, beta1=0.9):
    count, rate = Input((), (1, 20), "int64"), positive()
    return Case("adam_change", adam_change, shape, positive(*shape), count, rate, beta1, 0.99, 1e-3)


SHAPES = [ODD, (), (0, 3)]

CASES = [
    *(Case("moving_average", moving_average, shape, shape, 0.9) for shape in SHAPES),
    *map(adam, SHAPES),
    adam((5,), beta1=0.0),
]
ERRORS = [
    Error("moving_average", "do not broadcast", (3,), (4,), 0.9),
    Error("adam_change", "bad beta1", (3,), (3,), (), (), -9.0, 0.99, 1e-3),
    Error("adam_change", "expected a number", (3,), (3,), (), (), "0.9", 0.99, 1e-3),
]
