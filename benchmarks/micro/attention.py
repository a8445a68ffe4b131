"""Causal attention, forward and backward, by default on 8 heads of 2048 x 64."""

from benchmarks.data import normal

REQUIRED = 1.4
may_cancel = True


def problem(rng, batch=1, heads=8, length=2048, features=64):
    """Queries, keys, values and the result's gradient."""
    return [normal(rng, batch, heads, length, features) for _ in range(4)]


def with_symgrad(*arrays):
    import symgrad as sg

    *inputs, g = (sg.sym.Variable(name, arrays[0].shape, arrays[0].dtype) for name in "qkvg")
    out = sg.sym.attention(*inputs, causal=True)
    function = sg.compile([out, *sg.grad([out], inputs, [g])], [*inputs, g])
    return lambda: function(*arrays)


def with_torch(*arrays):
    import torch

    *inputs, g = map(torch.from_numpy, arrays)
    inputs = [x.requires_grad_() for x in inputs]

    def call():
        out = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
        return [out.detach(), *torch.autograd.grad(out, inputs, g)]

    return call


VERSIONS = {("symgrad", ""): with_symgrad, ("torch", ""): with_torch}
