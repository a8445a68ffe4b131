"""`checkpoint`, `memory_limit` and `peak_memory`, as users meet them."""

import functools
import re
import tracemalloc

import numpy as np
import pytest

import symgrad as sg
from benchmarks import recomputation as benchmark
from symgrad import optim, sym
from symgrad.testing import check_function
from tests.gpus import GPU
from tests.networks import batch_for, residual_mlp, resnet, transformer

exhaustive = functools.partial(pytest.param, marks=pytest.mark.exhaustive)

MODELS = {
    # Much narrower, and fusion keeps every activation inside a tile, which leaves nothing to save.
    "dropout": functools.partial(residual_mlp, 6, 256, 64, dtype="float64", dropout=0.5),
    "resnet": functools.partial(resnet, 2, 8, 12, 4, dtype="float64"),
    "transformer": functools.partial(transformer, 4, 8, 24, 8, dtype="float64"),
}


def centring(batch):
    """Each layer needs the whole batch, so fusion cannot keep its activations inside a tile."""
    h = sym.Variable("x", (batch, 8), "float32")
    for i in range(6):
        h = sym.tanh(h - sym.mean(h, 0)) * sym.Variable(f"w{i}", (8,), init=1.0)
    return sym.sum(h)


def trainer(loss, **options):
    sg.seed(0)
    return sg.compile(loss, updates=optim.SGD(0.1).updates(loss), **options)


def least_memory(loss, target="llvm"):
    with pytest.raises(sg.InputError, match="memory_limit=0 cannot be met") as raised:
        trainer(loss, target=target, memory_limit=0)
    return int(re.search(r"can reach memory_limit=([\d_]+)$", str(raised.value))[1])


def assert_trains_alike(step, loss):
    """Draws, running statistics and counters are among the parameters that must agree."""
    plain = trainer(loss, target="numpy", params=dict(step.params))
    for _ in range(2):
        np.testing.assert_allclose(step(**batch_for(loss)), plain(**batch_for(loss)), rtol=1e-12)
    for name, expected in plain.params.items():
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(step.params[name], expected, 1e-9, 1e-12, err_msg=name)
        else:
            np.testing.assert_array_equal(step.params[name], expected, err_msg=name)


CASES = [
    ("dropout", "llvm"),
    exhaustive("dropout", GPU),
    exhaustive("resnet", "llvm"),
    exhaustive("transformer", "llvm"),
    exhaustive("resnet", GPU),
    exhaustive("transformer", GPU),
]


