"""Lengths that depend on data: masks, `nonzero`, `unique` and packed sequences, against NumPy."""

import pickle

import numpy as np
import pytest

import symgrad as sg
from symgrad import nn, optim, sym
from tests.lengths import watching_compiles

SLOW = pytest.mark.exhaustive
TARGETS = ["numpy", pytest.param("llvm", marks=SLOW), pytest.param("cuda-sim", marks=SLOW)]


def assign(module, x, key, value):
    if module is sym:
        return sym.set_item(x, key, value)
    x = x.copy()
    x[key] = value
    return x


def twice(m, x):
    positive = x[x > 0]
    return positive[positive * positive.shape[0] > m.sum(positive)]


PROGRAMS = {
    "elements": lambda m, x: x[x > 0],
    "rows": lambda m, x: x[x[:, 0] > 0, ...],
    "columns": lambda m, x: x[1:, m.sum(x, 0) > 0],
    "mask and index": lambda m, x: x[x[:, 0] > 0, 1],
    "two masks": lambda m, x: x[x > 0] * (2 * x)[x > 0],
    "twice": twice,
    "fill": lambda m, x: assign(m, x, x > 0, 7),
    "fill rows": lambda m, x: assign(m, x, x[:, 0] > 0, m.sum(x, 0)),
    "put": lambda m, x: assign(m, x, x > 0, x[x > 0] * 3),
    "put in columns": lambda m, x: assign(m, x, (slice(None), m.sum(x, 0) > 0), 1),
    "nonzero": lambda m, x: m.nonzero(x),
    "argwhere": lambda m, x: (m.argwhere(x > 0), m.flatnonzero(x)),
    "unique": lambda m, x: m.unique(x, True, True, True),
    "unique rows": lambda m, x: m.unique(m.sign(x), True, True, True, axis=0),
    "unique columns": lambda m, x: m.unique(x[:2] > 0, return_counts=True, axis=-1),
}


def samples():
    """No mark, one, and several; and no row at all."""
    mixed = np.random.default_rng(0).integers(-1, 3, (9, 3)).astype(float)
    return np.zeros((4, 3)), np.eye(4, 3) * [1, 0, 0], mixed, mixed[:0]


def listed(results):
    return [*results] if isinstance(results, tuple | list) else [results]


def assert_same(found, wanted):
    for got, want in zip(found, listed(wanted), strict=True):
        np.testing.assert_array_equal(np.asarray(got), want, strict=True)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("target", TARGETS)
def test_symbols_give_what_numpy_does(name, target):
    program = PROGRAMS[name]
    outputs = listed(program(sym, sym.Variable("x", ("n", 3), "float64")))
    function = pickle.loads(pickle.dumps(sg.compile(outputs, target=target)))
    with watching_compiles():
        for x in samples():
            assert_same(function(x=x), program(np, x))


@SLOW
@pytest.mark.parametrize("name", PROGRAMS)
def test_tensors_give_what_numpy_does(name):
    for x in samples():
        assert_same(listed(PROGRAMS[name](sym, sg.Tensor(x))), PROGRAMS[name](np, x))


@pytest.mark.parametrize("equal_nan", [True, False])
def test_unique_treats_nans_and_zeros_as_numpy_does(equal_nan):
    x = np.array([[np.nan, 2], [0.0, 1], [np.nan, 1], [-0.0, 1], [np.nan, 1]])
    for axis in None, 0:
        options = {"return_counts": True, "axis": axis, "equal_nan": equal_nan}
        function = sg.compile(sym.unique(sym.Variable("x"), **options), target="numpy")
        assert_same(function(x=x), np.unique(x, **options))


def test_gradients_go_to_what_was_selected():
    x = sym.Variable("x")
    kept = x[x > 0]
    losses = (
        sym.sum(kept**3),
        sym.sum(sym.unique(x) ** 2),
        sym.sum(sym.set_item(x, x > 0, kept * 5)),
    )
    firsts = [sg.grad(loss, x) for loss in losses]
    function = sg.compile([*firsts, sg.grad(sym.sum(firsts[0]), x)], target="numpy")
    found = function(x=np.array([[2.0, -1.0], [3.0, 2.0]]))
    wanted = [[12, 0, 27, 12], [4, -2, 6, 0], [5, 1, 5, 5], [12, 0, 18, 12]]
    assert [g.ravel().tolist() for g in found] == wanted


def test_a_tensor_s_selection_has_a_gradient_and_notices_new_data():
    x = sg.Tensor(np.array([2.0, 1.0, 2.0]), need_grad=True)
    loss = sym.sum(sym.unique(x) ** 2)
    loss.backward()
    assert x.grad.tolist() == [4, 2, 0]
    x.data = [1, 2, 3]
    with pytest.raises(sg.GraphError, match="changed"):
        loss.forward()


def test_one_variant_of_each_stage_serves_a_range_of_counts():
    x = sym.Variable("x", (15,), "float32")
    with watching_compiles() as compiles:
        kept = sym.exp(x)[x > 0]
        mean = sg.compile(sym.sum(kept) / kept.shape[0], [x])
        for count in range(2, 16):
            data = np.float32(np.arange(15) < count)
            np.testing.assert_allclose(mean(data), np.e, rtol=1e-6)
    assert len(compiles) == 2


def test_a_random_mask_is_drawn_once_and_its_stream_moves_once():
    x = sym.Variable("x", (20,), "float32")
    noise = sym.rand_uniform(shape=(20,), seed=3)
    staged, plain = (
        sg.compile(x[noise > 0.5], target="numpy"),
        sg.compile(sym.rand_uniform(shape=(20,), seed=3), target="numpy"),
    )
    for _ in range(3):
        assert staged(x=np.arange(20)).tolist() == np.flatnonzero(plain() > 0.5).tolist()


