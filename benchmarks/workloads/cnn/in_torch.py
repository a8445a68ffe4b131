import torch
from torch.nn import functional

from benchmarks.workloads.cnn import EPSILON


def loss(weights, x, t):
    def layer(i, h):
        h = functional.conv2d(h, weights[f"w{i}"], padding=1)
        gamma, beta = weights[f"gamma{i}"], weights[f"beta{i}"]
        return functional.batch_norm(h, None, None, gamma, beta, True, eps=EPSILON).relu_()

    x = x.contiguous(memory_format=torch.channels_last)
    h = layer(1, functional.max_pool2d(layer(0, x), 2))
    h = functional.max_pool2d(layer(2, h) + h, 2)
    return functional.cross_entropy(weights["b"].addmm(h.mean((2, 3)), weights["w"]), t)
