"""Draws of the No-U-Turn sampler for the eight-schools model, as four nested loops."""

import numpy as np

from benchmarks.scientific import leapfrog, select

REQUIRED = 8
STEP, DIVERGENCE = 0.2, 1000.0


def problem(rng, draws=500, depth=8):
    effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    momenta, directions = rng.standard_normal((draws, 10)), rng.choice([-1.0, 1.0], (draws, depth))
    chances = [np.log(rng.random((draws, count))) for count in (depth, 2**depth)]
    return effects, errors, momenta, directions, *chances


def program(xp, effects, errors, *noise):
    size, most_depth = noise[0].shape[1], noise[1].shape[1]

    def log_density(q):
        mean, log_scale, offsets = q[0], q[1], q[2:]
        scale = xp.exp(log_scale)
        prior = log_scale - xp.log1p((scale / 5) ** 2) - (mean / 5) ** 2 / 2
        return prior - xp.sum(offsets**2 + ((effects - mean - scale * offsets) / errors) ** 2) / 2

    def is_turning(first, last, total):
        return (xp.sum(first * total) <= 0) | (xp.sum(last * total) <= 0)

    def subtree(edge, h, leaves, energy, chances):
        """Adds `leaves` leapfrog steps to an edge. A stack holds where each open subtree began."""

        def add_leaf(state):
            n, _, edge, chosen, weight, total, top, firsts, totals = state
            q, p, gradient, value = leapfrog(xp, log_density, *edge, h)
            own = energy + value - xp.sum(p**2) / 2
            weight = xp.logaddexp(weight, own)
            chosen = select(xp, chances[leaves + n] < own - weight, (q, gradient, value), chosen)
            firsts, totals = xp.set_item(firsts, top, p), xp.set_item(totals, top, total)
            total = total + p

            def close(state):
                bits, top = state[0] >> 1, state[1] - 1
                return bits, top, state[2] | is_turning(firsts[top], p, total - totals[top])

            _, top, stop = xp.while_loop(lambda s: s[0] & 1 > 0, close, (n, top, own < -DIVERGENCE))
            return n + 1, stop, (q, p, gradient), chosen, weight, total, top + 1, firsts, totals

        stack, chosen = xp.zeros((most_depth + 1, size)), (edge[0], edge[2], energy)
        start = 0, False, edge, chosen, -np.inf, xp.zeros(size), 0, stack, stack
        return xp.while_loop(lambda s: (s[0] < leaves) & ~s[1], add_leaf, start)[1:6]

    def draw(current, noise):
        momentum, directions, merges, chances = noise
        energy = xp.sum(momentum**2) / 2 - current[2]

        def double(state):
            depth, _, left, right, chosen, weight, total = state
            is_forward = directions[depth] > 0
            edge, h = select(xp, is_forward, right, left), STEP * directions[depth]
            stop, edge, offered, added, more = subtree(edge, h, 1 << depth, energy, chances)
            chosen = select(xp, ~stop & (merges[depth] < added - weight), offered, chosen)
            left, right = select(xp, is_forward, left, edge), select(xp, is_forward, edge, right)
            stop = stop | is_turning(left[1], right[1], total + more)
            return depth + 1, stop, left, right, chosen, xp.logaddexp(weight, added), total + more

        edge = current[0], momentum, current[1]
        start = 0, False, edge, edge, current, 0.0, momentum
        chosen = xp.while_loop(lambda s: (s[0] < most_depth) & ~s[1], double, start)[4]
        return chosen, chosen[0]

    start = xp.zeros_like(noise[0][0])
    value, gradient = xp.value_and_grad(log_density)(start)
    return (xp.scan(draw, (start, gradient, value), noise)[1],)
