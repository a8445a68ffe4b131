import itertools

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.graph_util import infer_dtype, infer_shape
from symgrad.ir.dtypes import DType
from symgrad.passes.inference import infer
from symgrad.symbol import value_of


def test_a_filled_tensor_takes_its_type_from_the_other_operand():
    label = sym.full(fill_value=3)
    both = sym.Group([label, sym.elemwise_sub(sym.Variable("x", (4, 2), "float64"), label)])
    assert infer_shape(both)[1] == [[4, 2], [4, 2]]
    assert infer_dtype(both)[1] == ["float64", "float64"]


def test_facts_travel_back_and_forth_until_nothing_is_left():
    variables = [sym.Variable(f"v{i}") for i in range(6)]
    links = [sym.elemwise_add(-a, sym.exp(b)) for a, b in itertools.pairwise(variables)]
    for name in ("v0", "v3", "v5"):
        assert infer_shape(sym.Group(links), **{name: (7,)}) == ([[7]] * 6, [[7]] * 5)
        assert infer_dtype(sym.Group(links), **{name: "float64"})[0] == ["float64"] * 6


def test_a_layers_parameters_and_data_inform_each_other():
    y = sym.dense(sym.Variable("x"), units=3, name="fc")
    assert infer_shape(y, x=(5, 4))[0] == [[5, 4], [3, 4], [3]]
    assert infer_shape(y, x=(5, None), fc_weight=(3, 4))[0][0] == [5, 4]
    assert infer_dtype(y, fc_weight="float64")[0] == ["float64"] * 3
    assert infer_dtype(y)[0] == ["float32"] * 3


def test_an_unknown_dimension_is_carried_along():
    y = sym.transpose(sym.relu(sym.Variable("x", ("batch", None, 3))))
    assert infer_shape(y)[1] == [[3, None, "batch"]]


def test_unknowns_are_no_error():
    y = sym.Variable("a") @ sym.Variable("b")
    assert infer_shape(y) == infer_dtype(y) == ([None, None], [None])


def test_a_contradiction_names_the_node():
    y = sym.elemwise_add(sym.Variable("a"), sym.Variable("b"), name="join")
    with pytest.raises(sg.GraphError, match=r"(?s)\?\[2\].*\?\[3\].*elemwise_add 'join'"):
        infer_shape(y, a=(2,), b=(3,))
    with pytest.raises(sg.GraphError, match=r"(?s)float32.*float64.*elemwise_add 'join'"):
        infer_dtype(y, a="float32", b="float64")


def test_an_init_array_gives_its_dtype_only_if_nothing_else_does():
    w = sym.Variable("w", init=np.zeros(2))
    assert infer_dtype(w * sym.Variable("x"))[0] == ["float64", "float64"]
    assert infer_dtype(w * sym.Variable("x", dtype="float32"))[0] == ["float32", "float32"]


def test_an_init_array_still_gives_its_dtype_under_another_shape():
    w = value_of(sym.Variable("w", init=np.zeros(2)))
    assert infer([w], shapes={"w": (3, 4)}).type_of(w) == ((3, 4), DType.float64)


def test_a_named_dimension_has_one_length_everywhere():
    x, t = sym.Variable("x", ("n", 3)), sym.Variable("t", ("n",))
    group = sym.Group([x, t, sym.zeros((2, "n"))])
    assert infer_shape(group, x=(5, 3))[1] == [[5, 3], [5], [2, 5]]


def test_overrides_may_disagree_about_a_named_dimension():
    group = sym.Group([sym.Variable("a", ("n",)), sym.Variable("b", ("n",))])
    assert infer_shape(group, a=(1,), b=(2,))[1] == [[1], [2]]
    assert infer_shape(group, a=(1, 2))[1] == [[1, 2], ["n"]]


def test_declarations_may_not_disagree_about_a_named_dimension():
    a, b = sym.Variable("a", ("n",), init=np.zeros(1)), sym.Variable("b", ("n",), init=np.zeros(2))
    with pytest.raises(sg.GraphError, match=r"(?s)'n' is 1 elsewhere.*variable 'b'"):
        infer_shape(a + b)
