import numpy as np
from scipy import special

from tests.operators.cases import NUMBERS, ODD, Case, Error, Input, mask, unary


def leaky_relu(x, alpha=0.25):
    return np.where(x > 0, x, alpha * x)


def elu(x, alpha=1.0):
    return np.where(x >= 0, x, alpha * np.expm1(x))


def hard_sigmoid(x, slope=0.2, offset=0.5):
    return np.clip(slope * x + offset, 0, 1)


def gated(x, gate):
    """With the limit at infinity in place of NaN."""
    return np.where(gate == 0, 0, x * gate)


def swish(x, beta=1.0):
    return gated(x, special.expit(beta * x))


def gelu(x, approximate=False):
    if approximate:
        return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
    return gated(x, special.ndtr(x))


def softmax(x, axis=-1):
    return special.softmax(x, axis)


def log_softmax(x, axis=-1):
    return special.log_softmax(x, axis)


def clip(x, a_min=None, a_max=None):
    return np.clip(x, a_min, a_max)


def lined_up(function):
    def reference(x, small, axis=1):
        return function(x, small.reshape(small.shape + (1,) * (len(x.shape[axis:]) - small.ndim)))

    return reference


CASES = [
    *unary("relu", lambda x: np.maximum(x, 0), dtypes=NUMBERS),
    *unary("leaky_relu", leaky_relu, dtypes=NUMBERS),
    Case("leaky_relu", leaky_relu, (19,), alpha=-1.5),
    *unary("elu", elu, dtypes=NUMBERS),
    Case("elu", elu, (19,), alpha=0.3),
    *unary("hard_sigmoid", hard_sigmoid, within=(-4, 4), dtypes=NUMBERS),
    Case("hard_sigmoid", hard_sigmoid, (19,), slope=0.7, offset=0.1),
    *unary("softsign", lambda x: x / (1 + abs(x)), dtypes=NUMBERS),
    *unary("softplus", lambda x: np.logaddexp(x, 0), dtypes=NUMBERS),
    *unary("log_sigmoid", special.log_expit, dtypes=NUMBERS),
    Case("gated", gated, ODD, ODD),
    *unary("swish", swish, dtypes=NUMBERS),
    Case("swish", swish, (19,), beta=-1.7),
    *unary("silu", swish),
    *unary("gelu", gelu, within=(-4, 4), dtypes=NUMBERS),
    *unary("gelu", gelu, within=(-4, 4), approximate=True),
    Case("softmax", softmax, ODD, dtypes=NUMBERS),
    *(Case("softmax", softmax, (3, 5, 7), axis=axis) for axis in (0, 1)),
    *(Case("softmax", softmax, shape) for shape in [(1,), (5, 1), (0, 3)]),
    Case("softmax", np.copy, (3, 0)),
    Case("log_softmax", log_softmax, ODD, dtypes=NUMBERS),
    *(Case("log_softmax", log_softmax, (3, 5, 7), axis=axis) for axis in (0, -2)),
    *(Case("log_softmax", log_softmax, shape) for shape in [(1,), (0, 3)]),
    Case("log_softmax", np.copy, (3, 0)),
    Case("clip", clip, ODD, Input((37,), (-1, 1)), Input((3, 1), (0, 2)), dtypes=NUMBERS),
    Case("clip", clip, ODD, 0, 1, dtypes=NUMBERS),
    Case("clip", clip, (19,), a_min=-0.5, dtypes=NUMBERS),
    Case("clip", clip, (), a_max=Input((19,))),
    Case("clip", clip, (19,), 1.0, -1.0),
    Case("clip", clip, (0,), -1, 1),
    Case("prelu", lined_up(leaky_relu), (3, 5, 7), (5,)),
    Case("prelu", lined_up(leaky_relu), ODD, (37,), axis=-1),
    Case("prelu", lined_up(leaky_relu), (0, 3), (3,)),
    Case("scale", lined_up(np.multiply), (2, 3, 5, 3), (3, 5), dtypes=NUMBERS),
    Case("scale", lined_up(np.multiply), (3, 5), (), axis=0),
    Case("bias_add", lined_up(np.add), (3, 5, 7), (5,), dtypes=NUMBERS),
    Case("bias_add", lined_up(np.add), (3, 5, 7), (1, 7), axis=-2),
    Case("bias_add", lined_up(np.add), (0, 5), (5,)),
]

ERRORS = [
    Error("relu", "needs numbers, not bool", mask(3)),
    Error("leaky_relu", "bad alpha", (3,), alpha="steep"),
    Error("gelu", "bad approximate", (3,), approximate="tanh"),
    Error("softmax", "axis 2 is out of range", (2, 3), axis=2),
    Error("softmax", "bad axis", (2, 3), axis=1.5),
    Error("log_softmax", "out of range for 0 axes", ()),
    Error("clip", "needs a_min, a_max or both", (3,)),
    Error("clip", "do not broadcast", (3,), (2,)),
    Error("prelu", "must be equal", (2, 3), (2,)),
    Error("scale", "does not fit", (2, 3), (3, 4)),
    Error("bias_add", "does not broadcast", (2, 3), (2,)),
]
