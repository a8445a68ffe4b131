"""The optimisers' rules in plain NumPy, as their papers give them.

Each returns a function from a weight's name, value and gradient, and the rate, to its next value.
"""

from collections import defaultdict

import numpy as np


def _memory():
    return defaultdict(lambda: defaultdict(float))


def sgd(momentum=0, nesterov=False, weight_decay=0):
    memory = _memory()

    def move(name, w, g, lr):
        g = g + weight_decay * w
        velocity = memory[name]["v"] = momentum * memory[name]["v"] + g
        return w - lr * (g + momentum * velocity if nesterov else velocity)

    return move


def adam(beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0):
    memory = _memory()

    def move(name, w, g, lr):
        g, past = g + weight_decay * w, memory[name]
        past["t"] += 1
        past["m"] = beta1 * past["m"] + (1 - beta1) * g
        past["v"] = beta2 * past["v"] + (1 - beta2) * g**2
        mean, square = past["m"] / (1 - beta1 ** past["t"]), past["v"] / (1 - beta2 ** past["t"])
        return w - lr * mean / (np.sqrt(square) + eps)

    return move


def adamw(weight_decay=0.01, **settings):
    plain = adam(**settings)
    return lambda name, w, g, lr: plain(name, w * (1 - lr * weight_decay), g, lr)


def rmsprop(alpha=0.99, eps=1e-8, momentum=0, weight_decay=0):
    memory = _memory()

    def move(name, w, g, lr):
        g, past = g + weight_decay * w, memory[name]
        past["s"] = alpha * past["s"] + (1 - alpha) * g**2
        past["v"] = momentum * past["v"] + g / (np.sqrt(past["s"]) + eps)
        return w - lr * past["v"]

    return move


def adagrad(eps=1e-10, weight_decay=0):
    memory = _memory()

    def move(name, w, g, lr):
        g = g + weight_decay * w
        memory[name]["s"] += g**2
        return w - lr * g / (np.sqrt(memory[name]["s"]) + eps)

    return move
