import math

import numpy as np

from tests.operators.cases import NUMBERS, Case, Error, Input, mask


def matmul(a, b, transpose_a=False, transpose_b=False):
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


def dense(x, weight, bias=0, units=None, use_bias=True, base_axis=-1, weight_layout="OI"):
    rows = x.reshape(*x.shape[:base_axis], math.prod(x.shape[base_axis:]))
    return np.tensordot(rows, weight, (-1, 0 if weight_layout == "IO" else -1)) + bias


# Small products become loops. These are large enough for the matrix kernels.
_LEFT, _RIGHT = (11, 13), (13, 19)
_STACKS = [((2, 3, 5), (5, 2)), ((3, 5), (2, 5, 2)), ((2, 2, 3), (2, 3, 2))]
_VECTORS = [((5,), (5,)), ((3, 5), (5,)), ((5,), (5, 3)), ((5,), (2, 5, 3)), ((2, 3, 5), (5,))]
_EMPTY = [((0, 3), (3, 2)), ((2, 0), (0, 3)), ((0,), (0,)), ((0, 2, 3), (0, 3, 2))]

CASES = [
    Case("contract", np.matmul, (2, *_LEFT), (2, *_RIGHT), dtypes=NUMBERS),
    Case("matmul", matmul, _LEFT, _RIGHT, dtypes=NUMBERS),
    Case("matmul", matmul, _LEFT[::-1], _RIGHT, transpose_a=True),
    Case("matmul", matmul, _LEFT, _RIGHT[::-1], transpose_b=True),
    Case("matmul", matmul, (2, 1, 5, 3), (3, 2, 5), transpose_a=True, transpose_b=True),
    *(Case("matmul", matmul, *shapes) for shapes in _STACKS + _VECTORS + _EMPTY),
    Case("matmul", matmul, Input((3, 5), dtype="int32"), (5, 2)),
    Case("matmul", matmul, (3, 2), np.array([[0.1, 2], [3, 4]])),
    Case("dot", np.dot, (2, 3, 5), (3, 5, 2), dtypes=NUMBERS),
    *(Case("dot", np.dot, *shapes) for shapes in [*_VECTORS, *_EMPTY, ((), (3,)), ((3, 2), ())]),
    Case("dense", dense, _LEFT, _RIGHT[::-1], (19,), dtypes=NUMBERS),
    Case("dense", dense, (2, 3, 5), (7, 5), units=7, use_bias=False),
    Case("dense", dense, (5,), (3, 5), (3,)),
    Case("dense", dense, (2, 3, 5), (15, 2), (2,), base_axis=1, weight_layout="IO"),
    Case("dense", dense, (2, 3), (2, 6), (2,), base_axis=0),
    Case("dense", dense, (3, 5), (5, 2, 3), (2, 3), units=(2, 3), weight_layout="IO"),
    Case("dense", dense, (3, 5), (2, 3, 5), (2, 3)),
    Case("dense", dense, (0, 5), (3, 5), (3,)),
    Case("dense", dense, (2, 0), (3, 0), (3,)),
]

ERRORS = [
    Error("matmul", "contracted axes have lengths 3 and 2", (2, 3), (2, 3)),
    Error("matmul", "do not broadcast", (2, 1, 1), (3, 1, 1)),
    Error("matmul", "a scalar is not a matrix", (), (3,)),
    Error("matmul", "do not mix", (2, 2), Input((2, 2), dtype="float64")),
    Error("matmul", "needs numbers, not bool", mask(2, 2), mask(2, 2)),
    Error("dot", "contracted axes have lengths 3 and 2", (3,), (2,)),
    Error("dense", "contracted axes have lengths 3 and 4", (2, 3), (5, 4), (5,)),
    Error("dense", "must be equal", (2, 3), (5, 3), (4,)),
    Error("dense", "must be equal", (2, 3), (5, 3), units=4),
    Error("dense", "units must not be negative", (2, 3), units=-1),
    Error("dense", "needs an axis of inputs and one of units", (2, 3), (3,)),
    Error("dense", "expected one of 'OI', 'IO'", (2, 3), units=4, weight_layout="oi"),
]
