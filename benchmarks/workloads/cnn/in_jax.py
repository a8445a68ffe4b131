import jax.numpy as jnp
from jax import lax, nn

from benchmarks.frameworks.with_jax import softmax_cross_entropy
from benchmarks.workloads.cnn import EPSILON


def loss(weights, x, t):
    def layer(i, h):
        layouts = ("NHWC", "OIHW", "NHWC")
        h = lax.conv_general_dilated(h, weights[f"w{i}"], (1, 1), "SAME", dimension_numbers=layouts)
        h = nn.standardize(h, (0, 1, 2), epsilon=EPSILON)
        return nn.relu(h * weights[f"gamma{i}"] + weights[f"beta{i}"])

    def pool(h):
        return lax.reduce_window(h, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    h = layer(1, pool(layer(0, x.transpose(0, 2, 3, 1))))
    h = pool(layer(2, h) + h)
    return softmax_cross_entropy(h.mean((1, 2)) @ weights["w"] + weights["b"], t)
