"""The same writes to a carry, a table and a key/value cache, and to ones ten times as large."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from benchmarks import skipgram
from benchmarks.data import normal
from benchmarks.programs import metropolis, skipgram_sgd

SAME_RESULTS = False
LARGER, LONGER = ", 10 x size", ", 10 x iterations"
HEADS, WIDTH, WINDOW = 8, 64, 16


class Sizes(NamedTuple):
    rows: int  # of the carry, which has 256 columns
    iterations: int
    words: int
    batch: int
    positions: int  # of the cache


def problem(rng, rows=256, iterations=20_000, words=200_000, batch=1024, positions=2048):
    return rng, Sizes(rows, iterations, words, batch, positions)


def carry(rng, sizes, factor, length_factor=1):
    arrays = metropolis.problem(rng, factor * sizes.rows, 256, length_factor * sizes.iterations)
    return metropolis.with_symgrad(*arrays)


def table(rng, sizes, factor):
    arrays = skipgram.problem(rng, factor * sizes.words, batch=sizes.batch)
    return skipgram_sgd.VERSIONS["symgrad", ""](*arrays)


def cache(rng, sizes, factor):
    """A call stores one key and one value, and attends to a window, so its reads do not grow."""
    import symgrad as sg
    from symgrad import sym

    shape, token = (HEADS, WINDOW + factor * sizes.positions, WIDTH), (HEADS, 1, WIDTH)
    query, *fresh = inputs = [sym.Variable(name, token, "float32") for name in "qkv"]
    at = sym.Variable("at", (), "int64")
    stores = [sym.Variable(name, init=normal(rng, *shape)) for name in ("keys", "values")]
    updates = {
        store: sym.dynamic_update_slice(store, entry, [0, at])
        for store, entry in zip(stores, fresh, strict=True)
    }
    recent = [
        sym.dynamic_slice(each, [0, at + 1 - WINDOW], [HEADS, WINDOW]) for each in updates.values()
    ]
    step = sg.compile(sym.attention(query, *recent), [*inputs, at], updates=updates)
    arrays = [normal(rng, *token) for _ in inputs]
    positions = itertools.cycle([np.array(each) for each in range(WINDOW, shape[1])])
    return lambda: step(*arrays, next(positions))


def baseline(variant):
    return variant.replace(LARGER, "")


def per_write(seconds, rng, sizes):
    """For each array, the seconds that a write takes at either size, given those of the calls.

    A loop copies its carry once, so a write takes the slope between two numbers of iterations.
    """

    def time(name, size):
        if name == "carry":
            return (seconds[name + size + LONGER] - seconds[name + size]) / (9 * sizes.iterations)
        return seconds[name + size] / {"table": 7 * sizes.batch, "cache": 2}[name]

    return {
        name: (time(name, ""), time(name, LARGER))
        for name in ("carry", "table", "cache")
        if all(variant in seconds for _, variant in VERSIONS if variant.startswith(name))
    }


VERSIONS = {
    ("symgrad", name + size + length): functools.partial(version, factor=factor)
    for name, length, version in [
        ("carry", "", carry),
        ("carry", LONGER, functools.partial(carry, length_factor=10)),
        ("table", "", table),
        ("cache", "", cache),
    ]
    for size, factor in [("", 1), (LARGER, 10)]
}
