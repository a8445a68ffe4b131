from benchmarks.workloads.logreg import L2
from symgrad import sym


def loss(weights, x, t):
    w, b = weights["w"], weights["b"]
    z = x @ w + b
    return sym.mean(sym.softplus(z) - t * z) + L2 * sym.sum(w * w)
