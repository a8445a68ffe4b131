"""The optimisers as plain arithmetic, for peers whose compilers fuse it into the step."""

import numpy as np

from benchmarks.workloads import SGD


def first_state(optimizer, weight):
    """The weight, followed by the optimiser's state for it."""
    moments = 0 if isinstance(optimizer, SGD) else 2
    return [weight.copy(), *(np.zeros_like(weight) for _ in range(moments))]


def next_state(optimizer, state, gradient, count, sqrt):
    """`count` is the number of this step, from 1."""
    if isinstance(optimizer, SGD):
        return [state[0] - optimizer.lr * gradient]
    (lr, beta1, beta2, eps), (weight, mean, square) = optimizer, state
    mean = beta1 * mean + (1 - beta1) * gradient
    square = beta2 * square + (1 - beta2) * (gradient * gradient)
    # The corrections go into two scalars, which leaves one root and one division an element.
    root = sqrt(1 - beta2**count)
    rate = lr * root / (1 - beta1**count)
    return [weight - rate * mean / (sqrt(square) + eps * root), mean, square]