class TestCheckpoint:
    @pytest.mark.parametrize(
        ("model", "target"), [*CASES, ("dropout", "numpy"), ("resnet", "numpy")]
    )
    def test_b70_training_is_the_same_with_draws_and_state_replayed(self, model, target):
        step = trainer(MODELS[model](wrap=sg.checkpoint), target=target)
        assert_trains_alike(step, MODELS[model]())

    def test_takes_any_arguments_and_returns_any_nesting(self):
        x, outer = sym.Variable("x"), sym.Variable("w")

        @sg.checkpoint
        def parts(x, how, *, scale):
            """Its own words."""
            y = how(x * outer) * scale
            return {"pair": (y, y), "given": x, "none": None, "fixed": 2.0}

        found = parts(x, sym.tanh, scale=3)
        assert (parts.__name__, parts.__doc__) == ("parts", "Its own words.")
        assert found["none"] is None and found["given"].name == "x"
        check_function(
            found["pair"][0] * found["pair"][1] + found["given"] * found["fixed"],
            forward=lambda x, w: (3 * np.tanh(x * w)) ** 2 + 2 * x,
            shape={"x": (3, 4), "w": (4,)},
        )

    @pytest.mark.parametrize(
        "use",
        [
            lambda wrap, f, x: wrap(lambda x: f(wrap(f)(x)) * wrap(f)(x))(x),
            lambda wrap, f, x: sym.scan(lambda h, r: (wrap(f)(h + r),) * 2, x[0], x)[1],
            lambda wrap, f, x: wrap(sym.scan)(lambda h, r: (f(h + r),) * 2, x[0], x)[1],
            lambda wrap, f, x: sg.vmap(wrap(f))(x),
            lambda wrap, f, x: sg.vmap(lambda row: sg.grad(wrap(f)(row), row))(x),
            lambda wrap, f, x: wrap(lambda: sg.grad(wrap(f)(x), x))(),
            exhaustive(lambda wrap, f, x: sg.jvp(wrap(f)(x), x, x * x)),
            exhaustive(lambda wrap, f, x: sg.jacobian(wrap(f)(x), x)),
            lambda wrap, f, x: sym.cond(x[0, 0] < 9, lambda: wrap(f)(x), lambda: x),
            lambda wrap, f, x: sym.take(*wrap(lambda: (f(x), sym.argmax(x, 1)))()),
        ],
        ids=[
            "nested",
            "in_scan",
            "round_scan",
            "vmap",
            "vmap_grad",
            "round_grad",
            "jvp",
            "jacobian",
            "cond",
            "index",
        ],
    )
    @pytest.mark.parametrize("target", ["numpy", exhaustive("llvm"), exhaustive(GPU)])
    def test_two_derivatives_are_unchanged(self, use, target):
        def derivatives(wrap, target):
            x, w = sym.Variable("x", dtype="float64"), sym.Variable("w")
            y = use(wrap, lambda h: sym.tanh(sym.sin(h) @ w), x)
            first = sg.grad(y * y, [x, w])
            second = sg.grad([g * g for g in first], [x, w])
            rng = np.random.default_rng(0)
            function = sg.compile([y, *first, *second], [x, w], target=target)
            return function(rng.normal(size=(2, 3)), rng.normal(size=(3, 3)))

        expected = derivatives(lambda f: f, "numpy")
        for pair in zip(derivatives(sg.checkpoint, target), expected, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-10, atol=1e-12)

    def test_b70_draws_inside_a_loop_are_replayed(self, target):
        xs = sym.Variable("xs", (5, 64), "float32")
        masked = sg.checkpoint(lambda x: sym.dropout(x, training=True) * x)
        _, ys = sym.scan(lambda _, x: (None, masked(x)), None, xs)
        ys, slopes = sg.compile([ys, sg.grad(ys, xs)], target=target)(xs=np.ones((5, 64)))
        np.testing.assert_array_equal(slopes, 2 * ys)
        assert len({row.tobytes() for row in ys}) == 5

    def test_sixteen_bit_floats_are_rounded_alike(self, target):
        x = sym.Variable("x", (40,), "float16")

        def slope(wrap):
            y = wrap(lambda h: sym.tanh(h * h) * h)(sym.sin(x))
            return sg.compile(sg.grad(y, x), target=target)(x=np.linspace(-2, 2, 40))

        np.testing.assert_array_equal(slope(sg.checkpoint), slope(lambda f: f), strict=True)

    def test_a_fault_inside_names_its_line_and_changes_nothing(self, target):
        table, index = sym.Variable("table", init=np.ones((3, 2))), sym.Variable("i", (2,), "int64")
        step = trainer(
            sym.sum(sg.checkpoint(lambda: sym.embedding(index, table) ** 2)()), target=target
        )
        with pytest.raises(IndexError, match=r"sym\.embedding\(index, table\)"):
            step(i=[0, 3])
        assert (step.params["table"] == 1).all()

    def test_needs_a_function(self):
        with pytest.raises(TypeError, match="checkpoint takes a function, not int"):
            sg.checkpoint(3)


