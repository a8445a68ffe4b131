"""Conjugate gradients on a sparse Laplacian, whose product is a gather and a segment sum."""

import numpy as np

REQUIRED = 1.5


def problem(rng, side=200, steps=200):
    cells = np.arange(side**2).reshape(side, side)
    pairs = [(cells[1:], cells[:-1]), (cells[:, 1:], cells[:, :-1])]
    pairs += [*(pair[::-1] for pair in pairs), (cells, cells)]
    rows, columns = (np.concatenate([pair[i].ravel() for pair in pairs]) for i in (0, 1))
    order = np.lexsort((columns, rows))
    rows, columns = rows[order], columns[order]
    values = np.where(rows == columns, 4.0, -1.0)
    return rows, columns, values, rng.standard_normal(side**2), np.arange(steps)


def program(xp, rows, columns, values, b, steps):
    def step(state, _):
        x, residual, direction, square = state
        product = xp.segment_sum(values * direction[columns], rows, len(b))
        length = square / (direction @ product)
        x, residual = x + length * direction, residual - length * product
        following = residual @ residual
        return (x, residual, residual + following / square * direction, following), None

    return xp.scan(step, (xp.zeros_like(b), b, b, b @ b), steps)[0][:1]
