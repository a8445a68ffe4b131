from benchmarks.workloads.transformer import BLOCKS, EPSILON
from symgrad import sym


def loss(weights, tokens, targets):
    def dense(name, h):
        return h @ weights[f"{name}_w"] + weights[f"{name}_b"].reshape(-1)

    def normed_dense(name, h):
        gamma, beta = weights[f"{name}_gamma"], weights[f"{name}_beta"]
        return dense(name, sym.layer_norm(h, gamma, beta, epsilon=EPSILON))

    h = sym.embedding(tokens, weights["tokens"]) + weights["positions"][: tokens.shape[1]]
    for i in range(BLOCKS):
        qkv = normed_dense(f"qkv{i}", h).reshape(*tokens.shape, *weights[f"qkv{i}_b"].shape)
        heads = sym.attention(*sym.unstack(sym.transpose(qkv, (2, 0, 3, 1, 4))), causal=True)
        h += dense(f"merge{i}", sym.swapaxes(heads, 1, 2).reshape(h.shape))
        h += dense(f"down{i}", sym.gelu(normed_dense(f"up{i}", h)))
    return sym.softmax_cross_entropy(normed_dense("logits", h), targets, axis=-1)
