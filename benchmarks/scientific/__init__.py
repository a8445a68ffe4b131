"""Scientific programs in float64, each written once for both symgrad and JAX.

Each is a module with:

- a docstring, whose first line goes into the report;
- `problem(rng, **sizes)`, which gives every size a default and returns the operands. A sampler's
  random numbers are among them, so that both frameworks take the same path;
- `program(xp, *operands)`, which returns a tuple of arrays. The namespace `xp` has NumPy's
  functions, and JAX's loops and transforms: see `frameworks/*_namespace.py`;
- `REQUIRED`, the speed-up over JAX that it must reach, if that is more than 1.
"""


def runge_kutta(derivative, y, h):
    """One step of the classical fourth-order method."""
    k1 = derivative(y)
    k2 = derivative(y + h / 2 * k1)
    k3 = derivative(y + h / 2 * k2)
    k4 = derivative(y + h * k3)
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def trajectory(xp, derivative, start, h, steps):
    """The state after each of `steps` Runge-Kutta steps."""

    def advance(y, _):
        y = runge_kutta(derivative, y, h)
        return y, y

    return xp.scan(advance, start, length=steps)[1]


def select(xp, condition, if_true, if_false):
    """`where`, on tuples."""
    return tuple(xp.where(condition, a, b) for a, b in zip(if_true, if_false, strict=True))


def leapfrog(xp, log_density, position, momentum, gradient, h):
    """The next position, momentum and gradient, and the log density there."""
    momentum = momentum + h / 2 * gradient
    position = position + h * momentum
    value, gradient = xp.value_and_grad(log_density)(position)
    return position, momentum + h / 2 * gradient, gradient, value
