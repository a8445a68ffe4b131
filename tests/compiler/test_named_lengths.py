"""One variant of a function serves a whole range of each named length."""

import tracemalloc

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.compiler import targets
from symgrad.compiler.schedule.memory import plan_arena
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dtypes import DType
from symgrad.ir.sizes import ShapeEnv
from tests.ir.test_sizes import at
from tests.lengths import watching_compiles

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def network(target="llvm", weights=normal(24, 40)):  # noqa: B008
    x = sym.Variable("x", ("batch", "steps", 24), "float32")
    w = sym.Variable("w", init=weights)
    h = sym.softmax(sym.tanh(x @ w) @ sym.swapaxes(x @ w, 1, 2)) @ x
    loss = sym.sum(h * h)
    return sg.compile([h, loss, sg.grad(loss, w)], [x], target=target)


def assert_close(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4 * np.abs(b).max(initial=0))


def test_a_variant_serves_its_whole_range():
    compiled, reference = network(), network("numpy")
    shapes = [(2, 16), (15, 17), (7, 255), (3, 100), (15, 64)]
    arrays = [normal(*shape, 24) for shape in shapes]
    with watching_compiles() as compiles:
        results = [*map(compiled, arrays)]
    assert len(compiles) == 1
    for x, found in zip(arrays, results, strict=True):
        assert_close(found, reference(x))


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (1, 5), (5, 1), (1, 1)])
def test_lengths_of_zero_and_one(shape):
    x = normal(*shape, 24)
    assert_close(network()(x), network("numpy")(x))


def test_bits_depend_on_neither_earlier_calls_nor_threads(monkeypatch):
    x, results = normal(9, 77, 24), []
    for threads, first in ("1", x), ("2", normal(2, 255, 24)), ("5", normal(15, 16, 24)):
        monkeypatch.setenv("SYMGRAD_NUM_THREADS", threads)
        monkeypatch.setattr(targets.cache, "load_program", lambda key: None)
        function = network()
        function(first)
        results.append([y.tobytes() for y in function(x)])
    assert results[0] == results[1] == results[2]


def test_memory_is_that_of_the_largest_call():
    x = sym.Variable("x", ("n", 64), "float32")
    function = sg.compile(sym.sum(sym.softmax(x @ x.T, axis=0) @ x), [x])
    arrays = [normal(n, 64) for n in (1000, *range(256, 1000, 31))]
    function(normal(256, 64))
    tracemalloc.start()
    try:
        for array in arrays:
            function(array)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0 < held < 2 * function.peak_memory(arrays[0])


def test_a_variant_refuses_a_size_that_cannot_fit_and_goes_on():
    x = sym.Variable("x", ("n", 0), "float32")
    function = sg.compile(sym.cumsum(sym.ones((x.shape[0], 1 << 4), "float64"), 0)[-1, 0], [x])
    assert function(np.zeros((70_000, 0))) == 70_000
    with pytest.raises(MemoryError, match="bytes"):
        function(np.zeros((1 << 43, 0), np.float32))
    assert function(np.zeros((80_000, 0))) == 80_000


def test_a_failure_gives_the_length_of_its_own_call():
    x, i = sym.Variable("x", ("n",), "float32"), sym.Variable("i", (), "int64")
    function = sg.compile(sym.take(x, i, axis=0), [x, i])
    for length in 5, 9:
        assert function(np.arange(length, dtype=np.float32), -1) == length - 1
        with pytest.raises(IndexError, match=f"for length {length},"):
            function(np.zeros(length, np.float32), length)


def test_unnamed_lengths_that_must_agree_become_one():
    x, y = (sym.Variable(name, (None, 3), "float32") for name in "xy")
    function = sg.compile(x * y, [x, y])
    with watching_compiles() as compiles:
        for rows in 4, 9, 15:
            a, b = normal(rows, 3), normal(rows, 3)
            np.testing.assert_array_equal(function(a, b), a * b)
    assert len(compiles) == 1
    np.testing.assert_array_equal(function(a, b[:1]), a * b[:1])
    with pytest.raises(sg.InputError, match="do not broadcast"):
        function(a, b[:7])


