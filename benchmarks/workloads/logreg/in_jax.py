import jax.numpy as jnp
from jax import nn

from benchmarks.workloads.logreg import L2


def loss(weights, x, t):
    w, b = weights["w"], weights["b"]
    z = x @ w + b
    return jnp.mean(nn.softplus(z) - t * z) + L2 * jnp.sum(w * w)
