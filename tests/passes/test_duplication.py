"""What follows cheaply from an array whose columns were summed is recomputed, and not stored."""

import numpy as np
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import sym
from symgrad.ir.graph import toposort
from tests.plans import plan_of, stages_of


def gradient(rows, axis=0):
    """Of two normalised hard-swish layers, each of which has five values to keep or recompute."""
    h = x = sym.Variable("x", (rows, 64), "float32")
    for _ in range(2):
        h = sym.sin(h)
        h = h - sym.mean(h, axis, keepdims=True)
        h = h * sym.rsqrt(sym.mean(h * h, axis, keepdims=True))
        h = h * sym.hard_sigmoid(h, 1 / 6)
    return sg.grad(sym.sum(h * x), x)


def growth(output):
    stages = stages_of(output)
    before, after = (len(toposort(stages.graph(x).results)) for x in ("simplified", "optimized"))
    return after - before


def test_masks_are_not_kept_for_the_backward_pass():
    plan = plan_of(gradient(4096))
    assert not any(b.dtype.name == "bool" and b.size == 4096 * 64 for b in plan.arena.offsets)


def test_values():
    x = np.random.default_rng(0).standard_normal((4096, 64), np.float32)
    actual, expected = (sg.compile(gradient(4096), target=t)(x=x) for t in ("llvm", "numpy"))
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_arrays_that_stay_in_cache_or_in_a_tile_are_left_alone():
    assert growth(gradient(4096)) > 0
    assert growth(gradient(512)) == growth(gradient(4096, axis=1)) == 0
