"""A float32 matrix product, by default 1024 cubed, into a new array."""

from benchmarks.data import uniform


def problem(rng, m=1024, k=1024, n=1024):
    return uniform(rng, m, k), uniform(rng, k, n)


def with_symgrad(a, b):
    import symgrad as sg

    x, y = sg.sym.Variable("x", a.shape, a.dtype), sg.sym.Variable("y", b.shape, b.dtype)
    product = sg.compile(x @ y, [x, y])
    return lambda: product(a, b)


def with_numpy(a, b):
    return lambda: a @ b


VERSIONS = {("symgrad", ""): with_symgrad, ("numpy", ""): with_numpy}
