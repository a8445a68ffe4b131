"""Metropolis on an Ising lattice: each iteration of a `scan` reads five cells and writes one."""

from benchmarks.data import labels

BETA = 0.4


def problem(rng, rows=256, columns=256, iterations=20_000):
    spins = rng.choice([-1.0, 1.0], (rows, columns))
    cells = [labels(rng, iterations, classes=length) for length in spins.shape]
    return spins, *cells, rng.random(iterations)


def with_symgrad(*arrays):
    import symgrad as sg
    from symgrad import sym

    rows, columns = arrays[0].shape

    def flip(s, proposal):
        i, j, chance = proposal
        around = s[i - 1, j] + s[(i + 1) % rows, j] + s[i, j - 1] + s[i, (j + 1) % columns]
        spin = s[i, j]
        is_accepted = chance < sym.exp(-2 * BETA * spin * around)
        return sym.set_item(s, (i, j), sym.where(is_accepted, -spin, spin)), None

    inputs = [sym.Variable(f"input{at}", x.shape, x.dtype) for at, x in enumerate(arrays)]
    function = sg.compile(sym.scan(flip, inputs[0], inputs[1:])[0], inputs)
    return lambda: function(*arrays)


def with_jax(*arrays):
    from benchmarks.frameworks.jax_program import jax, jitted

    jnp, (rows, columns) = jax.numpy, arrays[0].shape

    def flip(s, proposal):
        i, j, chance = proposal
        around = s[i - 1, j] + s[(i + 1) % rows, j] + s[i, j - 1] + s[i, (j + 1) % columns]
        spin = s[i, j]
        is_accepted = chance < jnp.exp(-2 * BETA * spin * around)
        following = jnp.where(is_accepted, -spin, spin)
        return jax.lax.dynamic_update_slice(s, following[None, None], (i, j)), None

    return jitted(lambda s, *proposals: jax.lax.scan(flip, s, proposals)[0], arrays)


VERSIONS = {("symgrad", ""): with_symgrad, ("jax", ""): with_jax}
