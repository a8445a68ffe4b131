import pytensor.tensor as pt

from benchmarks.workloads.logreg import L2


def loss(weights, x, t):
    w, b = weights["w"], weights["b"]
    z = x @ w + b
    return pt.mean(pt.softplus(z) - t * z) + L2 * pt.sum(w * w)
