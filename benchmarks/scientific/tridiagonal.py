"""Implicit diffusion by Thomas's tridiagonal algorithm, with the gradient for the conductivity."""


def problem(rng, cells=200, steps=100):
    return rng.uniform(0.5, 2, cells + 1), rng.random(cells), rng.random((steps, cells))


def program(xp, conductivity, start, readings):
    def eliminate(previous, row):
        below, middle, above, right = row
        pivot = middle - below * previous[0]
        reduced = above / pivot, (right - below * previous[1]) / pivot
        return reduced, reduced

    def substitute(following, row):
        x = row[1] - row[0] * following
        return x, x

    def misfit(k):
        def advance(u, reading):
            rows = xp.scan(eliminate, (0.0, 0.0), (-k[:-1], 1 + k[:-1] + k[1:], -k[1:], u))[1]
            u = xp.scan(substitute, 0.0, rows, reverse=True)[1]
            return u, xp.sum((u - reading) ** 2)

        return xp.sum(xp.scan(advance, start, readings)[1])

    return xp.value_and_grad(misfit)(conductivity)
