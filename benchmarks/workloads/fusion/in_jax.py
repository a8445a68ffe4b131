from jax import nn

from benchmarks.frameworks.with_jax import softmax_cross_entropy
from benchmarks.workloads.fusion import EPSILON


def loss(weights, x, t):
    h = x * weights["scale"] + weights["shift"]
    h = nn.standardize(h, epsilon=EPSILON) * weights["gamma"] + weights["beta"]
    return softmax_cross_entropy(nn.silu(nn.gelu(h, approximate=False)) + x, t)
