"""Which loops run tile by tile, read off the plan, and that the answers stay the same."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.compiler.kernel.loops import Pack
from symgrad.compiler.plan.actions import ControlOp
from tests.passes.test_hoisting import assert_same_as_interpreted
from tests.plans import plan_of, stages_of

BATCH, WIDTH = 37, 96


def variables(steps=6):
    shapes = {"xs": (steps, BATCH, WIDTH), "h": (BATCH, WIDTH), "w": (WIDTH, WIDTH), "b": (WIDTH,)}
    return [sym.Variable(name, shape, "float64") for name, shape in shapes.items()]


def loops(outputs):
    return [action for action in plan_of(outputs).actions if isinstance(action, ControlOp)]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("steps", [2, 5])
def test_a_recurrent_layer_and_its_gradient_run_row_by_row(steps, reverse):
    inputs = xs, h, w, b = variables(steps)

    def step(h, x):
        h = sym.tanh(x + h @ w / 4 + b * h)
        return h, h

    last, states = sym.scan(step, h, xs, reverse=reverse)
    outputs = [last, *sg.grad(sym.sum(last) + sym.sum(states * xs), inputs)]
    assert [each.is_tiled for each in loops(outputs)] == [True, True]
    assert_same_as_interpreted(outputs, inputs)


MIXING = {
    "neighbours": lambda h: sym.concatenate(h[1:], h[:1], axis=0),
    "reversed": lambda h: h[::-1],
    "mean": lambda h: h - sym.mean(h, 0),
    "regrouped": lambda h: h.reshape(WIDTH, BATCH).T,
}


@pytest.mark.parametrize("mix", MIXING.values(), ids=MIXING)
def test_rows_that_read_other_rows_wait_for_them(mix):
    inputs = xs, h, w, _ = variables()
    last, _ = sym.scan(lambda h, x: (sym.tanh(mix(h) @ w / 4 + x), None), h, xs)
    assert not loops([last])[0].is_tiled
    assert_same_as_interpreted([last], inputs)


def test_carried_values_that_change_places_must_agree_on_their_tiles():
    inputs = a, b, w = [sym.Variable(name, (WIDTH, WIDTH), "float64") for name in "abw"]
    for turn, is_tiled in (lambda x: x, True), (sym.transpose, False):

        def step(state, _, turn=turn):
            return (sym.tanh(turn(state[1]) @ w), sym.sin(state[0] @ w)), None

        outputs = [*sym.scan(step, (a, b), None, length=4)[0]]
        assert loops(outputs)[0].is_tiled == is_tiled
        assert_same_as_interpreted(outputs, inputs)


def test_a_tiled_loop_inside_another_packs_its_weights_before_both():
    inputs = xs, h, w, _ = variables(20)

    def layer(h, _):
        return sym.scan(lambda h, x: (sym.tanh(x + h @ w / 8), None), h[::-1], xs)[0], None

    last, _ = sym.scan(layer, h, None, length=3)
    (outer,) = loops([last])
    assert [each.is_tiled for each in outer.bodies[0].actions if isinstance(each, ControlOp)] == [
        True
    ]

    def packs(plan):
        return sum(isinstance(each.kernel.stages[0], Pack) for each in plan.launches)

    assert (packs(plan_of([last])), packs(outer.bodies[0])) == (1, 0)
    assert_same_as_interpreted([last], inputs)


def test_a_weight_that_a_trip_uses_twice_is_packed_once():
    inputs = xs, h, w, _ = variables(20)
    last, _ = sym.scan(lambda h, x: (sym.tanh(sym.tanh(h @ w) @ w / 8 + x), None), h, xs)
    assert sum(isinstance(each.kernel.stages[0], Pack) for each in plan_of([last]).launches) == 1
    assert_same_as_interpreted([last], inputs)


def test_a_bad_index_in_a_tiled_loop_is_reported():
    _, h, w, _ = variables()
    tokens = sym.Variable("tokens", (5, BATCH), "int64")
    last, _ = sym.scan(lambda h, t: (sym.tanh(h @ w + sym.embedding(t, w)), None), h, tokens)
    assert loops([last])[0].is_tiled
    f, indices = sg.compile(last, [h, w, tokens]), np.zeros((5, BATCH), int)
    f(np.ones(h.shape), np.ones(w.shape), indices)
    indices[3, -1] = WIDTH
    with pytest.raises(IndexError, match="embedding"):
        f(np.ones(h.shape), np.ones(w.shape), indices)


@pytest.mark.parametrize(
    ("steps", "has_matmul", "prefetches"),
    [(200, True, True), (6, True, False), (200, False, False)],
)
def test_long_stacks_are_prefetched_beside_a_matmul(steps, has_matmul, prefetches):
    xs, h, w, _ = variables(steps)
    last, _ = sym.scan(lambda h, x: (sym.tanh(x + (h @ w if has_matmul else h)), None), h, xs)
    control = (unit.source for unit in stages_of(last).code if "@iterations" in unit.source)
    assert ("llvm.prefetch" in next(control)) == prefetches
