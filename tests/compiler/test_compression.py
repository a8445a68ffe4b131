"""Gathers with scatters become products in compressed rows, with the same bits."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.ir.graph import toposort
from symgrad.ir.ops.indirect import scatter_sum
from symgrad.ir.ops.sorting import argsort_rows
from symgrad.ir.ops.sparse_products import csr_product
from tests.gpus import GPU
from tests.plans import stages_of

LENGTH, ENTRIES = 300, 1100
_RNG = np.random.default_rng(0)
ROWS = (_RNG.random(ENTRIES) ** 3 * LENGTH).astype(int)  # some are long, and some empty
COLUMNS, VALUES = _RNG.integers(-LENGTH, LENGTH, ENTRIES), _RNG.standard_normal(ENTRIES)


def product(x, rows=ROWS, columns=COLUMNS, values=VALUES):
    return sym.segment_sum(x[columns] * (values if x.ndim == 1 else values[:, None]), rows, LENGTH)


def repeated(step, x, length=9):
    return sym.scan(lambda x, _: (step(x), None), x, length=length)[0]


def variable(*width, name="x"):
    return sym.Variable(name, (LENGTH, *width), "float64")


def lists(entries=ENTRIES):
    pairs = ("rows", "int64"), ("columns", "int32"), ("values", "float64")
    return [sym.Variable(name, (entries,), dtype) for name, dtype in pairs]


def captured(x):
    rows, columns = sym.constant(ROWS), sym.constant(COLUMNS)
    return repeated(lambda x: sym.cond(x[0] > 9e9, lambda: x, lambda: product(x, rows, columns)), x)


def with_lists(x, step):
    given = lists()
    return step(lambda x: product(x, *given), x)


# Each with whether it sorts at run time.
PROGRAMS = {
    "vector": (lambda: product(variable()), False),
    "wide": (lambda: product(variable(70)), False),
    "no values": (lambda: sym.segment_sum(variable(3)[COLUMNS], ROWS, LENGTH), False),
    "learned values": (lambda: product(variable(), values=lists()[2]), False),
    "batched": (lambda: sg.vmap(product, 1)(variable(5)), False),
    "captured": (lambda: captured(variable()), False),
    "in a loop": (lambda: with_lists(variable(), repeated), True),
    "wide arguments": (lambda: product(variable(33), *lists()), True),
}


def arguments(outputs):
    known = {"rows": ROWS, "columns": COLUMNS.astype("int32"), "values": VALUES}
    inputs = sym.Group(outputs).list_input_variables()
    return {x.name: known.get(x.name, _RNG.standard_normal(x.shape)) for x in inputs}


@pytest.mark.parametrize("target", ["llvm", pytest.param(GPU, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_products_and_their_gradients_keep_their_bits(name, target):
    build, sorts = PROGRAMS[name]
    y = build()
    (x,) = (x for x in y.list_input_variables() if x.name == "x")
    outputs = [y, sg.grad(y, x, y)]
    graph = stages_of(outputs).graph()
    assert csr_product in graph.operators and (argsort_rows in graph.operators) == sorts
    top = [node.op for node in toposort(graph.results)]
    assert sorts or scatter_sum not in graph.operators
    assert top.count(argsort_rows) == 2 * sorts  # and so none is left in a loop
    given = arguments(outputs)
    found, expected = (sg.compile(outputs, target=t)(**given) for t in (target, "numpy"))
    np.testing.assert_equal(found, expected)


def test_one_narrow_product_is_not_worth_a_sort():
    assert csr_product not in stages_of([product(variable(4), *lists())]).graph().operators


def test_a_zero_cotangent_hides_an_infinite_value():
    x, values = variable(), np.where(ROWS == 0, np.inf, VALUES)
    gradient = sg.grad(sym.sum(product(x, values=values)[1:]), x)
    assert np.isfinite(sg.compile(gradient, [x])(np.ones(LENGTH))).all()


def test_indices_are_still_checked():
    x, given = variable(33), lists("entries")
    function, bad = sg.compile(product(x, *given), [x, *given]), np.r_[ROWS[1:], LENGTH]
    for rows, columns in (bad, ROWS), (ROWS, bad):
        with pytest.raises(IndexError):
            function(np.ones(x.shape), rows, columns.astype("int32"), VALUES)
    with pytest.raises(IndexError):
        sg.compile(product(x, rows=bad), [x])(np.ones(x.shape))
