"""Outputs and gradients of a first call. `test_state.py` follows the state from call to call."""

import functools

import numpy as np

from symgrad import sym
from tests.operators.cases import ALL, Case, Error, Input, indices, positive


def batch_norm(x, gamma, beta, mean=None, var=None, axis=1, epsilon=1e-5, center=True, scale=True,
               training=False, output_stat=False):  # fmt: skip
    kept = np.atleast_1d(axis) % x.ndim
    others = tuple(a for a in range(x.ndim) if a not in kept)
    if training:
        mean, var = x.mean(others).reshape(gamma.shape), x.var(others).reshape(gamma.shape)
    aligned = [n if a in kept else 1 for a, n in enumerate(x.shape)]
    y = (x - mean.reshape(aligned)) / np.sqrt(var.reshape(aligned) + epsilon)
    y = y * (gamma.reshape(aligned) if scale else 1) + (beta.reshape(aligned) if center else 0)
    return (y, mean, var) if output_stat else y


def fused_batch_norm(*inputs, residual=0, **options):
    return np.maximum(batch_norm(*inputs, **options) + residual, 0)


def mean_subtraction(x, mean=None, count=None, base_axis=1, training=False):
    return x - (x.mean(tuple(range(x.ndim)[:base_axis])) if training else mean)


def parameter_like(symbol, role, init=0):
    """A parameter's dtype cannot wait for a call, so beside an undeclared input it is float64."""
    return sym.Variable(f"{symbol.name}_{role}", dtype=symbol.dtype or "float64", init=init)


class Training(Case):
    """Gives the operator new state, in the dtype of its first input."""

    def build(self, symbols):
        roles = {"moving_mean", "moving_var", "running_mean"} & {*self.op.signature.parameters}
        state = {role: parameter_like(symbols[0], role) for role in roles}
        return self.call(functools.partial(getattr(sym, self.name), **state), symbols)


class Assignment(Case):
    """Assigns the one input to a new parameter."""

    def build(self, symbols):
        return sym.assign(parameter_like(symbols[0], "dst"), symbols[0])


def _training(data, channels, operator="batch_norm", reference=batch_norm, **options):
    return Training(operator, reference, data, channels, channels, training=True, **options)


def _inference(data, channels, operator="batch_norm", reference=batch_norm, **options):
    return Case(operator, reference, data, *[channels] * 3, positive(*channels), **options)


_FUSED = {"operator": "fused_batch_norm", "reference": fused_batch_norm}

CASES = [
    _training((3, 5, 2, 3), (5,), output_stat=True),
    _training((7, 3), (3,), center=False, scale=False, epsilon=0.1),
    _training((3, 2, 3, 2), (1, 2, 1, 1), output_stat=True, static=True),
    _training((3, 5, 2), (3, 2), axis=(-1, 0)),
    _training((1, 3), (3,), epsilon=0.1),
    _inference((3, 5, 2), (5,), output_stat=True),
    _inference((3, 2, 5), (1, 1, 5), axis=-1, scale=False, static=True),
    _inference((0, 3), (3,), center=False),
    _training((5, 3, 2), (3,), residual=Input((5, 3, 2)), **_FUSED),
    _inference((5, 3), (3,), **_FUSED),
    Training("mean_subtraction", mean_subtraction, (5, 3, 2), training=True),
    Training("mean_subtraction", mean_subtraction, (2, 3, 5), base_axis=-1, training=True),
    Training("mean_subtraction", mean_subtraction, (3,), base_axis=0, training=True),
    Case("mean_subtraction", mean_subtraction, (5, 3), (3,), indices((1,), 0, 9)),
    *[Assignment("assign", lambda x: x, shape, dtypes=ALL) for shape in [(3, 5), (), (0, 2)]],
]

ERRORS = [
    Error("batch_norm", "must be equal", (2, 3, 4), (4,)),
    Error("batch_norm", "must be equal", (2, 3, 4), (3,), (1, 3, 1)),
    Error("batch_norm", "axis 1 is out of range", (2,)),
    Error("batch_norm", "epsilon must not be negative", (2, 3), epsilon=-1),
    Error("batch_norm", "momentum must lie between 0 and 1", (2, 3), momentum=1.5),
    Error("fused_batch_norm", "must be equal", (2, 3), residual=Input((3,))),
    Error("fused_batch_norm", "expected one of 'relu'", (2, 3), activation="tanh"),
    Error("mean_subtraction", "must be equal", (2, 3), (2,)),
    Error("mean_subtraction", "count must be an integer", (2, 3), (3,), (1,)),
    Error("mean_subtraction", "base_axis 3 is out of range", (2, 3), base_axis=3),
    Error("assign", "must be equal", (2, 3), (3,)),
    Error("assign", "must be equal", (3,), Input((3,), dtype="float64")),
]
