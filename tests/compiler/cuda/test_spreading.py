"""Regions with a few large tiles, which many blocks then share."""

import math

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.compiler.cuda import spreading
from symgrad.compiler.kernel.loops import Nest
from symgrad.runtime.cuda import cache
from tests.compiler.cuda.test_nests import run, whole
from tests.compiler.random_graphs import RandomProgram
from tests.compiler.test_random_graphs import seeds
from tests.gpus import GPU, gpu_stages

pytestmark = pytest.mark.usefixtures("assembled")


def gradients_of(layer):
    return lambda *inputs: sg.grad(sym.sum(layer(*inputs) ** 2), [*inputs])


pooling = gradients_of(lambda x: sym.max_pool2d(x, 3, 2))
depthwise = gradients_of(lambda x, w: sym.conv2d(x, w, use_bias=False, padding=1, groups=16))


def launches(build, *shapes):
    inputs = [sym.Variable(f"x{i}", shape, "float32") for i, shape in enumerate(shapes)]
    return gpu_stages(build(*inputs)).plan.launches


@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (pooling, [(32, 64, 112, 112)]),
        (pooling, [(1, 3, 2048, 2048)]),
        (depthwise, [(32, 16, 112, 112), (16, 1, 3, 3)]),
    ],
)
def test_large_layers_do_not_fall_to_a_few_blocks(build, shapes):
    for launch in launches(build, *shapes):
        nests = [stage for stage in launch.kernel.stages if isinstance(stage, Nest)]
        iterations = sum(math.prod(axis.typical for axis in nest.axes) for nest in nests)
        assert iterations < 100_000 or launch.tasks * launch.blocks_per_task >= 200


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(cache, "store_program", lambda key, program: None)
    monkeypatch.setattr(cache, "load_program", lambda key: None)
    for name, value in {"_LAUNCH": 1, "_SHARE": 2, "_FULL": 48}.items():
        monkeypatch.setattr(spreading, name, value)


@pytest.mark.parametrize(
    ("build", "shapes"),
    [(pooling, [(2, 4, 33, 36)]), (depthwise, [(3, 16, 9, 10), (16, 1, 3, 3)])],
)
def test_values(build, shapes, at_any_size):
    assert any(launch.blocks_per_task > 1 for launch in launches(build, *shapes))
    arrays = [*map(whole, shapes)]
    for got, expected in zip(run(build, *arrays), run(build, *arrays, target="numpy"), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("seed", seeds(5000, 4, 100))
def test_random_graphs(seed, at_any_size):
    program = RandomProgram(seed)
    for got, expected in zip(program.run(GPU), program.run("numpy"), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
