import pytensor.tensor as pt

from benchmarks.frameworks.with_pytensor import softmax_cross_entropy
from benchmarks.workloads.fusion import EPSILON


def loss(weights, x, t):
    h = x * weights["scale"] + weights["shift"]
    h -= h.mean(-1, keepdims=True)
    h /= pt.sqrt(pt.square(h).mean(-1, keepdims=True) + EPSILON)
    h = h * weights["gamma"] + weights["beta"]
    h *= 0.5 * (1 + pt.erf(h * 0.5**0.5))
    return softmax_cross_entropy(h * pt.sigmoid(h) + x, t)
