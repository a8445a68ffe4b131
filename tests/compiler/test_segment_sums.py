"""Sparse products, written as a gather and a segment sum."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.compiler.plan.actions import ControlOp
from tests.plans import plan_of

LENGTH, ENTRIES = 50, 403


def product(x, rows, columns, values):
    values = values if len(x.shape) == 1 else values[:, None]
    return sym.scatter_add(sym.zeros_like(x), rows, values * x[columns])


def variables(shape=(LENGTH,), entries=ENTRIES, dtype="int64"):
    rows, columns = (sym.Variable(name, (entries,), dtype) for name in ("rows", "columns"))
    return (
        sym.Variable("x", shape, "float64"),
        rows,
        columns,
        sym.Variable("v", (entries,), "float64"),
    )


def matrix(is_sorted=True):
    rng = np.random.default_rng(0)
    rows, columns = rng.integers(-LENGTH, LENGTH, (2, ENTRIES))
    return np.sort(rows) if is_sorted else rows, columns, rng.standard_normal(ENTRIES)


@pytest.mark.parametrize(
    ("width", "entries", "dtype"),
    [((), ENTRIES, "int64"), ((), "m", "int8"), ((3,), ENTRIES, "int32"), ((7,), "m", "int64")],
)
def test_updates_are_added_in_order(width, entries, dtype):
    inputs = variables((LENGTH, *width), entries, dtype)
    function = sg.compile(product(*inputs), inputs)
    x = np.random.default_rng(1).standard_normal((LENGTH, *width))
    for rows, columns, values in matrix(), matrix(is_sorted=False):
        expected = np.zeros_like(x)
        np.add.at(expected, rows, (values * x[columns].T).T)
        found = function(x, rows.astype(dtype), columns.astype(dtype), values)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize("at", [0, 200, -1])
@pytest.mark.parametrize("bad", [LENGTH, -LENGTH - 1])
def test_every_index_is_checked(which, at, bad):
    inputs, arrays = variables(), matrix()
    arrays[which][at] = bad
    with pytest.raises(IndexError):
        sg.compile(product(*inputs), inputs)(np.ones(LENGTH), *arrays)


@pytest.mark.parametrize("width", [(), (3,), (16,)])
def test_the_products_are_never_stored(width):
    assert plan_of([product(*variables((40_000, *width), 200_000))]).arena.nbytes == 0


def test_constant_indices_need_no_check():
    x, _, _, values = variables()
    rows, columns = (sym.constant(indices % LENGTH) for indices in matrix()[:2])
    assert not any(k.faults for k in plan_of([product(x, rows, columns, values)]).launches)


def scanned(x, step):
    return sym.scan(lambda x, _: (step(x), None), x, length=5)[0]


def while_positive(x, step):
    return sym.while_loop(lambda x: x[0] > 0, step, x)


@pytest.mark.parametrize("repeat", [scanned, while_positive])
def test_a_loop_checks_its_indices_once(repeat):
    x, *sparse = variables()
    last = repeat(x, lambda x: product(x, *sparse) - 1e9)
    (loop,) = (action for action in plan_of([last]).actions if isinstance(action, ControlOp))
    assert not any(launch.faults for launch in loop.bodies[0].launches)
    function, (rows, columns, values) = sg.compile(last, [x, *sparse]), matrix()
    columns[7] = LENGTH
    with pytest.raises(IndexError):
        function(np.ones(LENGTH), rows, columns, values)
    if repeat is while_positive:
        assert (function(-np.ones(LENGTH), rows, columns, values) == -1).all()


def test_eager_tensors():
    x, (rows, columns, values) = np.arange(float(LENGTH)), matrix()
    expected = np.zeros_like(x)
    np.add.at(expected, rows, values * x[columns])
    found = product(*map(sg.Tensor, (x, rows, columns, values)))
    np.testing.assert_array_equal(np.asarray(found), expected)
