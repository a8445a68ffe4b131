import jax
import jax.numpy as jnp

from benchmarks.workloads.pinn import HIDDEN_LAYERS, VISCOSITY


def loss(weights, points):
    def layer(i, h):
        return h @ weights[f"w{i}"] + weights[f"b{i}"]

    def total_u(h):
        for i in range(HIDDEN_LAYERS):
            h = jnp.tanh(layer(i, h))
        u = layer(HIDDEN_LAYERS, h)[:, 0]
        return u.sum(), u

    def total_u_x(points):
        slopes, u = jax.grad(total_u, has_aux=True)(points)
        return slopes[:, 1].sum(), (u, *slopes.T)

    curvatures, (u, u_t, u_x) = jax.grad(total_u_x, has_aux=True)(points)
    return jnp.mean(jnp.square(u_t + u * u_x - VISCOSITY * curvatures[:, 1]))