@pytest.mark.parametrize("target", TARGETS)
def test_a_call_commits_all_of_its_state_or_none(target):
    x, i = sym.Variable("x", ("n", 2), "float32"), sym.Variable("i", (), "int64")
    normal = sym.batch_norm(x, training=True, name="norm")
    kept = sym.dense(normal[normal[:, 0] > 0], units=1, name="head")
    loss = sym.sum(kept[i] ** 2)
    step = sg.compile(loss, updates=optim.SGD(0.001).updates(loss), target=target)
    data = np.float32([[1, 2], [3, 5], [-4, 0]])
    step(x=data, i=1)
    before = {name: np.array(value) for name, value in step.params.items()}
    with pytest.raises(IndexError):
        step(x=data, i=2)
    assert all(np.array_equal(step.params[name], value) for name, value in before.items())
    step(x=data, i=1)
    for name in "norm_moving_mean", "norm_gamma", "head_weight":
        assert not np.array_equal(step.params[name], before[name])


def test_layers_and_loops_can_follow_a_selection():
    x = sym.Variable("x", ("n", 2), "float32")
    rows = x[x[:, 0] > 0]
    assert nn.Dense(3)(rows).shape == (None, 3)
    total, _ = sym.scan(lambda c, row: (c + row / rows.shape[0], None), sym.zeros((2,)), rows)
    assert sg.compile(total, target="numpy")(x=[[1, 2], [-1, 9], [3, 4]]).tolist() == [2, 3]


def test_what_cannot_be_staged_is_refused():
    x = sym.Variable("x", (2, 3), "float32")
    with pytest.raises(sg.GraphError, match="outside loops"):
        sg.compile(sg.vmap(lambda row: sym.sum(row[row > 0]))(x))
    with pytest.raises(sg.InputError, match="depends on data"):
        sg.compile(x[x > 0], target="numpy").peak_memory(x=np.ones((2, 3)))
    with pytest.raises(sg.GraphError, match=r"mask of shape \(3,\) does not fit"):
        x[x[0] > 0]
    filled = sg.compile(sg.vmap(lambda row: sym.set_item(row, row > 0, [8, 9]))(x), target="numpy")
    assert filled(x=[[1, 0, 1], [0, 1, 1]]).tolist() == [[8, 0, 9], [0, 8, 9]]
    with pytest.raises(ValueError, match="more or fewer places"):
        filled(x=[[1, 0, 0], [0, 1, 1]])


def test_a_count_that_breaks_a_relation_is_named():
    x, y = sym.Variable("x", ("n",), "float32"), sym.Variable("y", ("m",), "float32")
    function = sg.compile(x[x > 0] + y, target="numpy")
    assert function(x=[1, 0, 2], y=[1, 1]).tolist() == [2, 3]
    with pytest.raises(
        sg.InputError, match=r"(?s)\(count0,\) and \(m,\).*count0 = 3 \(from the data"
    ):
        function(x=[1, 1, 2], y=[1, 1])


def round_trip(padded, lengths, batch_first, total_length):
    packed = sym.pack_padded_sequence(padded, lengths, batch_first, enforce_sorted=False)
    squares = packed._replace(data=packed.data**2)
    again, sizes = sym.pad_packed_sequence(squares, batch_first, -1, total_length)
    return [*packed, again, sizes, sg.grad(sym.sum(again), padded)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("batch_first", "total_length"), [(False, None), (True, 6)])
def test_lengths_that_are_a_symbol_pack_as_numbers_do(target, batch_first, total_length):
    x, n = sym.Variable("x", (4, 4, 2), "float64"), sym.Variable("n", (4,), "int32")
    function = sg.compile(round_trip(x, n, batch_first, total_length), target=target)
    data = np.arange(32.0).reshape(4, 4, 2)
    for lengths in [1, 3, 2, 3], [4, 1, 1, 2], [1, 1, 1, 1]:
        fixed = round_trip(x, lengths, batch_first, total_length)
        fixed = sg.compile(
            [y if isinstance(y, sym.Symbol) else sym.constant(y) for y in fixed], target="numpy"
        )
        assert_same(function(x=data, n=lengths), fixed(x=data))
    for lengths in [0, 1, 1, 1], [5, 1, 1, 1]:
        with pytest.raises(ValueError, match="from 1 to the number of steps"):
            function(x=data, n=lengths)


@SLOW
def test_new_lengths_of_packed_sequences_compile_nothing():
    x, n = (
        sym.Variable("x", ("steps", "batch", 2), "float64"),
        sym.Variable("n", ("batch",), "int64"),
    )
    function, rng = sg.compile(round_trip(x, n, False, None)), np.random.default_rng(0)
    with watching_compiles() as compiles:
        for _ in range(30):
            data = rng.normal(size=(rng.integers(10, 16), rng.integers(8, 16), 2))
            lengths = rng.integers(3, 10, data.shape[1])
            eager = round_trip(sg.Tensor(data, need_grad=True), lengths, False, None)
            assert_same(function(x=data, n=lengths), eager := [*map(np.asarray, eager)])
    assert len(compiles) == 2


def test_sequences_of_open_lengths_pack():
    a, b = (sym.Variable(name, (None,), "float32") for name in "ab")
    function = sg.compile(sym.pack_sequence([a, b]).data, target="numpy")
    assert function(a=[1, 2, 3], b=[4]).tolist() == [1, 4, 2, 3]
    with pytest.raises(ValueError, match="must not increase"):
        function(a=[1], b=[2, 3])
