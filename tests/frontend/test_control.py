import collections
import pickle

import numpy as np
import pytest

import symgrad as sg
from symgrad import graph_util, sym
from symgrad.testing import check_function
from tests.plans import plan_of


def variables(**shapes):
    return [sym.Variable(name, shape, "float64") for name, shape in shapes.items()]


def recurrent(xs, h0, w, reverse=False):
    def cell(h, x):
        h = sym.tanh(h @ w + x)
        return h, h * x

    return sym.scan(cell, h0, xs, reverse=reverse)


def recurrent_reference(xs, h0, w, reverse=False):
    ys = np.empty_like(xs)
    for row in range(len(xs))[:: -1 if reverse else 1]:
        h0 = np.tanh(h0 @ w + xs[row])
        ys[row] = h0 * xs[row]
    return h0, ys


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("trips", [0, 1, 2, 5])
def test_scan_values_and_gradients(target, trips, reverse):
    last, ys = recurrent(*variables(xs=(trips, 2, 3), h0=(2, 3), w=(3, 3)), reverse)
    check_function(
        sym.Group([last, ys]),
        lambda **inputs: recurrent_reference(**inputs, reverse=reverse),
        only_targets=[target],
        order=2 if trips == 2 else 1,
    )


def test_scan_and_its_gradient_need_no_types_until_the_call(target):
    xs, h0, w = map(sym.Variable, ["xs", "h0", "w"])
    f = sg.compile(sg.grad(recurrent(xs, h0, w)[0], h0), target=target)
    for trips, dtype in [(3, "float32"), (4, "float64")]:
        zeros = np.zeros((trips, 2), dtype)
        found = f(xs=zeros, h0=zeros[0], w=2 * np.eye(2, dtype=dtype))
        np.testing.assert_array_equal(found, np.full(2, 2**trips, dtype), strict=True)


def test_weights_made_inside_a_scan_get_their_shapes():
    xs = sym.Variable("xs", (7, "batch", 5), "float32")
    _, ys = sym.scan(lambda _, x: (None, sym.dense(x, units=3, name="cell")), None, xs)
    assert graph_util.infer_shape(ys) == ([[7, "batch", 5], [3, 5], [3]], [[7, "batch", 3]])


def test_tuples_swapped_carries_and_plain_numbers(target):
    (a, _, count), ys = sym.scan(
        lambda c, _: ((c[1], c[0] + c[1], c[2] + 1), (c[0], None)), (0.0, 1.0, 0), length=7
    )
    assert ys[1] is None
    last, trips, series = sg.compile([a, count, ys[0]], target=target)()
    assert (last, trips, trips.dtype) == (13, 7, np.int64)
    np.testing.assert_array_equal(series, [0, 1, 1, 2, 3, 5, 8])


def test_a_plain_number_carries_the_dtype_of_the_rows(target):
    (xs,) = variables(xs=(3,))
    total, _ = sym.scan(lambda total, x: (total + x, None), 0, xs)
    found = sg.compile(total, target=target)(xs=[0.1, 0.2, 0.3])
    np.testing.assert_array_equal(found, np.float64(0.1 + 0.2 + 0.3), strict=True)


def test_a_counter_stays_an_integer_beside_floats(target):
    f = sym.Variable("f", (), "float32")
    (count, total), _ = sym.scan(lambda c, _: ((c[0] + 1, c[1] + f * c[0]), None), (0, 0), length=4)
    found = sg.compile([count, total], target=target)(f=0.5)
    assert [(x.item(), x.dtype.name) for x in found] == [(4, "int64"), (3.0, "float32")]


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda s: sym.scan(lambda c, v: (c + v, None), 0.0, np.arange(4.0))[0], 6),
        (lambda s: sym.cond(s > 0, lambda: 0.1, lambda: 2) * s, 0.1),
        (
            lambda s: sym.cond(s > 0, lambda: np.full(1, 0.1, "float32"), lambda: s[None]),
            np.float32(0.1),
        ),
        (lambda s: sym.scan(lambda c, _: (c + 0.1, None), 0, length=1)[0] * s, 0.1),
        (lambda s: sym.while_loop(lambda c: c < 2, lambda c: c * 1.5, 1) * s, 2.25),
    ],
)
def test_plain_numbers_take_their_dtype_from_around_them(target, build, expected):
    (s,) = variables(s=())
    found = sg.compile(build(s), [s], target=target)(1)
    assert (found.item(), found.dtype) == (expected, np.float64)


