from torch.nn import functional


def loss(weights, x, t):
    def layer(i, h):
        return weights[f"b{i}"].addmm(h, weights[f"w{i}"])

    logits = layer(2, layer(1, layer(0, x).relu_()).relu_())
    return functional.cross_entropy(logits, t)
