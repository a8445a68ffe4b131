"""The first call. `test_quantised.py` follows later ones, and the weights' gradients."""

import functools
import math

import numpy as np
from scipy import signal

from symgrad import sym
from tests.operators.cases import Case, Error, Input
from tests.operators.tables.stateful import parameter_like


def exponent(magnitude):
    fraction, above = math.frexp(magnitude)
    return above - 1 + (fraction >= 0.75)


def powers_of_two(weight, num_bits):
    high = exponent(np.abs(weight).max()) if weight.any() else 0
    low = high + 1 - 2 ** (num_bits - 2)

    def quantised(w):
        if abs(w) < 2.0 ** (low - 1):
            return 0.0
        return math.copysign(2.0 ** min(max(exponent(abs(w)), low), high), w)

    return np.vectorize(quantised)(weight)


def convolved(x, weight, bias):
    sums = np.array([[signal.correlate(one, w, "valid", "direct")[0] for w in weight] for one in x])
    return sums + bias.reshape(-1, *[1] * (x.ndim - 2))


def binary_connect_conv(x, weight, bias, quantize_zero_to=1.0):
    return convolved(x, np.where(weight == 0, quantize_zero_to, np.sign(weight)), bias)


class Quantising(Case):
    """Gives the operator parameters for the weights that it mutates."""

    def __init__(self, *args, first, **kwargs):
        super().__init__(*args, **kwargs)
        self._first = first

    def build(self, symbols):
        state = {role: parameter_like(symbols[0], role, init) for role, init in self._first.items()}
        return self.call(functools.partial(getattr(sym, self.name), **state), symbols)


def _binary(data, weight, **options):
    inputs = data, Input(weight, (-2, 2), whole=True)
    options |= {"bias": Input(weight[:1]), "first": {"binary_weight": 0}}
    return Quantising("binary_connect_conv", binary_connect_conv, *inputs, **options)


def _inq(operator, plain, data, weight_shape, **options):
    weight = np.random.default_rng(0).normal(size=weight_shape).astype("float32")

    def reference(x, bias, inq_iterations=(), num_bits=4):
        is_fixed = np.full(weight_shape, inq_iterations == (0,))
        if inq_iterations == (0, 1):
            is_fixed = abs(weight) > np.sort(abs(weight), None)[(weight.size - 1) // 2]
        return plain(x, np.where(is_fixed, powers_of_two(weight, num_bits), weight), bias)

    options |= {"bias": Input(weight_shape[:1]), "first": {"weight": weight}}
    return Quantising(operator, reference, data, **options)


def _dense(x, weight, bias):
    return x @ weight.T + bias


CASES = [
    _binary((2, 3, 4, 5), (2, 3, 2, 3)),
    _binary((1, 2, 7), (3, 2, 3), quantize_zero_to=-1),
    _inq("inq_dense", _dense, (2, 7), (5, 7), inq_iterations=(0, 1)),
    _inq("inq_dense", _dense, (2, 7), (5, 7), inq_iterations=(0,), num_bits=2),
    _inq("inq_dense", _dense, (0, 7), (5, 7)),
    _inq("inq_conv", convolved, (2, 2, 4, 5), (3, 2, 2, 3), inq_iterations=(0, 1), num_bits=5),
]

ERRORS = [
    Error("binary_connect_conv", "must be equal", (1, 2, 5), (3, 2, 2), (3, 2, 3)),
    Error("inq_dense", "num_bits must be at least 2", (2, 3), units=2, num_bits=1),
    Error("inq_dense", "must be equal", (2, 3), (4, 3), (3, 4)),
    Error("inq_conv", "must not be negative", (1, 2, 5), (3, 2, 2), inq_iterations=(-1,)),
    Error("inq_conv", "expected one of 'largest_abs'", (1, 2, 5), selection_algorithm="least"),
]
