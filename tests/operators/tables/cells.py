import numpy as np
from scipy.special import expit

from tests.operators.cases import Case, Error, Input


def zeros_if_missing(state, x, wr):
    return np.zeros((*x.shape[:-1], len(wr))) if state is None else state


def lstm_cell(x, h, c, w, wr, b=0, peephole=None):
    h, c = zeros_if_missing(h, x, wr), zeros_if_missing(c, x, wr)
    a, f, i, o = np.split(x @ w + h @ wr + b, 4, -1)
    pf, pi, po = (0, 0, 0) if peephole is None else np.split(peephole, 3)
    c = expit(i + pi * c) * np.tanh(a) + expit(f + pf * c) * c
    return expit(o + po * c) * np.tanh(c), c


def gru_cell(x, h, w, wr, b=0, br=0):
    h = zeros_if_missing(h, x, wr)
    (xz, xr, xn), (hz, hr, hn) = np.split(x @ w + b, 3, -1), np.split(h @ wr + br, 3, -1)
    z, r = expit(xz + hz), expit(xr + hr)
    return z * h + (1 - z) * np.tanh(xn + r * hn)


def slstm(c1, c2, x1, x2):
    (a1, i1, f1, o1), (a2, i2, f2, o2) = (
        np.moveaxis(x.reshape(len(x), c1.shape[1], 4, *x.shape[2:]), 2, 0) for x in (x1, x2)
    )
    c = np.tanh(a1) * expit(i1) + np.tanh(a2) * expit(i2) + expit(f1) * c1 + expit(f2) * c2
    return c, expit(o1 + o2) * np.tanh(c)


CASES = [
    Case("lstm_cell", lstm_cell, (3, 2), (3, 5), (3, 5), (2, 20), (5, 20), (20,), (15,)),
    Case("lstm_cell", lstm_cell, (3,), (2,), (2,), (3, 8), (2, 8)),
    Case("lstm_cell", lstm_cell, (2, 1, 3), None, None, (3, 8), (2, 8), peephole=Input((6,))),
    Case("lstm_cell", lstm_cell, (0, 3), (0, 2), None, (3, 8), (2, 8), (8,)),
    Case("gru_cell", gru_cell, (3, 2), (3, 5), (2, 15), (5, 15), (15,), (15,)),
    Case("gru_cell", gru_cell, (3,), (2,), (3, 6), (2, 6)),
    Case("gru_cell", gru_cell, (2, 3), None, (3, 6), (2, 6), br=Input((6,))),
    Case("gru_cell", gru_cell, (0, 3), (0, 2), (3, 6), (2, 6), (6,)),
    Case("slstm", slstm, (3, 5), (3, 5), (3, 20), (3, 20)),
    Case("slstm", slstm, (1, 2, 3), (1, 2, 3), (1, 8, 3), (1, 8, 3)),
    Case("slstm", slstm, (0, 2), (0, 2), (0, 8), (0, 8)),
]

ERRORS = [
    Error("lstm_cell", "does not split into 4 gates", (1, 3), None, None, (3, 6), (2, 6)),
    Error("lstm_cell", "must be equal", (1, 3), (1, 2), (1, 2), (4, 8), (2, 8)),
    Error("lstm_cell", "must be equal", (1, 3), (2, 2), (2, 2), (3, 8), (2, 8)),
    Error("lstm_cell", "must be equal", (1, 3), None, None, (3, 8), (2, 8), (8,), (8,)),
    Error("lstm_cell", "an axis of features", (), None, None, (3, 8), (2, 8)),
    Error("gru_cell", "lengths 2 and 3", (1, 3), None, (3, 9), (2, 9)),
    Error("gru_cell", "must be equal", (1, 3), None, (3, 6), (2, 6), (2,)),
    Error("gru_cell", "must be equal", (1, 3), None, (3,), (2, 6)),
    Error("slstm", "does not split into 4 gates", (1, 2), (1, 2), (1, 6), (1, 6)),
    Error("slstm", "must be equal", (1, 2), (1, 2), (1, 12), (1, 12)),
    Error("slstm", "a batch axis", (2,), (2,), (8,), (8,)),
]
