"""Three convolutions with batch norm, max pooling and a skip connection, trained by SGD."""

from benchmarks.data import labels, normal
from benchmarks.workloads import BATCHES, SGD, Problem, Work

EPSILON = 1e-5
ODD_SIZES = {"batch": 31, "side": 31, "narrow": 33, "wide": 61, "classes": 11}


def problem(rng, batch=32, side=32, colours=3, narrow=32, wide=64, classes=10):
    layers = [(colours, narrow, side), (narrow, wide, side // 2), (wide, wide, side // 2)]
    weights = {}
    for i, (inputs, outputs, _) in enumerate(layers):
        weights[f"w{i}"] = normal(rng, outputs, inputs, 3, 3, scale=(9 * inputs) ** -0.5)
        weights[f"gamma{i}"] = normal(rng, outputs, mean=1.0, scale=0.1)
        weights[f"beta{i}"] = normal(rng, outputs, scale=0.1)
    weights["w"] = normal(rng, wide, classes, scale=wide**-0.5)
    weights["b"] = normal(rng, classes, scale=0.01)
    batches = [
        (normal(rng, batch, colours, side, side), labels(rng, batch, classes=classes))
        for _ in range(BATCHES)
    ]
    # Each layer has a forward product and two backward ones, but the batch needs no gradient.
    products = [2 * batch * n * n * 9 * inputs * outputs for inputs, outputs, n in layers]
    products.append(2 * batch * wide * classes)
    return Problem(weights, batches, SGD(0.05), Work(3 * sum(products) - products[0]))
