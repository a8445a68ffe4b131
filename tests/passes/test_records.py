"""Arrays of short records, which are transposed so that the long axis fills the vectors."""

import random

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.passes import records
from symgrad.runtime import cache
from tests.compiler.test_random_graphs import seeds
from tests.gpus import GPU
from tests.lengths import watching_compiles
from tests.plans import stages_of


def innermost_lengths(outputs, size):
    """Of the loops with so many iterations or more."""
    statements = (s for phase in stages_of(outputs).bufferized.phases for s in phase)
    return {s.shape[-1] for s in statements if s.iterations >= size}


def test_pairwise_forces_run_along_the_bodies():
    x = sym.Variable("x", (100, 3), "float64")
    apart = x[None] - x[:, None]
    energy = sym.sum(sym.rsqrt(sym.sum(apart**2, axis=-1) + 1))
    assert innermost_lengths([energy, sg.grad(energy, x)], 100 * 100) == {100}


def test_records_that_are_used_just_once_stay_as_they_are():
    x = sym.Variable("x", (100, 3), "float64")
    assert innermost_lengths([x * sym.sum(x, axis=1, keepdims=True)], 300) == {3}


def random_outputs(chance, x, y):
    """From records of 3, with values that stay small whole numbers."""

    def swapped(a, b):
        return sym.stack([a[:, 2], b[:, 0] - a[:, 1], b[:, 1]], axis=1)

    moves = [
        swapped,
        lambda a, b: a - b,
        lambda a, b: a * y - b[:, :1],
        lambda a, b: a - sym.sum(b, axis=1, keepdims=True),
        lambda a, b: a - sym.block_grad(sym.max(b, axis=0)),
        lambda a, b: sym.sum(a[:, :, None] * b[:, None, :], axis=chance.choice([1, 2])),
        lambda a, b: sym.reshape(a[:, :, None] - b[:, None, :], (-1, 9))[:, 1:7:2],
        lambda a, b: sym.max(a[None] - b[:, None], axis=chance.choice([0, 1])) * 0 + a,
        lambda a, b: sym.set_item(a, np.s_[:, 1:], b[:, :2]),
        lambda a, b: sym.roll(a, 1, chance.choice([0, 1])) + b[::-1],
        lambda a, b: sym.pad(a, ((1, 0), (0, 1)))[:-1, 1:] - b,
        lambda a, b: sym.where(a[:, 1:2] > 0, a, sym.cumsum(b, axis=1)),
    ]
    pool = [x]
    for _ in range(chance.randint(2, 6)):
        pool.append(sym.clip(chance.choice(moves)(pool[-1], chance.choice(pool)), -9, 9))
    return [pool[-1], chance.choice(pool)[:, 1], sg.grad(sym.sum(pool[-1] * x), x)]


@pytest.mark.parametrize("seed", seeds(0, 6, 200))
def test_any_choice_gives_the_same_answers(seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(records, "_MARGIN", chance.choice([0, 0, 1.5]))
    monkeypatch.setattr(cache, "store_program", lambda key, program: None)
    length, target = chance.choice([45, "n"]), chance.choice(["llvm", "llvm", GPU])
    x, y = sym.Variable("x", (length, 3), "float64"), sym.Variable("y", (3,), "float64")
    outputs = random_outputs(chance, x, y)
    arrays = [np.random.default_rng(seed).integers(-2, 3, n) * 1.0 for n in [(45, 3), 3]]
    with watching_compiles():
        found = sg.compile(outputs, [x, y], target=target)(*arrays)
    for got, expected in zip(
        found, sg.compile(outputs, [x, y], target="numpy")(*arrays), strict=True
    ):
        np.testing.assert_allclose(got, expected, rtol=1e-12, atol=1e-12)
