from benchmarks.workloads.cnn import EPSILON
from symgrad import sym


def loss(weights, x, t):
    def layer(i, h):
        h = sym.conv2d(h, weights[f"w{i}"], padding=1, use_bias=False)
        gamma, beta = weights[f"gamma{i}"], weights[f"beta{i}"]
        return sym.relu(sym.batch_norm(h, gamma, beta, epsilon=EPSILON, training=True))

    h = layer(1, sym.max_pool2d(layer(0, x), 2, 2))
    h = sym.max_pool2d(layer(2, h) + h, 2, 2)
    return sym.softmax_cross_entropy(sym.mean(h, (2, 3)) @ weights["w"] + weights["b"], t)
