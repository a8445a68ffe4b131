import pytensor.tensor as pt

from benchmarks.frameworks.with_pytensor import softmax_cross_entropy


def loss(weights, x, t):
    def layer(i, h):
        return h @ weights[f"w{i}"] + weights[f"b{i}"]

    logits = layer(2, pt.maximum(layer(1, pt.maximum(layer(0, x), 0)), 0))
    return softmax_cross_entropy(logits, t)
