"""The dense Hessian of Rosenbrock's function, which is so cheap that writing it out dominates."""


def problem(rng, size=500):
    return (rng.standard_normal(size),)


def program(xp, x):
    return (xp.hessian(lambda x: xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))(x),)
