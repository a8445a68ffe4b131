"""Symbolic lengths on a GPU: one variant runs at both ends of its ranges, and between them."""

import re
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

import symgrad as sg
from benchmarks import catalogue
from symgrad import optim, sym
from symgrad.compiler.cuda import backend, spreading, target
from symgrad.compiler.cuda.contraction import Contraction
from symgrad.compiler.kernel.loops import Blocking
from symgrad.runtime import disk, mpi
from symgrad.runtime.cuda import cache
from tests.compiler.cuda.test_nests import whole
from tests.gpus import GPU
from tests.lengths import watching_compiles

pytestmark = pytest.mark.usefixtures("assembled")
exhaustive = pytest.mark.exhaustive

SMALL, MEDIUM, LARGE, HUGE = (7, 2, 15), (33, 16, 255), (1000, 256, 4095), (65536, 300_001)


def slow(*values):
    return pytest.param(*values, marks=exhaustive)


def check(build, shapes, sizes, variants=1, dtype="float32", rtol=0):
    """`sizes` lists each name's values, which the calls take in step."""
    inputs = [sym.Variable(f"x{i}", shape, dtype) for i, shape in enumerate(shapes)]
    outputs = build(*inputs)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    calls = [
        [whole([named.get(n, n) for n in shape], dtype, seed) for seed, shape in enumerate(shapes)]
        for values in zip(*sizes.values(), strict=True)
        for named in [dict(zip(sizes, values, strict=True))]
    ]
    with watching_compiles() as compiles:
        function = sg.compile(outputs, inputs, target=GPU)
        results = [function(*arrays) for arrays in calls]
    reference = sg.compile(outputs, inputs, target="numpy")
    for arrays, result in zip(calls, results, strict=True):
        for got, expected in zip(result, reference(*arrays), strict=True):
            np.testing.assert_allclose(got, expected, rtol, rtol, strict=True)
    assert len(compiles) == variants


@pytest.fixture
def uncached(monkeypatch):
    monkeypatch.setattr(cache, "store_program", lambda key, program: None)
    monkeypatch.setattr(cache, "load_program", lambda key: None)


@pytest.fixture
def sources(monkeypatch, uncached):
    make, made = backend.gpu_kernel, []

    def recording(*arguments):
        kernel = make(*arguments)
        made.append(kernel.source)
        return kernel

    monkeypatch.setattr(backend, "gpu_kernel", recording)
    return made


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        slow(("n", 12), {"n": MEDIUM}),
        (("n", "t"), {"n": SMALL, "t": LARGE}),
        slow(("n", 64), {"n": SMALL}),
        slow(("n", 5), {"n": LARGE}),
        slow((6, "t"), {"t": MEDIUM}),
        slow(("n", "t"), {"n": LARGE, "t": SMALL[::-1]}),
        slow(("n", 4), {"n": HUGE}),
        slow((2, "t"), {"t": HUGE}),
    ],
    ids=str,
)
def test_maps_and_reductions(shape, sizes):
    def build(x):
        places = sym.arange(x.shape[0] * x.shape[1]).reshape(x.shape[::-1]).T
        return [x * x + places, sym.sum(x), sym.sum(x, 0), sym.argmax(x, 1), x[::-1].T]

    check(build, [shape], sizes)


@pytest.mark.parametrize(("shape", "has_vectors"), [(("n", 8), True), (("n", 7), False)])
def test_vectors_need_a_length_that_is_proved_to_divide(shape, has_vectors, sources):
    check(lambda x: x + 1, [shape], {"n": (16, 17, 255)})
    assert [bool(re.search("load <4 x float>", source)) for source in sources] == [has_vectors]


@pytest.mark.parametrize("widths", [MEDIUM, (4096, 65535, 5001), slow(SMALL), slow(LARGE)], ids=str)
def test_softmax_is_one_kernel_whether_or_not_its_longest_row_fits(widths, sources):
    check(sym.softmax, [("n", "t")], {"n": (3, 2, 5), "t": widths}, rtol=1e-5)
    assert len(sources) == 1 or widths[0] >= 4096


@exhaustive
def test_a_long_sum_is_as_accurate_as_a_pairwise_one():
    x, terms = sym.Variable("x", ("n",), "float32"), np.full(3_000_000, 0.1, "float32")
    total = sg.compile(sym.sum(x), [x], target=GPU)(terms)
    assert total == pytest.approx(terms.sum(dtype="float64"), rel=1e-6)


@pytest.mark.parametrize(
    ("shapes", "sizes"),
    [
        slow([("m", 36), (36, 40)], {"m": MEDIUM}),
        (
            [("b", "m", "k"), ("b", "k", "n")],
            {"b": SMALL, "m": (2, 15, 3), "k": MEDIUM, "n": MEDIUM},
        ),
        slow([(20, "k"), ("k", 24)], {"k": SMALL}),
        slow([(20, "k"), ("k", 24)], {"k": (4096, 4097, 20_001)}),
        slow([(20, 8), (8, "n")], {"n": LARGE}),
        slow([("b", 5, 8), ("b", 8, 12)], {"b": MEDIUM}),
    ],
    ids=str,
)
def test_matmuls_with_an_epilogue(shapes, sizes):
    check(lambda a, b: sym.relu(a @ b + 1), shapes, sizes)


