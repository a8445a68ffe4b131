import jax.numpy as jnp
from jax import nn

from benchmarks.frameworks.with_jax import softmax_cross_entropy
from benchmarks.workloads.transformer import BLOCKS, EPSILON


def loss(weights, tokens, targets):
    def dense(name, h):
        return h @ weights[f"{name}_w"] + weights[f"{name}_b"].ravel()

    def normed_dense(name, h):
        gamma, beta = weights[f"{name}_gamma"], weights[f"{name}_beta"]
        return dense(name, nn.standardize(h, epsilon=EPSILON) * gamma + beta)

    h = (weights["tokens"][tokens] + weights["positions"]).reshape(tokens.size, -1)
    for i in range(BLOCKS):
        qkv = normed_dense(f"qkv{i}", h).reshape(*tokens.shape, *weights[f"qkv{i}_b"].shape)
        heads = nn.dot_product_attention(*jnp.unstack(qkv, axis=2), is_causal=True)
        h += dense(f"merge{i}", heads.reshape(h.shape))
        h += dense(f"down{i}", nn.gelu(normed_dense(f"up{i}", h), approximate=False))
    return softmax_cross_entropy(normed_dense("logits", h), targets.ravel())
