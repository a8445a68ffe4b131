from torch.nn import functional

from benchmarks.workloads.fusion import EPSILON


def loss(weights, x, t):
    h = weights["shift"].addcmul(x, weights["scale"])
    h = functional.layer_norm(h, h.shape[1:], weights["gamma"], weights["beta"], EPSILON)
    return functional.cross_entropy(functional.silu(functional.gelu(h)).add_(x), t)
