import torch
from torch.nn import functional


def loss(weights, xs, target):
    h = c = torch.zeros_like(target)
    for x in functional.linear(xs, weights["w"].T, weights["b"]).unbind():
        a, f, i, o = x.addmm(h, weights["wr"]).chunk(4, 1)
        kept = f.addcmul(weights["peep_f"], c).sigmoid_() * c
        c = kept.addcmul(i.addcmul(weights["peep_i"], c).sigmoid_(), a.tanh())
        h = o.addcmul(weights["peep_o"], c).sigmoid_() * c.tanh()
    return functional.mse_loss(h, target)
