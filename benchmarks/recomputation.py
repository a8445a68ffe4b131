"""A training step of a deep residual MLP: as it is, in a third of its memory, and checkpointed."""

import functools
import math

from benchmarks.data import normal


def problem(rng, layers=32, batch=4096, width=256):
    weights = [normal(rng, width, width, scale=(width * layers) ** -0.5) for _ in range(layers)]
    return weights, normal(rng, batch, width), normal(rng, batch, width)


def training_graph(weights, x, t, checkpointed=False, rate=0.01):
    """The arguments of `compile`. A checkpoint takes the square root of the number of layers."""
    import symgrad as sg
    from symgrad import optim, sym

    def layers(h, numbers):
        for i in numbers:
            weight = sym.Variable(f"w{i}", init=weights[i])
            h = h + sym.relu(h @ weight + sym.Variable(f"b{i}", x.shape[1:], x.dtype, init=0.0))
        return h

    h, target = inputs = [sym.Variable(name, x.shape, x.dtype) for name in "xt"]
    numbers, run = range(len(weights)), math.isqrt(len(weights))
    for start in numbers[::run]:
        h = (sg.checkpoint(layers) if checkpointed else layers)(h, numbers[start : start + run])
    loss = sym.mean((h - target) ** 2)
    return {"outputs": loss, "inputs": inputs, "updates": optim.SGD(rate).updates(loss)}


def with_symgrad(weights, x, t, share=None, checkpointed=False):
    import symgrad as sg

    graph = training_graph(weights, x, t, checkpointed)
    limit = share and int(share * sg.compile(**graph).peak_memory())
    step = sg.compile(**graph, memory_limit=limit)
    return lambda: step(x, t)


VERSIONS = {
    ("symgrad", "no limit"): with_symgrad,
    ("symgrad", "a third of the memory"): functools.partial(with_symgrad, share=1 / 3),
    ("symgrad", "checkpoint"): functools.partial(with_symgrad, checkpointed=True),
}
