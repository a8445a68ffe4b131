"""References for `symgrad.special` in mpmath's arithmetic, and samples of their domains."""

import functools

import mpmath as mp
import numpy as np


def _erfcx(x):
    return mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi) if x > 20 else mp.erfc(x) * mp.exp(x * x)


def _erfcinv(c):
    if abs(c - 1) < 0.5:
        return mp.erfinv(1 - c)
    if c > 1:
        return -_erfcinv(2 - c)
    x = mp.sqrt(-mp.log(c))
    for _ in range(10):
        x += mp.log(mp.erfc(x) / c) * _erfcx(x) * mp.sqrt(mp.pi) / 2
    return x


def _fraction(terms):
    """`1 / (1 + t1 / (1 + t2 / ...))`, by Lentz's method."""
    value, c, d = mp.mpf(1), mp.inf, mp.mpf(1)
    for count, term in enumerate(terms):
        c, d = 1 + term / (1 if count == 0 else c), 1 / (1 + term * (0 if count == 0 else d))
        value *= c * d
        if count and abs(c * d - 1) < 4 * mp.eps:
            return 1 / value
    raise ArithmeticError("the continued fraction does not converge")


def _betainc(a, b, x, upper=False):
    """mpmath's own converges too slowly for large parameters."""
    if x > (a + 1) / (a + b + 2):
        with mp.extraprec(400):
            y = 1 - x
        return _betainc(b, a, y, not upper)

    def terms():
        for m in range(10**6):
            yield -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
            yield (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))

    lower = mp.exp(a * mp.log(x) + b * mp.log1p(-x)) / (a * mp.beta(a, b)) * _fraction(terms())
    return 1 - lower if upper else lower


def _gammainc(a, x, upper=False):
    factor = mp.exp(a * mp.log(x) - x - mp.loggamma(a))
    if x < a + 30:
        lower = factor / a * mp.hyp1f1(1, a + 1, x, maxterms=10**6)
        return 1 - lower if upper else lower
    terms = (-m * (m - a) / ((x + 2 * m - 1 - a) * (x + 2 * m + 1 - a)) for m in range(1, 10**6))
    tail = factor / (x + 1 - a) * _fraction(terms)
    return tail if upper else 1 - tail


EXACT = {
    "gamma": mp.gamma,
    "beta": mp.beta,
    "betaln": lambda a, b: mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b),
    "gammainc": _gammainc,
    "gammaincc": functools.partial(_gammainc, upper=True),
    "betainc": _betainc,
    "betaincc": functools.partial(_betainc, upper=True),
    "erfcx": _erfcx,
    "erfinv": mp.erfinv,
    "erfcinv": _erfcinv,
    "ndtr": mp.ncdf,
    "log_ndtr": lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
    "ndtri": lambda p: -mp.sqrt(2) * _erfcinv(2 * p),
    "i0": lambda x: mp.besseli(0, x),
    "i1": lambda x: mp.besseli(1, x),
    "i0e": lambda x: mp.besseli(0, x) * mp.exp(-abs(x)),
    "i1e": lambda x: mp.besseli(1, x) * mp.exp(-abs(x)),
    "expit": lambda x: 1 / (1 + mp.exp(-x)),
    "log_expit": lambda x: -mp.log1p(mp.exp(-x)),
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "logit": lambda p: mp.log(p / (1 - p)),
    "xlogy": lambda x, y: x * mp.log(y),
    "xlog1py": lambda x, y: x * mp.log1p(y),
    "entr": lambda x: -x * mp.log(x),
    "rel_entr": lambda x, y: x * mp.log(x / y),
    "kl_div": lambda x, y: x * mp.log(x / y) - x + y,
}
_COMPLEMENTS = {"gammainc": "gammaincc", "betainc": "betaincc"}
_COMPLEMENTS |= {b: a for a, b in _COMPLEMENTS.items()}


