from torch.nn import functional

from benchmarks.workloads.transformer import BLOCKS, EPSILON


def loss(weights, tokens, targets):
    def dense(name, h):
        return weights[f"{name}_b"].flatten().addmm(h, weights[f"{name}_w"])

    def normed_dense(name, h):
        gamma, beta = weights[f"{name}_gamma"], weights[f"{name}_beta"]
        return dense(name, functional.layer_norm(h, gamma.shape, gamma, beta, EPSILON))

    h = (functional.embedding(tokens, weights["tokens"]) + weights["positions"]).flatten(0, 1)
    for i in range(BLOCKS):
        qkv = normed_dense(f"qkv{i}", h).view(*tokens.shape, *weights[f"qkv{i}_b"].shape)
        q, k, v = (each.transpose(1, 2) for each in qkv.unbind(2))
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        h = h + dense(f"merge{i}", heads.transpose(1, 2).reshape(h.shape))
        h = h + dense(f"down{i}", functional.gelu(normed_dense(f"up{i}", h)))
    return functional.cross_entropy(normed_dense("logits", h), targets.flatten())
