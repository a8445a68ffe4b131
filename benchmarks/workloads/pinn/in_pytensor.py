import pytensor
import pytensor.tensor as pt

from benchmarks.workloads.pinn import HIDDEN_LAYERS, VISCOSITY


def loss(weights, points):
    def layer(i, h):
        return h @ weights[f"w{i}"] + weights[f"b{i}"]

    h = points
    for i in range(HIDDEN_LAYERS):
        h = pt.tanh(layer(i, h))
    u = layer(HIDDEN_LAYERS, h)[:, 0]
    slopes = pytensor.grad(u.sum(), points)
    u_t, u_x = slopes[:, 0], slopes[:, 1]
    u_xx = pytensor.grad(u_x.sum(), points)[:, 1]
    return pt.square(u_t + u * u_x - VISCOSITY * u_xx).mean()
