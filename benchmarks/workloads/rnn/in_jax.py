import jax.numpy as jnp
from jax import lax, nn


def loss(weights, xs, target):
    def step(state, x):
        h, c = state
        a, f, i, o = jnp.split(x + h @ weights["wr"], 4, axis=1)
        kept = nn.sigmoid(f + weights["peep_f"] * c) * c
        c = nn.sigmoid(i + weights["peep_i"] * c) * jnp.tanh(a) + kept
        return (nn.sigmoid(o + weights["peep_o"] * c) * jnp.tanh(c), c), None

    (h, _), _ = lax.scan(step, (jnp.zeros_like(target),) * 2, xs @ weights["w"] + weights["b"])
    return jnp.mean(jnp.square(h - target))
