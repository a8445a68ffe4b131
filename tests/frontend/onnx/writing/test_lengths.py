"""Lengths as values, lengths that depend on data, and expansions that differ from size to size."""

import itertools

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import symgrad as sg
from symgrad import sym
from symgrad.ir.sizes import LONGEST
from symgrad.ir.variants import Unproved, variants
from tests.frontend.onnx.models import in_onnxruntime, normal
from tests.frontend.onnx.writing.written import assert_computes, assert_survives, saved

X = sym.Variable("x", ("n", "m", 2), "float32")
N, M = X.shape[:2]
TABLE = sym.Variable("table", init=normal(4, 2))


def counted(x):
    return sym.scan(lambda h, row: (h + row / x.shape[0], h), sym.sum(x, axis=0), x)


PROGRAMS = {
    "number": lambda: [X / N, X * M**-0.5, sym.arange(N) + (M - 7) // 3, sym.arange(M) % N],
    "reshape": lambda: [sym.reshape(X, (N * M, 2)), sym.reshape(X, (M, 2 * N))],
    "flatten": lambda: [sym.flatten(X), sym.roll(X, 3, axis=1)],
    "slices": lambda: [TABLE[:M], X[:, : M // 2], X[N - 3 :], X[:, M - 1 :: -2]],
    "sources": lambda: [sym.zeros((N, M + 1)), sym.arange(1, N * M, 3), sym.tril(sym.ones((M, M)))],
    "mean's gradient": lambda: [sg.grad(sym.sum(sym.sin(sym.mean(X, axis=1))), X)],
    "slice's gradient": lambda: [sg.grad(sym.sum(sym.sin(TABLE[:M])), TABLE) + sym.sum(X)],
    "diagonal": lambda: [sym.diagonal(X[..., 0], 1)],
    "loop": lambda: [*counted(sym.sum(X[:, :, 0], axis=1))],
    "mask": lambda: [X[X > 0], X[X[..., 0] > 0], sym.mean(X[X[:, :, 0] > 9], axis=1)],
    "mask's gradient": lambda: [sg.grad(sym.sum(sym.sin(X[X > 0])), X)],
    "assignment": lambda: [sym.set_item(X, X > 0, 2 * X[X > 0])],
    "nonzero": lambda: [*sym.nonzero(X > 0), sym.arange(X[X > 0].shape[0])],
    "unique": lambda: [*sym.unique(sym.round(X), True, True, True)],
}
SIZES = [*itertools.product((0, 1, 5), repeat=2), (2, 2), (3, 4), (17, 3)]


def kinds(graph):
    inner = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return [*(node.op_type for node in graph.node), *(k for each in inner for k in kinds(each))]


@pytest.mark.parametrize("build", PROGRAMS.values(), ids=PROGRAMS)
def test_a_file_is_right_at_every_size(path, build):
    function = sg.compile(build(), target="numpy")
    model = saved(path, function)
    for n, m in SIZES:
        given = {"x": normal(n, m, 2)}
        for found, wanted in zip(in_onnxruntime(model, given), function(**given), strict=True):
            np.testing.assert_allclose(found, wanted, 1e-5, 1e-5, strict=True, err_msg=f"{n, m}")


@pytest.mark.parametrize("name", ["number", "reshape", "mean's gradient", "mask"])
def test_sizes_that_need_no_graph_of_their_own_get_none(path, name):
    assert "If" not in kinds(saved(path, PROGRAMS[name]()).graph)


def test_a_length_inside_a_loops_gradient(path):
    def cell(h, row):
        return sym.tanh(h + sym.mean(row * h, axis=0) / N), h

    final, _ = sym.scan(cell, X[0], X)
    function = sg.compile([sg.grad(sym.sum(final), X)], target="numpy")
    calls = ({"x": normal(n, m, 2)} for n, m in SIZES if n and m)
    assert_computes(saved(path, function), function, *calls)


def test_a_length_may_be_beyond_the_dtype_that_it_meets(path):
    small, half = sym.Variable("small", ("n",), "uint8"), sym.Variable("half", ("n",), "float16")
    outputs = [small < small.shape[0], half / half.shape[0]]
    calls = ({"small": np.full(n, 200, "u1"), "half": np.full(n, 6e4, "f2")} for n in (3, 70_000))
    assert_survives(path, outputs, *calls)


def test_sizes_that_the_search_missed_fail_in_the_file(path, monkeypatch):
    def all_but_empty(ranges, *rest, **options):
        yield from variants(dict.fromkeys(ranges, (1, LONGEST)), *rest, **options)
        raise Unproved

    monkeypatch.setattr("symgrad.onnx.writing.symbolic.variants", all_but_empty)
    model = assert_survives(path, [sym.arange(N)], {"x": normal(3, 1, 2)})
    with pytest.raises(InvalidArgument, match="out of data bounds"):
        in_onnxruntime(model, {"x": normal(0, 1, 2)})


def test_an_operator_that_needs_the_number_is_refused_by_name(path):
    with pytest.raises(sg.GraphError, match=r"(?s)unique.*a length that is not fixed"):
        sg.onnx.save(path, sym.unique(X, axis=0))
