"""A depthwise convolution and its gradients keep channels innermost, with results in registers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symgrad as sg
from symgrad import sym
from symgrad.compiler.cpu.blocking import blocking_of
from symgrad.compiler.kernel.loops import Nest
from symgrad.runtime import native
from tests import machines
from tests.plans import plan_of


def with_gradients(images, taps, **window):
    channels = images[-1]
    x = sym.Variable("x", images, "float32")
    w = sym.Variable("w", (taps, taps, 1, channels), "float32")
    layouts = {"layout": "NHWC", "kernel_layout": "HWIO"}
    y = sym.conv2d(x, w, groups=channels, use_bias=False, **layouts, **window)
    return [y, *sg.grad(sym.sum(y * y), [x, w])]


def check(images, taps, declared=None, **window):
    """On -1, 0 and 1, whose sums are exact."""
    rng, outputs = np.random.default_rng(0), with_gradients(declared or images, taps, **window)
    x, w = (rng.integers(-1, 2, s).astype("float32") for s in (images, (taps, taps, 1, images[-1])))
    results = (sg.compile(outputs, target=target)(x=x, w=w) for target in ("llvm", "numpy"))
    for actual, expected in zip(*results, strict=True):
        assert_array_equal(actual, expected)


def test_values():
    check((3, 21, 19, 43), 3, strides=2, padding=1)


@pytest.mark.exhaustive
@pytest.mark.parametrize("machine", machines.RUNNABLE, ids=lambda machine: machine.cpu)
def test_values_for_other_windows(machine, monkeypatch):
    monkeypatch.setattr(native, "host", lambda: machine)
    check((2, 30, 31, 72), 5, padding=2)
    check((1, 17, 9, 3), 2, strides=(3, 1), dilation=(1, 2))
    check((5, 20, 23, 24), 3, ("batch", "height", "width", 24), strides=2, padding=1)


@pytest.mark.parametrize("stride", [1, 2])
def test_all_three_products_are_blocked_with_vectors_of_channels(stride):
    plan = plan_of(with_gradients((8, 24, 24, 40), 3, strides=stride, padding=1))
    stages = [stage for launch in plan.launches for stage in launch.kernel.stages]
    blockings = [blocking_of(stage, machines.AVX2) for stage in stages if isinstance(stage, Nest)]
    assert [blocking.vector.typical for blocking in blockings if blocking] == [40] * 3
