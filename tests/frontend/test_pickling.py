"""Functions and symbols go through pickle, into other processes too."""

import copy
import multiprocessing
import operator
import pickle
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import symgrad as sg
from symgrad import nn, optim, sym
from symgrad.ir import origin
from symgrad.ir.graph import toposort
from symgrad.symbol import _restore, values_of

DATA = np.float32([[1, 2], [3, 4], [5, 6]])


@pytest.fixture(
    params=[copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"]
)
def duplicate(request):
    return request.param


def training(**options):
    x = sym.Variable("x", ("n", 2), "float32")
    y = sym.dense(x, units=2, name="fc")
    loss = sym.mean(sym.dropout(y, rate=0.25) ** 2)
    step = sg.compile(loss, [x], updates=optim.Adam(lr=0.1).updates(loss), **options)
    return step, sg.compile(y, [x], params=step.params, **options)


def test_a_copy_carries_on_from_where_the_original_was(duplicate, target):
    step, _ = training(target=target, debug=True, memory_limit=2**20)
    step(DATA)
    twin, before = duplicate(step), dict(step.params)
    assert (twin.target, twin.debug, twin.memory_limit) == (target, True, 2**20)
    losses = [twin(DATA) for _ in range(3)]
    np.testing.assert_equal(dict(step.params), before)
    assert [step(DATA) for _ in range(3)] == losses
    np.testing.assert_equal(dict(twin.params), dict(step.params))


def test_functions_copied_together_still_share_their_parameters(duplicate):
    step, predict = training(target="numpy")
    first = predict(DATA)
    (new_step, new_predict), alone = duplicate([step, predict]), duplicate(predict)
    new_step(DATA)
    np.testing.assert_equal([predict(DATA), alone(DATA)], [first, first])
    step(DATA)
    np.testing.assert_equal(new_predict(DATA), predict(DATA))
    assert new_step._guard.root is new_predict._guard.root is not step._guard.root


def test_a_copy_is_cut_off_from_layers_and_optimisers(duplicate):
    layer, sgd, x = nn.Dense(2), optim.SGD(0.125), sym.Variable("x", (3, 2), "float32")
    loss = sym.sum(layer(x))
    step = sg.compile(loss, [x], updates=sgd.updates(loss), target="numpy")
    twin = duplicate(step)
    sgd.lr = 0
    first = twin(DATA)
    assert twin(DATA) < first == step(DATA) == step(DATA)


def test_parameters_without_a_shape_yet_stay_so(duplicate):
    twin = duplicate(sg.compile(sym.dense(sym.Variable("x"), units=3, name="fc"), target="numpy"))
    twin(x=DATA)
    assert twin.params["fc_weight"].shape == (3, 2)


def test_a_shallow_copy_shares_the_parameters():
    f = sg.compile(sym.Variable("w", init=1.0), target="numpy")
    copy.copy(f).params["w"] = 2
    assert f() == 2


def test_a_deep_graph_needs_no_recursion(duplicate):
    y = sym.Variable("x", (), "float32")
    for _ in range(2_001):
        y = -y
    assert duplicate(sg.compile(y, target="numpy"))(x=3) == -3


def test_layers_built_on_an_unpickled_symbol_get_names_of_their_own(monkeypatch):
    def as_in_a_new_process():
        monkeypatch.setattr(origin, "_counters", type(origin._counters)(origin.itertools.count))
        monkeypatch.setattr(origin, "_reserved", set())

    as_in_a_new_process()
    pickled = pickle.dumps(sym.dense(sym.Variable("x"), units=2))
    as_in_a_new_process()
    assert len(sg.compile(sym.dense(pickle.loads(pickled), units=2), target="numpy").params) == 4


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_process_pool_takes_and_returns_functions_and_symbols(method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {method}")
    step, _ = training()
    step(DATA)
    before, doubled = dict(step.params), sym.Variable("x") * 2
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        losses = list(pool.map(step, [DATA, DATA]))
        returned = pool.submit(operator.getitem, [step], 0).result()
        double = pool.submit(sg.compile, doubled).result()
    np.testing.assert_equal([dict(step.params), dict(returned.params)], [before, before])
    assert losses == [step(DATA), returned(DATA)]
    assert double(x=4) == 8


def test_the_pickles_of_the_first_release_load():
    """A step that has run once, and then the same as symbols: a layer under SGD."""
    step, loss, updates = pickle.loads(
        Path(__file__).with_name("release-0.1.0.pickle").read_bytes()
    )
    rebuilt = sg.compile(loss, updates=updates)
    assert list(rebuilt.params) == list(step.params)
    for function in step, rebuilt:
        assert function.params["dense/weight"].tolist() == [[0.5, 0.5]]
        function(x=[[1, 1]])
        assert function.params["dense/weight"].tolist() == [[0, 0]]


def test_a_released_pickle_lacks_the_attributes_that_operators_gained_since():
    a = sym.Variable("a", (2, 2), "float64")
    y = sym.det(sg.custom_gradient(a, a, lambda g: 2 * g))
    values = values_of([y, sg.grad(y, a)])
    nodes = toposort(values)
    for attrs in (node.attrs["of"].attrs if "of" in node.attrs else node.attrs for node in nodes):
        attrs.pop("on_error", None)
        attrs.pop("uses_output", None)
    det, slope = sg.compile(_restore(nodes, values, True), target="numpy")(a=[[2, 1], [1, 3]])
    np.testing.assert_allclose([det, *slope.ravel()], [5, 6, -2, -2, 4])
