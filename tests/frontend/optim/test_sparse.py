"""Optimisers on tables of which a step looks up only some rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import optim, sym
from tests.gpus import GPU

ROUTES = ["llvm", "numpy", GPU, "tensors"]
BATCHES = np.array([[3, 1, 3, -1, 3], [1, 1, 0, 2, 4], [3, 5, 5, 0, 1]])
WEIGHTS = np.array([[0.3, 1.1, -0.7, 2.0, 0.9], [0.0, 0.0, 1.3, 0.0, 0.4], [1.0] * 5])


def start(rows, dtype="float64"):
    return np.cos(np.arange(rows * 3)).reshape(rows, 3).astype(dtype)


def loss_of(table, ids, weights):
    return sym.sum(sym.embedding(ids, table) ** 2 * weights)


def trained(route, rule, first, **options):
    batches = [*zip(BATCHES, WEIGHTS[..., None].astype(first.dtype), strict=True)]
    if route == "tensors":
        table = sg.Tensor(first, need_grad=True)
        optimizer = rule(0.1, params=[table], **options)
        for batch in batches:
            optimizer.zero_grad()
            loss_of(table, *batch).backward()
            optimizer.step()
        return table.data
    inputs = [sym.Variable("ids", (5,), "int64"), sym.Variable("weights", (5, 1), first.dtype)]
    loss = loss_of(sym.Variable("table", init=first), *inputs)
    step = sg.compile(loss, inputs, updates=rule(0.1, **options).updates(loss), target=route)
    for batch in batches:
        step(*batch)
    return step.params["table"]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("rule", [optim.SGD, optim.Adagrad])
@pytest.mark.parametrize("options", [{}, {"clip_norm": 0.5}, {"weight_decay": 0.1}], ids=str)
def test_skipping_rows_changes_no_bit(route, rule, options):
    def opaque(gradients):
        return [sym.maximum(g, -np.inf) for g in gradients]

    first = start(400, "float32")
    dense = trained(route, rule, first, transform=opaque, **options)
    assert_array_equal(trained(route, rule, first, **options), dense)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("rows", [7, 400])
def test_sparse_adam_moves_the_rows_looked_up_even_with_no_gradient(route, rows):
    table, mean, square = start(rows), np.zeros((rows, 3)), np.zeros((rows, 3))
    for count, (ids, weights) in enumerate(zip(BATCHES, WEIGHTS, strict=True), 1):
        gradient, used = np.zeros_like(table), np.unique(ids % rows)
        np.add.at(gradient, ids, 2 * table[ids] * weights[:, None])
        mean[used] += 0.1 * (gradient - mean)[used]
        square[used] += 0.001 * (gradient**2 - square)[used]
        rate = 0.1 * np.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        table[used] -= rate * mean[used] / (np.sqrt(square[used]) + 1e-3)
    assert_allclose(trained(route, optim.SparseAdam, start(rows), eps=1e-3), table, rtol=1e-12)


def test_adam_still_moves_every_row_with_momentum():
    lazy, dense = (trained("llvm", rule, start(400)) for rule in (optim.SparseAdam, optim.Adam))
    first = start(400)[-1]
    assert np.all(abs(dense[-1] - first) > 1.5 * abs(lazy[-1] - first))


def test_a_tensor_keeps_its_gradient_as_rows_until_it_is_read():
    table = sg.Tensor(start(400), need_grad=True)
    for _ in range(2):
        (sym.sum(table[np.array([3, 3, 5])]) + table[sg.Tensor(7), 1]).backward()
    assert table._cell.rows is not None
    expected = np.zeros((400, 3))
    expected[3], expected[5], expected[7, 1] = 4, 2, 2
    view = table.grad
    assert_array_equal(view, expected)
    sym.sum(table[np.array([9])]).backward()
    expected[9] = 1
    assert_array_equal(view, expected)


def in_a_scan(term, ids, weights):
    return sym.scan(lambda total, x: (total + term(*x), None), 0.0, (ids, weights))[0]


def in_a_branch(term, ids, weights):
    def guarded(i, weight):
        return sym.cond(i > -9, lambda: term(i, weight), lambda: 0 * sym.sum(weight))

    return in_a_scan(guarded, ids, weights)


def in_a_while_loop(term, ids, weights):
    def body(state):
        k, total = state
        return k + 1, total + term(ids[k], weights[k])

    return sym.while_loop(lambda state: state[0] < 5, body, (0, 0.0), max_iterations=7)[1]


@pytest.mark.parametrize("summed", [in_a_scan, in_a_branch, in_a_while_loop])
@pytest.mark.parametrize("rows", [7, 400])
def test_sparse_adam_knows_the_rows_looked_up_inside_control_flow(summed, rows):
    inputs = [sym.Variable("ids", (5,), "int64"), sym.Variable("weights", (5, 1), "float64")]
    table = sym.Variable("table", init=start(rows))
    loss = summed(lambda i, weight: loss_of(table, i, weight), *inputs)
    step = sg.compile(loss, inputs, updates=optim.SparseAdam(0.1).updates(loss))
    for batch in zip(BATCHES, WEIGHTS[..., None], strict=True):
        step(*batch)
    assert_allclose(step.params["table"], trained("llvm", optim.SparseAdam, start(rows)))


def test_tables_whose_row_counts_vary_share_one_step():
    tables = [sg.Tensor(start(400), need_grad=True) for _ in range(4)]
    sgd, rng = optim.SGD(params=tables), np.random.default_rng(0)
    for counts in [[64] * 4, *rng.integers(1, 64, (10, 4))]:
        sgd.zero_grad()
        for table, count in zip(tables, counts, strict=True):
            sym.sum(table[np.arange(count)]).backward()
        sgd.step()
    assert len(sgd._steps._compiled) == 1
