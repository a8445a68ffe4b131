"""A recurrence that reads `x[i]` on each iteration, with the gradient for `x`."""

from benchmarks.data import labels

DECAY = 0.9


def problem(rng, values=20_000, iterations=5_000):
    return 0.3 * rng.standard_normal(values), labels(rng, iterations, classes=values)


def with_symgrad(values, positions):
    import symgrad as sg
    from symgrad import sym

    x = sym.Variable("x", values.shape, values.dtype)
    indices = sym.Variable("indices", positions.shape, positions.dtype)

    def step(h, i):
        h = sym.tanh(DECAY * h + x[i])
        return h, h

    loss = sym.sum(sym.scan(step, 0.0, indices)[1] ** 2)
    function = sg.compile([loss, sg.grad(loss, x)], [x, indices])
    return lambda: function(values, positions)


def with_jax(values, positions):
    from benchmarks.frameworks.jax_program import jax, jitted

    def loss(x, indices):
        def step(h, i):
            h = jax.numpy.tanh(DECAY * h + x[i])
            return h, h

        return (jax.lax.scan(step, 0.0, indices)[1] ** 2).sum()

    return jitted(jax.value_and_grad(loss), (values, positions))


VERSIONS = {("symgrad", ""): with_symgrad, ("jax", ""): with_jax}
