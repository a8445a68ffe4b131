from symgrad import sym


def loss(weights, x, t):
    def layer(i, h):
        return h @ weights[f"w{i}"] + weights[f"b{i}"]

    logits = layer(2, sym.relu(layer(1, sym.relu(layer(0, x)))))
    return sym.softmax_cross_entropy(logits, t)
