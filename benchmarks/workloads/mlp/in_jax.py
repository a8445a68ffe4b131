from jax import nn

from benchmarks.frameworks.with_jax import softmax_cross_entropy


def loss(weights, x, t):
    def layer(i, h):
        return h @ weights[f"w{i}"] + weights[f"b{i}"]

    logits = layer(2, nn.relu(layer(1, nn.relu(layer(0, x)))))
    return softmax_cross_entropy(logits, t)
