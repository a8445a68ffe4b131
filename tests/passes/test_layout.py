import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.ir.graph import toposort
from symgrad.ir.primitives import View
from tests.plans import stages_of

SHAPE, ORDER = (2, 3, 5, 7), (0, 3, 1, 2)


def optimized(outputs):
    return toposort(stages_of(outputs).graph("optimized").results)


@pytest.mark.parametrize(
    "build",
    [
        lambda a, b: sym.relu(a) * b,
        lambda a, b: a * np.arange(5.0) + b * np.arange(7.0).reshape(7, 1, 1),
        lambda a, b: (a + b) - sym.max(a, (0, 2), keepdims=True),
        lambda a, b: (a + b)[:, 1:, ::-1, 1::2] * 2,
        lambda a, b: sym.pad(a + b, [(0, 1), (1, 2), (0, 0), (2, 0)], 3) * 2,
        lambda a, b: sym.concatenate(a, b, axis=-3) * 2,
        lambda a, b: (a + b)[:, None, ..., None] * 2,
    ],
    ids=["map", "broadcast", "reduce", "slice", "pad", "concatenate", "unit axes"],
)
def test_transposes_sink_and_keep_the_values(build):
    y = build(*(sym.transpose(sym.Variable(name, SHAPE), ORDER) for name in "ab"))
    nodes = optimized(y)
    large = [node for node in nodes if node.op.name == "transpose" and node.out.size > 35]
    assert large == nodes[-1:]
    a, b = np.random.default_rng(0).integers(-9, 9, (2, *SHAPE))
    compiled, interpreted = (sg.compile(y, target=each)(a=a, b=b) for each in ("llvm", "numpy"))
    np.testing.assert_array_equal(compiled, interpreted)


def test_operands_that_disagree_stay_as_they_are():
    y = sym.Variable("a", (3, 5)).T + sym.Variable("b", (5, 3))
    assert optimized(y)[-1].op.name == "add"


def test_images_stay_channels_last_between_convolutions():
    def layer(h):
        h = sym.conv2d(h, channels=16, kernel_size=3, padding=1)
        return sym.relu(sym.batch_norm(h, training=True))

    h = layer(sym.max_pool2d(layer(sym.Variable("x", (6, 3, 20, 20))), 2, 2))
    loss = sym.sum(sym.global_avg_pool2d(layer(h) + h) ** 2)
    nodes = optimized(sg.grad(loss, loss.list_input_variables("read_only")[1:]))
    computed = {node.out.shape for node in nodes if not isinstance(node.op, View)}
    assert {(6, 20, 20, 16), (6, 10, 10, 16)} <= computed
    assert not {(6, 16, 20, 20), (6, 16, 10, 10)} & computed
