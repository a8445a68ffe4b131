"""Whole programs on a GPU against the CPU, and proof that the simulator watches them."""

import re
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest

import symgrad as sg
from benchmarks import catalogue
from benchmarks.workloads import SGD
from symgrad import optim, sym
from symgrad.compiler.cuda import backend
from symgrad.runtime.cuda import cache
from symgrad.runtime.cuda.simulator import SimulatorError
from tests.compiler.random_graphs import RandomProgram
from tests.compiler.test_random_graphs import seeds
from tests.gpus import GPU

exhaustive = pytest.mark.exhaustive


@pytest.mark.parametrize("seed", seeds(3000, 12, 300))
def test_random_graphs(seed, assembled):
    program = RandomProgram(seed)
    for got, expected in zip(program.run(GPU), program.run("numpy"), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def trained(spec, target):
    workload = catalogue.find(spec)
    problem, model = workload.problem(), import_module(f"{workload.module.__name__}.in_symgrad")
    weights = {name: sym.Variable(name, init=value) for name, value in problem.weights.items()}
    batch = [sym.Variable(f"input{i}", x.shape, x.dtype) for i, x in enumerate(problem.batches[0])]
    loss = model.loss(weights, *batch)
    rule = (optim.SGD if isinstance(problem.optimizer, SGD) else optim.Adam)(*problem.optimizer)
    step = sg.compile(loss, batch, updates=rule.updates(loss), target=target)
    return [float(step(*arrays)) for arrays in problem.batches]


@pytest.mark.parametrize(
    "spec",
    [
        "logreg:rows=333,features=20",
        "fusion:rows=40,width=132",
        *(
            pytest.param(spec, marks=exhaustive)
            for spec in (
                "mlp:batch=33,inputs=52,hidden=40,narrow=35,classes=10",
                "cnn:batch=3,side=12,colours=3,narrow=8,wide=12,classes=10",
                "rnn:steps=7,batch=9,inputs=12,hidden=16",
                "transformer:batch=2,length=20,heads=2,head_width=12,hidden=40,vocabulary=30",
                "pinn:points=150,hidden=20",
            )
        ),
    ],
)
def test_training_follows_the_cpu(spec, assembled):
    np.testing.assert_allclose(trained(spec, GPU), trained(spec, "llvm"), rtol=2e-5)


class TestSabotage:
    """Real kernels, with one line changed."""

    @pytest.fixture
    def run_changed(self, monkeypatch):
        monkeypatch.setattr(cache, "store_program", lambda key, program: None)
        monkeypatch.setattr(cache, "load_program", lambda key: None)
        make = backend.gpu_kernel

        def run(build, shape, change):
            def changed(*arguments):
                kernel = make(*arguments)
                source = change(kernel.source)
                name = f"changed_{abs(hash(source))}"
                return replace(kernel, name=name, source=source.replace(kernel.name, name))

            monkeypatch.setattr(backend, "gpu_kernel", changed)
            x = sym.Variable("x", shape, "float32")
            return sg.compile(build(x), target="cuda-sim")(x=np.ones(shape))

        return run

    @pytest.mark.parametrize(
        ("build", "shape", "barrier"),
        [
            (lambda x: x @ x, (40, 40), 0),
            (lambda x: x @ x, (40, 40), 1),
            (sym.sum, (4096,), 0),
        ],
    )
    def test_a_removed_barrier(self, run_changed, build, shape, barrier):
        def without_it(source):
            found = [*re.finditer(r"  call void @llvm\.nvvm\.barrier.*\n", source)][barrier]
            return source[: found.start()] + source[found.end() :]

        run_changed(build, shape, lambda source: source)
        with pytest.raises(SimulatorError, match=r"race|not before a barrier"):
            run_changed(build, shape, without_it)

    def test_a_stray_write(self, run_changed):
        def one_further(source):
            store = r"(  store float \S+, ptr )(%v\d+)(, align)"
            return re.sub(
                store, r"  %stray = getelementptr float, ptr \2, i64 1\n\1%stray\3", source
            )

        with pytest.raises(SimulatorError, match="out of bounds"):
            run_changed(lambda x: x + 1, (37,), one_further)
