"""The `logsumexp` of one long vector, and its gradient."""

REQUIRED = 1.3


def problem(rng, values=1_280_000):
    return (rng.standard_normal(values),)


def program(xp, x):
    return xp.value_and_grad(xp.logsumexp)(x)