@exhaustive
@pytest.mark.parametrize("blocking", [Blocking(32, 32, 16, 3), Blocking(128, 128, 8)], ids=str)
def test_transposed_matmuls(blocking, uncached, monkeypatch):
    monkeypatch.setattr(Contraction, "best_blocking", lambda *_: blocking)
    sizes = {"m": SMALL, "k": MEDIUM, "n": (130, 16, 64)}
    check(lambda a, b: (a.T @ b.T).T * 2, [("k", "m"), ("n", "k")], sizes)


@exhaustive
def test_tensor_cores(monkeypatch):
    monkeypatch.setenv("SYMGRAD_TENSOR_CORES", "1")
    sizes = {"m": SMALL, "k": MEDIUM, "n": (130, 16, 64)}
    check(sym.matmul, [("m", "k"), ("k", "n")], sizes, dtype="float16")


@pytest.mark.parametrize("row", [(8,), slow(()), slow(("w",))], ids=str)
def test_gathers_and_scatters(row):
    def build(table, keys, rows):
        at = sym.cast(sym.abs(keys) * 5, "int64")
        return [sym.take(table, at, 0), sym.scatter_add(table, at, rows)]

    shapes = [("v", *row), ("n",), ("n", *row)]
    check(build, shapes, {"v": MEDIUM, "n": (255, 40, 16), "w": SMALL})


@pytest.mark.parametrize("is_spread", [False, slow(True)])
def test_windows_that_overlap_do_not_race(is_spread, uncached, monkeypatch):
    for name, value in {"_LAUNCH": 1, "_SHARE": 2, "_FULL": 48}.items() if is_spread else ():
        monkeypatch.setattr(spreading, name, value)

    def gradient(x):
        return sg.grad(sym.sum(sym.avg_pool2d(x, 3, 2) ** 2), x)

    sizes = {"n": (2, 5, 3), "h": (16, 17, 40), "w": (31, 16, 18)}
    check(gradient, [("n", 2, "h", "w")], sizes, rtol=1e-5)


@pytest.mark.parametrize("lengths", [(*LARGE, 287, 289), slow(MEDIUM), slow(HUGE)], ids=str)
def test_running_sums(lengths):
    check(lambda x: sym.cumsum(x, 1), [(2, "t")], {"t": lengths})


def test_a_scan_with_a_symbolic_trip_count():
    def build(xs, start):
        last, all_ = sym.scan(lambda h, x: (sym.tanh(h @ h.T @ h / 99 + x),) * 2, start, xs)
        return [last, all_, sg.grad(sym.sum(all_), xs)]

    check(build, [("t", "n", 4), ("n", 4)], {"t": (2, 15, 4), "n": SMALL}, rtol=1e-3)


@pytest.mark.parametrize(
    ("lengths", "variants"),
    [((1025, 256, 2500), 1), slow(SMALL, 1), slow((65537, 70_000, 131_073), 2)],
    ids=str,
)
def test_sorting(lengths, variants):
    sizes = {"n": (3, 2, 4), "t": lengths}
    check(lambda x: [sym.sort(x), sym.argsort(x)], [("n", "t")], sizes, variants)


@exhaustive
def test_routines_leave_their_batch_open():
    def build(a, b):
        square = a @ sym.swapaxes(a, 1, 2) + sym.eye(35)
        return [sym.cholesky(square), sym.solve(square, b), *sym.fft(a, square)]

    check(
        build, [("n", 35, 35), ("n", 35, "k")], {"n": SMALL, "k": SMALL[::-1]}, 1, "float64", 1e-7
    )


@exhaustive
def test_branches_and_while_loops():
    def build(x):
        chosen = sym.cond(sym.sum(x) > 0, lambda: x[::-1] + 1, lambda: x - 1)
        return sym.while_loop(lambda y: sym.max(y) < 9, lambda y: y[::-1] + 2, chosen)

    check(build, [("n", 3)], {"n": (*MEDIUM, 17, 18)})


@exhaustive
def test_an_all_reduce_sends_the_real_length(monkeypatch):
    from symgrad import distributed  # late, as a machine with a GPU need not have MPI

    job = SimpleNamespace(all_reduce=lambda data, message: data * message.elements)
    monkeypatch.setattr(mpi, "job", lambda: job)
    x = sym.Variable("x", ("n",), "float32")
    with watching_compiles() as compiles:
        function = sg.compile(distributed.all_reduce(x + 1), [x], target=GPU)
        for n in MEDIUM:
            np.testing.assert_array_equal(function(whole(n)), (whole(n) + 1) * n)
    assert len(compiles) == 1