def test_variants_that_differ_in_a_guard_all_come_from_the_disk_cache(monkeypatch):
    def compiled():
        x = sym.Variable("x", ("n",), "float64")
        return sg.compile(sym.sum(sg.grad(sym.sum(x[:-3] * x[3:]), x)[:7] * 1.25), [x])

    arrays = [np.arange(float(n)) for n in (5, 6, 7, 8, 12)]
    expected = [*map(compiled(), arrays)]
    monkeypatch.setattr(targets, "build_program", None)
    assert [*map(compiled(), arrays[::-1])] == expected[::-1]


def test_what_depends_on_a_length_is_not_prepacked():
    x = sym.Variable("x", ("n", 64), "float32")
    table = normal(300, 64)
    rows = sym.slice_like(sym.Variable("table", init=table), x)
    function = sg.compile(x @ sym.tanh(rows).T + x @ rows.T, [x])
    for length in 200, 20, 255:
        array, part = normal(length, 64), table[:length]
        assert_close([function(array)], [array @ np.tanh(part).T + array @ part.T])


def test_a_loop_has_any_trip_count():
    def compiled(target):
        xs = sym.Variable("xs", ("steps", "batch", 8), "float32")
        (h, n), ys = sym.scan(lambda s, x: ((sym.tanh(s[0] + x), s[1] + 1), s[0]), (xs[0], 0), xs)
        return sg.compile([h, n, ys, sg.grad(sym.sum(ys * ys), xs)], [xs], target=target)

    function, reference = compiled("llvm"), compiled("numpy")
    for steps in 2, 3, 4, 15:
        xs = normal(steps, 17 - steps, 8)
        assert_close(function(xs), reference(xs))


@pytest.mark.parametrize("seed", range(5))
def test_live_buffers_stay_apart_at_every_size(seed):
    env, chance = ShapeEnv(), np.random.default_rng(seed)
    n, m = env.length("n", 20), env.length("m", 20)
    shapes = [(n,), (m, 7), (n, m), (n, n), (300,), (n + m, 5), (n // 2, 33), (0,)]
    buffers = [Buffer(shapes[i], DType.float32) for i in chance.integers(len(shapes), size=30)]
    lives = [sorted(chance.integers(12, size=2)) for _ in buffers]
    moments = [
        [b for b, (i, j) in zip(buffers, lives, strict=True) if i <= t <= j] for t in range(12)
    ]
    arena = plan_arena(moments)
    for lengths in (16, 255), (255, 16), (77, 78):
        value = at(env, dict(zip("nm", lengths, strict=True)))
        for live in moments:
            spans = sorted((value(arena.offsets[b]), value(b.nbytes)) for b in live if b.nbytes)
            starts = [*(start for start, _ in spans), value(arena.nbytes)]
            assert all(start % 64 == 0 for start in starts)
            assert all(a + size <= b for (a, size), b in zip(spans, starts[1:], strict=True))


def test_debug_runs_the_same_variant():
    x = sym.Variable("x", ("n", 7), "float32")
    total = sym.sum(sym.log(x * x))
    plain, watched = sg.compile(total, [x]), sg.compile(total, [x], debug=True)
    for length in 5000, 60_001:
        array = normal(length, 7)
        assert watched(array) == plain(array)
    with pytest.raises(FloatingPointError, match="log"):
        watched(np.zeros((5001, 7)))


def test_a_profile_is_of_the_variant_at_the_size_of_the_call():
    x, w = sym.Variable("x", ("n", 30), "float32"), sym.Variable("w", (30, 16), "float32")
    profile = sg.compile(x @ w, [x, w]).profile(normal(20, 30), normal(30, 16))
    assert sum(kernel.operations for kernel in profile.kernels) == 2 * 20 * 30 * 16
