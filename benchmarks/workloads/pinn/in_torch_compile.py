"""The compiled step refuses the eager model's `requires_grad_`, so this nests `torch.func.grad`."""

from torch.func import grad

from benchmarks.workloads.pinn import HIDDEN_LAYERS, VISCOSITY


def loss(weights, points):
    def layer(i, h):
        return weights[f"b{i}"].addmm(h, weights[f"w{i}"])

    def total_u(h):
        for i in range(HIDDEN_LAYERS):
            h = layer(i, h).tanh()
        u = layer(HIDDEN_LAYERS, h).squeeze(1)
        return u.sum(), u

    def total_u_x(points):
        slopes, u = grad(total_u, has_aux=True)(points)
        u_t, u_x = slopes.unbind(1)
        return u_x.sum(), (u, u_t, u_x)

    curvatures, (u, u_t, u_x) = grad(total_u_x, has_aux=True)(points)
    return (u_t + u * u_x - VISCOSITY * curvatures[:, 1]).square().mean()
