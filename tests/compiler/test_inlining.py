"""Loops on small state: what the plan inlines and holds, and that the answers stay the same."""

import random

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.compiler.cpu import backend, inlining
from symgrad.runtime import native
from tests.machines import AVX512, NEON
from tests.passes.test_hoisting import assert_same_as_interpreted
from tests.plans import plan_of, stages_of


def variable(name, *shape):
    return sym.Variable(name, shape, "float64")


def filtering():
    inputs = a, h, xs = variable("a", 4, 4), variable("h", 2, 4), variable("xs", 30, 2)

    def step(state, x):
        mean, spread = a @ state[0], a @ state[1] @ a.T + sym.eye(4)
        error = x - h @ mean
        return (mean + spread @ h.T @ error, spread), sym.sum(error**2)

    loss = sym.sum(sym.scan(step, (a[0], a), xs)[1])
    return [loss, *sg.grad(loss, inputs)], inputs


def test_a_loop_on_small_matrices_calls_nothing_and_holds_its_carries():
    outputs, inputs = filtering()
    loops = plan_of(outputs).control_ops
    assert loops and all(len(op.held) == op.node.attrs["carries"] for op in loops)
    for launch in (launch for op in loops for launch in op.bodies[0].launches):
        assert len(launch.unrolled) == len(launch.kernel.stages)
    assert_same_as_interpreted(outputs, inputs)


@pytest.mark.parametrize("machine", [AVX512, NEON], ids=["avx512", "neon"])
def test_unrolled_code_compiles_for_other_processors(machine):
    compilation = stages_of(filtering()[0][:1], processor=machine)
    assert compilation.plan.control_ops[0].held
    assert all(native.object_code(unit.source, machine) for unit in compilation.code)


def test_only_the_small_stages_of_a_mixed_body_are_unrolled():
    inputs = wide, narrow = variable("wide", 3000), variable("narrow", 3)

    def step(state, _):
        wide, narrow = state
        narrow = sym.sort(narrow[::-1] + sym.mean(wide))
        return (sym.tanh(wide * narrow[0]), narrow * 0.5), narrow

    last, rows = sym.scan(step, (wide, narrow), length=5)
    (op,) = plan_of([*last, rows]).control_ops
    launches = op.bodies[0].launches
    assert op.held == {1}
    assert 0 < sum(len(x.unrolled) for x in launches) < sum(len(x.kernel.stages) for x in launches)
    assert_same_as_interpreted([*last, rows], inputs)


def test_arrays_of_named_lengths_are_read_and_written_in_unrolled_code(monkeypatch):
    inputs = table, xs = variable("table", "n", 3), variable("xs", "steps", 3)

    def step(state, x):
        at, y, marks = state
        y = y * table[-1] + table[at] * x
        marks = sym.set_item(marks, -2, marks[0] + y)
        return ((at * 3 + 1) % table.shape[0], y, sym.set_item(marks, at, -y)), marks[-2]

    last, rows = sym.scan(step, (0, xs[0], table), xs)
    outputs = [*last, rows]
    plans, inline = [], backend.inline_small_launches
    monkeypatch.setattr(
        backend, "inline_small_launches", lambda *a: plans.append(inline(*a)) or plans[-1]
    )
    compiled, reference = (sg.compile(outputs, inputs, target=x) for x in ("llvm", "numpy"))
    for n, steps in (2, 9), (7, 15), (14, 3):
        arrays = np.random.normal(size=(n, 3)), np.random.normal(size=(steps, 3))
        for pair in zip(compiled(*arrays), reference(*arrays), strict=True):
            np.testing.assert_array_equal(*pair)
    (op,) = plans[-1].control_ops
    assert plans[-1].env and op.held == {0, 1}
    assert all(len(x.unrolled) == len(x.kernel.stages) for x in op.bodies[0].launches)


def test_nothing_is_inlined_outside_loops_or_beside_long_kernels():
    x, w = variable("x", 3), variable("w", 256, 256)
    last, _ = sym.scan(lambda s, _: ((s[0] @ w, s[1] * 2), None), (w, x + 1), length=3)
    assert not any(launch.unrolled for launch in plan_of([*last]).launches)


def test_a_long_body_unrolls_only_its_smallest_stages(monkeypatch):
    def unrolled():
        return sum(len(launch.unrolled) for launch in plan_of(filtering()[0][:1]).launches)

    every = unrolled()
    monkeypatch.setattr(inlining, "_BUDGET", 100)
    assert 0 < unrolled() < every


@pytest.mark.parametrize("count", [2, 3, 4, 5, 8, 10])
def test_a_sum_has_the_same_bits_along_rows_and_along_columns(count):
    xs, ys = variable("xs", 9, 8, count), variable("ys", 9, count, 8)
    _, sums = sym.scan(lambda c, r: (c, (sym.sum(r[0], 1), sym.sum(r[1], 0))), 0.0, (xs, ys))
    terms = np.random.normal(size=xs.shape)
    terms[0] = -0.0
    across, down = sg.compile(sums, [xs, ys])(terms, terms.swapaxes(1, 2))
    assert across.tobytes() == down.tobytes() and not np.signbit(across[0]).any()
    np.testing.assert_allclose(across, terms.sum(2), atol=1e-14)


