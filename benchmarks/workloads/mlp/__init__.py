"""A three-layer relu perceptron with softmax cross-entropy, trained by Adam."""

from itertools import pairwise

from benchmarks.data import labels, normal
from benchmarks.workloads import BATCHES, Adam, Problem, Work

ODD_SIZES = {"batch": 127, "inputs": 783, "hidden": 509, "narrow": 251, "classes": 11}


def problem(rng, batch=128, inputs=784, hidden=512, narrow=256, classes=10):
    layers = list(pairwise([inputs, hidden, narrow, classes]))
    weights = {}
    for i, (fan_in, fan_out) in enumerate(layers):
        weights[f"w{i}"] = normal(rng, fan_in, fan_out, scale=fan_in**-0.5)
        weights[f"b{i}"] = normal(rng, fan_out, scale=0.01)
    batches = [
        (normal(rng, batch, inputs), labels(rng, batch, classes=classes)) for _ in range(BATCHES)
    ]
    # Each layer has a forward product and two backward ones, but the batch needs no gradient.
    products = [2 * batch * fan_in * fan_out for fan_in, fan_out in layers]
    return Problem(weights, batches, Adam(), Work(3 * sum(products) - products[0]))