class TestMemoryLimit:
    @pytest.mark.parametrize(("model", "target"), CASES)
    def test_b70_the_least_that_an_error_names_is_met_and_trains_the_same(self, model, target):
        loss = MODELS[model]()
        least = least_memory(loss, target)
        step = trainer(loss, target=target, memory_limit=least)
        assert step.memory_limit == least
        assert step.peak_memory() <= least < 0.8 * trainer(loss, target=target).peak_memory()
        assert_trains_alike(step, loss)

    def test_the_benchmark_has_the_same_gradients_in_a_third_of_the_memory(self):
        weights, x, t = benchmark.problem(np.random.default_rng(0))
        graph = benchmark.training_graph(weights, x, t, rate=1.0)
        free = sg.compile(**graph)
        limited = sg.compile(**graph, memory_limit=free.peak_memory() / 3)
        before = dict(free.params)
        np.testing.assert_allclose(limited(x, t), free(x, t), rtol=1e-6)
        assert len(before) == 64
        for name, first in before.items():
            gradient, found = first - free.params[name], first - limited.params[name]
            assert abs(found - gradient).max() < 1e-5 * abs(gradient).max()

    def test_holds_for_each_new_shape(self):
        loss, small, large = centring("batch"), np.ones((1024, 8)), np.ones((4096, 8))
        limit = trainer(loss, inputs=["x"]).peak_memory(small) * 0.8
        step = trainer(loss, inputs=["x"], memory_limit=limit)
        assert step.peak_memory(small) <= limit
        before = dict(step.params)
        with pytest.raises(sg.InputError, match="cannot be met for these shapes"):
            step(large)
        np.testing.assert_equal(dict(step.params), before)
        assert np.isfinite(step(small))

    def test_a_step_with_nothing_to_compute_says_what_its_output_takes(self):
        x = sym.Variable("x", (100,), "float32")
        with pytest.raises(sg.InputError, match=r"can reach memory_limit=400$"):
            sg.compile(x, memory_limit=399)

    def test_does_not_bind_the_interpreter(self):
        x = sym.Variable("x", (2,), "float32")
        function = sg.compile(x * 2, [x], target="numpy", memory_limit=0)
        assert function([1, 2]).tolist() == [2, 4]
        with pytest.raises(sg.InputError, match="'numpy' has no memory plan"):
            function.peak_memory()

    @pytest.mark.parametrize(
        ("limit", "error"),
        [
            ("1GB", TypeError),
            (True, TypeError),
            *((x, sg.InputError) for x in (-1, np.nan, np.inf)),
        ],
    )
    def test_must_be_a_number_of_bytes(self, limit, error):
        with pytest.raises(error, match="memory_limit"):
            sg.compile(sym.Variable("x"), memory_limit=limit)


class TestPeakMemory:
    def test_is_what_is_allocated_even_with_another_limit_in_the_cache(self, monkeypatch):
        monkeypatch.setenv("SYMGRAD_NUM_THREADS", "1")
        loss, x = centring(1 << 16), np.ones((1 << 16, 8), np.float32)
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        for limit in None, trainer(loss).peak_memory() * 0.8:
            trainer(loss, memory_limit=limit)  # tracing would slow compiling down
            tracemalloc.start()
            step = trainer(loss, memory_limit=limit)
            step(x=x)
            traces = tracemalloc.take_snapshot().filter_traces([arrays]).traces
            tracemalloc.stop()
            assert sum(each.size for each in traces) == pytest.approx(step.peak_memory(), rel=1e-2)

    def test_counts_outputs_but_not_inputs_and_allocates_nothing(self):
        x, w = sym.Variable("x"), sym.Variable("w", init=np.ones(1000, np.float32))
        function = sg.compile(x + w, [x])
        vast = np.broadcast_to(np.float32(0), (10**10, 1))
        assert function.peak_memory(vast) == function.peak_memory(x=vast) == 4 * 10**13

    def test_checks_its_arguments_as_a_call_does(self):
        function = sg.compile(sym.Variable("x", ("n", 3)) + 1)
        with pytest.raises(sg.InputError, match="missing input 'x'"):
            function.peak_memory()
        with pytest.raises(sg.InputError, match="must have shape"):
            function.peak_memory(x=np.ones((2, 4)))


def test_results_that_depend_on_each_other_still_do():
    def block(x):
        shared = sym.dropout(sym.sin(x), 0.5, training=True, seed=1)
        h = shared * 2
        y = h * h + shared
        return y * h, y, h, outer

    x = sym.Variable("x", (8,), "float64")
    outer = x * 3
    found = []
    for fn in block, sg.checkpoint(block):
        z, y, h, same = fn(x)
        found.append(sg.compile(sg.grad(z + y + h + outer * same, [y, h, same, x]))(x=np.arange(8)))
    np.testing.assert_allclose(*found)
