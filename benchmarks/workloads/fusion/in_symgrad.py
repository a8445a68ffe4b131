from benchmarks.workloads.fusion import EPSILON
from symgrad import sym


def loss(weights, x, t):
    h = x * weights["scale"] + weights["shift"]
    h = sym.gelu(sym.layer_norm(h, weights["gamma"], weights["beta"], epsilon=EPSILON))
    return sym.softmax_cross_entropy(h * sym.sigmoid(h) + x, t)
