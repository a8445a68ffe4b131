"""A variant in the disk cache is found without inferring the graph's types."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad._functions.definition import Definition


@pytest.fixture
def inferences(monkeypatch, tmp_path):
    """The signatures for which types were inferred, starting from an empty cache."""
    monkeypatch.setenv("SYMGRAD_CACHE_DIR", str(tmp_path))
    seen, specialise = [], Definition.specialised_step

    def recording(self, arguments, env=None):
        seen.append(arguments)
        return specialise(self, arguments, env)

    monkeypatch.setattr(Definition, "specialised_step", recording)
    return seen


def accumulator(dtype="float32", limit=5):
    x, y = (sym.Variable(name, ("n",), dtype) for name in "xy")
    total = sym.Variable("total", (), dtype, init=0)
    return sg.compile(x[:limit] * y[:limit], [x, y], updates={total: total + sym.sum(x)})


def check(function, length, limit=5):
    x, before = np.arange(length), function.params["total"]
    np.testing.assert_array_equal(function(x, x), x[:limit] ** 2)
    assert function.params["total"] == before + x.sum()


def test_each_side_of_a_guard_is_found(inferences):
    for lengths in (3, 9, 1, 20), (8, 4, 30):
        inferences.clear()
        function = accumulator()
        for length in lengths:
            check(function, length)
    assert inferences == []


def test_another_graph_is_not_taken_for_it(inferences):
    check(accumulator(), 9)
    check(accumulator(limit=4), 9, limit=4)
    assert accumulator("float64")([1, 2] * 4, [1, 2] * 4).dtype == np.float64
    assert len(inferences) == 3


@pytest.mark.parametrize("shape", [(8,), (), (9, 1)])
def test_arguments_that_do_not_fit_are_still_named(inferences, shape):
    check(accumulator(), 9)
    with pytest.raises(sg.InputError, match="'y'"):
        accumulator()(np.ones(9), np.ones(shape))


def test_a_fault_names_the_line_of_today(inferences):
    x, at = sym.Variable("x", ("n",), "float32"), sym.Variable("at", (), "int64")
    assert sg.compile(sym.take(x * 2, at))(x=np.ones(4), at=1) == 2
    again = sym.take(x * 2, at)
    with pytest.raises(IndexError, match=r"(?s)length 6.*again = sym\.take"):
        sg.compile(again)(x=np.ones(6), at=6)
    assert len(inferences) == 1