def test_named_tuples_and_dicts_are_carried(target):
    Pair = collections.namedtuple("Pair", "count sums")

    def step(pair, x):
        return Pair(pair.count + 1, {"y": pair.sums["y"] + x, "x": pair.sums["x"] - x}), None

    last, _ = sym.scan(step, Pair(0, {"x": 0.0, "y": 0.0}), np.arange(4.0))
    assert sg.compile([last.count, last.sums["x"], last.sums["y"]], target=target)() == [4, -6, 6]


def test_a_carried_value_that_nothing_reads_sends_no_gradient(target):
    (x,) = variables(x=(2, 2))
    (kept, _), _ = sym.scan(lambda c, _: ((c[0] * 2, c[0] @ c[1]), None), (x, x / 0), length=2)
    np.testing.assert_array_equal(sg.compile(sg.grad(kept, x), target=target)(x=np.eye(2)), 4)


def test_a_wrong_gradient_is_traced_into_bodies():
    (xs,) = variables(xs=(3, 2))

    def step(total, x):
        return sym.cond(sym.sum(x) < 9, lambda: total + sym.block_grad(x), lambda: total), None

    with pytest.raises(AssertionError, match="fails on its own is block_grad"):
        check_function(sym.scan(step, sym.zeros(2), xs)[0], numerical_grads=True, quiet=True)


def test_nested_loops_and_branches(target):
    xs, w = variables(xs=(3, 4), w=())

    def inner(total, x):
        return sym.cond(x > 0, lambda: total * w + x, lambda: total - x * x), None

    total, _ = sym.scan(lambda total, row: sym.scan(inner, total, row), w, xs)

    def reference(xs, w):
        total = w
        for x in xs.flat:
            total = total * w + x if x > 0 else total - x * x
        return total

    check_function(total, reference, only_targets=[target], order=2)


def test_only_the_branch_taken_runs(target):
    scores, label = sym.Variable("scores", (1, 3)), sym.Variable("label", (1,), "int64")
    loss = sym.cond(label[0] < 3, lambda: sym.softmax_cross_entropy(scores, label), lambda: -1)
    f = sg.compile(loss, target=target)
    assert f(scores=np.zeros((1, 3)), label=[7]) == -1
    assert f(scores=np.zeros((1, 3)), label=[2]) == pytest.approx(np.log(3))


def test_a_failure_inside_a_loop_names_its_line_and_commits_nothing(target):
    w = sym.Variable("w", init=np.zeros((1, 3)))
    labels = sym.Variable("labels", (4, 1), "int64")
    _, losses = sym.scan(lambda _, t: (None, sym.softmax_cross_entropy(w, t)), None, labels)
    f = sg.compile(losses, updates={w: w + 1}, target=target)
    with pytest.raises(IndexError, match=r"test_control\.py.*softmax_cross_entropy\(w, t\)"):
        f(labels=[[0], [1], [5], [2]])
    np.testing.assert_array_equal(f.params["w"], 0)


