from torch.nn import functional

from benchmarks.workloads.logreg import L2


def loss(weights, x, t):
    w, b = weights["w"], weights["b"]
    return functional.binary_cross_entropy_with_logits(b.addmv(x, w), t) + L2 * w.dot(w)
