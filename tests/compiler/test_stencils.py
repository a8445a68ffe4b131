"""Shifts, slices and joins that are fused into the loops that read them."""

import sys

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.runtime import cache
from tests.compiler.random_stencils import RandomStencil
from tests.compiler.test_random_graphs import schedule_at_random, seeds
from tests.gpus import GPU
from tests.lengths import watching_compiles
from tests.plans import plan_of


def check(stencil, target, growths=(0,)):
    compiled, reference = stencil.compiled(target), stencil.compiled("numpy")
    for arrays in map(stencil.arrays, growths):
        expected = reference(*arrays)
        with watching_compiles():
            found = compiled(*arrays)
        for got, wanted in zip(found, expected, strict=True):
            if np.abs(wanted).max() < 1 << 20:  # beyond which float32 sums may round
                np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("seed", seeds(0, 6, 200))
def test_our_schedules(seed):
    check(RandomStencil(seed), "llvm")


@pytest.mark.parametrize("seed", seeds(1000, 10, 400))
def test_any_legal_schedule(seed, monkeypatch):
    schedule_at_random(seed, monkeypatch)
    monkeypatch.setattr(cache, "store_program", lambda key, program: None)
    check(RandomStencil(seed), "llvm")


@pytest.mark.parametrize("target", ["llvm", GPU])
@pytest.mark.parametrize("seed", seeds(2000, 3, 100))
def test_named_lengths(seed, target):
    check(RandomStencil(seed, names_lengths=True), target, growths=(0, 1, 14))


@pytest.mark.parametrize("seed", seeds(3000, 4, 100))
def test_on_a_gpu(seed):
    check(RandomStencil(seed), GPU)


def rolled(u):
    return sum(sym.roll(u, by, axis) for axis in range(len(u.shape)) for by in (1, -1))


def diagonals(u):
    return sum(sym.roll(u, (down, across), (0, 1)) for down in (1, -1) for across in (1, -1))


def padded(u):
    p = sym.pad(u, ((1, 1), (1, 1)))
    return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]


def assigned(u):
    around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    return sym.set_item(u, np.s_[1:-1, 1:-1], around)


def joined(u):
    p = sym.concatenate(u[:1], u, u[-1:], axis=0)
    flux = p[1:] - p[:-1]
    return flux[1:] - flux[:-1]


STYLES = [
    (rolled, (1 << 16,)),
    (rolled, (256, 256)),
    (rolled, (48, 48, 48)),
    (diagonals, (256, 256)),
    (padded, (256, 256)),
    (assigned, (256, 256)),
    (joined, (1 << 16,)),
]


@pytest.mark.parametrize(("stencil", "shape"), STYLES)
def test_a_step_and_its_gradient_are_each_one_parallel_kernel_with_no_temporary(stencil, shape):
    u, g = (sym.Variable(name, shape, "float64") for name in "ug")
    following = u + 0.1 * stencil(u)
    for result in following, sg.grad(sym.sum(following * g), u):
        plan = plan_of([result])
        (launch,) = plan.launches
        assert launch.tasks >= 8 and plan.arena.nbytes == 0
        assert plan.scratch_bytes <= plan.outputs[0].nbytes // 8


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("at_end", [False, True])
def test_no_load_leaves_the_array(at_end):
    from tests.compiler.test_gemm import guarded

    array = guarded(19 * 37, "float64", at_end).reshape(19, 37)
    array[:] = np.random.default_rng(0).standard_normal(array.shape)
    u = sym.Variable("u", array.shape, "float64")
    total = rolled(u) + diagonals(u) + padded(u)
    found, expected = (sg.compile(total, [u], target=name)(array) for name in ("llvm", "numpy"))
    np.testing.assert_array_equal(found, expected)


def test_costly_arithmetic_is_stored_and_not_repeated():
    u = sym.Variable("u", (256, 256), "float64")
    statements = (s for launch in plan_of([rolled(sym.exp(u))]).launches for s in launch.statements)
    assert sum(s.op is not None and s.op.name == "exp" for s in statements) == 1


def test_a_piece_that_is_sliced_away_still_raises():
    u, i = sym.Variable("u", (300,), "float64"), sym.Variable("i", (1,), "int64")
    function = sg.compile(2 * sym.concatenate(u[i], u + 1, axis=0)[1:], [u, i])
    with pytest.raises(IndexError):
        function(np.zeros(300), np.array([300]))
