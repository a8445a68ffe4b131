"""PyTensor on its Numba back end, with static shapes and no argument checks."""

import numpy as np
import pytensor
import pytensor.link.numba.dispatch  # the first compilation would import it
import pytensor.tensor as pt

from benchmarks.frameworks.update import first_state, next_state
from benchmarks.workloads import SGD


def softmax_cross_entropy(logits, labels):
    return -pt.special.log_softmax(logits, axis=-1)[pt.arange(labels.shape[0]), labels].mean()


def training_step(loss, problem):
    optimizer = problem.optimizer
    states = {
        name: [pytensor.shared(x, shape=x.shape) for x in first_state(optimizer, value)]
        for name, value in problem.weights.items()
    }
    batch = [pt.tensor(dtype=x.dtype, shape=x.shape) for x in problem.batches[0]]
    weights = {name: state[0] for name, state in states.items()}
    value = loss(weights, *batch)
    gradients = pytensor.grad(value, list(weights.values()))

    count = pytensor.shared(np.float32(1))
    updates = [] if isinstance(optimizer, SGD) else [(count, count + 1)]
    for state, gradient in zip(states.values(), gradients, strict=True):
        updates += zip(state, next_state(optimizer, state, gradient, count, pt.sqrt), strict=True)
    step = pytensor.function(batch, value, updates=updates, mode="NUMBA", trust_input=True)
    return lambda *arrays: float(step(*arrays))