def test_a_bad_index_in_an_unrolled_body_changes_no_parameter():
    table, steps = sym.Variable("table", init=np.arange(5.0)), sym.Variable("steps", (3,), "int64")

    def step(state, _):
        return (state[0] + steps, state[1] + sym.sum(table[state[0]])), None

    (_, total), _ = sym.scan(step, (steps, 0.0), length=2)
    f = sg.compile(total, [steps], updates={table: table + 1})
    with pytest.raises(IndexError):
        f(np.array([0, 1, 3]))
    assert f(np.array([0, 1, 2])) == 9


class Body:
    """Random operations on small matrices of whole numbers, which every order sums exactly."""

    def __init__(self, seed, values, depth):
        self.random, self.values, self.depth = random.Random(seed), [*values], depth

    def pick(self):
        return self.random.choice(self.values)

    def like(self, x):
        """Some value, repeated or cut to the shape of `x`."""
        flat = self.pick().reshape(-1)
        size, have = x.shape[0] * x.shape[1], flat.shape[0]
        return sym.concatenate([flat] * -(-size // have), axis=0)[:size].reshape(x.shape)

    def indices(self, x, length):
        return sym.cast(self.like(x), "int64") % length

    def inner(self, *values):
        seed, outer = self.random.random(), [self.pick(), self.pick()]
        return lambda *carried: Body(seed, [*outer, *carried], self.depth + 1).grow(values, 3)

    def grow(self, models, count):
        for _ in range(count):
            x, choice = self.pick(), self.random.choice
            moves = self.moves(x, choice((0, 1))) + self.control(x) * (self.depth < 2)
            self.values.append(sym.cast(sym.clip(choice(moves)(), -5, 5), x.dtype))
        self.values = self.values[-count:] + self.values[:2]
        return tuple(map(self.like, models))

    def moves(self, x, axis):
        row, rows = x[:1, :1], x.shape[0]
        return [
            lambda: x.T - self.like(x.T),
            lambda: x[::-1] * self.like(x) - 1,
            lambda: x + self.like(x[:1]) - self.like(x[:, :1]),
            lambda: x @ self.like(x.T)[:, :5],
            lambda: sym.sum(x, axis, keepdims=True) - sym.max(x, axis, keepdims=True),
            lambda: sym.cumsum(x, axis),
            lambda: sym.sort(x, axis) + 1,
            lambda: sym.where(x > self.like(x), x, -x),
            lambda: sym.concatenate([x, self.like(x)], axis=axis)[:9, :11],
            lambda: sym.pad(x, ((1, 0), (0, 2)))[:9, :11],
            lambda: x + sym.cast(sym.argmax(x, 1), x.dtype)[:, None],
            lambda: x[self.indices(x.T, rows)[0]],
            lambda: sym.take_along_axis(x, self.indices(x, x.shape[axis]), axis),
            lambda: sym.set_item(x, self.indices(row, rows)[0, 0], self.like(x)[0]),
            lambda: sym.scatter_add(x, self.indices(x.T, rows)[0], self.like(x)),
            lambda: sym.min(sym.tile(x, (40, 1)) - self.like(row), 0, keepdims=True),
        ]

    def control(self, x):
        def scan():
            step, rows = self.inner(x, x[:1]), self.like(x)[:, None]
            last, ys = sym.scan(step, x, rows, reverse=self.random.random() < 0.5)
            return last + ys[:, 0]

        def while_loop():
            step, start = self.inner(x), (self.indices(x[:1, :1], 3)[0, 0], x)
            return sym.while_loop(lambda s: s[0] > 0, lambda s: (s[0] - 1, *step(s[1])), start)[1]

        def cond():
            first, second = self.inner(x), self.random.choice([self.inner(x), lambda x: (x,)])
            return sym.cond(self.pick()[0, 0] > 0, lambda: first(x), lambda: second(x))[0]

        return [scan, while_loop, cond, cond]


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(x, marks=pytest.mark.exhaustive) for x in range(6, 300))]
)
def test_random_bodies_agree_exactly(seed):
    chance = random.Random(seed)
    dtype = chance.choice(["float64", "float64", "float32", "int32", "int64", "float16"])
    shapes = [(chance.choice([1, 2, 3, 4, 8]), chance.choice([1, 2, 3, 4, 5, 10])) for _ in "abcd"]
    shapes[-1] = (4, *shapes[-1])
    inputs = a, b, fixed, xs = [sym.Variable(*x, dtype) for x in zip("abcd", shapes, strict=True)]

    def step(state, x):
        *state, y = Body(seed, [*state, fixed, x], 0).grow([*state, x], 7)
        return (*state,), y

    last, ys = sym.scan(step, (a, b), xs)
    arrays = [np.random.randint(-3, 4, shape).astype(dtype) for shape in shapes]
    expected = sg.compile([*last, ys], inputs, target="numpy")(*arrays)
    found = sg.compile([*last, ys], inputs)(*arrays)
    for pair in zip(found, expected, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)
