import symgrad as sg
from benchmarks.workloads.pinn import HIDDEN_LAYERS, VISCOSITY
from symgrad import sym


def loss(weights, points):
    def layer(i, h):
        return h @ weights[f"w{i}"] + weights[f"b{i}"]

    h = points
    for i in range(HIDDEN_LAYERS):
        h = sym.tanh(layer(i, h))
    u = layer(HIDDEN_LAYERS, h)[:, 0]
    # Points do not interact, so the gradient of a sum holds each point's own derivatives.
    slopes = sg.grad(sym.sum(u), points)
    u_t, u_x = slopes[:, 0], slopes[:, 1]
    u_xx = sg.grad(sym.sum(u_x), points)[:, 1]
    return sym.mean(sym.square(u_t + u * u_x - VISCOSITY * u_xx))
