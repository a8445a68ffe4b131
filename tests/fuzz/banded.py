"""The moves that no public operator's table case reaches: sparse products and convolutions."""

from tests.fuzz.writer import FLOATS, require


def sparse_product(w, x):
    require(x.shape and x.size and x.dtype in FLOATS)
    shape = w.length(), x.shape[-1]
    options = f"density={w.one_of(0, 0.3, 1)}, format={w.one_of('csr', 'csc', 'coo')!r}"
    matrix = f"sparse.random_array({shape}, {options}, rng={w.random.randrange(99)})"
    return w.values(f"({matrix} @ {x}.T)" if len(x.shape) < 3 else f"{x} @ {matrix}.T")


def convolution(w, x):
    require(x.size and x.dtype in FLOATS)
    taps, mode = w.like((w.one_of(1, 2, 5),), x.dtype), w.one_of("full", "same", "valid")
    return w.values(f"np.{w.one_of('convolve', 'correlate')}({x}.reshape(-1), {taps}, {mode!r})")