def test_while_loop_runs_as_long_as_the_data_say(target):
    n = sym.Variable("n", (), "int64")

    def collatz(state):
        value, steps = state
        return sym.where(sym.equal(value % 2, 0), value // 2, 3 * value + 1), steps + 1

    _, steps = sym.while_loop(lambda state: state[0] > 1, collatz, (n, 0))
    f = sg.compile(steps, target=target)
    assert [f(n=start) for start in (1, 2, 6, 27)] == [0, 1, 8, 111]


@pytest.mark.parametrize("limit", [0, 2, 40])
def test_a_bounded_while_loop_has_gradients(target, limit):
    x, factor = variables(x=(3,), factor=())
    y = sym.while_loop(lambda v: sym.sum(v) < 20, lambda v: v * factor + 0.1, x, limit)

    def reference(x, factor):
        for _ in range(limit):
            x = x * factor + 0.1 if x.sum() < 20 else x
        return x

    values = {"x": [0.5, 0.25, 1.0], "factor": 1.7}
    check_function(y, reference, values=values, only_targets=[target], order=2)


def test_an_unbounded_while_loop_has_a_gradient(target):
    (x,) = variables(x=())
    _, y = sym.while_loop(lambda s: s[1] < 9, lambda s: (s[0] + 1, s[1] * 2), (0, x))
    assert sg.compile(sg.grad(y, x), target=target)(x=1) == 16


def test_the_code_for_a_gradient_does_not_grow_with_the_trips():
    def plan(trips):
        xs, h0, w = variables(xs=(trips, 2, 3), h0=(2, 3), w=(3, 3))
        loss = sym.sum(recurrent(xs, h0, w)[0])
        return plan_of([loss, sg.grad(loss, w)])

    short, long = plan(3), plan(100_000)
    assert len(short.launches) == len(long.launches)
    assert sum(hasattr(action, "bodies") for action in long.actions) == 2  # one pass each way


def test_a_scan_keeps_no_rows_that_nobody_reads():
    last, _ = recurrent(*variables(xs=(1000, 2, 3), h0=(2, 3), w=(3, 3)))
    assert plan_of(last).arena.nbytes < 1000


def test_loops_print_and_pickle(target):
    (xs,) = variables(xs=(4,))
    _, ys = sym.scan(lambda total, x: (total + x, total), 0.0, xs)
    text = graph_util.Graph(ys).ir()
    assert "body(" in text and "add(" in text
    found = sg.compile(pickle.loads(pickle.dumps(ys)), target=target)(xs=[1, 2, 3, 4])
    np.testing.assert_array_equal(found, [0, 1, 3, 6])


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda x: sym.scan(lambda c, row: (c, None), x), "needs xs"),
        (lambda x: sym.scan(lambda c, row: c, x, x), "must return a pair"),
        (
            lambda x: sym.scan(lambda c, row: ((c, c), None), x, x),
            r"tensor is carried in, but \(tensor, tensor\) out",
        ),
        (lambda x: sym.scan(lambda c, row: (row, None), x, x), r"\(4,\) and \(3, 4\)|\(3, 4\) and"),
        (lambda x: sym.scan(lambda c, row: (c, None), x, (x, x.T)), "lengths 3 and 4"),
        (lambda x: sym.scan(lambda c, row: (c, None), x, x, length=5), "lengths 5 and 3"),
        (lambda x: sym.scan(lambda c, row: (c, None), x, x[0, 0]), "no rows"),
        (lambda x: sym.cond(x > 0, lambda: x, lambda: x), "one scalar"),
        (lambda x: sym.cond(True, lambda: x, lambda: x.T), "must be equal"),
        (lambda x: sym.cond(True, lambda: x, lambda: (x, x)), r"tensor and \(tensor, tensor\)"),
        (lambda x: sym.cond(True, lambda: (x, None), lambda: (None, x)), "the branches give"),
        (lambda x: sym.cond(True, lambda: 0.5, lambda: sym.argmax(x)), "0.5 does not fit int64"),
        (lambda x: sym.scan(lambda c, i: (i, c), 0.5, sym.argmax(x, 0)), "0.5 does not fit int64"),
        (lambda x: sym.scan(lambda c, _: (c[0], None), x, length=2), "scan 'carried value 0'"),
        (lambda x: sym.scan(lambda c, _: (c, None), x, length=x), "while_loop can stop"),
        (lambda x: sym.while_loop(lambda v: v > 0, lambda v: v, x), "one scalar"),
    ],
)
def test_mistakes_are_reported_at_the_users_line(build, complaint):
    with pytest.raises(sg.GraphError, match=complaint) as raised:
        build(*variables(x=(3, 4)))
    assert "test_control.py" in str(raised.value)
