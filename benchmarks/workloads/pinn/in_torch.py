import torch

from benchmarks.workloads.pinn import HIDDEN_LAYERS, VISCOSITY


def loss(weights, points):
    def layer(i, h):
        return weights[f"b{i}"].addmm(h, weights[f"w{i}"])

    def slopes(values):
        return torch.autograd.grad(values.sum(), points, create_graph=True)[0].unbind(1)

    h = points.requires_grad_()
    for i in range(HIDDEN_LAYERS):
        h = layer(i, h).tanh_()
    u = layer(HIDDEN_LAYERS, h).squeeze(1)
    u_t, u_x = slopes(u)
    _, u_xx = slopes(u_x)
    return (u_t + u * u_x - VISCOSITY * u_xx).square().mean()
