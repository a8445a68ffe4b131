"""The first draw from a fixed seed. `test_random.py` tests the distributions."""

import math

import numpy as np
from scipy import special, stats

from symgrad import sym
from symgrad.ir.ops.draws import fresh_stream, split_stream, substream
from symgrad.ir.streams import StreamStart
from symgrad.symbol import apply
from tests.operators.cases import ALL, ODD, Case, Error, Input, Traced, indices, positive, unary
from tests.operators.splitmix import SplitMix


def rand_uniform(low=0, high=1, *, shape, seed, dtype="float32"):
    return SplitMix(seed).uniform(shape, low, high)


def randn(mu=0, sigma=1, *, shape, seed, dtype="float32"):
    return mu + sigma * SplitMix(seed).normal(shape)


def randint(low, high, shape, seed, dtype="int32"):
    return np.array(low + SplitMix(seed).below(high - low, shape), dtype)


def rand_gamma(k, theta, shape, seed, dtype="float32"):
    stream, d = SplitMix(seed), k + (k < 1) - 1 / 3
    normals, uniforms = stream.normal((8, *shape)), stream.uniform((8, *shape))
    drawn = np.empty(shape)
    for at in np.ndindex(shape):
        for x, u in zip(normals[:, *at], uniforms[:, *at], strict=True):
            v = (1 + x / math.sqrt(9 * d)) ** 3
            if v > 0 and math.log(u) < x * x / 2 + d - d * v + d * math.log(v):
                drawn[at] = d * v
                break
    return theta * drawn * (stream.uniform(shape) ** (1 / k) if k < 1 else 1)


def rand_binomial(n, p, shape, seed, dtype="float32"):
    rarer = stats.binom.ppf(SplitMix(seed).uniform(shape), n, min(p, 1 - p))
    return np.array(rarer if p <= 0.5 else n - rarer, dtype)


def tensor_uniform(low, high, seed):
    return SplitMix(seed).uniform(np.broadcast(low, high).shape, low, high)


def tensor_randn(mu, sigma, seed, shape=()):
    return randn(mu, sigma, shape=shape or np.broadcast(mu, sigma).shape, seed=seed)