def test_a_kernel_serves_launches_with_different_lengths(sources, monkeypatch):
    monkeypatch.setattr(backend, "join_launches", lambda plan: plan.actions)
    check(
        lambda x, y: [sym.sum(x, 1), sym.sum(y, 1)],
        [(3, "s"), (3, "t")],
        {"s": MEDIUM, "t": MEDIUM[::-1]},
    )
    assert len(set(sources)) < len(sources)


def test_a_fault_names_the_real_length():
    table, at = sym.Variable("table", ("v",), "float32"), sym.Variable("at", ("n",), "int64")
    take = sg.compile(sym.take(table, at, 0), [table, at], target=GPU)
    for length in (17, 200):
        with pytest.raises(IndexError, match=rf"\b{length}\b"):
            take(whole(length), np.array([0, length + 300]))
        assert take(np.arange(length, dtype="float32"), np.array([0, length - 1]))[1] == length - 1


def test_lengths_of_0_and_1_and_broken_relations():
    x, y = (sym.Variable(name, ("n", 3), "float32") for name in "xy")
    function = sg.compile(sym.sum(x * y, 0), [x, y], target=GPU)
    for n in (5, 0, 1, 6):
        ones = sg.cuda.array(np.ones((n, 3), "float32"), GPU)
        assert function(ones, ones).numpy().tolist() == [n] * 3
    for shapes in [((5, 3), (6, 3)), ((5, 4), (5, 4)), ((5,), (3, 5, 3))]:
        with pytest.raises(sg.InputError):
            function(*map(whole, shapes))


def test_a_length_that_needs_too_much_memory_is_refused():
    x = sym.Variable("x", ("n",), "float32")
    function = sg.compile(x[:, None, None] * x[:, None] * x, [x], target=GPU)
    with pytest.raises(MemoryError):
        function(whole(65535))


def test_variants_with_one_key_all_come_from_the_cache(monkeypatch):
    """The guard is taken in the back end, after the key has been made."""

    def guarded(gpu):
        def schedule(fused):
            outcomes.append(fused.arguments[0].size > 100)
            return backend.schedule(fused, gpu, joins=True)

        return replace(backend.cuda_backend(gpu), schedule=schedule)

    def run():
        x = sym.Variable("x", ("n",), "float32")
        function = sg.compile(x * 3.25 - 17, [x], target=GPU)
        with watching_compiles() as compiles:
            for n in (20, 200, 30, 101):
                np.testing.assert_array_equal(function(whole(n)), whole(n) * 3.25 - 17)
        assert len(compiles) == 2

    stored, outcomes = {}, []
    monkeypatch.setattr(disk, "write", lambda name, parts: stored.update({name: b"".join(parts)}))
    monkeypatch.setattr(disk, "read", stored.get)
    monkeypatch.setattr(target, "cuda_backend", guarded)
    run()
    run()
    assert outcomes == [False, True]


def losses(specs, shapes, on):
    """Trains a workload on a batch of each size, and counts the variants."""
    workloads = [*map(catalogue.find, specs)]
    problems = [workload.problem() for workload in workloads]
    model = import_module(f"{workloads[0].module.__name__}.in_symgrad")
    weights = {name: sym.Variable(name, init=x) for name, x in problems[0].weights.items()}
    batch = [
        sym.Variable(f"input{i}", (*names, *x.shape[len(names) :]), x.dtype)
        for i, (names, x) in enumerate(zip(shapes, problems[0].batches[0], strict=True))
    ]
    if "positions" in weights:
        weights["positions"] = weights["positions"][: batch[0].shape[1]]
    loss = model.loss(weights, *batch)
    with watching_compiles() as compiles:
        step = sg.compile(loss, batch, updates=optim.SGD(0.05).updates(loss), target=on)
        return [float(step(*problem.batches[0])) for problem in problems], len(compiles)


@pytest.mark.parametrize(
    ("model", "sizes", "shapes"),
    [
        slow(
            "mlp:inputs=12,hidden=16,narrow=9,classes=5",
            [f"batch={n}" for n in MEDIUM],
            [["n"], ["n"]],
        ),
        slow(
            "cnn:colours=3,narrow=8,wide=12,classes=10",
            ["batch=3,side=20", "batch=15,side=16", "batch=2,side=35"],
            [["n", 3, "side", "side"], ["n"]],
        ),
        slow(
            "transformer:heads=2,head_width=12,hidden=40,vocabulary=30",
            ["batch=2,length=100", "batch=15,length=16", "batch=3,length=37"],
            [["n", "t"], ["n", "t"]],
        ),
    ],
    ids=["mlp", "cnn", "transformer"],
)
def test_training_follows_the_interpreter(model, sizes, shapes):
    specs = [f"{model},{size}" for size in sizes]
    got, variants = losses(specs, shapes, GPU)
    np.testing.assert_allclose(got, losses(specs, shapes, "numpy")[0], rtol=2e-5)
    assert variants == 1