def exact(name, point, by=()):
    """A value, or a derivative by the arguments at some positions, as central differences give it.

    Where a function is nearly 1, its complement is differentiated.
    """
    with mp.workprec(140 + 90 * len(by)):
        function, point, sign = EXACT[name], [mp.mpf(float(x)) for x in point], 1
        if by and name in _COMPLEMENTS and function(*point) > 0.5:
            function, sign = EXACT[_COMPLEMENTS[name]], -1
        if by and name in ("ndtr", "expit") and point[0] > 0:
            function, sign = lambda x: EXACT[name](-x), -1
        return sign * _difference(function, point, by)


def _difference(function, point, by):
    if not by:
        return function(*point)
    at, x = by[0], point[by[0]]
    step = mp.ldexp(min(abs(x), abs(1 - abs(x)) or 1), -50)
    ahead, behind = (
        _difference(function, [*point[:at], x + h, *point[at + 1 :]], by[1:]) for h in (step, -step)
    )
    return (ahead - behind) / (2 * step)


def sample(name, dtype, count, seed):
    """Arguments at every scale, many in the tails and where one method gives way to another."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)

    def scales(low, high):
        return 10 ** rng.uniform(low, high, count)

    def between(low, high):
        return rng.uniform(low, high, count)

    def mixed(*kinds):
        return np.choose(np.arange(count) % len(kinds), kinds)[rng.permutation(count)]

    signs, digits, least = rng.choice([-1, 1], count), limits.precision, np.log10(limits.tiny)
    overflow = np.log(limits.max)
    shapes = [mixed(scales(-8, 0), scales(-1, 2), between(0, 12), scales(1, 6)) for _ in range(2)]
    a, b = shapes
    spread = mixed(between(-2, 2), between(-8, 8), between(-35, 35))
    unit = mixed(between(0, 1), scales(least, 0), scales(-4, 0), 1 - scales(-digits, 0))
    if name in ("gammainc", "gammaincc"):
        near = abs(a + spread * np.sqrt(a))
        point = a, mixed(near, near, between(1, 4), scales(-10, 2.8))
    elif name in ("betainc", "betaincc"):
        odds = a / b * np.exp(np.clip(spread * np.sqrt(1 / a + 1 / b), -30, 30))
        x = mixed(odds / (1 + odds), between(1, 4) / (b + 4), between(0, 1), scales(-10, 0))
        point = a, b, np.clip(x, 1e-30, 1 - limits.eps)
    elif name in ("beta", "betaln"):
        point = a, mixed(b, b, scales(5, 15))
    elif name in ("xlogy", "xlog1py", "rel_entr", "kl_div"):
        point = a, mixed(b, a * (1 + signs * scales(1 - digits, 0)), scales(-12, 12))
    elif name in ("ndtri", "logit", "entr"):
        point = (mixed(unit, unit, 0.5 + signs * scales(-digits, -1)),)
    elif name == "erfinv":
        point = (signs * mixed(between(0, 1), scales(-12, 0), 1 - scales(-digits, 0)),)
    elif name == "erfcinv":
        point = (mixed(unit, 1 + between(0, 1)),)
    else:
        edge = {"gamma": overflow / 4, "erfcx": overflow**0.5}.get(name, overflow)
        edge = (2 * overflow) ** 0.5 if "ndtr" in name else edge
        far = {"erfcx": 1, "log_ndtr": -1, "i0e": signs, "i1e": signs}.get(name)
        tail = between(-edge, edge) if far is None else far * scales(0, 9)
        point = (
            mixed(
                between(-4, 4), between(-24, 24), between(-edge, edge), signs * scales(-9, 0), tail
            ),
        )
    return [np.asarray(x, dtype) for x in point]


def errors(got, wanted, floor=0):
    """In units in the last place of each wanted value, or of `floor` if that is greater."""
    limits, found = np.finfo(got.dtype), []
    for x, y, least in zip(got.tolist(), wanted, np.broadcast_to(floor, got.shape), strict=True):
        if abs(y) > float(limits.max):
            found.append(0 if x == y * mp.inf else np.inf)
            continue
        size = got.dtype.type(max(float(abs(y)), min(least, limits.max / 2), limits.tiny))
        found.append(float(abs(x - y) / float(np.spacing(size))) if np.isfinite(x) else np.inf)
    return np.array(found)