def tensor_randint(low, high, seed):
    shape = np.broadcast(low, high).shape
    words = SplitMix(seed).below(2**64, shape)
    return (low + words * (high - low).astype(object) // 2**64).astype(low.dtype)


def tensor_binomial(n, p, seed):
    rarer = stats.binom.ppf(SplitMix(seed).uniform(p.shape), n, np.minimum(p, 1 - p))
    return np.where(p <= 0.5, rarer, n - rarer)


def tensor_gamma(k, theta, seed):
    """The gradient for `k` is no finite difference of draws, so the cases hold `k` fixed."""
    return rand_gamma(k, theta, theta.shape, seed)


def gamma_quantile_slope(x, k):
    """The power series, which loses little while `x` is about `k`."""
    n = np.arange(200).reshape(-1, *[1] * max(x.ndim, k.ndim))
    return np.sum(np.cumprod(x / (k + n), 0) * (special.digamma(k + n + 1) - np.log(x)), 0)


def stream_for(symbol):
    return sym.Variable(f"{symbol.name}_stream", init=StreamStart(6), trainable=False)


def _split(rows):
    return apply(split_stream, (rows,), {"stream": stream_for(rows)})


def _fresh(like):
    return apply(fresh_stream, (), {"stream": stream_for(like)}) + like


def _substream(index):
    return apply(substream, (sym.constant(StreamStart(6)((2,))), index), {})


def substream_reference(index):
    draws = SplitMix(6)
    draws.uniform((2 * int(index),))
    return draws.split(1)[0]


def dropout(x, rate=0.5, training=False, seed=-1, scale_at="train"):
    if not training:
        return x * (1 - rate) if scale_at == "test" else x * 1.0
    kept = SplitMix(seed).uniform(x.shape) >= rate
    return np.where(kept, x / (1 - rate) if scale_at == "train" else x, 0.0)


def random_choice(data, weights, shape=(), replace=True, *, seed):
    stream, shape = SplitMix(seed), shape or (1,)
    picked = np.empty(data.shape[:-1] + shape, data.dtype)
    for row in np.ndindex(data.shape[:-1]):
        if replace:
            totals = np.cumsum(weights[row])
            at = np.searchsorted(totals, stream.uniform(shape) * totals[-1], "right")
        else:
            waits = -np.log(stream.uniform(weights[row].shape)) / weights[row]
            at = np.argsort(waits)[: math.prod(shape)].reshape(shape)
        picked[row] = data[row][at]
    return picked


def _source(reference, dtype="float32", **options):
    """The float results of a case that is run in an integer dtype are taken to be float32."""
    run_in = dtype if dtype == "float64" else "float32"
    return Case(reference.__name__, reference, dtype=dtype, dtypes=[run_in], seed=5, **options)


def _choice(shape_of_data, **options):
    def both(data, weights, **options):
        return random_choice(data + weights, weights, **options)

    inputs = shape_of_data, positive(*shape_of_data)
    return Case("random_choice", random_choice, *inputs, slope_of=both, seed=3, **options)


CASES = [
    *[_source(rand_uniform, shape=shape) for shape in [ODD, (), (0, 3)]],
    _source(rand_uniform, "float64", low=-3, high=0.5, shape=ODD),
    *[_source(randn, shape=shape) for shape in [ODD, (), (0, 3)]],
    _source(randn, "float64", mu=2, sigma=0.5, shape=ODD),
    *[_source(randint, "int32", low=-3, high=7, shape=shape) for shape in [ODD, (), (0, 3)]],
    _source(randint, "int8", low=-128, high=128, shape=ODD),
    _source(randint, "uint32", low=0, high=2**32, shape=ODD),
    _source(randint, "int64", low=-(2**63), high=2**62 + 12345, shape=ODD),
    _source(randint, "uint64", low=0, high=2**64, shape=ODD),
    *[_source(rand_gamma, k=0.3, theta=2, shape=shape) for shape in [ODD, (), (0, 3)]],
    _source(rand_gamma, "float64", k=1, theta=0.5, shape=ODD),
    *[_source(rand_binomial, n=20, p=0.3, shape=shape) for shape in [ODD, (), (0, 3)]],
    _source(rand_binomial, "uint8", n=255, p=0.9, shape=ODD),
    _source(rand_binomial, "int64", n=10**9, p=1e-8, shape=ODD),
    _source(rand_binomial, n=0, p=0.5, shape=(5,)),
    _source(rand_binomial, n=1, p=0.5, shape=(5,)),
    _source(rand_binomial, n=3, p=1, shape=(5,)),
    Case("tensor_uniform", tensor_uniform, Input((3, 1), (-2, 0)), positive(37), seed=1),
    Case("tensor_randn", tensor_randn, (3, 1), positive(37), seed=2),
    Case("tensor_randn", tensor_randn, (5,), 0.5, shape=(2, 5), seed=2),
    Case("tensor_randn", tensor_randn, (0, 3), positive(), seed=2),
    Case(
        "tensor_randint",
        tensor_randint,
        Input((3, 1), (-9, 0)),
        Input((37,), (1, 99)),
        seed=3,
        dtypes=["int32", "int8"],
    ),
    *[Case("tensor_gamma", tensor_gamma, k, positive(*ODD), seed=4) for k in (2.5, 0.25)],
    Case("gamma_quantile_slope", gamma_quantile_slope, positive(3, 7), Input((7,), (2, 6))),
    Traced(
        "tensor_binomial",
        lambda n, p: sym.block_grad(sym.rand_binomial(n, p, seed=5)),
        lambda n, p: tensor_binomial(n, p, 5),
        indices((37,), 0, 40),
        Input(ODD, (0, 0.95)),
    ),
    Traced(
        "fresh_stream", _fresh, lambda x: SplitMix(6).split(1)[0] + x, Input((), dtype="uint64")
    ),
    Traced("substream", _substream, substream_reference, Input((), (0, 9), "int64")),
    Traced("split_stream", _split, lambda rows: SplitMix(6).split(len(rows)), (37, 2)),
    *unary("dropout", dropout, rate=0.3, training=True, seed=1),
    Case("dropout", dropout, Input((7,), dtype="uint8"), training=True, seed=0, dtypes=["float32"]),
    Case("dropout", dropout, (7,), 0.3, True, 2, "test"),
    Case("dropout", dropout, (7,), 0, True, 2),
    Case("dropout", dropout, (7,), 1, True, 2),
    Case("dropout", dropout, (7,)),
    Case("dropout", dropout, (7,), 0.3, scale_at="test"),
    _choice((3, 11), shape=(2, 7)),
    _choice((2, 3, 9), shape=(5,), replace=False),
    _choice((1,)),
    _choice((0, 3), shape=(2,)),
    Case("random_choice", random_choice, (5,), np.arange(5), shape=(9,), seed=1, dtypes=ALL),
    Case("share_gradient", lambda x, y: x, (3, 5), (3, 5), slope_of=np.add),
    Case("at_ties", lambda x, values, nans: x, (3, 5), (3, 5), np.zeros((3, 5))),
]

ERRORS = [
    Error("rand_uniform", "low must be below high", low=1, high=1),
    Error("rand_uniform", "needs a float dtype", dtype="int32"),
    Error("randn", "sigma must not be negative", sigma=-1),
    Error("randn", "negative length", shape=(-1,)),
    Error("randn", "bad seed", seed=-2),
    Error("randint", "low must be below high", low=3, high=3),
    Error("randint", "256 does not fit uint8", high=257, dtype="uint8"),
    Error("randint", "needs integers", dtype="float32"),
    Error("rand_gamma", "must be positive", k=0),
    Error("rand_binomial", "p between 0 and 1", p=1.5),
    Error("rand_binomial", "300 does not fit uint8", n=300, dtype="uint8"),
    Error("tensor_randn", "does not broadcast", (3,), 1, shape=(3, 2)),
    Error("tensor_randn", "do not mix", (3,), 1, dtype="float64"),
    Error("tensor_uniform", "needs a float dtype", (3,), 1, dtype="int32"),
    Error("tensor_randint", "needs integers", (3,), 1),
    Error("dropout", "rate must lie between 0 and 1", (3,), rate=1.5),
    Error("random_choice", "must be equal", (2, 3), (3,)),
    Error("random_choice", "cannot pick 4 of 3", (3,), (3,), shape=4, replace=False),
    Error("random_choice", "cannot pick 1 of 0", (0,), (0,)),
    Error("random_choice", "a scalar has no axis", (), ()),
]
